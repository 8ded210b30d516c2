"""Hold references to an independent oracle on random hierarchical models.

hierarchies.py [FIRST [COUNT [RUNG [PROCESSES]]]], where RUNG is `ladder` for `ak.reference` itself, or `2` or `3` to
force importance sampling or the long run. Only the ladder must answer a share of the models. One model in five has
an awkward hyperparameter.
"""

import sys
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from random_models import hierarchies, nested_grids, one_hyperparameter
from rungs import forced

import answerkey as ak

LEAST_ANSWERED = 0.75  # three standard errors below the share in docs/validation.md
SETTINGS = {"error": 0.05, "seconds": 30}
WAYS = {"ladder": ak.reference, "2": partial(forced, "importance sampling"), "3": partial(forced, "long run")}


def run(way, seed):
    awkward = seed % 5 == 4
    start, case = time.monotonic(), (one_hyperparameter if awkward else hierarchies).generate(seed)
    warnings.simplefilter("ignore")
    try:
        truth = WAYS[way](case.model(), **SETTINGS)
        found = nested_grids.faults(truth, (one_hyperparameter if awkward else nested_grids).Oracle(case))
        outcome, why = "wrong" if found else "right", "; ".join([truth.method, *found[:3]])
    except ak.NoExactAnswer as refusal:
        outcome, why = "declined", str(refusal)
    except Exception:  # whatever it is, it is counted and shown
        outcome, why = "crashed", traceback.format_exc()
    return seed, outcome, why, str(case), time.monotonic() - start


def main(first=10_000, count=300, way="ladder", processes=2):
    tally, seeds = Counter(), range(int(first), int(first) + int(count))
    with ProcessPoolExecutor(int(processes)) as pool:
        for seed, outcome, why, case, seconds in pool.map(partial(run, way), seeds):
            tally[outcome] += 1
            shown = case if outcome in ("wrong", "crashed") else case.partition("\n")[0]
            print(f"{seed} {outcome} {seconds:.1f} s [{shown}] {why}", flush=True)
    print(f"{len(seeds)} models:", ", ".join(f"{n} {outcome}" for outcome, n in tally.most_common()))
    return bool(
        tally["wrong"] or tally["crashed"] or (way == "ladder" and tally["right"] < LEAST_ANSWERED * len(seeds))
    )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
