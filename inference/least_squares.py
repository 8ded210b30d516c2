"""Forwards an import path that released lecture scripts use."""

from answerkey.inference.compare.least_squares import criteria, fold_rms, loo_rms, noise_precision, rms, weights

__all__ = ["criteria", "fold_rms", "loo_rms", "noise_precision", "rms", "weights"]
