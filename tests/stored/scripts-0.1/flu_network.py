"""Flu, coffee and a headache

Two causes that are independent become dependent once their common effect is seen: one explains the other away.

A virus may bring flu, and either flu or too much coffee may bring a headache. You have a headache. A mean-field fit
keeps every variable independent, so it cannot explain anything away. The probabilities are illustrative.
"""

from typing import Annotated, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pydantic import Field

from answerkey.models import Lesson, Picture, Question, run
from answerkey.reports import plots

FLU = np.array([0.02, 0.6])  # without and with the virus
HEADACHE = np.array([[0.02, 0.6], [0.85, 0.95]])  # by flu, then by coffee

Chance = Annotated[float, Field(ge=0.001, le=0.999)]


def lesson(p_virus: Chance = 0.25, p_coffee: Chance = 0.3) -> Lesson:
    with pm.Model() as model:
        virus = pm.Bernoulli("virus", p_virus)
        coffee = pm.Bernoulli("coffee", p_coffee)
        flu = pm.Bernoulli("flu", pt.as_tensor(FLU)[virus])
        pm.Bernoulli("headache", pt.as_tensor(HEADACHE)[flu, coffee], observed=1)

    # The textbook formula: multiply the factors out, and add up the cells that fit
    v, c, f = np.indices((2, 2, 2))
    prior = np.where(v, p_virus, 1 - p_virus) * np.where(c, p_coffee, 1 - p_coffee) * np.where(f, FLU[v], 1 - FLU[v])
    joint = prior * HEADACHE[f, c]

    def p(event: Any, given: Any = 1) -> Any:
        return (joint * event * given).sum() / (joint * given).sum()

    def explaining_away(ax: Any, result: Any) -> None:
        flus, coffees = result.draws("flu"), result.draws("coffee")
        fitted = {
            name: [x.mean(), x[coffees[name] == 0].mean(), x[coffees[name] == 1].mean()] for name, x in flus.items()
        }
        plots.bars(ax, ["headache", "and no coffee", "and coffee"], {"exact": [p(f), p(f, 1 - c), p(f, c)], **fitted})
        ax.set(ylabel="p(flu)", xlabel="given")

    return Lesson(
        model,
        maths=[
            r"p(H, F, V, C) = p(H \mid F, C)\, p(F \mid V)\, p(V)\, p(C)",
            r"p(F \mid H, C) = \frac{p(H \mid F, C)\, p(F \mid C)}{p(H \mid C)}",
        ],
        moments={name: (p(x), np.sqrt(p(x) * p(1 - x))) for name, x in {"virus": v, "coffee": c, "flu": f}.items()},
        questions=[
            Question("p(flu), before the headache", (prior * f).sum(), "prior(flu)"),
            Question("p(headache)", joint.sum(), "headache"),
            Question("p(flu given headache)", p(f), "flu"),
            Question("p(flu given headache, coffee)", p(f, c), "flu", "coffee"),
            Question("p(flu given headache, no coffee)", p(f, 1 - c), "flu", "not coffee"),
            Question("p(virus given headache)", p(v), "virus"),
            Question("are flu and coffee independent, before the headache?", True, "prior(independent(flu, coffee))"),
            Question("are they, given the headache?", False, "independent(flu, coffee)"),
            Question("are virus and headache independent?", False, "independent(virus, headache)"),
            Question("are they, given flu?", True, "independent(virus, headache)", "flu"),
        ],
        pictures=[
            Picture(
                "Explaining away",
                "Coffee accounts for the headache, so flu grows less likely. The variational bars stay level.",
                explaining_away,
            )
        ],
    )


if __name__ == "__main__":
    run(__file__)
