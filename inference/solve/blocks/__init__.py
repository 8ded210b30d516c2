"""Families of variables that have a closed form at each node."""
