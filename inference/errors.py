"""Forwards an import path that released lecture scripts use."""

from answerkey.inference.common.errors import BadInput, InvalidPosterior, NoExactAnswer

__all__ = ["BadInput", "InvalidPosterior", "NoExactAnswer"]
