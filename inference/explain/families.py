"""The named laws and the conjugate pairs, a record for each (Gelman et al. 2013, ch. 2 and app. A; Fink 1997)."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from answerkey.inference.explain import maths
from answerkey.inference.explain.maths import HALF, ONE, PI, Maths, at_least, beta, choose, exp, factorial, gamma, ln

# SciPy's law from the parameters as they are shown, and what they mean wherever books differ.
LAWS: dict[str, tuple[Any, str]] = {
    "Bernoulli": (stats.bernoulli, ""),
    "Beta": (stats.beta, ""),
    "BetaBinomial": (stats.betabinom, ""),
    "BetaGeometric": (lambda a, b: stats.betanbinom(1, a, b, loc=1), ""),
    "BetaNegBinomial": (stats.betanbinom, ""),
    "BetaPrime": (lambda a, b, s: stats.betaprime(a, b, scale=s), "two shapes and a scale"),
    "Categorical": (lambda *p: stats.rv_discrete(values=(range(len(p)), p))(), ""),
    "Gamma": (lambda a, b: stats.gamma(a, scale=1 / b), "a shape and a rate"),
    "InvGamma": (lambda a, b: stats.invgamma(a, scale=b), "a shape and a scale"),
    "Lomax": (lambda a, b: stats.lomax(a, scale=b), "a shape and a scale"),
    "NegBinomial": (stats.nbinom, "a number of successes and their probability, and counts the failures"),
    "Normal": (lambda m, v: stats.norm(m, np.sqrt(v)), "a mean and a variance"),
    "Pareto": (lambda a, b: stats.pareto(a, scale=b), "an index and a least value"),
    "t": (lambda k, m, v: stats.t(k, m, np.sqrt(v)), "Student's degrees of freedom, a centre and a squared scale"),
    # These are only ever priors or likelihoods.
    "Exponential": (None, "a rate"),
    "HyperGeometric": (None, "the numbers of successes and of failures in the urn, and the number drawn"),
    "LogNormal": (None, "the mean and variance of the log"),
    "StudentT": (None, "degrees of freedom, a centre and a scale"),
    "TruncatedNormal": (None, "the mean and sd before truncation, and the two ends"),
}


def law_name(name: str) -> str:
    name = re.sub("_.*|[^A-Za-z]|(?<=Weibull)Beta", "", name)  # PyMC has WeibullBeta, and CustomDist_y
    return r"\mathcal{N}" if name in ("Normal", "MvNormal") else rf"\text{{{name}}}"


class NamedLaw:
    """Its parameters may be arrays, for a law of each element."""

    def __init__(self, name: str, *params: Maths) -> None:
        self.name, self.maths = name, maths.written(law_name(name), *params)
        self.values = np.array(np.broadcast_arrays(*(x.value for x in params))).reshape(len(params), -1)

    def frozen(self, index: Any = slice(None)) -> Any:
        return LAWS[self.name][0](*self.values[:, index])

    def at(self, index: int) -> str:
        return str(maths.written(law_name(self.name), *map(maths.literal, self.values[:, index])))


@dataclass(frozen=True)
class ConjugatePrior:
    """A law with parameters (a, b), to which the data bring statistics (A, B)."""

    name: str
    members: Mapping[str, Callable[..., Any]]  # (a, b) from PyTensor's parameters, for each prior that is one of these
    density: Callable[..., Maths]  # of x, a and b, up to a constant
    kernel: Callable[..., Maths]  # the likelihood, of x, A and B
    ratio: Callable[..., Maths]  # of the posterior's normaliser to the prior's, from the old (a, b) and the new
    sign: int = 1  # the power of x to which a likelihood's rate must be proportional
    join: Callable[..., Maths] = operator.add  # how b takes in B


BETA = ConjugatePrior(
    "Beta",
    {"Beta": lambda a, b: (a, b), "Uniform": lambda low, high: (1, 1) if np.all((low == 0) & (high == 1)) else None},
    density=lambda x, a, b: x ** (a - 1) * (ONE - x) ** (b - 1),
    kernel=lambda x, a, b: x**a * (ONE - x) ** b,
    ratio=lambda a, b, a_n, b_n: beta(a_n, b_n) / beta(a, b),
)
GAMMA = ConjugatePrior(
    "Gamma",
    {"Gamma": lambda a, scale: (a, 1 / scale), "Exponential": lambda scale: (1, 1 / scale), "HalfFlat": lambda: (1, 0)},
    density=lambda x, a, b: x ** (a - 1) * exp(-(b * x)),
    kernel=lambda x, a, b: x**a * exp(-(x * b)),
    ratio=lambda a, b, a_n, b_n: b**a * gamma(a_n) / (b_n**a_n * gamma(a)),
)
INVERSE_GAMMA = ConjugatePrior(
    "InvGamma",
    {"InvGamma": lambda a, b: (a, b), "HalfFlat": lambda: (-1, 0)},
    density=lambda x, a, b: x ** (-a - 1) * exp(-(b / x)),
    kernel=lambda x, a, b: x**-a * exp(-(ONE / x * b)),
    ratio=GAMMA.ratio,
    sign=-1,
)
PARETO = ConjugatePrior(
    "Pareto",
    {"Pareto": lambda a, b: (a, b), "HalfFlat": lambda: (-1, 0)},
    density=lambda x, a, b: x ** (-a - 1) * at_least(x, b),
    kernel=lambda x, a, b: x**-a * at_least(x, b),
    ratio=lambda a, b, a_n, b_n: a * b**a / (a_n * b_n**a_n),
    join=maths.larger,
)
PRIORS = (BETA, GAMMA, INVERSE_GAMMA, PARETO)


@dataclass(frozen=True)
class ConjugateLikelihood:
    """A law of a datum y. Its parameter at `slot`, raised to `power`, must be a known c times x to the prior's sign."""

    slot: int  # among PyTensor's parameters
    power: int
    role: str  # what that power of the parameter is called
    other: str  # the letter and the name of its other parameter k, if it has one
    priors: tuple[ConjugatePrior, ...]
    terms: Callable[..., tuple[Maths, Maths, Maths]]  # of y, c and k: its share of A and B, and the rest of its density
    new: Callable[..., tuple[Any, ...]] | None = None  # of a, b, c and k: the name and parameters of a new datum's law


_RATES = (GAMMA, INVERSE_GAMMA)
LIKELIHOODS = {
    "Bernoulli": ConjugateLikelihood(0, 1, "chance of success", "", (BETA,),
        lambda y, c, k: (y, ONE - y, ONE), lambda a, b, c, k: ("Bernoulli", a / (a + b))),
    "Binomial": ConjugateLikelihood(1, 1, "chance of success", "n number of trials", (BETA,),
        lambda y, c, k: (y, k - y, choose(k, y)), lambda a, b, c, k: ("BetaBinomial", k, a, b)),
    "Geometric": ConjugateLikelihood(0, 1, "chance of success", "", (BETA,),
        lambda y, c, k: (ONE, y - 1, ONE), lambda a, b, c, k: ("BetaGeometric", a, b)),
    "NegBinomial": ConjugateLikelihood(1, 1, "chance of success", "r number of successes", (BETA,),
        lambda y, c, k: (k, y, choose(y + k - 1, y)), lambda a, b, c, k: ("BetaNegBinomial", k, a, b)),
    "Poisson": ConjugateLikelihood(0, 1, "mean", "", _RATES,
        lambda y, c, k: (y, c, c**y / factorial(y)), lambda a, b, c, k: ("NegBinomial", a, b / (b + c))),
    "Exponential": ConjugateLikelihood(0, -1, "rate", "", _RATES,
        lambda y, c, k: (ONE, c * y, c), lambda a, b, c, k: ("Lomax", a, b / c)),
    "Gamma": ConjugateLikelihood(1, -1, "rate", "k shape", _RATES,
        lambda y, c, k: (k, c * y, c**k * y ** (k - 1) / gamma(k)), lambda a, b, c, k: ("BetaPrime", k, a, b / c)),
    "InvGamma": ConjugateLikelihood(1, 1, "scale", "k shape", _RATES,
        lambda y, c, k: (k, c / y, c**k / (y ** (k + 1) * gamma(k))), lambda a, b, c, k: ("BetaPrime", a, k, c / b)),
    "Normal": ConjugateLikelihood(1, -2, "precision", "m mean", _RATES,
        lambda y, c, k: (HALF, HALF * (c * (y - k) ** 2), (c / (PI * 2)) ** 0.5),
        lambda a, b, c, k: ("t", a * 2, k, b / (a * c))),
    "LogNormal": ConjugateLikelihood(1, -2, "precision of the log", "m log's mean", _RATES,
        lambda y, c, k: (HALF, HALF * (c * (ln(y) - k) ** 2), (c / (PI * 2)) ** 0.5 / y)),
    "HalfNormal": ConjugateLikelihood(1, -2, "precision", "m mode", _RATES,
        lambda y, c, k: (HALF, HALF * (c * y**2), (c * 2 / PI) ** 0.5)),
    "Pareto": ConjugateLikelihood(0, 1, "index", "m least value", _RATES, lambda y, c, k: (ONE, c * ln(y / k), c / y)),
    "Uniform": ConjugateLikelihood(1, 1, "upper end", "m lower end", (PARETO,), lambda y, c, k: (ONE, y / c, ONE / c)),
}  # fmt: skip
