"""Probabilistic PCA

Each point is a hidden position along a line, plus noise. The best line is the first principal component.
"""

from typing import Annotated, Any

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from scipy import stats

from answerkey.inference.checking import Comparison
from answerkey.inference.errors import BadInput
from answerkey.models import Column, Exercise, Lesson, Picture, Question, Slider, Story, run
from answerkey.reports import plots

X1 = np.array([-2.6, -1.9, -1.5, -0.8, -0.6, -0.1, 0.3, 0.7, 1.2, 1.4, 2.0, 2.7])
X2 = np.array([-1.2, -1.8, -0.3, -1.1, 0.4, -0.5, 0.9, -0.2, 1.3, 0.4, 1.7, 1.1])

LEAST_NOISE = 1e-7  # of the largest variance; below it, the eigenvalues keep too few digits

Values = Annotated[Any, Column(fewest_rows=3, most_rows=1000)]


def lesson(x1: Values = X1, x2: Values = X2, x3: Values = None, x4: Values = None, x5: Values = None) -> Lesson:
    x = np.column_stack([column for column in (x1, x2, x3, x4, x5) if column is not None])
    centred = x - x.mean(axis=0)

    # The textbook formula (Tipping and Bishop 1999)
    values, vectors = np.linalg.eigh(centred.T @ centred / len(x))
    if values[:-1].mean() <= LEAST_NOISE * values[-1]:
        raise BadInput(
            "The points all but lie on one line, which leaves no noise. "
            "If the columns' units differ widely, rescale them."
        )

    def along(direction: Any, variance: float) -> tuple[Any, float]:
        """The best loadings and noise for a line along which the data have this variance. The rest is noise."""
        noise = (values[-1] - variance + values[:-1].sum()) / (len(values) - 1)
        return direction * np.sqrt(max(variance - noise, 0)), noise

    first = vectors[:, -1] * (1 if vectors[0, -1] > 0 else -1)
    loadings, noise = along(first, values[-1])

    with pm.Model() as model:
        z = pm.Normal("z", shape=len(x))
        pm.Normal("x", z[:, None] * loadings, np.sqrt(noise), observed=centred)

    def posterior(loadings: Any, noise: float) -> tuple[Any, float, float]:
        """The positions' means, their sd, and the log likelihood."""
        m = loadings @ loadings + noise
        marginal = stats.multivariate_normal(cov=np.outer(loadings, loadings) + noise * np.eye(x.shape[1]))
        return centred @ loadings / m, np.sqrt(noise / m), marginal.logpdf(centred).sum()

    mean, sd, log_likelihood = posterior(loadings, noise)

    def projections(ax: Axes, _: Comparison, turn: float = 0) -> dict[str, float]:
        cos, sin = np.cos(np.radians(turn)), np.sin(np.radians(turn))
        loadings, noise = along(cos * first + sin * vectors[:, -2], cos**2 * values[-1] + sin**2 * values[-2])
        mean, _sd, log_likelihood = posterior(loadings, noise)
        rebuilt = x.mean(axis=0) + np.outer(mean, loadings)
        joins = np.stack([x, rebuilt, np.full_like(x, np.nan)], axis=1).reshape(-1, x.shape[1])
        ax.plot(*joins[:, :2].T, color="#bbbbbb", linewidth=0.8)
        ax.plot(
            *rebuilt[mean.argsort(), :2].T,
            marker=".",
            **plots.style("exact", linewidth=1, label="posterior means"),
        )
        plots.scatter(ax, x1, x2, "x1", "x2")
        if 1 / 3 < np.ptp(x1) / np.ptp(x2) < 3:
            ax.set_aspect("equal")
        return {"noise variance σ²": noise, "log likelihood": log_likelihood}

    in_order = Question("p(z[1] < z[2])", stats.norm.cdf(mean[2] - mean[1], scale=sd * np.sqrt(2)), "z[1] < z[2]")
    return Lesson(
        model,
        story=STORY.given(x=x, default=x1 is X1, loadings=loadings, noise=noise, mean=mean, sd=sd),
        moments={"z": (mean, sd)},
        questions=[
            *(Question(f"loading W[{i}]", loading) for i, loading in enumerate(loadings)),
            Question("noise variance σ²", noise),
            Question("posterior mean of the first z", mean[0], "E(z[0])"),
            Question("posterior sd of each z", sd, "sd(z[0])"),
            *[in_order] * (x1 is X1),  # for an exercise
            Question("maximised log likelihood", log_likelihood, "log_evidence()"),
        ],
        pictures=[
            Picture(
                "Each point and its hidden position",
                "Grey lines join the data to their posterior means on the line. The prior pulls those towards the "
                "centre. Any other line leaves more to be called noise, so the pull is harder, and the data are "
                "less probable." + " These are the first two dimensions." * (x.shape[1] > 2),
                projections,
                sliders=[Slider("turn", "Turn the line, in degrees", range(-40, 41, 10))],
            )
        ],
    )


STORY = Story(
    question=r"""
We have {{ x.shape[0] }} {{ "made-up " if default }}points in {{ x.shape[1] }} dimensions. Suppose that one hidden
number lies behind each, and the rest is noise. Along which line do they vary, and where on that line does each belong?
""",
    model=r"""
Each point has a hidden, or **latent**, position $z$. The **loadings** $W$ carry it into the space of the data, about
their mean $\mu$, and noise of variance $\sigma^2$ is added in every direction:

$$z_n \sim \mathcal{N}(0, 1) \qquad x_n \sim \mathcal{N}(W z_n + \mu,\; \sigma^2 I)$$

We fix $W$, $\mu$ and $\sigma^2$ by maximum likelihood first, so the only unknowns left are the positions.
""",
    by_hand=r"""
The **principal components** are the axes of the data's covariance matrix: its eigenvectors $u_i$, with the variances
$\lambda_i$ along them, largest first. The best line follows the first, and the noise is the average of the other
$D - 1$:

$$W = u_1 \sqrt{\lambda_1 - \sigma^2} \qquad \sigma^2 = \frac{1}{D - 1} \sum_{i > 1} \lambda_i$$

Here the loadings are **{{ loadings | listed }}**, and $\sigma^2$ is {{ noise }}. Given those, each position has a
Gaussian prior and a Gaussian likelihood, and so a Gaussian posterior:

$$z \mid x \sim \mathcal{N}\left(\frac{W^T (x - \mu)}{M}, \frac{\sigma^2}{M}\right) \qquad M = W^T W + \sigma^2$$

Ordinary PCA drops each point straight onto the line. The prior pulls it towards the centre as well, to
{{ (1 - sd**2) | percent }} of that distance, and leaves it an sd of {{ sd | digits(3) }}.
""",
    fits=r"""
With the loadings fixed, the positions are independent Gaussians. That is just what a mean-field fit assumes, so here it
loses nothing, provided that its optimiser finishes.
""",
    exercises=[
        Exercise(
            "Before its point is seen, a position has an sd of 1. Use $W$ and $\\sigma^2$ to find its sd afterwards.",
            r"$M$ is {{ (loadings**2).sum() | digits(3) }} + {{ noise | digits(3) }}, and $\sqrt{\sigma^2 / M}$ is "
            "**{{ sd | digits(3) }}**. It is the same for every point, since $x$ enters only the mean.",
            asks={"sd": "posterior sd of each z"},
        ),
        Exercise(
            "The positions `z[1]` and `z[2]` have posterior means of {{ mean[1] | digits(3) }} and "
            "{{ mean[2] | digits(3) }}. How sure is it that they lie in that order?",
            "They are independent, so their difference has an sd of √2 × {{ sd | digits(3) }}. Its mean is "
            "{{ ((mean[2] - mean[1]) / sd / 2**0.5) | digits(2) }} such sds above 0, which gives "
            "**{{ p | digits(3) }}**.",
            asks={"p": "p(z[1] < z[2])"},
        ),
    ],
    further="Give `--data` a file with the columns `x1` and `x2`, and up to `x5`.",
)

if __name__ == "__main__":
    run(__file__)
