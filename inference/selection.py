"""Forwards an import path that released lecture scripts use."""

from answerkey.inference.compare.ranking import compare

__all__ = ["compare"]
