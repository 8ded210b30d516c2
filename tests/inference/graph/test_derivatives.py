"""Each derivative against mpmath, at the points where a formula or a difference loses its digits."""

import mpmath as mp
import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py

from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.gradient import Differentiable
from answerkey.inference.graph.lower import lower

SMALL = [0, 1e-300, 1e-17, -1e-12, 1e-7, -1e-3, 0.7]
REAL = [*SMALL, -6, 12]
POSITIVE = [1e-100, 1e-9, 0.7, 1, 40]
UNIT = [1e-12, 0.3, 1 - 1e-7]
EDGES = [*SMALL, 1 - 1e-9, -1 + 1e-7]


@wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
def users_exp(x):
    return np.asarray(np.exp(x))


def gamma_cdf(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def beta_cdf(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


CASES = {
    **{
        x: (getattr(pt, x), getattr(mp, x), REAL)
        for x in ["exp", "expm1", "sin", "cos", "sinh", "cosh", "tanh", "erf", "erfc", "sigmoid"]
    },
    **{x: (getattr(pt, x), getattr(mp, x), POSITIVE) for x in ("log", "log10", "log1p", "sqrt")},
    "tan": (pt.tan, mp.tan, [*SMALL, 1.570796]),
    "arcsin": (pt.arcsin, mp.asin, EDGES),
    "arccos": (pt.arccos, mp.acos, EDGES),
    "arctanh": (pt.arctanh, mp.atanh, EDGES),
    "arctan": (pt.arctan, mp.atan, [*REAL, 1e12]),
    "arcsinh": (pt.arcsinh, mp.asinh, [*REAL, 1e12]),
    "arccosh": (pt.arccosh, mp.acosh, [1 + 1e-9, 3]),
    "arctan2": (lambda x: pt.arctan2(x, x - 2), lambda x: mp.atan2(x, x - 2), [1e-12, 2]),
    "exp2": (pt.exp2, lambda x: 2**x, REAL),
    "softplus": (pt.softplus, lambda x: mp.log1p(mp.exp(x)), [*REAL, -100]),
    "log1mexp": (pt.log1mexp, lambda x: mp.log(-mp.expm1(x)), [-1e-14, -1, -100]),
    "erfcx": (pt.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), [*REAL, 1e8]),
    "log erfc": (lambda x: pt.log(pt.erfc(x)), lambda x: mp.log(mp.erfc(x)), [*REAL, 1e9]),
    "erfinv": (pt.erfinv, mp.erfinv, EDGES),
    "erfcinv": (pt.erfcinv, lambda x: mp.erfinv(1 - x), [1e-12, 1, 2 - 1e-9]),
    "gamma": (pt.gamma, mp.gamma, [*POSITIVE, -1 + 1e-7]),
    "gammaln": (pt.gammaln, mp.loggamma, POSITIVE),
    "psi": (pt.psi, mp.digamma, POSITIVE),
    "i0": (pt.i0, lambda x: mp.besseli(0, x), REAL),
    "i1": (pt.i1, lambda x: mp.besseli(1, x), REAL),
    "j0": (pt.j0, lambda x: mp.besselj(0, x), REAL),
    "order of iv": (lambda v: pt.iv(v, 2.0), lambda v: mp.besseli(v, 2), [1e-14, 1e-7, 3]),
    "owens_t": (
        lambda a: pt.owens_t(0.5, a),
        lambda a: mp.quad(lambda t: mp.exp(-(1 + t * t) / 8) / (1 + t * t), [0, a]) / (2 * mp.pi),
        [1e-12, 2],
    ),
    "gammainc": (lambda x: pt.gammainc(2.5, x), lambda x: gamma_cdf(2.5, x), POSITIVE[1:]),
    "gammaincc": (lambda x: pt.gammaincc(2.5, x), lambda x: 1 - gamma_cdf(2.5, x), POSITIVE[1:]),
    "shape of gammaincc": (lambda a: pt.gammaincc(a, 2.0), lambda a: 1 - gamma_cdf(a, 2), [1e-9, 1, 5]),
    "betainc": (lambda x: pt.betainc(2.0, 0.5, x), lambda x: beta_cdf(2, 0.5, x), UNIT),
    "shape of betainc": (lambda a: pt.betainc(a, 2.0, 0.25), lambda a: beta_cdf(a, 2, 0.25), [1e-3, 1, 30]),
    "mod": (lambda x: x % 2.0 + 7.0 % x, lambda x: x % 2 + 7 % x, [2 - 1e-9, 3]),
    "powers": (lambda x: (x ** np.arange(3.0)).sum(), lambda x: 1 + x + x * x, SMALL),
    "logaddexp": (lambda x: pt.logaddexp(x, x), lambda x: x + mp.log(2), [0, -1e17]),
    "logsumexp": (lambda x: pt.logsumexp(pt.stack([x, x])), lambda x: x + mp.log(2), [0, -1e17]),
    "tied max": (lambda x: pt.stack([x, x, x - 1]).max(), lambda x: x, [0, 2]),
    "prod": (lambda x: pt.stack([x, x - 2, 3 + x]).prod(), lambda x: x * (x - 2) * (3 + x), [*SMALL, 2]),
    "prod of two zeros": (lambda x: pt.stack([x, x, x + 3]).prod(), lambda x: x * x * (x + 3), SMALL),
    "prod that underflows": (lambda x: pt.stack([x, x + 0.25, x + 0.5]).prod(), lambda x: x / 8, [5e-324]),
    "an op with no gradient": (users_exp, mp.exp, REAL),
}
EVEN = {"i0", "j0", "prod of two zeros", "cosh"}  # their slope is zero at zero, so only its absolute error can be small


def slopes(function, points):
    x = pt.dscalar()
    program = Differentiable(lower([function(x)], {x: ex.leaf("x", ())}))
    points = np.array(points, float)[:, None]
    return program.pullback({"x": points}, [np.ones_like(points)])[1]["x"][:, 0]


@pytest.mark.parametrize("name", CASES)
def test_a_derivative_at_its_awkward_points(name):
    ours, theirs, points = CASES[name]
    with mp.workdps(150 if name != "owens_t" else 30):
        steps = [mp.mpf(10) ** -20 * (min(abs(x), 1) if abs(x) > 1e-200 else 1) for x in points]
        expected = [float(mp.re(theirs(x + h) - theirs(x - h)) / (2 * h)) for x, h in zip(points, steps)]
    np.testing.assert_allclose(slopes(ours, points), expected, rtol=1e-6, atol=1e-7 * (name in EVEN) + 1e-290)


@pytest.mark.parametrize(
    ("inverse", "cdf"),
    [
        (lambda p: pt.gammaincinv(2.5, p), lambda x: gamma_cdf(2.5, x)),
        (lambda p: pt.gammainccinv(2.5, p), lambda x: 1 - gamma_cdf(2.5, x)),
        (lambda p: pt.betaincinv(2.0, 3.0, p), lambda x: beta_cdf(2, 3, x)),
    ],
)
def test_the_slope_of_a_quantile_is_one_over_the_density(inverse, cdf):
    with mp.workdps(40):
        points = [mp.mpf(x) for x in (0.01, 0.5, 0.995)]
        expected = [float(1 / mp.diff(cdf, x)) for x in points]
        np.testing.assert_allclose(slopes(inverse, [cdf(x) for x in points]), expected, rtol=1e-6)
