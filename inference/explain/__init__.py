"""A textbook's derivation of a posterior, from the graph alone. `explaining.py` holds it to the solver."""
