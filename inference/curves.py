"""Forwards an import path that released lecture scripts use."""

from answerkey.inference.teach.curves import predictive

__all__ = ["predictive"]
