"""The idioms' oracle agrees with PyMC's own log density of each model, and their judge sees a small fault."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

from random_models.idiom_judge import law_faults
from random_models.idiom_oracle import Conjugate
from random_models.idioms import generate

SEEDS = [*range(12), 17, 24, 103, 269]  # the last have one observed vector, uneven times and several series
CLOSE = 1e-4  # PyMC's kernels add 1e-12 to a squared distance, and finite differences lose some digits


class Quadratics:
    """PyMC's log density of each prior and datum, as a quadratic in the Gaussian unknowns, by exact differences."""

    def __init__(self, model, terms, fixed=None):
        self.model, self.fixed = model, fixed or {}
        start = {name: x for name, x in model.initial_point().items() if name not in self.fixed}
        self.shapes = {name: x.shape for name, x in start.items()}
        self.owners = np.concatenate([[name] * x.size for name, x in start.items()])
        self.logps = model.compile_fn(model.logp(terms, sum=False), inputs=model.value_vars, mode="FAST_COMPILE")
        self.names = np.concatenate([[x.name] * value.size for x, value in zip(terms, self.logps(start | self.fixed))])
        self.expand()

    def at(self, vector):
        point = {name: vector[self.owners == name].reshape(shape) for name, shape in self.shapes.items()}
        return np.concatenate([np.ravel(x) for x in self.logps(point | self.fixed)])

    def expand(self):
        units = np.eye(len(self.owners))
        self.constant = self.at(0 * units[0])
        ahead, behind = (np.array([self.at(sign * x) for x in units]) for sign in (1, -1))
        self.gradient = (ahead - behind) / 2
        self.precision = np.zeros((len(units), *ahead.shape))
        for i, j in itertools.combinations_with_replacement(range(len(units)), 2):
            curvature = self.at(units[i] + units[j]) - ahead[i] - ahead[j] + self.constant
            self.precision[i, j] = self.precision[j, i] = -curvature

    def solve(self, used):
        """The log integral of those terms, and the unknowns' means and sds."""
        cov, gradient = np.linalg.inv(self.precision @ used), self.gradient @ used
        log_integral = self.constant @ used + (gradient @ cov @ gradient + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2
        return log_integral, cov @ gradient, np.sqrt(np.diag(cov))


def without_parents(model):
    return model.free_RVs + [x for x in model.observed_RVs if x.name not in ("height", "soil")]


def check_gaussian(case, whole):
    """The model that holds the new rows too gives every answer, as a ratio of integrals."""
    data = case.meaning.data
    quadratics = Quadratics(whole, without_parents(whole))

    def solve(lines):
        used = np.ones(len(quadratics.names))
        for name in data.name.unique():
            used[quadratics.names == name] = lines[data.name == name]
        return quadratics.solve(used)

    evidence, means, sds = solve(data.seen)
    fitted = Quadratics(case.model, without_parents(case.model))
    assert fitted.solve(np.ones(len(fitted.names)))[0] == pytest.approx(evidence, abs=CLOSE)

    prediction = case.questions.get("predict") or case.questions["forecast"]
    for name, new in data[data.new].groupby("name"):
        true = [solve(data.seen | (data.index == i))[0] - evidence for i in new.index]
        stated = [np.log(law.pdf(y)) for law, y in zip(prediction.expected[name], new.y, strict=True)]
        assert stated == pytest.approx(true, abs=CLOSE)
    check_new_data(prediction.arguments, case.model, whole)

    loo = case.questions["loo"]
    asked = data.seen & data.name.isin([loo.arguments["var_name"]] if "var_name" in loo.arguments else data.name)
    if (by := loo.arguments.get("by")) is None:
        parts = [data.index == i for name in loo.expected for i in data.index[asked & (data.name == name)]]
    else:
        labels = case.model[by].get_value() if isinstance(by, str) else by
        parts = [asked & data.row.isin(np.flatnonzero(labels == label)) for label in loo.expected]
    true = [evidence - solve(data.seen & ~part)[0] for part in parts]
    assert np.hstack(list(loo.expected.values())) == pytest.approx(true, abs=CLOSE)

    prior = case.questions["prior"]
    ((name, other),) = prior.arguments["priors"]["other"].items()
    varied = quadratics.owners == name
    assert_moments(prior.expected["as written"], means[varied], sds[varied])
    below, at_zero, above = pm.logp(other, np.array([-1.0, 0, 1])).eval(mode="FAST_COMPILE")
    for i, term in zip(np.flatnonzero(varied), np.flatnonzero(quadratics.names == name)):
        quadratics.constant[term], quadratics.gradient[i, term] = at_zero, (above - below) / 2
        quadratics.precision[i, i, term] = 2 * at_zero - above - below
    changed, means, sds = solve(data.seen)
    assert_moments(prior.expected["other"], means[varied], sds[varied])
    assert prior.expected["log_evidence"] == pytest.approx(changed - evidence, abs=CLOSE)


def assert_moments(laws, means, sds):
    assert np.array([[x.mean(), x.std()] for x in laws]) == pytest.approx(np.c_[means, sds], abs=CLOSE)


def check_new_data(arguments, model, whole):
    """What the call gives is what the larger model holds, where an index is known by its label."""
    coords = dict(model.coords) | arguments.get("coords", {})
    for name, given in arguments["data"].items():
        held, dim = whole[name].get_value() if name != "y_data" else None, name.removesuffix("_number")
        if name.endswith("_number"):
            assert [coords[dim][i] for i in given] == [whole.coords[dim][i] for i in held[-len(given) :]]
        elif name == "soil_data":
            assert list(given) == [held[whole.coords["site"].index(x)] for x in coords["site"]]
        elif name not in ("y_data", "gain"):
            assert np.array_equal(given, held[-len(given) :])


def check_conjugate(case):
    """At any point, the log joint less the log posterior is the log evidence (Chib 1995)."""
    model, meaning = case.model, case.meaning
    laws = case.questions["prior"].expected["as written"]
    logp = model.compile_logp(jacobian=False, mode="FAST_COMPILE")
    ((name, start),) = model.initial_point().items()
    for level in (0.1, 0.5, 0.8):
        theta = np.array([law.ppf(level) for law in laws])
        free = special.logit(theta) if meaning.family == "binomial" else np.log(theta)
        true = logp({name: free.reshape(start.shape)}) - sum(law.logpdf(x) for law, x in zip(laws, theta))
        assert meaning.log_evidence(meaning.data.seen) == pytest.approx(true, abs=CLOSE)
    if "predict" in case.questions:
        data = meaning.data
        (laws,) = case.questions["predict"].expected.values()
        for law, (i, y) in zip(laws, data.y[data.new].items(), strict=True):
            true = meaning.log_evidence(data.seen | (data.index == i)) - meaning.log_evidence(data.seen)
            assert (law.logpmf if hasattr(law, "pmf") else law.logpdf)(y) == pytest.approx(true, abs=CLOSE)


def check_evidence(model, meaning, seen):
    """With any unknown spread integrated by Gauss's rule."""
    spreads = [x.name for x in model.value_vars if x.name.endswith("_log__")]
    quadratics = Quadratics(model, model.basic_RVs, {name: np.array(0.0) for name in spreads})
    used = np.ones(len(quadratics.names))
    true = quadratics.solve(used)[0]
    if spreads:
        nodes, weights = special.roots_legendre(60)
        roots, logs = 1.7 * (nodes + 1), []  # square roots of the spread, which reach 7.7 of its prior's scales
        for root in roots:
            quadratics.fixed = {spreads[0]: np.array(2 * np.log(root))}
            quadratics.expand()
            logs.append(quadratics.solve(used)[0])
        true = special.logsumexp(logs, b=1.7 * weights * 2 / roots)
    assert meaning.log_evidence(seen) == pytest.approx(true, abs=10 * CLOSE)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_oracle_agrees_with_pymcs_log_density(seed):
    case = generate(seed)
    if isinstance(case.meaning, Conjugate):
        check_conjugate(case)
    elif "one_vector" in case.idioms:
        check_evidence(case.model, case.meaning, case.meaning.data.seen)
        check_evidence(generate(seed, whole=True).model, case.meaning, case.meaning.data.row >= 0)
    elif isinstance(case.model, pm.Model):
        check_gaussian(case, generate(seed, whole=True).model)
    else:
        case.model.build()
        check_evidence(case.model.backend.model, case.meaning, case.meaning.data.seen)


@pytest.mark.parametrize("column", ["mean", "sd", "lower", "upper"])
def test_the_judge_sees_a_tenth_of_an_sd(column):
    law = stats.norm(3, 2)
    row = {"mean": 3.0, "sd": 2.0, "lower": law.ppf(0.025), "upper": law.ppf(0.975), "error": 0.02}
    assert not list(law_faults(pd.DataFrame([row]), [law], "y"))
    assert len(list(law_faults(pd.DataFrame([row | {column: row[column] + 0.2}]), [law], "y"))) == 1
