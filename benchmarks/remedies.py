"""Measure how often following a grade's remedy mends a fit. Exits 1 if the first remedy mends under nine in ten.

Usage: remedies.py [SEEDS] [WORD]      WORD picks the troubles whose names hold it
       remedies.py lectures [NAME ...]   follows each lecture's remedies; exits 1 unless each fit gets better
"""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from troubled import TROUBLES, distance, is_better, lecture_remedies

from answerkey.course import COURSE

MOST = 3  # remedies, one after another


def main(seeds=5, word=""):
    print(f"| Trouble | fits that failed | cause named | mended by one remedy | by up to {MOST} | the first remedy |")
    print("|---|--:|--:|--:|--:|---|")
    total = Counter()
    for name, trouble in ((name, x) for name, x in TROUBLES.items() if word in name):
        solved = trouble.solved()
        runs = [trouble.grades(*solved, seed, MOST) for seed in range(1, int(seeds) + 1)]
        failed = [x for x in runs if x[0].verdict != "agrees"]
        counts = {
            "failed": len(failed),
            "named": sum(trouble.cause in {None, *(y.kind for y in x[0].findings)} for x in failed),
            "at once": sum(x[:2][-1].verdict == "agrees" for x in failed),
            "in the end": sum(x[-1].verdict == "agrees" for x in failed),
        }
        first = next((f"`{x[0].remedy.flags}`" for x in failed if x[0].remedy), "")
        print("|", " | ".join(map(str, [name, *counts.values(), first])), "|", flush=True)
        total.update(counts)
    print("|", " | ".join(map(str, ["All", *total.values(), ""])), "|")
    return int(total["at once"] < 0.9 * total["failed"])


def lectures(*names):
    print("| Lecture | fit | what to do | worst error | after | verdict | better |\n|---|---|---|--:|--:|---|---|")
    failed = False
    for name in names or COURSE:
        for method, before, after in lecture_remedies(name):
            better, errors = is_better(after, before), [f"{distance(x):.2g}" for x in (before, after)]
            cells = [name, method, f"`{before.remedy.flags}`", *errors, after.verdict, "yes" if better else "NO"]
            print("|", " | ".join(cells), "|", flush=True)
            failed |= not better
    return int(failed)


if __name__ == "__main__":
    sys.exit(lectures(*sys.argv[2:]) if sys.argv[1:2] == ["lectures"] else main(*sys.argv[1:]))
