"""Each family three ways: as PyMC writes it, as NumPy draws it, and as SciPy gives its density."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats


@dataclass(frozen=True)
class Family:
    """`params` are kinds: a place, a scale, a shape, a prob, a mean (of a count) or a number (of trials)."""

    support: str  # "real", "positive", "unit" or "count"
    params: tuple[str, ...]
    pymc: Callable  # (name, *params, **options)
    law: Callable  # (*params) -> something with rvs, and logpdf or logpmf
    heavy: bool = False  # whether it can lack moments
    length: int = 0  # of a multivariate value


class Law:
    def __init__(self, rvs, logpdf=None):
        self.rvs, self.logpdf = (lambda size, random_state: rvs(size, random_state)), logpdf


def truncated(law, low, high):
    below, mass = law.cdf(low), law.cdf(high) - law.cdf(low)
    return Law(
        lambda size, rng: law.ppf(below + mass * rng.random(size)),
        lambda x: np.where((x >= low) & (x <= high), law.logpdf(x) - np.log(mass), -np.inf),
    )


def censored(law, high):
    return Law(
        lambda size, rng: np.minimum(law.rvs(size=size, random_state=rng), high),
        lambda x: np.where(x < high, law.logpdf(x), np.where(x == high, law.logsf(high), -np.inf)),
    )


def mixture(share, first, second, density="logpdf"):
    def rvs(size, rng):
        return np.where(rng.random(size) < share, *(x.rvs(size=size, random_state=rng) for x in (first, second)))

    def logpdf(x):
        return np.logaddexp(np.log(share) + getattr(first, density)(x), np.log1p(-share) + getattr(second, density)(x))

    return Law(rvs, logpdf)


def categorical(p):
    return Law(
        lambda size, rng: np.where(rng.random(size) < p, 0, rng.integers(1, 3, size)),
        lambda x: np.log(np.where(x == 0, p, (1 - p) / 2)),
    )


def uniform_count(top):
    return Law(
        lambda size, rng: rng.integers(0, top + 1, size), lambda x: np.where(x <= top, -np.log(top + 1), -np.inf)
    )


def gaussian(place, scale, root):
    """place + scale · root @ standard normals."""
    return Law(lambda size, rng: place + scale * (rng.normal(size=(size[0], len(root[0]))) @ np.transpose(root)))


def dirichlet(shape):
    def rvs(size, rng):
        cells = rng.gamma(shape + np.arange(3.0), size=size)
        return cells / cells.sum(axis=1, keepdims=True)

    return Law(rvs)


def located(kind, law, heavy=False):
    return Family("real", ("place", "scale"), kind, law, heavy)


NORMAL = stats.norm
CONTINUOUS = {
    "Normal": located(pm.Normal, NORMAL),
    "Laplace": located(pm.Laplace, stats.laplace),
    "Logistic": located(pm.Logistic, stats.logistic),
    "Gumbel": located(pm.Gumbel, stats.gumbel_r),
    "Cauchy": located(pm.Cauchy, stats.cauchy, heavy=True),
    "StudentT": located(
        lambda n, m, s, **k: pm.StudentT(n, nu=5, mu=m, sigma=s, **k), lambda m, s: stats.t(5, m, s), heavy=True
    ),
    "SkewNormal": located(
        lambda n, m, s, **k: pm.SkewNormal(n, mu=m, sigma=s, alpha=3, **k), lambda m, s: stats.skewnorm(3, m, s)
    ),
    "Uniform": located(lambda n, m, s, **k: pm.Uniform(n, m, m + s, **k), stats.uniform),
    "Triangular": located(
        lambda n, m, s, **k: pm.Triangular(n, lower=m, c=m + s / 4, upper=m + s, **k),
        lambda m, s: stats.triang(0.25, m, s),
    ),
    "TruncatedNormal": located(
        lambda n, m, s, **k: pm.TruncatedNormal(n, mu=m, sigma=s, lower=m - s / 2, **k),
        lambda m, s: truncated(NORMAL(m, s), m - s / 2, np.inf),
    ),
    "Truncated": located(
        lambda n, m, s, **k: pm.Truncated(n, pm.Logistic.dist(m, s), m - s, m + 3 * s, **k),
        lambda m, s: truncated(stats.logistic(m, s), m - s, m + 3 * s),
    ),
    "NormalMixture": Family(
        "real",
        ("place", "scale", "prob"),
        lambda n, m, s, p, **k: pm.NormalMixture(n, pt.stack([p, 1 - p]), pt.stack([m, m + 7 * s]), s, **k),
        lambda m, s, p: mixture(p, NORMAL(m, s), NORMAL(m + 7 * s, s)),
    ),
    "UniformFromZero": Family(
        "positive", ("scale",), lambda n, s, **k: pm.Uniform(n, 0, s, **k), lambda s: stats.uniform(0, s)
    ),
    "HalfNormal": Family("positive", ("scale",), pm.HalfNormal, lambda s: stats.halfnorm(0, s)),
    "HalfCauchy": Family("positive", ("scale",), pm.HalfCauchy, lambda s: stats.halfcauchy(0, s), heavy=True),
    "Exponential": Family(
        "positive", ("scale",), lambda n, s, **k: pm.Exponential(n, 1 / s, **k), lambda s: stats.expon(0, s)
    ),
    "Gamma": Family(
        "positive",
        ("shape", "scale"),
        lambda n, a, s, **k: pm.Gamma(n, a, 1 / s, **k),
        lambda a, s: stats.gamma(a, 0, s),
    ),
    "InverseGamma": Family(
        "positive",
        ("shape", "scale"),
        lambda n, a, s, **k: pm.InverseGamma(n, a + 3, s, **k),
        lambda a, s: stats.invgamma(a + 3, 0, s),
        heavy=True,
    ),
    "LogNormal": Family(
        "positive",
        ("scale",),
        lambda n, s, **k: pm.LogNormal(n, pt.log(s), 0.5, **k),
        lambda s: stats.lognorm(0.5, 0, s),
    ),
    "Weibull": Family(
        "positive",
        ("shape", "scale"),
        lambda n, a, s, **k: pm.Weibull(n, a + 0.5, s, **k),
        lambda a, s: stats.weibull_min(a + 0.5, 0, s),
    ),
    "Pareto": Family(
        "positive", ("scale",), lambda n, s, **k: pm.Pareto(n, 6, s, **k), lambda s: stats.pareto(6, 0, s), heavy=True
    ),
    "Beta": Family("unit", ("shape", "shape"), pm.Beta, stats.beta),
    "LogitNormal": Family(
        "unit",
        ("shape",),
        lambda n, a, **k: pm.LogitNormal(n, mu=pt.log(a), sigma=0.7, **k),
        lambda a: Law(
            lambda size, rng: special.expit(rng.normal(np.log(a), 0.7, size)),
            lambda x: NORMAL.logpdf(special.logit(x), np.log(a), 0.7) - np.log(x * (1 - x)),
        ),
    ),
}
DISCRETE = {
    "Bernoulli": Family("count", ("prob",), pm.Bernoulli, stats.bernoulli),
    "Categorical": Family(
        "count",
        ("prob",),
        lambda n, p, **k: pm.Categorical(n, pt.stack([p, (1 - p) / 2, (1 - p) / 2]), **k),
        categorical,
    ),
    "DiscreteUniform": Family(
        "count", ("number",), lambda n, top, **k: pm.DiscreteUniform(n, 0, top, **k), uniform_count
    ),
    "Binomial": Family("count", ("number", "prob"), pm.Binomial, stats.binom),
    "BetaBinomial": Family(
        "count",
        ("number", "shape"),
        lambda name, n, a, **k: pm.BetaBinomial(name, n=n, alpha=a, beta=2, **k),
        lambda n, a: stats.betabinom(n, a, 2),
    ),
    "Poisson": Family("count", ("mean",), pm.Poisson, stats.poisson),
    "Geometric": Family(
        "count", ("prob",), lambda n, p, **k: pm.Geometric(n, 0.3 + 0.6 * p, **k), lambda p: stats.geom(0.3 + 0.6 * p)
    ),
    "NegativeBinomial": Family(
        "count",
        ("mean",),
        lambda n, m, **k: pm.NegativeBinomial(n, mu=m, alpha=8, **k),
        lambda m: stats.nbinom(8, 8 / (8 + m)),
    ),
    "ZeroInflatedPoisson": Family(
        "count",
        ("prob", "mean"),
        pm.ZeroInflatedPoisson,
        lambda p, m: mixture(p, stats.poisson(m), stats.bernoulli(0), "logpmf"),
    ),
}
ROOT = np.array([[1.0, 0.0], [0.8, 0.6]])
MULTIVARIATE = {
    "MvNormal": Family(
        "real",
        ("place", "scale"),
        lambda n, m, s: pm.MvNormal(n, m * np.ones(2), chol=s * ROOT),
        lambda m, s: gaussian(m, s, ROOT),
        length=2,
    ),
    "GaussianRandomWalk": Family(
        "real",
        ("place", "scale"),
        lambda n, m, s: pm.GaussianRandomWalk(n, sigma=s, init_dist=pm.Normal.dist(m, s), shape=2),
        lambda m, s: gaussian(m, s, [[1, 0], [1, 1]]),
        length=2,
    ),
    "AR": Family(
        "real",
        ("scale",),
        lambda n, s: pm.AR(n, [0.5], sigma=s, init_dist=pm.Normal.dist(0, s), shape=2),
        lambda s: gaussian(0, s, [[1, 0], [0.5, 1]]),
        length=2,
    ),
    "ZeroSumNormal": Family(
        "real",
        ("scale",),
        lambda n, s: pm.ZeroSumNormal(n, s, shape=2),
        lambda s: gaussian(0, s, [[0.5**0.5], [-(0.5**0.5)]]),
        length=2,
    ),
    "Dirichlet": Family("unit", ("shape",), lambda n, a: pm.Dirichlet(n, a + np.arange(3.0)), dirichlet, length=3),
}
CENSORED = Family(
    "real",
    ("place", "scale", "limit"),
    lambda n, m, s, top, **k: pm.Censored(n, pm.Normal.dist(m, s), None, top, **k),
    lambda m, s, top: censored(NORMAL(m, s), top),
)
FAMILIES = CONTINUOUS | DISCRETE | MULTIVARIATE | {"Censored": CENSORED}
