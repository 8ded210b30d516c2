"""Independent routes to right answers, and the tolerances that they are held to."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
from scipy import integrate, optimize, signal, stats

import answerkey as ak
from answerkey import course, lessons
from answerkey.inference.teach.lesson import solve_lesson

CLOSED = 1e-9
QUADRATURE = 2e-6


def kinds(grade):
    return {finding.kind for finding in grade.findings}


def flat(dataset, *names):
    return np.concatenate([np.ravel(dataset[name]) for name in names or dataset.data_vars])


def assert_moments(exact, names, mean, sd, tolerance=CLOSED):
    mean, sd = np.ravel(mean), np.ravel(sd)
    np.testing.assert_allclose((flat(exact.mean(), *names) - mean) / sd, 0, atol=tolerance)
    np.testing.assert_allclose(flat(exact.std(), *names) / sd, 1, atol=tolerance)


def assert_draws_match(exact):
    """Draws come by another route than moments and CDFs, so they check each other."""
    draws = exact.sample(2000, 2, seed=3).posterior
    for name, mean in exact.mean().items():
        sd = exact.std()[name].values
        error = np.abs(draws[name].mean(("chain", "draw")).values - mean.values)
        assert np.all((error <= 0.08 * sd + 1e-12) | ~np.isfinite(sd)), name


class Line:
    """A posterior on a line, by scipy.integrate.quad between the given breakpoints."""

    def __init__(self, log_density, points):
        self.points = np.asarray(points, float)
        finite = self.points[np.isfinite(self.points)]
        self.shift = max(log_density(x) for x in np.linspace(finite[0], finite[-1], 203)[1:-1])
        self.density = lambda x: np.exp(log_density(x) - self.shift)
        self.mass = 1.0
        self.mass = self.expect(lambda x: 1.0)
        self.log_evidence = np.log(self.mass) + self.shift

    def expect(self, function, upper=np.inf):
        edges = np.minimum(self.points, upper)
        parts = [
            integrate.quad(lambda x: function(x) * self.density(x), a, b, epsabs=1e-13, epsrel=1e-11, limit=200)[0]
            for a, b in itertools.pairwise(edges)
            if b > a
        ]
        return sum(parts) / self.mass

    def check(self, model, name, tolerance=QUADRATURE):
        exact = ak.exact(model)
        mean = self.expect(lambda x: x)
        assert_moments(exact, [name], mean, np.sqrt(self.expect(lambda x: (x - mean) ** 2)), tolerance)
        assert abs(exact.log_normaliser - self.log_evidence) < tolerance
        for level in (0.1, 0.5):
            assert abs(self.expect(lambda x: 1.0, float(exact.quantile(level)[name])) - level) < tolerance
        assert_draws_match(exact)
        return exact


def gauss_mesh(*axes, order=40):
    """Tensor Gauss–Legendre nodes and weights; each axis is a list of breakpoints."""
    x, w = np.polynomial.legendre.leggauss(order)
    nodes = [np.concatenate([a + (b - a) * (x + 1) / 2 for a, b in itertools.pairwise(e)]) for e in axes]
    weights = [np.concatenate([(b - a) * w / 2 for a, b in itertools.pairwise(e)]) for e in axes]
    return np.meshgrid(*nodes, indexing="ij"), np.prod(np.meshgrid(*weights, indexing="ij"), axis=0)


def weighted(values, weights):
    """Means, sds and the log of the total weight."""
    total = weights.sum()
    means = [(x * weights).sum() / total for x in values]
    return means, [np.sqrt(((x - m) ** 2 * weights).sum() / total) for x, m in zip(values, means)], np.log(total)


def condition_gaussian(mean, cov, design, noise, y):
    """The posterior of x ~ N(mean, cov) given y ~ N(design @ x, noise), and the log evidence."""
    marginal = design @ cov @ design.T + noise
    gain = cov @ design.T @ np.linalg.inv(marginal)
    return (
        mean + gain @ (y - design @ mean),
        cov - gain @ design @ cov,
        stats.multivariate_normal(design @ mean, marginal).logpdf(y),
    )


def mix_gaussians(parts, log_weights):
    """Means, sds and log evidence of a weighted mixture of the results of `condition_gaussian`."""
    means, variances = np.array([p[0] for p in parts]), np.array([np.diag(p[1]) for p in parts])
    weights = np.exp(np.array([p[2] for p in parts]) + log_weights)
    mean = weights @ means / weights.sum()
    return mean, np.sqrt(weights @ (variances + (means - mean) ** 2) / weights.sum()), np.log(weights.sum())


def median_of(cdf, low, high):
    return optimize.brentq(lambda x: cdf(x) - 0.5, low, high, xtol=1e-13)


def lesson_of(name, *settings, data=None, columns=()):
    return lessons.read(course.script_of(name), course.Inputs(data, columns, settings)).build()


def answers_of(lesson):
    """The solver's answers, or the formula's where the solver is not asked. It fails if the two part."""
    found = solve_lesson(lesson, ak.exact(lesson.model))
    return {q.label: q.formula if value is None else value for q, value in zip(lesson.questions, found)}


def write_table(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def regression(x, y, sigma=0.5):
    """A line with N(0, 3²) priors, and its posterior's mean, covariance and log evidence."""
    design = np.vander(x, 2, increasing=True)
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Normal("w", 0, 3, shape=2), sigma, observed=y)
    return model, condition_gaussian(np.zeros(2), 9 * np.eye(2), design, sigma**2 * np.eye(len(x)), y)


def correlated_regression():
    x = np.linspace(2, 4, 12)
    return regression(x, 1 + 0.5 * x + np.random.default_rng(0).normal(0, 0.5, 12))


def chains(rng, shape, rho=0.0):
    """Standard normals of shape (chain, draw, ...), with AR(1) autocorrelation along the draws."""
    noise = rng.standard_normal(shape)
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise, axis=1)
