"""Probabilities, expectations and independence, asked in a small language of their own."""
