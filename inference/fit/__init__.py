"""Fitting methods. None of them may see the exact answer."""
