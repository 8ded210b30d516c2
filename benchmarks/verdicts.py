"""Measure how often `answerkey.grade` gives each verdict. Prints the tables of docs/verdicts.md; exits 1 on a miss.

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
from scipy import signal, special, stats

import answerkey as ak
from answerkey.inference.fit.methods import prepare

POSTERIORDB = Path(__file__).resolve().parents[2] / "shared/reference/posteriordb"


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


def simulated(name, size, ess, trials):
    build, transform, _ = (RIGHT | WRONG)[name]
    with pm.Model() as model:
        build(size)
    exact, rng = ak.exact(model), np.random.default_rng([*name.encode(), size, ess])
    return Counter(ak.grade({"x": transform(normals(rng, size, ess))}, exact).verdict for _ in range(trials))


def sampled(path, trials):
    model = runpy.run_path(path)["model"]
    exact, run = ak.exact(model), prepare(model, "mcmc")
    return Counter(ak.grade(run(seed), exact).verdict for seed in range(trials))


def row(*cells, counts):
    total = counts.total()
    print(
        "|",
        " | ".join(
            map(
                str,
                [*cells, f"{total:,}", *(f"{counts[x] / total:.1%}" for x in ("agrees", "inconclusive", "differs"))],
            )
        ),
        "|",
        flush=True,
    )
    return counts["agrees"] / total, counts["differs"] / total


def main(trials=400):
    pool, missed = loky.get_reusable_executor(), False
    right = {
        (name, size, ess): pool.submit(simulated, name, size, ess, trials // 2 if size == 100 else trials)
        for name, (_, _, sizes) in RIGHT.items()
        for size in sizes
        for ess in (800, 4000)
    }
    paths = [x for x in sorted(POSTERIORDB.glob("*.py")) if not x.name.startswith(("eight", "garch", "low_dim"))]
    real = [pool.submit(sampled, path, max(1, trials // 12)) for path in paths]
    wrong = {
        (name, size): pool.submit(simulated, name, size, 1300, trials)
        for name, (_, _, sizes) in WRONG.items()
        for size in sizes
    }
    ending = "trials | agrees | inconclusive | differs |\n|---|--:|--:|--:|--:|--:|"
    print(f"| Right draws | scalars | ESS | {ending}--:|")
    rates = [row(*key, counts=job.result()) for key, job in right.items()]
    if real:
        rates.append(
            row(
                f"nutpie, on {len(real)} posteriordb models",
                "3–10",
                "as sampled",
                counts=sum((x.result() for x in real), Counter()),
            )
        )
    missed |= any(agrees < 0.9 or differs > 0.01 for agrees, differs in rates)
    print(f"\n| Wrong draws, ESS 1,300 | scalars | {ending}")
    missed |= min(row(*key, counts=job.result())[1] for key, job in wrong.items()) < 0.95
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
