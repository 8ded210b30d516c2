"""What a lecture says to do gives a better fit. `benchmarks/remedies.py lectures` follows every remedy of all 17."""

import pytest
from troubled import is_better, lecture_remedies

import answerkey as ak
from helpers import lesson_of


@pytest.mark.parametrize(
    ("name", "method", "remedy"),
    [
        ("gaussian-algebra", "meanfield", "--method fullrank"),
        ("flu-network", "meanfield", "--method mcmc"),
        # ADVI passes the best fit on the first, and is still on its way on the second.
        pytest.param("high-dimensions", "advi", "--method meanfield", marks=pytest.mark.slow),
        pytest.param("probabilistic-pca", "advi", "--method advi --steps 20000", marks=pytest.mark.slow),
    ],
)
def test_a_lectures_remedy_gives_a_better_fit(name, method, remedy):
    ((_, before, after),) = lecture_remedies(name, [method])
    assert before.remedy.flags == remedy and is_better(after, before)


@pytest.mark.parametrize(
    ("name", "method", "said", "unsaid"),
    [
        ("expectation-propagation", "laplace", "theta has heavier tails", "skewness"),  # one far draw makes it −7
        ("central-limit", "meanfield", "their correlation is about -0.3.", "too narrow"),  # the throws are discrete
    ],
)
def test_a_cause_says_no_more_than_the_true_draws_show(name, method, said, unsaid):
    text = " ".join(ak.check(lesson_of(name).model, methods=[method]).grades[method].reasons)
    assert said in text and unsaid not in text
