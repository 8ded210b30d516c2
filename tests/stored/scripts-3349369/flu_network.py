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
from answerkey.models import Exercise, Lesson, Picture, Question, Slider, Story, run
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

    def product(p_virus: float, p_coffee: float) -> tuple[Any, Any]:
        """Each state's probability, first by itself and then together with a headache."""
        causes = np.where(v, p_virus, 1 - p_virus) * np.where(c, p_coffee, 1 - p_coffee)
        prior = causes * np.where(f, FLU[v], 1 - FLU[v])
        return prior, prior * HEADACHE[f, c]

    prior, joint = product(p_virus, p_coffee)

    def p(event: Any, given: Any = 1, table: Any = joint) -> Any:
        return (table * event * given).sum() / (table * given).sum()

    def flu_chances(prior: Any, joint: Any) -> Any:
        return np.array([p(f, 1, prior), p(f, 1, joint), p(f, c, joint), p(f, 1 - c, joint)])

    chances = flu_chances(prior, joint)

    def beliefs(ax: Axes, _: Comparison, p_virus: float = p_virus, p_coffee: float = p_coffee) -> dict[str, float]:
        known = ["nothing", "headache", "headache,\ncoffee", "headache,\nno coffee"]
        heights = flu_chances(*product(p_virus, p_coffee))
        ax.bar(known, heights, 0.6, color=plots.OTHERS[0])
        ax.set(xlabel="what is known", ylabel="p(flu)", ylim=(0, 1))
        return dict(zip(["p(flu)", "given a headache", "and coffee", "and no coffee"], heights))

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
            Question("p(virus given headache, no coffee)", p(v, 1 - c), "virus", "not coffee"),
            Question("are flu and coffee independent, before the headache?", True, "prior(independent(flu, coffee))"),
            Question("are they, given the headache?", False, "independent(flu, coffee)"),
            Question("are virus and headache independent?", False, "independent(virus, headache)"),
            Question("are they, given flu?", True, "independent(virus, headache)", "flu"),
        ],
        pictures=[
            Picture(
                "Explaining away",
                "Coffee accounts for the headache, so flu grows less likely. How common coffee is matters only while "
                "you do not know whether you drank it.",
                beliefs,
                sliders=[
                    Slider("p_virus", "Chance of the virus", [0.01, 0.05, 0.1, 0.25, 0.5, 0.9]),
                    Slider("p_coffee", "Chance of too much coffee", [0.01, 0.1, 0.3, 0.6, 0.9]),
                ],
            ),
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
Headache, flu, virus and coffee are four yes-or-no variables, with 16 joint states. A **Bayesian network** gives their
probabilities as a product, with one small table for each variable, given its direct causes:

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
    exercises=[
        Exercise(
            "Make the virus rare, with a chance of {{ p_virus }}. How likely is flu, given a headache?",
            "Flu starts at {{ prior | digits(3) }}. Times its chance of bringing a headache, and over the chance of "
            "any headache, {{ total | digits(3) }}, that gives **{{ p | digits(3) }}**, where it was "
            "{{ before.p | digits(3) }}. Most headaches now come from coffee.",
            "p_virus=0.02",
            {"p": "p(flu given headache)", "prior": "p(flu), before the headache", "total": "p(headache)"},
        ),
        Exercise(
            "You have a headache, but drank no coffee. Does that change the chance that you met the virus?",
            "Yes: it rises from {{ unsure | digits(3) }} to **{{ p | digits(3) }}**. With coffee ruled out, flu has "
            "probability {{ chances[3] | digits(3) }}, and most flu comes from the virus. News travels along the "
            "network against the direction of cause.",
            asks={"p": "p(virus given headache, no coffee)", "unsure": "p(virus given headache)"},
        ),
    ],
)

if __name__ == "__main__":
    run(__file__)
