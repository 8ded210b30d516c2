"""Probabilistic PCA

Each point is a hidden position z along a line, plus noise. The best line is the first principal component.

Maximum likelihood gives the loadings W and the noise in closed form. Given those, each z has a Gaussian posterior,
pulled towards the centre. A file may have up to five columns, x1 to x5. The default data are illustrative.
"""

from typing import Annotated, Any

import numpy as np
import pymc as pm
from scipy import stats

from answerkey.inference.errors import BadInput
from answerkey.models import Column, Lesson, Picture, Question, run
from answerkey.reports import plots

X1 = np.array([-2.6, -1.9, -1.5, -0.8, -0.6, -0.1, 0.3, 0.7, 1.2, 1.4, 2.0, 2.7])
X2 = np.array([-1.2, -1.8, -0.3, -1.1, 0.4, -0.5, 0.9, -0.2, 1.3, 0.4, 1.7, 1.1])

Values = Annotated[Any, Column(fewest_rows=3, most_rows=1000)]


def lesson(x1: Values = X1, x2: Values = X2, x3: Values = None, x4: Values = None, x5: Values = None) -> Lesson:
    x = np.column_stack([column for column in (x1, x2, x3, x4, x5) if column is not None])
    centred = x - x.mean(axis=0)

    # The textbook formula (Tipping and Bishop 1999)
    values, vectors = np.linalg.eigh(centred.T @ centred / len(x))
    noise = values[:-1].mean()
    if noise <= 1e-7 * values[-1]:
        raise BadInput(
            "The points all but lie on one line, which leaves no noise. "
            "If the columns' units differ widely, rescale them."
        )
    loadings = vectors[:, -1] * np.sqrt(values[-1] - noise) * (1 if vectors[0, -1] > 0 else -1)
    m = loadings @ loadings + noise
    mean, sd = centred @ loadings / m, np.sqrt(noise / m)
    marginal = stats.multivariate_normal(cov=np.outer(loadings, loadings) + noise * np.eye(x.shape[1]))

    with pm.Model() as model:
        z = pm.Normal("z", shape=len(x))
        pm.Normal("x", z[:, None] * loadings, np.sqrt(noise), observed=centred)

    def projections(ax: Any, result: Any) -> None:
        rebuilt = x.mean(axis=0) + np.outer(result.exact.mean()["z"], loadings)
        ax.plot([x[:, 0], rebuilt[:, 0]], [x[:, 1], rebuilt[:, 1]], color="#bbbbbb", linewidth=0.8)
        ax.plot(*rebuilt[mean.argsort(), :2].T, marker=".", **plots.style("exact") | {"linewidth": 1})
        plots.scatter(ax, x1, x2, "x1", "x2")

    return Lesson(
        model,
        maths=[
            r"x = W z + \mu + \epsilon, \quad z \sim N(0, 1), \quad \epsilon \sim N(0, \sigma^2 I)",
            r"W_{ML} = u_1 \sqrt{\lambda_1 - \sigma^2}, \quad \sigma^2_{ML} = \frac{1}{D - 1} \sum_{i > 1} \lambda_i",
            r"z \mid x \sim N\left(\frac{W^T (x - \mu)}{M}, \frac{\sigma^2}{M}\right), \quad M = W^T W + \sigma^2",
        ],
        moments={"z": (mean, sd)},
        questions=[
            *(Question(f"loading W[{i}]", loading) for i, loading in enumerate(loadings)),
            Question("noise variance σ²", noise),
            Question("posterior mean of the first z", mean[0], "E(z[0])"),
            Question("posterior sd of each z", sd, "sd(z[0])"),
            Question("maximised log likelihood", marginal.logpdf(centred).sum(), "log_evidence()"),
        ],
        pictures=[
            Picture(
                "Each point and its hidden position",
                "Grey lines join the data to their posterior means on the line, a little nearer the centre than a "
                "plain projection.",
                projections,
            )
        ],
    )


if __name__ == "__main__":
    run(__file__)
