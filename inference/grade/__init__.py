"""Verdicts on draws. docs/verdicts.md gives the tests and their measured error rates."""
