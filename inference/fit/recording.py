"""Moved to `samplers`."""

from answerkey.inference.fit.samplers import recorded

__all__ = ["recorded"]
