"""The methods that need a package of their own, against formulas. `make optional` installs them, so nothing skips."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import answerkey as ak
from answerkey.inference.fit.registry import METHODS

OPTIONAL = [name for name, method in METHODS.items() if method.requires]
X = np.column_stack([np.ones(6), [0.0, 0.5, 1.0, 1.5, 2.0, 2.5]])
Y = np.array([0.9, 2.2, 2.8, 4.4, 4.7, 6.3])
COUNTS = np.array([3, 1, 4, 2])
# With unit noise and N(0, 2²) priors, the weights are normal. The rate's Gamma(2, 1) prior is conjugate too.
COVARIANCE = np.linalg.inv(X.T @ X + np.eye(2) / 4)
LAWS = {
    "intercept": stats.norm((COVARIANCE @ X.T @ Y)[0], COVARIANCE[0, 0] ** 0.5),
    "slope": stats.norm((COVARIANCE @ X.T @ Y)[1], COVARIANCE[1, 1] ** 0.5),
    "rate": stats.gamma(2 + COUNTS.sum(), scale=1 / (1 + len(COUNTS))),
}
# Four standard errors at an ESS of 1,000. Without its Jacobian, the rate's mean would be 0.29 sd too low.
MEAN_ERROR, SD_ERROR, CORRELATION_ERROR = 0.13, 0.09, 0.05


@pytest.fixture(scope="module", params=OPTIONAL)
def checked(request):
    with pm.Model(coords={"term": ["intercept", "slope"]}) as model:
        w = pm.Normal("w", 0, 2, dims="term")
        pm.Normal("y", X @ w, 1, observed=Y)
        pm.Poisson("counts", pm.Gamma("rate", 2, 1), observed=COUNTS)
    result = ak.check(model, methods=[request.param], chains=4, draws=1500)
    assert not result.skipped
    return request.param, result


def draws_of(result, name):
    posterior = result.fits[name]["posterior"]
    assert posterior["rate"].shape == (4, 1500)
    return {x: (posterior[x] if x == "rate" else posterior["w"].sel(term=x)).values.ravel() for x in LAWS}


def test_the_draws_have_the_conjugate_moments(checked):
    """Pathfinder is an approximation, whose spread need not be right."""
    name, result = checked
    draws = draws_of(result, name)
    for label, law in LAWS.items():
        assert draws[label].mean() == pytest.approx(law.mean(), abs=MEAN_ERROR * law.std()), label
    if name != "pathfinder":
        assert [x.std() for x in draws.values()] == pytest.approx([x.std() for x in LAWS.values()], rel=SD_ERROR)
        correlation = COVARIANCE[0, 1] / np.sqrt(np.diag(COVARIANCE).prod())
        assert np.corrcoef(draws["intercept"], draws["slope"])[0, 1] == pytest.approx(
            correlation, abs=CORRELATION_ERROR
        )


def test_the_fit_is_graded_saved_and_known_again(checked, tmp_path):
    name, result = checked
    grade = result.grades[name]
    worst = max(abs(x.std() / LAWS[label].std() - 1) for label, x in draws_of(result, name).items())
    if not SD_ERROR < worst < 2 * SD_ERROR:  # between those, it is too near the tolerance for either verdict to be due
        assert grade.verdict == ("agrees" if worst <= SD_ERROR else "differs"), grade
    again = ak.grade(ak.report(result, tmp_path).with_name(f"{name}.nc"), result.reference)
    assert again.diagnostics == pytest.approx(grade.diagnostics) and again.origin == METHODS[name].words
    assert "log_evidence" not in grade.diagnostics
