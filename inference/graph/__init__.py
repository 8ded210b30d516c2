"""A PyMC model as a small graph of array operations, which can be analysed and evaluated without compiling."""
