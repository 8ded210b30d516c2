"""Estimates from draws, and their errors, on bare arrays."""
