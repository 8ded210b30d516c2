"""What every row of `make bench` shares: the clock, the usual peer, and the table's form."""

import time
import tracemalloc
from pathlib import Path

import pymc as pm

SHARED = Path(__file__).resolve().parents[2] / "shared"


def seconds(work, *arguments, repeats=3):
    """The best of a few runs, which also leaves out the first one's cold caches."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def megabytes(work, *arguments):
    """The peak of what Python and NumPy allocate."""
    tracemalloc.start()
    work(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def row(work, peer, ours, theirs, *, faster=None, within=None, unit="s"):
    if faster:
        ratio, target, met = (
            f"{theirs / ours:.1f} times faster",
            "faster" if faster == 1 else f"{faster} times faster",
            theirs / ours >= faster,
        )
    else:
        ratio, target, met = f"{ours / theirs:.2f} of it", f"at most {within}", ours / theirs <= within
    print(
        f"| {work} | {ours:.3g} {unit} | {peer} | {theirs:.3g} {unit} | {ratio} | {target}: "
        f"{'met' if met else '**missed**'} |",
        flush=True,
    )


def nutpie(model, draws=1000, tune=1000):
    return pm.sample(
        draws,
        tune=tune,
        chains=4,
        model=model,
        nuts_sampler="nutpie",
        random_seed=1,
        progressbar=False,
        compute_convergence_checks=False,
    )
