"""Random hierarchies whose one hyperparameter is awkward, and their posteriors on grids.

They have a spike-and-slab scale over 100 effects, a vague prior on the effects' degrees of freedom, or the scale of a
centred autoregression. In each, b = scale * u, where u has a law that is free of the scale, so one grid serves always.
"""

from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
from scipy import special, stats

from random_models.hierarchies import pick
from random_models.nested_grids import log_student, mean_and_sd

KINDS = ["spike-and-slab scale", "vague shape", "centred autoregression"]
SPIKE_WIDTH, NOISE = 0.3, 0.3  # of the log scale in each component; and of a datum, under a vague shape


@dataclass(frozen=True, eq=False)
class Case:
    kind: str
    prior: tuple  # the log scale's two centres; the mean and sd of log nu; or the sd of a half-normal scale
    law: str | float  # of the effects, or the autoregression's coefficient
    y: np.ndarray
    centred = True

    def __str__(self):
        return f"{self.kind}, {self.law}\nprior {self.prior}; y = {self.y.tolist()}"

    def model(self):
        count = len(self.y)
        with pm.Model() as model:
            if self.kind == "spike-and-slab scale":
                scale = pm.math.exp(pm.NormalMixture("top", w=[0.5, 0.5], mu=self.prior, sigma=SPIKE_WIDTH))
                pm.Normal("y", getattr(pm, self.law)("b", 0, scale, shape=count), 1, observed=self.y)
            elif self.kind == "vague shape":
                b = pm.StudentT("b", pm.LogNormal("top", *self.prior), shape=count)
                pm.Normal("y", b, NOISE, observed=self.y)
            else:
                scale = pm.HalfNormal("top", *self.prior)
                b = pm.AR("b", [self.law], sigma=scale, init_dist=pm.Normal.dist(0, scale), shape=count)
                pm.Poisson("y", 3 * pm.math.exp(b), observed=self.y)
        return model


def generate(seed):
    rng, kind = np.random.default_rng([seed, 3]), KINDS[seed % len(KINDS)]
    if kind == "spike-and-slab scale":
        case = Case(kind, (pick(rng, [-5.0, -3.5]), -0.5), pick(rng, ["Laplace", "Logistic"]), None)
        effects = getattr(rng, case.law.lower())(0, pick(rng, [0.2, 0.35, 0.5]), 100)
        return replace(case, y=rng.normal(effects).round(3))
    if kind == "vague shape":
        effects = rng.standard_t(pick(rng, [2, 3, 5]), pick(rng, [40, 100]))
        return Case(kind, (1.0, pick(rng, [1.0, 2.0, 3.0])), "StudentT", rng.normal(effects, NOISE).round(3))
    rho, effects = pick(rng, [0.5, 0.8, 0.95]), rng.normal(0, pick(rng, [0.02, 0.1, 0.3]), pick(rng, [20, 50, 100]))
    for t in range(1, len(effects)):
        effects[t] += rho * effects[t - 1]
    return Case(kind, (pick(rng, [0.3, 1.0]),), rho, rng.poisson(3 * np.exp(effects)))


def independent(b, log_terms):
    """The log evidence, and each effect's masses at its values, from the terms of its sum: (effect, point)."""
    return special.logsumexp(log_terms, axis=1).sum(), b, special.softmax(log_terms, axis=1)


def given(case, top, fineness):
    if case.kind == "spike-and-slab scale":
        u = np.arange(-20, 20, step := 0.02 / fineness) + step / 2
        law = getattr(stats, case.law.lower()).logpdf(u) + np.log(step)
        return independent(np.exp(top) * u, law + stats.norm.logpdf(case.y[:, None], np.exp(top) * u))
    if case.kind == "vague shape":
        noise = np.arange(-9, 9, step := 0.2 / fineness)
        b = case.y[:, None] + NOISE * noise
        return independent(b, log_student(b, top) + stats.norm.logpdf(noise) + np.log(step))
    u = np.arange(-25, 25, step := 0.15 / fineness)
    seen = stats.poisson.pmf(case.y[:, None], 3 * np.exp(top * u))
    move, forward, backward = stats.norm.pdf(u, case.law * u[:, None]) * step, [], [np.ones(len(u))]
    mass, log_evidence = stats.norm.pdf(u) * step, 0.0
    for row in seen:
        log_evidence += np.log(mass @ row)
        forward.append(mass * row / (mass @ row))
        mass = forward[-1] @ move
    for row in seen[:0:-1]:
        message = move @ (backward[-1] * row)
        backward.append(message / message.max())
    masses = np.array(forward) * backward[::-1]
    return log_evidence, top * u, masses / masses.sum(axis=1, keepdims=True)


def hyperparameter(case, fineness):
    """Its values, and the logs of their prior masses."""
    if case.kind == "spike-and-slab scale":
        top = np.arange(-7.5, 1.5, step := 0.06 / fineness)
        return top, np.log(stats.norm.pdf(top[:, None], case.prior, SPIKE_WIDTH).mean(axis=1) * step)
    if case.kind == "vague shape":
        logs = np.arange(-2, 40, step := 0.12 / fineness)
        return np.exp(logs), stats.norm.logpdf(logs, *case.prior) + np.log(step)
    top = np.arange(0, 1.5, step := 0.012 / fineness) + step / 2
    return top, stats.halfnorm.logpdf(top, 0, *case.prior) + np.log(step)


def integrate(case, fineness):
    tops, log_weights = hyperparameter(case, fineness)
    powers = []
    for i, top in enumerate(tops):
        log_evidence, b, masses = given(case, top, fineness)
        log_weights[i] += log_evidence
        powers.append([(masses * b**k).sum(axis=1) for k in (1, 2)])
    weights = special.softmax(log_weights)
    first, second = np.tensordot(weights, powers, 1)
    effects = {f"b[{j}]": x for j, x in enumerate(zip(first, np.sqrt(second - first**2)))}
    return special.logsumexp(log_weights), {"top": mean_and_sd(tops, weights), **effects}


class Oracle:
    """As in `nested_grids`, whose `faults` holds an answer to it."""

    def __init__(self, case):
        self.case, (self.log_evidence, self.moments) = case, integrate(case, 1.0)
        log_evidence, coarse = integrate(case, 0.7)
        gaps = [np.abs(np.subtract(x, coarse[label])).max() / x[1] for label, x in self.moments.items()]
        self.error = max(abs(log_evidence - self.log_evidence), *gaps)
