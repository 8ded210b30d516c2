"""Two boxes of fruit

Pick a box at random, then a fruit from it. Seeing the fruit changes the odds on the box: that is Bayes' rule.
"""

from typing import Any, Literal

import numpy as np
import pymc as pm
from matplotlib.axes import Axes

from answerkey.inference.checking import Comparison
from answerkey.models import Exercise, Lesson, Picture, Probability, Question, Slider, Story, run
from answerkey.reports import plots

BOXES, FRUITS = ["blue", "red"], ["apple", "orange"]


def boxes(p_red: float, p_orange_red: float, p_orange_blue: float, fruit: str) -> Any:
    with pm.Model(coords={"box_states": BOXES, "fruit_states": FRUITS}) as model:
        box = pm.Bernoulli("box", p_red)
        pm.Bernoulli("fruit", pm.math.switch(box, p_orange_red, p_orange_blue), observed=FRUITS.index(fruit))
    return model


def product_rule(p_red: float, p_orange_red: float, p_orange_blue: float) -> Any:
    """The textbook formula: p(box, fruit), with a row for each box and a column for each fruit."""
    prior = np.array([[1 - p_red], [p_red]])
    return prior * np.array([[1 - p_orange_blue, p_orange_blue], [1 - p_orange_red, p_orange_red]])


def lesson(
    p_red: Probability = 0.4,
    p_orange_red: Probability = 0.75,
    p_orange_blue: Probability = 0.25,
    fruit: Literal["apple", "orange"] = "orange",
) -> Lesson:
    joint = product_rule(p_red, p_orange_red, p_orange_blue)
    prior = joint.sum(axis=1)
    p_apple, p_orange = joint.sum(axis=0)
    ways = joint[:, FRUITS.index(fruit)]
    blue, red = ways / ways.sum()
    pooled = (8 * p_orange_red + 4 * p_orange_blue) / 12
    alike = bool(np.allclose(joint, np.outer(prior, [p_apple, p_orange]), rtol=1e-10, atol=0))

    def areas(ax: Axes, _: Comparison, p_red: float = p_red, share: float = p_orange_red) -> dict[str, float]:
        joint = product_rule(p_red, share, p_orange_blue)
        for box, left, width, cells in zip(BOXES, [0, 1 - p_red], joint.sum(axis=1), joint):
            ax.text(left + width / 2, 1.02, box, ha="center", color=f"tab:{box}", weight="bold")
            heights = cells / (width or 1)
            for bottom, height, name in zip([0, heights[0]], heights, FRUITS):
                shade = {"apple": "#a9d18e", "orange": "#f7b65c"}[name] if name == fruit else "#eeeeee"
                ax.bar(left, height, width, bottom, align="edge", color=shade, edgecolor="black")
                if min(width, height) > 0.15:
                    text = f"{name}\n{width * height:.3g}"
                    ax.text(left + width / 2, bottom + height / 2, text, ha="center", va="center")
        ax.set(xlabel="each box is as wide as it is probable", ylabel="share of the box", xlim=(0, 1), ylim=(0, 1))
        ways = joint[:, FRUITS.index(fruit)]
        return {
            f"p(red, {fruit})": ways[1],
            f"p({fruit})": ways.sum(),
            f"their ratio, p(red given {fruit})": ways[1] / ways.sum(),
        }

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
                sliders=[
                    Slider("p_red", "Chance of picking the red box", np.arange(1, 10) / 10),
                    Slider("share", "Share of oranges in the red box", [0, 0.25, 0.5, 0.75, 1]),
                ],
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
    exercises=[
        Exercise(
            "The fruit is an apple instead. What is the chance of the red box now?",
            "An apple comes from the red box with probability {{ p_red | ratio }} × {{ (1 - p_orange_red) | ratio }} = "
            "{{ ways[1] | ratio }}, and from either box with {{ ways.sum() | ratio }}. The ratio is "
            "**{{ p | ratio }}**, so an apple speaks against the red box.",
            "fruit=apple",
            {"p": "p(red given apple)"},
        ),
        Exercise(
            "Fill both boxes alike, with a quarter of oranges in each. What does an orange say about the box?",
            "Nothing. The chance of red stays at **{{ p | ratio }}**, because the likelihood is the same for both "
            "boxes and cancels in Bayes' rule. Fruit and box are then **independent**.",
            "p_orange_red=0.25",
            {"p": "p(red given orange)"},
        ),
        Exercise(
            "The red box is picked only one time in ten, and you see an orange. Which box should you bet on?",
            "The blue. Red has {{ ways[1] | ratio }} out of {{ ways.sum() | ratio }}, which is **{{ p | ratio }}**. "
            "The orange triples the odds on red, but they began at 1 to 9.",
            "p_red=0.1",
            {"p": "p(red given orange)"},
        ),
    ],
)

if __name__ == "__main__":
    run(__file__)
