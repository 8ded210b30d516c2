"""Variables that are jointly Gaussian given the rest."""
