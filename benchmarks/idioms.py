"""Hold predictions, leave-one-out and other priors to plain algebra, on models composed from common idioms."""

import argparse
import sys
import time
from collections import Counter
from functools import partial
from multiprocessing import Pool
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from random_models.idiom_judge import KINDS, judge
from random_models.idioms import generate
from random_models.patience import OutOfPatience, patience

OUTCOMES = ["right", "wrong", "refused", "crashed", "slow"]
LEAST_ANSWERED = 0.9  # of each kind of question
SECONDS = 60  # of processor time for one model; what is still to be asked by then counts as unanswered


def run(seed, kinds):
    start, case = time.process_time(), generate(seed)
    verdicts = {kind: ("slow", "") for kind in case.questions if kind in kinds}
    try:
        with patience(SECONDS):
            for kind, outcome, why in judge(case, kinds):
                verdicts[kind] = outcome, why
    except OutOfPatience:
        pass
    arguments = {kind: str(case.questions[kind].arguments) for kind in verdicts}
    return seed, case.idioms, arguments, verdicts, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=400_000, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=300)
    parser.add_argument("processes", type=int, nargs="?", default=1)
    parser.add_argument("--only", choices=KINDS, help="ask one kind of question")
    parser.add_argument("--show", action="store_true", help="print each seed's idioms, its questions and every gap")
    options = parser.parse_args()
    kinds = [options.only] if options.only else KINDS
    tallies = {kind: Counter() for kind in kinds}
    seeds = range(options.first, options.first + options.count)
    with Pool(options.processes, maxtasksperchild=100) as pool:
        for seed, idioms, arguments, verdicts, seconds in pool.imap(partial(run, kinds=kinds), seeds):
            print(f"{seed} {seconds:.1f} s:", ", ".join(f"{kind} {x}" for kind, (x, _) in verdicts.items()), flush=True)
            if options.show or any(outcome != "right" for outcome, _ in verdicts.values()):
                print("  " + "; ".join(idioms))
            for kind, (outcome, why) in verdicts.items():
                tallies[kind][outcome] += 1
                if options.show:
                    print(f"  {kind}: {arguments[kind]}", *why.splitlines(), sep="\n    ")
                elif why:
                    print(f"  {kind}: {why.splitlines()[-1 if outcome == 'crashed' else 0]}")
    failed = False
    for kind, tally in tallies.items():
        print(f"{kind}:", ", ".join(f"{tally[outcome]} {outcome}" for outcome in OUTCOMES))
        too_few = tally["right"] < LEAST_ANSWERED * tally.total()
        failed = failed or too_few or tally["wrong"] > 0 or tally["crashed"] > 0
    return failed


if __name__ == "__main__":
    sys.exit(main())
