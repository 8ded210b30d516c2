"""Revising a belief with fresh evidence

Whether an ice cap will be gone by the end of the century cannot be repeated and counted. Probability here is a degree
of belief.

Each year a survey shows a sign of melting, or does not. Signs are likelier if the cap is doomed. Each year's
posterior is the next year's prior. The numbers are illustrative.
"""

from typing import Annotated, Any

import numpy as np
import pymc as pm
from pydantic import Field
from scipy import special, stats

from answerkey.models import Binary, Lesson, Picture, Question, run
from answerkey.reports import plots

SIGNS = np.array([1, 0, 1, 1, 0, 1, 1, 1])

Chance = Annotated[float, Field(gt=0, lt=1)]


def lesson(sign: Binary = SIGNS, p_lost: Chance = 0.2, p_sign_lost: Chance = 0.7, p_sign_kept: Chance = 0.4) -> Lesson:
    def surveys(prior: float, seen: Any) -> Any:
        with pm.Model(coords={"cap_states": ["kept", "lost"]}) as model:
            cap = pm.Bernoulli("cap", prior)
            pm.Bernoulli("sign", pm.math.switch(cap, p_sign_lost, p_sign_kept), observed=seen)
        return model

    # The textbook formula: each survey multiplies the odds by its likelihood ratio
    if_lost, if_kept = stats.bernoulli.logpmf(sign, p_sign_lost), stats.bernoulli.logpmf(sign, p_sign_kept)
    log_odds = special.logit(p_lost) + np.append(0, np.cumsum(if_lost - if_kept))
    belief, doubt = special.expit(log_odds), special.expit(-log_odds)

    def history(ax: Any, result: Any) -> None:
        step = 1 + len(belief) // 2000
        ax.plot(
            np.arange(len(belief))[::step],
            belief[::step],
            marker="o" if len(sign) < 40 else None,
            **plots.style("exact"),
        )
        for name, cap in result.draws("cap").items():
            ax.axhline(cap.mean(), **plots.style(name))
        ax.set(xlabel="surveys seen", ylabel="p(the cap is lost)", ylim=(0, 1.02))

    return Lesson(
        surveys(p_lost, sign),
        maths=[r"p(L \mid s_1, \ldots, s_n) \propto p(s_n \mid L)\; p(L \mid s_1, \ldots, s_{n-1})"],
        moments={"cap": (belief[-1], np.sqrt(belief[-1] * doubt[-1]))},
        questions=[
            Question("p(lost), before any survey", belief[0], "prior(cap == lost)"),
            Question("p(lost), after the first", belief[1], "cap == lost", on=surveys(p_lost, sign[:1])),
            Question("p(lost), after all of them", belief[-1], "cap == lost"),
            Question(
                "the same, from the last survey and the belief before it",
                belief[-1],
                "cap == lost",
                on=surveys(belief[-2], sign[-1:]),
            ),
            Question(
                "log evidence",
                np.logaddexp(np.log(p_lost) + if_lost.sum(), np.log1p(-p_lost) + if_kept.sum()),
                "log_evidence()",
            ),
        ],
        pictures=[
            Picture(
                "Belief, survey by survey",
                "Each survey moves the belief up or down. The fits see all surveys at once, and should meet the "
                "last point.",
                history,
            )
        ],
    )


if __name__ == "__main__":
    run(__file__)
