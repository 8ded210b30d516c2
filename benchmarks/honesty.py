"""Is the error that a sampled rung states an honest one? honesty.py [RUNG [RUNS [RANDOM_MODELS]]]

RUNG is 2 for importance sampling, or 3 for the long run. It is forced on models whose exact answer is known: RUNS of
each kind in tests/hard_models.py, each with its own data and seed, and some of the sweep's random models. Every run
counts equally, however many scalars it has.
"""

import sys
import warnings
from collections import defaultdict
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import hard_models
from random_models.generate import generate
from random_models.patience import OutOfPatience, patience
from rungs import forced

import answerkey as ak
from answerkey.inference.posterior.answer import solution_of

LEAST, MOST = 0.88, 0.99  # of the figures that lie within two of their errors
ENOUGH = 75  # figures; with fewer, honest errors put them all within two more than once in a hundred runs
WRONG = 8.0  # errors; with 16 replicates, chance alone puts one figure in a million further out
HARMLESS = 0.01  # sds or nats: the least error that is asked for
SECONDS = 20  # of processor time for a random model
FIRST_RANDOM = 500_000
WAYS = {2: partial(forced, "importance sampling"), 3: partial(forced, "long run", error=0.03, seconds=20)}


def judge(rung, model, twin, seed):
    """The misses, and whether the answer is plainly wrong. None if there is no truth, or nothing to sample."""
    try:
        truth = solution_of(ak.exact(twin))
    except (ak.NoExactAnswer, ak.InvalidPosterior):
        return None
    if truth.method == "closed form":
        return None
    found = solution_of(WAYS[rung](model, seed))
    misses = hard_models.misses(found, truth)
    with np.errstate(all="ignore"):
        gaps = np.abs([found.mean - truth.mean, found.sd - truth.sd]) / np.maximum(truth.sd, 0.05 * truth.discrete)
    far = (gaps > np.maximum(WRONG * found.errors, HARMLESS)).any()
    if found.log_normaliser is not None:
        far |= abs(found.log_normaliser - truth.log_normaliser) > max(WRONG * found.log_normaliser_error, HARMLESS)
    exist = np.isfinite([found.mean, found.sd]) == np.isfinite([truth.mean, truth.sd])
    return misses, far or not exist.all()


def run(rung, case):
    """What `judge` gives, or in words why there was no answer."""
    warnings.simplefilter("ignore")
    kind, seed = case
    fixed = kind in hard_models.KINDS
    models = hard_models.twins(kind, seed) if fixed else [generate(seed).model()] * 2
    try:
        with patience(10 * SECONDS if fixed else SECONDS):
            return judge(rung, *models, seed)
    except (OutOfPatience, ak.NoExactAnswer) as reason:
        return repr(reason)


def row(name, runs, refused):
    shares = [np.mean([(x[key] <= 2).mean() for x in runs if len(x[key])]) for key in runs[0]]
    worst = max(own.max(initial=0) for x in runs for own in x.values())
    print(f"{name:28}{len(runs):5}{refused:9}", *(f"{x:8.1%}" for x in shares), f"{worst:7.1f}", flush=True)
    return shares


def main(rung=2, runs=3, random_models=25):
    cases = [(kind, seed) for kind in hard_models.KINDS for seed in range(runs)]
    cases += [("random models", FIRST_RANDOM + i) for i in range(random_models)]
    found, refused, wrong = defaultdict(list), defaultdict(int), 0
    with Pool(2) as pool:
        for (kind, seed), result in zip(cases, pool.imap(partial(run, rung), cases)):
            if isinstance(result, str):
                refused[kind] += 1
                print(f"{kind}, seed {seed}: no answer: {result}", flush=True)
            elif result:
                misses, far = result
                found[kind].append(misses)
                wrong += far
                if far:
                    print(f"{kind}, seed {seed}: WRONG", {key: x.round(1).max(initial=0) for key, x in misses.items()})
    print(f"{'Within two errors':28} runs  refused    means      sds    log Z   worst")
    for kind, own in found.items():
        row(kind, own, refused[kind])
    every = [x for own in found.values() for x in own]
    shares = row("all", every, sum(refused.values()))
    counts = [sum(len(x[key]) for x in every) for key in every[0]]
    print(f"{wrong} wrong")
    return bool(wrong) or any(not x >= LEAST or (x > MOST and n >= ENOUGH) for x, n in zip(shares, counts))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
