"""Revising a belief with fresh evidence

Probability can be a degree of belief in something that happens only once. Each posterior is the prior for the next
piece of news.
"""

from typing import Annotated, Any

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from pydantic import Field
from scipy import special, stats

from answerkey.inference.checking import Comparison
from answerkey.models import Binary, Exercise, Lesson, Picture, Question, Slider, Story, run
from answerkey.reports import plots

SIGNS = np.array([1, 0, 1, 1, 0, 1, 1, 1])

Chance = Annotated[float, Field(gt=0, lt=1)]


def lesson(sign: Binary = SIGNS, p_lost: Chance = 0.2, p_sign_lost: Chance = 0.7, p_sign_kept: Chance = 0.4) -> Lesson:
    def surveys(prior: float, seen: Any) -> Any:
        with pm.Model(coords={"cap_states": ["kept", "lost"]}) as model:
            cap = pm.Bernoulli("cap", prior)
            pm.Bernoulli("sign", pm.math.switch(cap, p_sign_lost, p_sign_kept), observed=seen)
        return model

    def revise(p_lost: float, p_sign_lost: float) -> Any:
        """The textbook formula: each survey multiplies the odds by its likelihood ratio. These are their logs."""
        ratios = stats.bernoulli.logpmf(sign, p_sign_lost) - stats.bernoulli.logpmf(sign, p_sign_kept)
        return special.logit(p_lost) + np.append(0, np.cumsum(ratios))

    log_odds = revise(p_lost, p_sign_lost)
    belief, doubt = special.expit(log_odds), special.expit(-log_odds)
    if_lost, if_kept = stats.bernoulli.logpmf(sign, p_sign_lost), stats.bernoulli.logpmf(sign, p_sign_kept)

    def history(ax: Axes, _: Comparison, p_lost: float = p_lost, p_sign: float = p_sign_lost) -> dict[str, float]:
        beliefs, step = special.expit(revise(p_lost, p_sign)), 1 + len(sign) // 2000
        seen = np.arange(len(beliefs))
        ax.plot(seen[::step], beliefs[::step], marker="o" if len(sign) < 40 else None, **plots.style("exact"))
        ax.locator_params(axis="x", integer=True)
        ax.set(xlabel="surveys seen", ylabel="p(the cap is lost)", ylim=(-0.02, 1.02))
        return {"a sign multiplies the odds by": p_sign / p_sign_kept, "the belief at the end": beliefs[-1]}

    return Lesson(
        surveys(p_lost, sign),
        story=STORY.given(
            n=len(sign),
            signs=sign.sum(),
            default=sign is SIGNS,
            belief=belief[-1],
            p_lost=p_lost,
            p_sign_lost=p_sign_lost,
            p_sign_kept=p_sign_kept,
        ),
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
                "The first point is the prior. Each survey moves the belief from wherever the last one left it.",
                history,
                sliders=[
                    Slider("p_lost", "The belief at the start", [0.01, 0.05, 0.2, 0.5, 0.8, 0.99]),
                    Slider("p_sign", "Chance of a sign, if it is lost", [0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]),
                ],
            )
        ],
    )


STORY = Story(
    question=r"""
Will an ice cap be gone by the end of the century? That cannot be repeated and counted, but we can still hold a degree
of belief in it, and revise it by rule. We start at {{ p_lost | percent }}.

Each year a survey shows a sign of melting, or does not. Of {{ n }} {{ "made-up " if default }}survey{{ "s" if n > 1 }},
{{ signs }} showed one. What should we believe now?
""",
    model=r"""
Let $L$ be the event that the cap is lost, and $s_n$ the result of a survey. Given the cap's fate, the surveys are
independent, and how often they show a sign depends on that fate:

$$p(L) = {{ p_lost }} \qquad p(\text{sign} \mid L) = {{ p_sign_lost }} \qquad p(\text{sign} \mid \text{not } L) =
{{ p_sign_kept }}$$
""",
    by_hand=r"""
Apply Bayes' rule to one survey at a time, with the last posterior as the new prior:

$$p(L \mid s_1, \ldots, s_n) \propto \allowbreak p(s_n \mid L)\; p(L \mid s_1, \ldots, s_{n-1})$$

This is easiest in **odds**, the chance of loss over the chance of no loss. Each survey multiplies the odds by a ratio
of likelihoods: by {{ (p_sign_lost / p_sign_kept) | ratio }} for a sign, and by
{{ ((1 - p_sign_lost) / (1 - p_sign_kept)) | ratio }} for none. Products do not care about order, so neither does the
result. The belief ends at **{{ belief | digits(3) }}**.
""",
    fits=r"""
The fits see all the surveys at once, and should reach the same belief. With one unknown of two states, a variational
fit can match it perfectly. MCMC estimates it by counting, so it cannot see a chance much below one in its number of
draws.
""",
    exercises=[
        Exercise(
            "Start as a sceptic, at 1%. Do the same {{ n }} surveys win you over?",
            "Not yet. They multiply anyone's odds by {{ (p / (1 - p) * (1 - p_lost) / p_lost) | digits(3) }}, and "
            "yours began at 1 to 99. You end at **{{ p | digits(3) }}**, where a start at 20% ends at "
            "{{ before.p | digits(3) }}.",
            "p_lost=0.01",
            {"p": "p(lost), after all of them"},
        ),
        Exercise(
            "Let a sign have a chance of {{ p_sign_kept }} whether the cap is lost or not. What do the surveys teach?",
            "Nothing. Every ratio of likelihoods is 1, so the belief stays at **{{ p }}**. An observation counts only "
            "if it is more probable under one fate than under the other.",
            "p_sign_kept=0.7",
            {"p": "p(lost), after all of them"},
        ),
    ],
    further="Give `--data` surveys of your own, in a column `sign` of yes and no.",
)

if __name__ == "__main__":
    run(__file__)
