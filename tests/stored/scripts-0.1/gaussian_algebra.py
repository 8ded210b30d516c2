"""The algebra of Gaussians

Linear maps, sums and products of Gaussians are Gaussian again. The product is a posterior.

The point `x` has the prior N(a, A), and is seen once, at b, with noise of covariance B. The numbers are illustrative.
"""

from functools import partial
from typing import Annotated, Any

import numpy as np
import pymc as pm
from numpy.linalg import inv
from pydantic import Field
from scipy import stats

from answerkey.models import Lesson, Picture, Question, run
from answerkey.reports import plots

Correlation = Annotated[float, Field(ge=-0.999, le=0.999)]


def lesson(rho_a: Correlation = 0.8, rho_b: Correlation = -0.3) -> Lesson:
    a, A = np.array([0.0, 1.0]), np.array([[1, rho_a], [rho_a, 1]])
    b, B = np.array([2.0, 0.0]), 2 * np.array([[1, rho_b], [rho_b, 1]])
    with pm.Model() as model:
        x = pm.MvNormal("x", a, A)
        pm.MvNormal("b", x, B, observed=b)

    with pm.Model() as pair:  # two independent Gaussians
        pm.MvNormal("x", a, A)
        pm.MvNormal("y", b, B)

    with pm.Model() as sliced:  # x[1] is seen to be 2
        first = pm.Flat("first")
        pm.Potential("density", pm.logp(pm.MvNormal.dist(a, A), pm.math.stack([first, 2.0])))

    # The textbook formula
    C = inv(inv(A) + inv(B))
    c = C @ (inv(A) @ a + inv(B) @ b)
    m = np.array([2, -1])

    def product(ax: Any, result: Any) -> None:
        for name, (mean, cov) in {"prior": (a, A), "likelihood": (b, B), "exact": (c, C)}.items():
            plots.ellipse(ax, mean, cov, name)
        for name, draws in result.draws("x").items():
            plots.ellipse(ax, draws.mean(axis=0), np.cov(draws.T), name)
        ax.set(xlabel="x[0]", ylabel="x[1]", aspect="equal")

    ask = partial(Question, on=pair)
    return Lesson(
        model,
        maths=[
            r"M x \sim N(M a,\; M A M^T), \quad x + y \sim N(a + b,\; A + B)",
            r"N(x \mid a, A)\, N(x \mid b, B) \propto N(x \mid c, C)",
            r"C = (A^{-1} + B^{-1})^{-1}, \quad c = C (A^{-1} a + B^{-1} b)",
        ],
        moments={"x": (c, np.sqrt(np.diag(C)))},
        questions=[
            Question("product: c[0]", c[0], "E(x[0])"),
            Question("product: c[1]", c[1], "E(x[1])"),
            Question("product: cov(x[0], x[1])", C[0, 1], "cov(x[0], x[1])"),
            Question(
                "product: var(x[0] + x[1]), with twice the covariance",
                C[0, 0] + C[1, 1] + 2 * C[0, 1],
                "var(x[0] + x[1])",
            ),
            Question(
                "product: log of its area, ln N(b given a, A + B)",
                stats.multivariate_normal(a, A + B).logpdf(b),
                "log_evidence()",
            ),
            ask("linear map: mean of 2 x[0] − x[1]", m @ a, "E(2 * x[0] - x[1])"),
            ask("linear map: its variance", m @ A @ m, "var(2 * x[0] - x[1])"),
            ask("sum: mean of x[0] + y[0]", (a + b)[0], "E(x[0] + y[0])"),
            ask("sum: its variance", (A + B)[0, 0], "var(x[0] + y[0])"),
            Question(
                "conditional: E(x[0] given x[1] = 2)", a[0] + A[0, 1] / A[1, 1] * (2 - a[1]), "E(first)", on=sliced
            ),
        ],
        pictures=[
            Picture(
                "The product of two Gaussians",
                "Each ellipse is a 1 sd contour. The product is smaller than both factors; "
                "a mean-field ellipse cannot tilt.",
                product,
            )
        ],
    )


if __name__ == "__main__":
    run(__file__)
