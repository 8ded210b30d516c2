"""Plant each kind of fault in the solver, and count what the witness catches: sabotage.py [MODELS [FIRST]]."""

import itertools
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from random_models.generate import generate
from random_models.patience import OutOfPatience, patience
from random_models.sabotage import SABOTAGES, outcome

LEAST_CAUGHT = 0.95
SECONDS = 3  # for one model; a slower one is passed over
# Without one of these in its text, a model has nothing for the fault to act on.
NEEDS = {"drop_a_mode": ("Mixture", "100", "switch"), "cut_a_window": ("Poisson", "Geometric", "NegativeBinomial")}


def main(models=20, first=60_000):
    short = False
    for sabotage in SABOTAGES:
        tally = Counter()
        for seed in itertools.count(first):
            case = generate(seed)
            latent = "".join(line for line in str(case).splitlines() if " = [" not in line)
            if any(word in latent for word in NEEDS.get(sabotage.__name__, [""])):
                with suppress(OutOfPatience), patience(SECONDS):
                    if found := outcome(sabotage, case, seed):
                        tally[found] += 1
                    if found == "missed":
                        print(f"{sabotage.__name__} was missed on seed {seed}:\n{case}")
            if tally.total() == models:
                break
        print(f"{sabotage.__name__}: {dict(tally)}", flush=True)
        short |= tally["missed"] > (1 - LEAST_CAUGHT) * models
    return short


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
