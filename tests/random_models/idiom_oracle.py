"""What the writer of a model meant, and its answers by linear algebra and conjugate formulas. No answerkey is used."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special, stats

# The midpoint rule over a half-normal spread, in its prior's scales. The integrand is smooth and even in the spread,
# so the rule converges geometrically.
SPREADS = np.arange(0.02, 8, 0.04)
FINE_SPREADS = np.arange(0.002, 8, 0.004)  # for data with no noise, whose likelihood can peak sharply near zero
LEAST_SIMULATED = 0.3  # of the spread of such data, which are rounded


@dataclass(frozen=True)
class Question:
    """The arguments of a call after the truth, and what its table should hold, in order, for each variable."""

    arguments: dict
    expected: dict


@dataclass(frozen=True)
class Case:
    model: Any
    idioms: list
    meaning: Any  # a Gaussian or a Conjugate
    questions: dict  # by kind: "predict" or "forecast", "loo", "prior"


@dataclass(frozen=True)
class NormalMixture:
    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray

    def mean(self):
        return self.weights @ self.means

    def std(self):
        return np.sqrt(self.weights @ (self.sds**2 + (self.means - self.mean()) ** 2))

    def pdf(self, x):
        return self.weights @ stats.norm.pdf(x, self.means, self.sds)

    def ppf(self, level):
        reach = 20 * self.std()

        def excess(x):
            return self.weights @ special.ndtr((x - self.means) / self.sds) - level

        return optimize.brentq(excess, self.mean() - reach, self.mean() + reach)


@dataclass(frozen=True)
class Effect:
    """Gaussian unknowns, and what each adds to the mean of each row or datum."""

    design: np.ndarray
    cov: Any  # a matrix, or one variance for independent elements
    mean: float = 0.0
    spread: float | None = None  # if given, the effect is times a half-normal unknown of this scale

    def matrix(self):
        return self.cov if np.ndim(self.cov) else self.cov * np.eye(self.design.shape[1])


@dataclass(frozen=True)
class Gaussian:
    """y = offset + sum of design @ effect + noise. At most one effect has an unknown spread.

    `data` has a line for each datum, old or new: its variable `name`, `y`, `offset`, the sd `noise`, `new` and `seen`.
    """

    effects: dict
    data: pd.DataFrame

    def _prior(self):
        """The design, the effects' mean, and their covariance and its log weight at each value of the spread."""
        effects = list(self.effects.values())
        design = np.hstack([x.design for x in effects])
        mean = np.concatenate([np.full(x.design.shape[1], x.mean) for x in effects])
        known = linalg.block_diag(*[x.matrix() * (x.spread is None) for x in effects])
        scaled = linalg.block_diag(*[x.matrix() * (x.spread or 0) ** 2 for x in effects])
        spreads = (SPREADS if self.data.noise.all() else FINE_SPREADS) if scaled.any() else np.zeros(1)
        return design, mean, known + spreads[:, None, None] ** 2 * scaled, special.log_softmax(-(spreads**2) / 2)

    def _given(self, seen):
        """At each spread: the log joint density with those data, and the effects' posterior mean and covariance."""
        design, mean, cov, log_weights = self._prior()
        design, data = design[seen], self.data[seen]
        residual = (data.y - data.offset).to_numpy() - design @ mean
        marginal = design @ cov @ design.T + np.diag(data.noise**2)
        precision = np.linalg.inv(marginal)
        gain = cov @ design.T @ precision
        log_density = -(np.linalg.slogdet(2 * np.pi * marginal)[1] + precision @ residual @ residual) / 2
        return log_weights + log_density, mean + gain @ residual, cov - gain @ design @ cov

    def _laws(self, design, offset, noise):
        log_joint, mean, cov = self._given(self.data.seen.to_numpy())
        means = mean @ design.T + offset
        variances = np.einsum("ij,sjk,ik->is", design, cov, design).T + noise**2
        sds = np.sqrt(np.maximum(variances, 1e-300))  # rounding can make one negative, at a spread of next to nothing
        return [NormalMixture(special.softmax(log_joint), *pair) for pair in zip(means.T, sds.T)]

    def log_evidence(self, seen):
        return special.logsumexp(self._given(np.asarray(seen))[0])

    def predictive(self, name, noisy=True):
        """The law of each new datum of that variable, or of its mean."""
        lines = (self.data.new & (self.data.name == name)).to_numpy()
        data = self.data[lines]
        return self._laws(self._prior()[0][lines], data.offset.to_numpy(), data.noise.to_numpy() if noisy else 0)

    def total(self, name):
        """The law of the sum of the new data's means."""
        lines = (self.data.new & (self.data.name == name)).to_numpy()
        return self._laws(self._prior()[0][lines].sum(0, keepdims=True), self.data.offset[lines].sum(), 0)

    def posterior(self, name):
        owners = np.concatenate([[key] * x.design.shape[1] for key, x in self.effects.items()])
        return self._laws(np.eye(len(owners))[owners == name], 0, 0)

    def with_prior(self, name, mean, sd):
        return replace(self, effects=self.effects | {name: replace(self.effects[name], mean=mean, cov=sd**2)})

    def simulated(self, rng):
        design, mean, cov, log_weights = self._prior()
        if len(cov) == len(FINE_SPREADS):
            log_weights = special.log_softmax(np.where(FINE_SPREADS < LEAST_SIMULATED, -np.inf, log_weights))
        effects = rng.multivariate_normal(mean, rng.choice(cov, p=np.exp(log_weights)), method="eigh")
        y = rng.normal(design @ effects + self.data.offset, self.data.noise)
        return replace(self, data=self.data.assign(y=y.round(2)))


@dataclass(frozen=True)
class Conjugate:
    """Each group has a Gamma(a, b) rate, or a Beta(a, b) chance (Gelman et al. 2013, ch. 2).

    `data` has a line for each datum: its variable `name`, `y`, `group`, `amount`, `new` and `seen`. The amount is a
    count's exposure or trials, or what multiplies a waiting time's rate. A time named "censored" is a lower bound.
    """

    family: str  # "poisson", "binomial" or "exponential"
    a: float
    b: float
    data: pd.DataFrame = field(repr=False)

    def _updated(self, seen, group):
        data = self.data[seen & (self.data.group == group)]
        if self.family == "poisson":
            return self.a + data.y.sum(), self.b + data.amount.sum()
        if self.family == "binomial":
            return self.a + data.y.sum(), self.b + (data.amount - data.y).sum()
        return self.a + (data.name != "censored").sum(), self.b + (data.amount * data.y).sum()

    def _log_normaliser(self, a, b):
        return special.betaln(a, b) if self.family == "binomial" else special.gammaln(a) - a * np.log(b)

    def log_evidence(self, seen):
        data = self.data[seen]
        if self.family == "poisson":
            constants = data.y * np.log(data.amount) - special.gammaln(data.y + 1)
        elif self.family == "binomial":
            constants = np.log(special.comb(data.amount, data.y))
        else:
            constants = np.log(data.amount[data.name != "censored"])
        after = [self._log_normaliser(*self._updated(seen, group)) for group in data.group.unique()]
        return constants.sum() + sum(after) - len(after) * self._log_normaliser(self.a, self.b)

    def _next(self, group, amount):
        a, b = self._updated(self.data.seen, group)
        if self.family == "poisson":
            return stats.nbinom(a, b / (b + amount))
        if self.family == "binomial":
            return stats.betabinom(int(amount), a, b)
        return stats.lomax(a, scale=b / amount)

    def predictive(self, name):
        data = self.data[self.data.new & (self.data.name == name)]
        return [self._next(group, amount) for group, amount in zip(data.group, data.amount)]

    def posterior(self, name):
        updates = [self._updated(self.data.seen, group) for group in np.unique(self.data.group[~self.data.new])]
        return [stats.beta(a, b) if self.family == "binomial" else stats.gamma(a, scale=1 / b) for a, b in updates]


def left_out(meaning, labels=None, var_name=None):
    """The log density of each datum given the others, by variable; or, with a label for each line, of each group."""
    data = meaning.data
    asked = data.seen & (data.name == var_name) if var_name else data.seen
    whole = meaning.log_evidence(data.seen)

    def elpd(lines):
        return whole - meaning.log_evidence(data.seen & ~(asked & lines))

    if labels is not None:
        return {label: elpd(labels == label) for label in pd.unique(labels[asked.to_numpy()])}
    return {name: [elpd(data.index == i) for i in lines.index] for name, lines in data[asked].groupby("name")}


def under_another_prior(meaning, changed, name, prior):
    """The question, whose answer is the variable's laws under both priors, and how far the log evidence moves."""
    seen = meaning.data.seen
    expected = {
        "as written": meaning.posterior(name),
        "other": changed.posterior(name),
        "log_evidence": changed.log_evidence(seen) - meaning.log_evidence(seen),
    }
    return Question({"var_names": [name], "priors": {"other": {name: prior}}}, expected)
