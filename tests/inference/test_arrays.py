"""The halving of a failed batch, and the layout of flat vectors."""

import numpy as np
import pytest

from answerkey.inference.common.arrays import by_halves
from answerkey.inference.graph.flat import FlatLayout


def test_halving_isolates_each_bad_row_and_only_expected_errors():
    divisors = [1, 0, 2, 4, 0, 0, 8]

    def inverses(rows):
        return np.array([1 / x for x in divisors[rows]])

    assert by_halves(inverses, 7, lambda row: np.array([-row]), ZeroDivisionError).tolist() == [
        1, -1, 0.5, 0.25, -4, -5, 0.125,
    ]  # fmt: skip
    with pytest.raises(ZeroDivisionError):
        by_halves(inverses, 7, lambda row: np.array([-row]), KeyError)


def test_a_layout_goes_there_and_back():
    layout = FlatLayout({"w": (2, 1), "k": ()}, {"k": int})
    flat = layout.flatten({"k": np.array([7, 8]), "w": np.array([[[0.5], [1]], [[2], [3]]])})
    assert flat.tolist() == [[0.5, 1, 7], [2, 3, 8]] and layout.labels == ["w[0,0]", "w[1,0]", "k"]
    back = layout.unflatten(flat[None])
    assert back["w"].shape == (1, 2, 2, 1) and back["k"].tolist() == [[7, 8]] and back["k"].dtype == int
