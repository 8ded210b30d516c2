"""The curse of dimensionality

In many dimensions nearly all of a sphere lies just under its surface, and nearly all of a Gaussian lies far from its
peak.
"""

from typing import Annotated

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from pydantic import Field
from scipy import stats

from answerkey.inference.checking import Comparison
from answerkey.models import Exercise, Lesson, Picture, Question, Slider, Story, run
from answerkey.reports import plots

POINTS = 1000


def shell(ax: Axes, _: Comparison) -> None:
    depth = np.linspace(0, 1, 200)
    for shade, dims in zip(plots.OTHERS, (1, 2, 5, 20)):
        ax.plot(depth, 1 - (1 - depth) ** dims, color=shade, label=f"D = {dims}")
    ax.set(xlabel="depth of the shell, ε", ylabel="share of the volume")


def voting(ax: Axes, result: Comparison) -> None:
    """Cut each axis in three, and let the training points in a cell vote. Only the first axis decides the class."""
    rng, dims, right = np.random.default_rng(result.seed), np.arange(1, 13), []
    for count in dims:
        train, test = rng.integers(3, size=(2, POINTS, count))
        votes = np.bincount(train @ 3 ** np.arange(count), np.where(train[:, 0] == 0, 1, -1), 3**count)[
            test @ 3 ** np.arange(count)
        ]
        right.append(np.mean(np.where(votes == 0, 0.5, (votes > 0) == (test[:, 0] == 0))))
    ax.plot(dims, 1 - (1 - 3.0**-dims) ** POINTS, **plots.style("exact", label="cells with a point"))
    ax.plot(dims, right, "o", label="classified rightly")
    ax.set(xlabel="dimensions, D", ylabel="share", ylim=(0, 1.05))


def lesson(
    dimensions: Annotated[int, Field(ge=1, le=300)] = 20, epsilon: Annotated[float, Field(gt=0, lt=1)] = 0.1
) -> Lesson:
    with pm.Model() as model:
        x = pm.Normal("x", shape=dimensions)
        pm.Deterministic("radius", pm.math.sqrt((x**2).sum()))

    with pm.Model() as radial:
        pm.Deterministic("radius", pm.math.sqrt(pm.ChiSquared("square", dimensions)))
        pm.Beta("in_sphere", dimensions, 1)  # the radius of a point picked evenly from the unit sphere

    # The textbook formula
    chi, root = stats.chi(dimensions), np.sqrt(dimensions)

    def shells(ax: Axes, _: Comparison, dimensions: int = dimensions) -> dict[str, float]:
        grid, law = np.linspace(0, max(root, 10) + 3, 400), stats.chi(dimensions)
        ax.plot(grid, np.exp(-(grid**2) / 2), **plots.style("prior", label="the Gaussian's height"))
        ax.plot(grid, law.pdf(grid), **plots.style("exact", label="where its points lie"))
        ax.set(xlabel="distance from the peak", ylabel="density")
        return {"mean distance": law.mean(), "its sd": law.std(), "p(within 1 of the peak)": law.cdf(1)}

    def radii(ax: Axes, result: Comparison) -> None:
        grid = np.linspace(0, root + 4, 300)
        ax.plot(grid, chi.pdf(grid), **plots.style("exact"))
        plots.histograms(ax, result.draws("radius"), grid[::5])
        ax.set(xlabel="distance from the peak", ylabel="density")

    return Lesson(
        model,
        story=STORY.given(D=dimensions, epsilon=epsilon, chi=chi),
        moments={"x": (0, 1)},
        questions=[
            Question(
                f"share of a sphere within {epsilon:g} of its surface",
                1 - (1 - epsilon) ** dimensions,
                f"in_sphere > 1 - {epsilon}",
                on=radial,
            ),
            Question("mean squared radius of the Gaussian", dimensions, "E(sum(x ** 2))"),
            Question("its mean radius", chi.mean(), "E(radius)", on=radial, fits=True),
            Question(
                "p(the radius is within 1 of √D)",
                chi.cdf(root + 1) - chi.cdf(root - 1),
                f"abs(radius - {root}) < 1",
                on=radial,
                fits=True,
            ),
            Question("p(the radius is below √D / 2)", chi.cdf(root / 2), f"radius < {root / 2}", on=radial, fits=True),
            Question(
                f"share of the 3^D cells that {POINTS:,} points reach",
                -np.expm1(POINTS * np.log1p(-(3.0**-dimensions))),
            ),
        ],
        pictures=[
            Picture(
                "A sphere's outer shell",
                "The more dimensions, the thinner the shell that holds nearly everything.",
                shell,
            ),
            Picture(
                "A Gaussian's thin shell",
                "The Gaussian is highest at distance 0, where it is drawn with a height of 1. Yet with many "
                "dimensions no point lands near there.",
                shells,
                sliders=[Slider("dimensions", "Dimensions, D", [1, 2, 3, 5, 10, 20, 30, 50, 75, 100])],
            ),
            Picture("Where the draws land", "Each fit's distances should trace the smooth curve.", radii, "fits"),
            Picture(
                "A classifier runs out of points",
                "A new point takes the class of the training points in its cell. With 1,000 of those, most cells "
                "are soon empty, and the vote is a coin toss.",
                voting,
            ),
        ],
    )


STORY = Story(
    question=r"""
Pick a point at random in a ball of {{ D }} dimension{{ "s" if D > 1 }}. How likely is it to lie in the outer
{{ epsilon | percent }} of the radius? And if the point comes from a Gaussian instead, how far from the peak should we
expect it?

Habits from two and three dimensions are a poor guide to both.
""",
    model=r"""
The model is a standard Gaussian in $D = {{ D }}$ dimension{{ "s" if D > 1 }}. It has no data, so its posterior is its
prior. We watch the distance $r$ from the centre:

$$x \sim \mathcal{N}(0, I) \qquad r = \sqrt{x_1^2 + \cdots + x_D^2}$$
""",
    by_hand=r"""
A ball's volume grows as $r^D$. So the share of it within $\epsilon$ of the surface is

$$\frac{V(1) - V(1 - \epsilon)}{V(1)} = 1 - (1 - \epsilon)^D$$

which here is **{{ (1 - (1 - epsilon) ** D) | digits(3) }}**. The same growth acts on the Gaussian. Its density is
highest at the centre, but there is more room further out, and the distance follows the product of the two:

$$p(r) \propto r^{D - 1} e^{-r^2 / 2}$$

This is the $\chi$ distribution, with mean **{{ chi.mean() | digits(3) }}** and sd {{ chi.std() | digits(2) }}. As $D$
grows its mean approaches $\sqrt{D}$ and its sd stays near 0.7: a thin shell. All that room is also why methods that cut
space into cells fail. With each axis cut in three there are $3^D$ cells, and the data cannot fill them.
""",
    fits=r"""
Many dimensions are not hard in themselves. These are independent Gaussians, which is just what a mean-field fit
assumes, so every family here can be right. MCMC follows the gradient round the shell, where a grid would need $3^D$
points for even three to an axis.
""",
    exercises=[
        Exercise(
            "Return to familiar ground. What share of a disc lies in the outer tenth of its radius?",
            "The inner disc has 0.9² of the area, which leaves **{{ p | percent }}**. In 20 dimensions the same shell "
            "held {{ before.p | percent }}.",
            "dimensions=2",
            {"p": "share of a sphere within 0.1 of its surface"},
        ),
        Exercise(
            "Go out to {{ D }} dimensions. What share of a ball lies in the outer 1%? And how far from its peak does "
            "a Gaussian's point lie?",
            r"The share is $1 - 0.99^{200}$, or **{{ p | percent }}**. Each coordinate adds 1 to the mean squared "
            r"distance, so the point lies near $\sqrt{200}$: at **{{ r | digits(3) }}**, give or take "
            "{{ chi.std() | digits(1) }}.",
            "dimensions=200 epsilon=0.01",
            {"p": "share of a sphere within 0.01 of its surface", "r": "its mean radius"},
        ),
    ],
)

if __name__ == "__main__":
    run(__file__)
