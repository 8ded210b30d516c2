"""Ranking models of the same data."""
