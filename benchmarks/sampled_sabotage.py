"""Plant each kind of fault in the sampled rungs, and count what the witness catches.

sampled_sabotage.py [MODELS [FIRST [FAULT ...]]]
"""

import itertools
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from random_models.sampled_sabotage import IN_THE_LONG_RUN, SABOTAGES, outcome

LEAST_CAUGHT = 0.95
LONG_RUN_SHARE = 0.25  # of the models, for a fault in the long run, where each takes about a minute


def main(models=40, first=1000, *names):
    short = False
    for sabotage in (x for x in SABOTAGES if x.__name__ in names or not names):
        tally, seeds = Counter(), itertools.count(int(first))
        wanted = int(models) * (LONG_RUN_SHARE if sabotage in IN_THE_LONG_RUN else 1)
        while tally.total() < wanted:
            case, found = outcome(sabotage, seed := next(seeds))
            tally.update([found] if found else [])
            if found == "missed":
                print(f"{sabotage.__name__} was missed on seed {seed}:\n{case}", flush=True)
        print(f"{sabotage.__name__}: {dict(tally)}, of {seed + 1 - int(first)} models tried", flush=True)
        short |= tally["missed"] > (1 - LEAST_CAUGHT) * wanted
    return short


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
