"""Checks on an answer that share nothing with the blocks and the integrators that found it."""
