"""Are the errors of `ak.sensitivity` and `ak.predict` honest? what_if_honesty.py [GROUPED [SMALL [FIRST]]]

So many random models of each kind are held to brute force, from the seed FIRST on. A figure is "sharp" if its stated
error is over twice the oracle's own, so that the gap is a test of that error and not only of the figure.
"""

import sys
import time
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from random_models import what_if

LEAST, FEWEST = 0.88, 30  # of the sharp figures that lie within two errors, by any route that has so many
WRONG = 6.0  # errors, of which there are 15 degrees of freedom: one honest figure in 40,000 lies further off


def main(grouped=6, small=12, first=30_000):
    tables = []
    for kind, count in ((what_if.small, small), (what_if.grouped, grouped)):
        for seed in range(first, first + count):
            began = time.monotonic()
            for table in what_if.judge(kind, seed):
                tables.append(table)
                wrong, worst = table[table["z"].abs() > WRONG], table["z"].abs().max()
                taken = time.monotonic() - began
                print(f"{kind.__name__} {seed}, {taken:.0f} s: {table['method'][0]}, worst z {worst:.1f}")
                print(f"WRONG\n{wrong}\n" * bool(len(wrong)), end="", flush=True)
    rows = pd.concat(tables).assign(z=lambda x: x["z"].abs())
    summary = rows.groupby("method")["z"].agg(figures="count", withheld=lambda z: z.isna().sum(), worst="max")
    sharp = rows[rows["sharp"]].groupby("method")["z"].agg(sharp="count", within_two=lambda z: (z <= 2).mean())
    print(summary.join(sharp).round(3).to_string())
    return int(rows["z"].max() > WRONG or ((sharp["within_two"] < LEAST) & (sharp["sharp"] >= FEWEST)).any())


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
