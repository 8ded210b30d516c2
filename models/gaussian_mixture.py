"""A mixture of two Gaussians

Either component could explain either cluster, so the posterior of the two means has two modes. Most fits find only one.
"""

from functools import cache
from typing import Annotated, Any

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from pydantic import Field

from answerkey.inference import brute
from answerkey.inference.checking import Comparison
from answerkey.models import Column, Exercise, Lesson, Picture, Positive, Question, Slider, Story, run, scale_warning
from answerkey.reports import plots

X = np.array([-3.1, -2.4, -1.9, -2.8, -1.2, 1.4, 2.9, 2.2, 1.7, 3.3, 2.5, 1.9])


def log_normal(x: Any, mean: Any, sd: float) -> Any:
    return -(((x - mean) / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi))


def lesson(
    x: Annotated[Any, Column(most_rows=2000)] = X,
    weight: Annotated[float, Field(gt=0, lt=1)] = 0.4,
    sigma: Positive = 1,
    prior_sd: Positive = 5,
) -> Lesson:
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, prior_sd, shape=2)
        pm.NormalMixture("x", [weight, 1 - weight], mu, sigma, observed=x)

    # The textbook formula: prior times likelihood, in logs
    def log_joint(mu_0: Any, mu_1: Any, weight: float) -> Any:
        first = np.log(weight) + log_normal(x, mu_0[..., None], sigma)
        second = np.log(1 - weight) + log_normal(x, mu_1[..., None], sigma)
        return log_normal(mu_0, 0, prior_sd) + log_normal(mu_1, 0, prior_sd) + np.logaddexp(first, second).sum(axis=-1)

    @cache
    def on_a_grid(weight: float) -> tuple[brute.Mixture, float]:
        """It runs over the middle of the two means and the gap between them, so that no cell lies across gap = 0."""
        reach = np.abs(x).max() + 10 * prior_sd
        (middle, gap), chances, log_evidence = brute.grid(
            lambda middle, gap: log_joint(middle - gap / 2, middle + gap / 2, weight),
            (-reach, reach),
            (-2 * reach, 2 * reach),
            cost=len(x),
        )
        return brute.Mixture(chances, np.column_stack([middle - gap / 2, middle + gap / 2])), log_evidence

    def mass(means: brute.Mixture, low: int, high: int) -> float:
        return float(means.chances[means.means[:, low] < means.means[:, high]].sum())

    means, log_evidence = on_a_grid(weight)
    below = mass(means, 0, 1)
    grid = np.linspace(x.min() - 2 * sigma, x.max() + 2 * sigma, 120)

    def data(ax: Axes, _: Comparison) -> None:
        ax.hist(x, min(40, 6 + len(x) // 2), color="#bbbbbb", edgecolor="white")
        ax.set(xlabel="x", ylabel="number of points")
        ax.locator_params(axis="y", integer=True)

    def contours(ax: Axes, weight: float) -> None:
        heights = np.array([log_joint(grid, second, weight) for second in grid])
        ax.contour(grid, grid, heights - heights.max(), [-6, -3, -1.5], colors="black", linestyles="solid")
        ax.plot(grid, grid, color="#999999", linestyle=":")
        ax.set(xlabel="mu[0]", ylabel="mu[1]", aspect="equal", xlim=grid[[0, -1]], ylim=grid[[0, -1]])

    def modes(ax: Axes, _: Comparison, weight: float = weight) -> dict[str, float]:
        contours(ax, weight)
        found = on_a_grid(weight)[0]
        return {"mass above the line, mu[0] < mu[1]": mass(found, 0, 1), "mass below it": mass(found, 1, 0)}

    def landings(ax: Axes, result: Comparison) -> None:
        fits = result.draws("mu")
        columns = int(np.ceil(np.sqrt(len(fits))))
        ax.set_axis_off()
        for i, (name, mu) in enumerate(fits.items()):
            row, column = divmod(i, columns)
            own = ax.inset_axes((column / columns, 1 - (row + 1) / columns, 0.9 / columns, 0.8 / columns))
            own.plot(*mu[::10].T, ".", color=plots.colour(name), markersize=3, zorder=3)
            contours(own, weight)
            own.set(title=f"{name}: {np.mean(mu[:, 0] < mu[:, 1]):.0%} above", xticks=[], yticks=[])
            own.xaxis.label.set_visible(i + columns >= len(fits))

    return Lesson(
        model,
        story=STORY.given(
            x=x, default=x is X, weight=weight, sigma=sigma, prior_sd=prior_sd, below=below, mean=means.moments()[0][0]
        ),
        moments={"mu": means.moments()},
        questions=[
            Question("mass of the mode with mu[0] < mu[1]", below, "mu[0] < mu[1]"),
            Question("mass of the mode with mu[0] > mu[1]", mass(means, 1, 0), "mu[0] > mu[1]"),
            Question("posterior mean of mu[0]", means.moments()[0][0], "E(mu[0])"),
            Question(
                "mean squared gap between the two means",
                means.chances @ np.diff(means.means)[:, 0] ** 2,
                "E((mu[1] - mu[0]) ** 2)",
            ),
            Question("log evidence", log_evidence, "log_evidence()"),
        ],
        warnings=scale_warning("x", x, prior_sd / 4, "Rescale x, or set sigma and prior_sd to suit it."),
        pictures=[
            Picture("The data", "Nothing says which component a point came from.", data, "question"),
            Picture(
                "The posterior of the two means",
                "Contours of its density. Reflecting in the dotted line swaps the components' labels, so with equal "
                "weights the two sides are mirror images.",
                modes,
                # Each frame is an integral, which on other data can take seconds.
                sliders=[Slider("weight", "The first component's weight, π", [0.1, 0.3, 0.5, 0.7, 0.9])] * (x is X),
            ),
            Picture(
                "Where each fit's draws land",
                f"A right fit has {below:.0%} of its draws above the dotted line, and almost none outside the "
                "contours. Reaching both modes is not enough: the share must be right too. A fit that is spread over "
                "the low ground between them has found neither.",
                landings,
                "fits",
            ),
        ],
    )


STORY = Story(
    question=r"""
We have {{ x | length }} {{ "made-up " if default }}point{{ "s" if x | length > 1 }}, each from one of two Gaussians.
We know that the first supplies {{ weight | percent }} of such points, and that both have an sd of {{ sigma }}. We are
not told which point came from which. Where are the two centres?
""",
    model=r"""
In a **mixture**, each point picks a **component**, the first with probability $\pi = {{ weight }}$, and is drawn from
that. The sum rule removes the hidden choice:

$$p(x \mid \mu) = \pi\, \mathcal{N}(x \mid \mu_0, \sigma^2) \allowbreak {} + (1 - \pi)\, \mathcal{N}(x \mid \mu_1,
\sigma^2)$$

Each of the two means has a Gaussian prior, centred on 0 with an sd of {{ prior_sd }}.
""",
    by_hand=r"""
The likelihood is a product of sums. Multiplied out, it has a term for each of the $2^N$ ways to assign $N$ points, so
there is no tidy formula. But with only two unknowns we can work out Bayes' rule at every point of a fine grid:

$$p(\mu \mid D) \propto p(\mu_0)\, p(\mu_1) \prod_n p(x_n \mid \mu)$$

If the data form two clusters, the first component could be on the left or on the right, and the posterior has a mode
for each. Only the weights tell them apart. Here $\mu_0 < \mu_1$ has probability **{{ below | digits(3) }}**. Beware of
the posterior mean of $\mu_0$, which is {{ mean | digits(3) }}: it averages over the modes, and may lie in neither.
""",
    fits=r"""
A Gaussian has one peak, so a variational fit that converges settles on one mode, and nothing in it hints at another.
MCMC does little better when the modes are far apart. Each chain stays in the mode that it starts near, so the share of
draws in a mode counts chains, and not probability. If that share comes out right, it is luck.

A variational fit that stops early can be left straddling the gap. Its draws then fall on both sides, and its share of
each may look the best of all. Yet they lie mostly where the posterior is close to zero, with the two means far too
close together.
""",
    exercises=[
        Exercise(
            r"Give the components equal weights. What is the chance that $\mu_0 < \mu_1$, and the mean of $\mu_0$?",
            "Swapping the labels now changes nothing, so the chance is **{{ p | ratio }}**. The mean is "
            "**{{ mean | digits(2) }}**, halfway between the two clusters, where there are no data at all.",
            "weight=0.5",
            {"p": "mass of the mode with mu[0] < mu[1]", "mean": "posterior mean of mu[0]"},
        ),
        Exercise(
            "Let the first component supply only a tenth of the points. Which cluster does it take?",
            "The smaller, on the left, with probability **{{ p | digits(3) }}**. The right has two more points, and "
            "giving each to the rare component costs a factor of 9. So the odds are about 9² to 1.",
            "weight=0.1",
            {"p": "mass of the mode with mu[0] < mu[1]"},
        ),
    ],
    further="With `--set sigma=2.5` the components overlap, and the gap between the modes fills in.",
)

if __name__ == "__main__":
    run(__file__)
