"""Hold `ak.exact` to an independent oracle on random models: sweep.py [FIRST [COUNT [PROCESSES]]]."""

import sys
import time
import traceback
from collections import Counter
from multiprocessing import Pool
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from random_models.generate import generate
from random_models.oracle import judge
from random_models.patience import OutOfPatience, patience

LEAST_ANSWERED = 0.9
SECONDS = 10  # of processor time for one model; a slower one counts as unanswered


def run(seed):
    start, case = time.process_time(), generate(seed)
    try:
        with patience(SECONDS):
            outcome, why = judge(case, seed)
    except OutOfPatience:
        outcome, why = "slow", ""
    except Exception:  # whatever it is, it is counted and shown
        outcome, why = "crashed", traceback.format_exc()
    return seed, outcome, why, str(case), time.process_time() - start


def main(first=300_000, count=300, processes=2):
    tally = Counter()
    with Pool(processes, maxtasksperchild=250) as pool:
        for seed, outcome, why, case, seconds in pool.imap_unordered(run, range(first, first + count)):
            tally[outcome] += 1
            print(f"{seed} {outcome} {seconds:.1f} s {why}", *[case] * (outcome != "right"), sep="\n", flush=True)
    print(f"{count} models:", ", ".join(f"{n} {outcome}" for outcome, n in tally.most_common()))
    return bool(tally["wrong"] or tally["crashed"] or tally["right"] < LEAST_ANSWERED * count)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
