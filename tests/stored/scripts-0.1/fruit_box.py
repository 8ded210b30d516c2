"""Two boxes of fruit

Pick a box at random, then a fruit from it. Seeing the fruit changes the odds on the box: that is Bayes' rule.

The red box holds 8 fruit and the blue box 4. The sum rule gives the chance of an orange, and the product rule
turns p(fruit given box) round into p(box given fruit).
"""

from typing import Any, Literal

import numpy as np
import pymc as pm

from answerkey.models import Lesson, Picture, Probability, Question, run
from answerkey.reports import plots

BOXES, FRUITS = ["blue", "red"], ["apple", "orange"]


def boxes(p_red: float, p_orange_red: float, p_orange_blue: float, fruit: str) -> Any:
    with pm.Model(coords={"box_states": BOXES, "fruit_states": FRUITS}) as model:
        box = pm.Bernoulli("box", p_red)
        pm.Bernoulli("fruit", pm.math.switch(box, p_orange_red, p_orange_blue), observed=FRUITS.index(fruit))
    return model


def lesson(
    p_red: Probability = 0.4,
    p_orange_red: Probability = 0.75,
    p_orange_blue: Probability = 0.25,
    fruit: Literal["apple", "orange"] = "orange",
) -> Lesson:
    # The textbook formula: a row for each box, a column for each fruit
    prior = np.array([1 - p_red, p_red])
    joint = prior[:, None] * [[1 - p_orange_blue, p_orange_blue], [1 - p_orange_red, p_orange_red]]
    p_apple, p_orange = joint.sum(axis=0)
    blue, red = (joint / joint.sum(axis=0))[:, FRUITS.index(fruit)]
    alike = bool(np.allclose(joint, np.outer(prior, [p_apple, p_orange]), rtol=1e-10, atol=0))

    def belief(ax: Any, result: Any) -> None:
        fitted = {name: [1 - box.mean(), box.mean()] for name, box in result.draws("box").items()}
        plots.bars(ax, BOXES, {"prior": prior, "exact": [blue, red], **fitted})
        ax.set(xlabel="box", ylabel="probability", ylim=(0, 1))

    return Lesson(
        boxes(p_red, p_orange_red, p_orange_blue, fruit),
        maths=[r"p(F) = \sum_{B} p(F \mid B)\, p(B)", r"p(B \mid F) = \frac{p(F \mid B)\, p(B)}{p(F)}"],
        moments={"box": (red, np.sqrt(red * blue))},
        questions=[
            Question(f"p(red given {fruit})", red, "box == red"),
            Question(f"p(blue given {fruit})", blue, "box == blue"),
            Question("p(orange)", p_orange, "fruit == orange"),
            Question("p(apple)", p_apple, "fruit == apple"),
            Question("p(blue, orange)", joint[0, 1], "box == blue and fruit == orange"),
            Question("share of oranges in all the fruit (not p(orange))", (8 * p_orange_red + 4 * p_orange_blue) / 12),
            Question("are fruit and box independent?", alike, "independent(box, fruit)"),
            Question(
                "are they, with equal shares in both boxes?",
                True,
                "independent(box, fruit)",
                on=boxes(p_red, 0.5, 0.5, fruit),
            ),
        ],
        notes=[
            "Pooling all the fruit gives the wrong p(orange), because it picks a box in proportion to how full it is."
        ],
        pictures=[
            Picture(
                "Which box it was",
                f"Grey is the belief before the draw, and black the belief after an {fruit}.",
                belief,
            )
        ],
    )


if __name__ == "__main__":
    run(__file__)
