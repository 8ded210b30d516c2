"""Is the error that `ak.loo` states an honest one? loo_honesty.py [HIERARCHICAL [SMALL [FIRST [SECONDS]]]]

So many random models of each kind are held to brute force, from the seed FIRST on. Each truth gets so many SECONDS, and
its leave-one-out as many again.
"""

import sys
import time
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from random_models import left_out
from random_models.patience import OutOfPatience, patience

import answerkey as ak

LEAST = 0.88  # of the values that lie within two of their errors, by each route
FEWEST = 30  # values, from which that share means something


def main(hierarchical=15, small=50, first=20_000, seconds=30):
    tables, declined = [], 0
    for kind, count in ((left_out.small, small), (left_out.hierarchical, hierarchical)):
        for seed in range(first, first + count):
            began = time.monotonic()
            try:
                with patience(3 * seconds):
                    tables.append(table := left_out.judge(kind, seed, seconds))
                outcome = f"{table['method'].value_counts().to_dict()}, worst z {table['z'].abs().max():.1f}"
                outcome += f"\nWRONG\n{table[table['wrong']]}" * bool(table["wrong"].any())
            except (ak.NoExactAnswer, OutOfPatience):
                declined, outcome = declined + 1, "no truth, or too slow for brute force"
            print(f"{kind.__name__} {seed}, {time.monotonic() - began:.0f} s: {outcome}", flush=True)
    rows = pd.concat(tables)
    judged = rows.dropna(subset="z").groupby("method")["z"]
    summary = judged.agg(
        values="size", within_two=lambda z: (z.abs() <= 2).mean(), mean="mean", worst=lambda z: max(abs(z))
    )
    print(summary.round(3))
    print(f"{declined} models not judged, {rows['elpd'].isna().sum()} values missing, {rows['wrong'].sum()} wrong")
    return bool(rows["wrong"].any() or (summary["within_two"][summary["values"] >= FEWEST] < LEAST).any())


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
