"""Flu, coffee and a headache

Two causes that are independent become dependent once their common effect is seen: one explains the other away.
"""

from typing import Annotated, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from matplotlib.axes import Axes
from pydantic import Field

from answerkey.inference.checking import Comparison
from answerkey.models import Lesson, Picture, Question, Story, run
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

    chances = np.array([(prior * f).sum(), p(f), p(f, c), p(f, 1 - c)])

    def beliefs(ax: Axes, _: Comparison) -> None:
        known = ["nothing", "headache", "headache,\ncoffee", "headache,\nno coffee"]
        ax.bar_label(ax.bar(known, chances, 0.6, color=plots.OTHERS[0]), fmt="%.3f", padding=2)
        ax.set(xlabel="what is known", ylabel="p(flu)", ylim=(0, 1.05))

    def explaining_away(ax: Axes, result: Comparison) -> None:
        fitted = {}
        for (name, flu), coffee in zip(result.draws("flu").items(), result.draws("coffee").values()):
            fitted[name] = np.array([flu.mean(), flu[coffee == 0].mean(), flu[coffee == 1].mean()])
        plots.bars(ax, ["headache", "and no coffee", "and coffee"], {"exact": chances[[1, 3, 2]], **fitted})
        ax.set(ylabel="p(flu)", xlabel="given")

    return Lesson(
        model,
        story=STORY.given(p_virus=p_virus, p_coffee=p_coffee, flu=FLU, headache=HEADACHE, chances=chances),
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
            Picture("Explaining away", "Coffee accounts for the headache, so flu grows less likely.", beliefs),
            Picture(
                "Which fits can explain away",
                "A right fit follows the exact bars up and down. One with independent variables stays level.",
                explaining_away,
                "fits",
            ),
        ],
    )


STORY = Story(
    question=r"""
A virus may bring flu, and either flu or too much coffee may bring a headache. You have a headache. How likely is it
that you have flu? And how likely, once you remember all that coffee?

The probabilities are made up. You meet the virus with probability {{ p_virus }}, and drink too much coffee with
probability {{ p_coffee }}.
""",
    model=r"""
Four yes-or-no variables have 16 joint states. A **Bayesian network** gives their probabilities as a product, with one
small table for each variable, given its direct causes:

$$p(H, F, V, C) = \allowbreak p(H \mid F, C)\, p(F \mid V)\, p(V)\, p(C)$$

Flu follows the virus {{ flu[1] | percent }} of the time, and comes without it {{ flu[0] | percent }} of the time. A
headache has probability {{ headache[0, 0] }} with neither cause, {{ headache[0, 1] }} with coffee alone,
{{ headache[1, 0] }} with flu alone and {{ headache[1, 1] }} with both.
""",
    by_hand=r"""
Multiply the factors out, keep the states that fit what you know, and add up. That is Bayes' rule, which holds just as
well with a further condition on every term:

$$p(F \mid H, C) = \frac{p(H \mid F, C)\, p(F \mid C)}{p(H \mid C)}$$

Before the headache, flu has probability {{ chances[0] | digits(3) }}. The headache raises that to
**{{ chances[1] | digits(3) }}**, and the coffee brings it back down to **{{ chances[2] | digits(3) }}**.

Coffee does nothing to flu, and beforehand the two are **independent**: knowing one says nothing of the other. But the
headache needs only one explanation, so once it is seen they compete. This is **explaining away**.
""",
    fits=r"""
The variational fits here give each variable a probability of its own and multiply them, so in them no variable can say
anything about another. (`fullrank` adds correlations only among continuous unknowns, and there are none.) Where the
posterior holds two stories, virus and flu or else coffee, such a fit has to settle on one. MCMC moves between them.
""",
    further=r"""
- Make the virus rare, with `answerkey lectures flu-network --set p_virus=0.02`.
- Ask a question of your own, such as `answerkey query flu-network virus --given "not coffee"`.
""",
)

if __name__ == "__main__":
    run(__file__)
