"""Measure how often `answerkey.grade` gives each verdict. docs/validation.md sums up its tables. Exits 1 on a miss.

Usage: verdicts.py [TRIALS]

The draws are made here, with SciPy, by pushing AR(1) chains of normals through each distribution's quantile function.
"""

import runpy
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import loky
import numpy as np
import pymc as pm
import xarray as xr
from scipy import signal, special, stats

import answerkey as ak
from answerkey.inference.fit.methods import prepare

POSTERIORDB = Path(__file__).resolve().parents[2] / "shared/reference/posteriordb"
REFERENCES = 5
ENDING = "trials | agrees | inconclusive | differs |\n|---|--:|--:|--:|--:|--:|"
GRID = np.linspace(-7, 7, 14_001)  # for a quantile function that is slow to evaluate at every draw


def normals(rng, size, ess, draws=1000):
    rho = (4 * draws - ess) / (4 * draws + ess)
    noise = rng.standard_normal((4, draws, size))
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise, axis=1)


def root(size, rho):
    return np.linalg.cholesky(rho ** np.abs(np.subtract.outer(np.arange(size), np.arange(size))))


def through(law):
    return lambda z: law.ppf(special.ndtr(z))


def first(change):
    """Spoil the first scalar only, which is the hardest case."""
    return lambda z: np.concatenate([change(z[..., :1]), z[..., 1:]], axis=-1)


def gaussian(size, rho=0.0):
    return pm.MvNormal("x", np.zeros(size), chol=root(size, rho)) if rho else pm.Normal("x", shape=size)


def two_modes(size):
    means = np.zeros((size, 2))
    means[0, 1] = 8
    return pm.NormalMixture("x", [0.9, 0.1], means, 1, shape=size)


def one_pair(size):
    cov = np.eye(size)
    cov[0, 1] = cov[1, 0] = 0.8
    return pm.MvNormal("x", np.zeros(size), cov)


RIGHT = {  # the model, the map from standard normals to right draws, and the numbers of scalars
    "Gaussian": (gaussian, lambda z: z, (1, 10, 100)),
    "Gaussian, correlation 0.9": (partial(gaussian, rho=0.9), lambda z: z @ root(z.shape[-1], 0.9).T, (10, 100)),
    "Gamma(0.5)": (
        lambda n: pm.Gamma("x", 0.5, 1, shape=n),
        lambda z: special.ndtri(special.ndtr(z) / 2 + 0.5) ** 2 / 2,
        (1, 100),
    ),
    "LogNormal(0, 1.5)": (lambda n: pm.LogNormal("x", 0, 1.5, shape=n), lambda z: np.exp(1.5 * z), (10,)),
    "Poisson(2)": (
        lambda n: pm.Poisson("x", 2, shape=n),
        lambda z: np.searchsorted(stats.poisson.cdf(range(30), 2), special.ndtr(z)),
        (10,),
    ),
    "Bernoulli(0.03)": (lambda n: pm.Bernoulli("x", 0.03, shape=n), lambda z: 1.0 * (special.ndtr(z) > 0.97), (1, 10)),
    "Student-t(3)": (lambda n: pm.StudentT("x", 3, shape=n), through(stats.t(3)), (1, 10)),
    "Cauchy": (lambda n: pm.Cauchy("x", 0, 1, shape=n), through(stats.cauchy), (1, 10)),
}
WRONG = {
    "A mean off by 0.2 sd": (gaussian, first(lambda z: z + 0.2), (1, 10)),
    "An sd 15% too small": (gaussian, first(lambda z: 0.85 * z), (1, 10)),
    "An sd 15% too large": (gaussian, first(lambda z: 1.15 * z), (1, 10)),
    "A missed mode with 10% of the mass": (two_modes, lambda z: z, (1, 10)),
    "A correlation of 0.8 lost": (one_pair, lambda z: z, (2, 10)),
    "A forgotten Jacobian, on Gamma(20)": (
        lambda n: pm.Gamma("x", 20, 1, shape=n),
        lambda z: stats.gamma.ppf(special.ndtr(z), 20 - np.eye(1, z.shape[-1])[0]),
        (1, 10),
    ),
    "A lost 3% tail": (gaussian, first(lambda z: special.ndtri(0.97 * special.ndtr(z))), (1, 10)),
}


def contrast(size):
    x = gaussian(size)
    pm.Deterministic("gap", x[1] - x[0])
    pm.Deterministic("odds", pm.math.exp(x[1] - x[0]))
    pm.Deterministic("ahead", x[1] > x[0] + 2)


def derived(z, shift=0.0):
    gap = z[..., 1] - z[..., 0]
    return {"x": z, "gap": gap + shift * np.sqrt(2), "odds": np.exp(gap), "ahead": gap > 2}


def with_evidence(bias):
    """Four chains' estimates, each with an sd of 0.1. With no data the true log evidence is 0."""

    def attach(z):
        estimates = xr.Dataset({"log_marginal_likelihood": ("chain", bias + 0.1 * z[:, 0, -1])})
        posterior = xr.Dataset({"x": (("chain", "draw", "i"), z)})
        return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": estimates})

    return attach


def impossible(z):
    x = -special.log_ndtr(z)
    x[:, ::400, 0] = -0.01
    return x


def tangled(size):
    """Correlated log-gamma variables, which have no closed form here: x = A g, with g independent."""
    x = pm.Flat("x", shape=size)
    g = np.linalg.inv(root(size, 0.6)) @ x
    pm.Potential("law", (3 * g - pm.math.exp(g)).sum())


def untangled(z, shift=0.0):
    g = np.log(np.interp(z, GRID, stats.gamma.ppf(special.ndtr(GRID), 3)))
    return g @ root(z.shape[-1], 0.6).T + shift * np.sqrt(special.polygamma(1, 3)) * np.eye(1, z.shape[-1])


RIGHT |= {
    "Three Deterministics": (contrast, derived, (2,)),
    "Gamma(0.001), which underflows": (lambda n: pm.Gamma("x", 0.001, 1, shape=n), through(stats.gamma(0.001)), (2,)),
    "Beta(0.1, 0.1), in single precision": (
        lambda n: pm.Beta("x", 0.1, 0.1, shape=n),
        lambda z: stats.beta.ppf(special.ndtr(z), 0.1, 0.1).astype("float32"),
        (2,),
    ),
    "With an evidence": (gaussian, with_evidence(0), (1,)),
    "Log-gamma, against importance sampling": (tangled, untangled, (6,)),
}
WRONG |= {
    "A Deterministic off by 0.2 sd": (contrast, partial(derived, shift=0.2), (2,)),
    "12 draws outside the support": (lambda n: pm.Exponential("x", 1, shape=n), impossible, (1,)),
    "One scalar copied over another": (gaussian, lambda z: np.concatenate([z[..., :-1], z[..., 17:18]], -1), (450,)),
    "A log evidence off by 2": (gaussian, with_evidence(-2), (1,)),
    "A mean off by 0.2 sd, against importance sampling": (tangled, partial(untangled, shift=0.2), (6,)),
}


def simulated(name, size, ess, trials):
    build, transform, _ = (RIGHT | WRONG)[name]
    rng, counts, truths = np.random.default_rng([*name.encode(), size, ess]), Counter(), truths_of(build, size)
    for trial in range(trials):
        draws = transform(normals(rng, size, ess))
        counts[
            ak.grade({"x": draws} if isinstance(draws, np.ndarray) else draws, truths[trial % len(truths)]).verdict
        ] += 1
    return counts


def tails(shift):
    """Move the 2.5% and 97.5% points outwards, and leave the mean."""
    return lambda x: x * (1 + shift / special.ndtri(0.975))


def plain(z):
    return z


def gamma(z):
    return np.interp(z, GRID, stats.gamma.ppf(special.ndtr(GRID), 2))


EDGE = {  # the model, its scalars, right draws, the quantity, its tolerance, and a change that makes an error of a size
    "A mean and both ends": (gaussian, 1, plain, "x", 0.25, lambda size: lambda x: x + size),
    "The two ends alone": (gaussian, 1, plain, "x", 0.25, tails),
    "One upper end, of ten scalars": (
        gaussian, 10, plain, "x", 0.25, lambda size: first(lambda x: np.where(x > 0, tails(size)(x), x)),
    ),
    "The upper end of Gamma(2)": (
        lambda n: pm.Gamma("x", 2, 1, shape=n), 1, gamma, "x", 1.0,
        lambda size: lambda x: x * (1 + size / stats.gamma.ppf(0.975, 2)),
    ),
    "The upper end of exp(x / 4)": (
        gaussian, 1, plain, "exp(x[0] / 4)", 0.12,
        lambda size: lambda x: x + 4 * np.log1p(size / np.exp(special.ndtri(0.975) / 4)),
    ),
    "A probability": (
        gaussian, 1, plain, "x[0] > 1", 0.05,
        lambda size: lambda x: x + 1 + special.ndtri(special.ndtr(-1) + size),
    ),
    "A shift, against importance sampling": (tangled, 6, untangled, "x[0]", 0.3, lambda size: lambda x: x + size),
}  # fmt: skip
ERRORS = (0, 1, 2)  # as multiples of the tolerance


def truths_of(build, size):
    with pm.Model() as model:
        build(size)
    # A reference's own error is drawn once for each reference, so one would not be a fair sample.
    truths = [ak.reference(model, seed) for seed in range(REFERENCES)] if build is tangled else [ak.exact(model)]
    assert build is not tangled or {truth.method for truth in truths} == {"importance sampling"}
    return truths


def at_the_edge(name, ess, trials):
    """The verdicts at each of ERRORS. Most trials go to the edge, where both a Yes and a No would be false."""
    build, size, right, quantity, tolerance, change = EDGE[name]
    rng, truths = np.random.default_rng([*name.encode(), ess]), truths_of(build, size)
    return {
        error: Counter(
            ak.grade(
                {"x": change(error * tolerance)(right(normals(rng, size, ess)))},
                truths[trial % len(truths)],
                {quantity: tolerance},
            ).verdict
            for trial in range(2 * trials if error == 1 else max(1, trials // 4))
        )
        for error in ERRORS
    }


def sampled(path, trials):
    model = runpy.run_path(path)["model"]
    exact, run = ak.exact(model), prepare(model, "mcmc")
    return Counter(ak.grade(run(seed), exact).verdict for seed in range(trials))


def row(*cells, counts):
    shares = {x: counts[x] / counts.total() for x in ("agrees", "inconclusive", "differs")}
    print("|", " | ".join(map(str, [*cells, counts.total(), *(f"{x:.1%}" for x in shares.values())])), "|", flush=True)
    return shares


def edges(pool, trials):
    """Whether the aims are met. The level of a Yes is 1%, which one row may exceed by chance, but not all together."""
    jobs = {(name, ess): pool.submit(at_the_edge, name, ess, trials) for name in EDGE for ess in (1000, 4000)}
    print(f"\n| A tolerance in its own units | ESS | error / tolerance | {ENDING}--:|")
    rates = {
        (*key, error): row(*key, error, counts=x) for key, job in jobs.items() for error, x in job.result().items()
    }
    edge = row("All, at the edge", "", 1, counts=sum((job.result()[1] for job in jobs.values()), Counter()))
    false = [x["differs"] if error == 0 else x["agrees"] for (_, _, error), x in rates.items() if error != 1]
    worst = max(x["agrees"] for (_, _, error), x in rates.items() if error == 1)
    power = min(
        x["agrees" if error == 0 else "differs"] for (_, ess, error), x in rates.items() if error != 1 and ess == 4000
    )
    return edge["agrees"] <= 0.01 and edge["differs"] <= 0.01 and worst <= 0.025 and not any(false) and power >= 0.7


def main(trials=200):
    def trials_at(size):  # a grade's cost grows with its scalars
        return max(1, trials // (1 if size < 10 else 2 if size < 100 else 4 if size == 100 else 20))

    pool = loky.get_reusable_executor()
    right = {
        (name, size, ess): pool.submit(simulated, name, size, ess, trials_at(size))
        for name, (_, _, sizes) in RIGHT.items()
        for size in sizes
        # Short chains strain the standard errors, and long ones the truth. The largest models take only the first.
        for ess in ((800, 4000) if size < 100 else (800,))
    }
    paths = [x for x in sorted(POSTERIORDB.glob("*.py")) if not x.name.startswith(("eight", "garch", "low_dim"))]
    real = [pool.submit(sampled, path, max(1, trials // 12)) for path in paths]
    wrong = {
        (name, size): pool.submit(simulated, name, size, 1300, trials_at(size))
        for name, (_, _, sizes) in WRONG.items()
        for size in sizes
    }
    print(f"| Right draws | scalars | ESS | {ENDING}--:|")
    rates = [row(*key, counts=job.result()) for key, job in right.items()]
    if real:
        counts = sum((job.result() for job in real), Counter())
        rates.append(row(f"nutpie, on {len(real)} posteriordb models", "3–10", "as sampled", counts=counts))
    print(f"\n| Wrong draws, ESS 1,300 | scalars | {ENDING}")
    caught = min(row(*key, counts=job.result())["differs"] for key, job in wrong.items())
    return int(not edges(pool, trials) or caught < 0.95 or any(x["agrees"] < 0.9 or x["differs"] > 0.01 for x in rates))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
