"""Adaptive importance sampling on randomised quasi-Monte Carlo nodes."""
