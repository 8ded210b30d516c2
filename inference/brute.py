"""Forwards an import path that released lecture scripts use."""

from answerkey.inference.teach.brute_force import Mixture, Spectrum, grid

__all__ = ["Mixture", "Spectrum", "grid"]
