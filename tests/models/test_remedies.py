"""What a lecture says to do gives a better fit. `benchmarks/remedies.py lectures` follows every remedy of all 17."""

import pytest
from troubled import is_better, lecture_remedies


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
