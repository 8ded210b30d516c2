"""Two boxes of fruit

Pick a box at random, then a fruit from it. Seeing the fruit changes the odds on the box: that is Bayes' rule.
"""

from typing import Any, Literal

import numpy as np
import pymc as pm
from matplotlib.axes import Axes

from answerkey.inference.checking import Comparison
from answerkey.models import Lesson, Picture, Probability, Question, Story, run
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
    ways = joint[:, FRUITS.index(fruit)]
    blue, red = ways / ways.sum()
    pooled = (8 * p_orange_red + 4 * p_orange_blue) / 12
    alike = bool(np.allclose(joint, np.outer(prior, [p_apple, p_orange]), rtol=1e-10, atol=0))

    def areas(ax: Axes, _: Comparison) -> None:
        for left, width, cells in zip([0, prior[0]], prior, joint):
            for bottom, cell, name in zip([0, cells[0] / (width or 1)], cells, FRUITS):
                shade = {"apple": "#a9d18e", "orange": "#f7b65c"}[name] if name == fruit else "#eeeeee"
                ax.bar(left, cell / (width or 1), width, bottom, align="edge", color=shade, edgecolor="black")
                if cell > 0.04:
                    ax.text(
                        left + width / 2, bottom + cell / width / 2, f"{name}\n{cell:.3g}", ha="center", va="center"
                    )
        ax.set(xlabel="box, as wide as it is probable", ylabel="share of the box", xlim=(0, 1), ylim=(0, 1))
        ax.set_xticks([prior[0] / 2, 1 - p_red / 2], BOXES)

    def belief(ax: Axes, _: Comparison) -> None:
        plots.bars(ax, BOXES, {"prior": prior, "posterior": np.array([blue, red])})
        ax.set(xlabel="box", ylabel="probability", ylim=(0, 1))

    return Lesson(
        boxes(p_red, p_orange_red, p_orange_blue, fruit),
        story=STORY.given(
            p_red=p_red,
            p_orange_red=p_orange_red,
            p_orange_blue=p_orange_blue,
            fruit=fruit,
            ways=ways,
            red=red,
            pooled=pooled,
            p_orange=p_orange,
        ),
        moments={"box": (red, np.sqrt(red * blue))},
        questions=[
            Question(f"p(red given {fruit})", red, "box == red"),
            Question(f"p(blue given {fruit})", blue, "box == blue"),
            Question("p(orange)", p_orange, "fruit == orange"),
            Question("p(apple)", p_apple, "fruit == apple"),
            Question("p(blue, orange)", joint[0, 1], "box == blue and fruit == orange"),
            Question("share of oranges in all the fruit (not p(orange))", pooled),
            Question("are fruit and box independent?", alike, "independent(box, fruit)"),
            Question(
                "are they, with equal shares in both boxes?",
                True,
                "independent(box, fruit)",
                on=boxes(p_red, 0.5, 0.5, fruit),
            ),
        ],
        pictures=[
            Picture(
                "The four ways it could go",
                f"Each area is a probability. Seeing an {fruit} leaves only the two coloured ones, and Bayes' rule "
                "asks for the red box's share of those.",
                areas,
            ),
            Picture("Which box it was", f"The belief before the draw, and after seeing an {fruit}.", belief),
        ],
    )


STORY = Story(
    question=r"""
A red box and a blue box hold apples and oranges. Oranges make up {{ p_orange_red | ratio }} of the red box and
{{ p_orange_blue | ratio }} of the blue. Someone picks the red box with probability {{ p_red | ratio }}, and otherwise
the blue, and takes out a fruit without looking.

It is an {{ fruit }}. Which box did it come from?
""",
    model=r"""
There are two variables, the box $B$ and the fruit $F$. The bar in $p(F \mid B)$ is read "given":

$$p(B = \text{red}) = {{ p_red }}$$

$$p(F = \text{orange} \mid \text{red}) = {{ p_orange_red }} \qquad p(F = \text{orange} \mid \text{blue}) =
{{ p_orange_blue }}$$

Each has two states, so each is a Bernoulli variable in PyMC, with 1 for red and for orange. The fruit is `observed`.
""",
    by_hand=r"""
All of probability rests on two rules. The **product rule** gives the chance of a box and a fruit together, and the
**sum rule** adds up the ways to get that fruit:

$$p(B, F) = p(F \mid B)\, p(B) \qquad p(F) = \sum_{B} p(B, F)$$

An {{ fruit }} comes from the red box with probability {{ ways[1] | ratio }} and from the blue with
{{ ways[0] | ratio }}, which makes {{ ways.sum() | ratio }} in all. **Bayes' rule** is the product rule turned round:

$$p(B \mid F) = \frac{p(F \mid B)\, p(B)}{p(F)}$$

So the chance of the red box goes from its prior, {{ p_red | ratio }}, to its posterior, **{{ red | ratio }}**.

One trap: if the red box holds 8 fruit and the blue 4, it is tempting to tip them together and count the oranges. That
gives {{ pooled | ratio }}, where $p(\text{orange})$ is {{ p_orange | ratio }}. Pooling is right only if a box is picked
in proportion to how full it is.
""",
    fits=r"""
The only unknown has two states. MCMC hops between them, and the share of its time in each estimates the posterior. A
variational fit has just one number to choose, the chance of red, so it can match the posterior perfectly.
""",
    further=r"""
- See an apple instead, with `answerkey lectures fruit-box --set fruit=apple`.
- Fill both boxes alike, with `answerkey lectures fruit-box --set p_orange_red=0.25`. Fruit and box are then
  **independent**: seeing one tells you nothing of the other.
""",
)

if __name__ == "__main__":
    run(__file__)
