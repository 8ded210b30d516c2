"""A few of the models of `benchmarks/idioms.py`, on each of which every question is answered."""

import pytest
from random_models import idiom_judge, idioms


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 5, 16, 23, 34, 45, 47, 85, 115, 171, 440])
def test_answers_are_those_that_the_writer_meant(seed):
    outcomes = list(idiom_judge.judge(idioms.generate(seed)))
    assert outcomes and [x for x in outcomes if x[1] != "right"] == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_rows_that_are_out_of_order_in_time_lack_only_a_forward_score():
    outcomes = {kind: outcome for kind, outcome, _ in idiom_judge.judge(idioms.generate(269))}
    assert outcomes.pop("after") == "refused" and set(outcomes.values()) == {"right"}
