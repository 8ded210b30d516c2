"""Moved to `samplers`."""

from answerkey.inference.fit.samplers import with_commas, without_commas

__all__ = ["with_commas", "without_commas"]
