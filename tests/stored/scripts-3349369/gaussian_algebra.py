"""The algebra of Gaussians

Linear maps, sums and products of Gaussians are Gaussian again. The product is a posterior.
"""

from functools import partial
from typing import Annotated

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from numpy.linalg import inv
from pydantic import Field
from scipy import stats

from answerkey.inference.checking import Comparison
from answerkey.inference.common.arrays import Array
from answerkey.models import Exercise, Lesson, Picture, Question, Slider, Story, run
from answerkey.reports import plots

Correlation = Annotated[float, Field(ge=-0.999, le=0.999)]


def tilted(rho: float, variance: float) -> Array:
    return np.array([[variance, rho * variance], [rho * variance, variance]])


def multiply(a: Array, A: Array, b: Array, B: Array) -> tuple[Array, Array]:
    """The textbook formula: the mean and covariance of the product of N(a, A) and N(b, B)."""
    C = inv(inv(A) + inv(B))
    return C @ (inv(A) @ a + inv(B) @ b), C


def lesson(rho_a: Correlation = 0.8, rho_b: Correlation = -0.3) -> Lesson:
    a, A = np.array([0.0, 1.0]), tilted(rho_a, 1)
    b, B = np.array([2.0, 0.0]), tilted(rho_b, 2)
    with pm.Model() as model:
        x = pm.MvNormal("x", a, A)
        pm.MvNormal("b", x, B, observed=b)

    with pm.Model() as pair:  # two independent Gaussians
        pm.MvNormal("x", a, A)
        pm.MvNormal("y", b, B)

    with pm.Model() as sliced:  # x[1] is seen to be 2
        first = pm.Flat("first")
        pm.Potential("density", pm.logp(pm.MvNormal.dist(a, A), pm.math.stack([first, 2.0])))

    c, C = multiply(a, A, b, B)
    rho, m = C[0, 1] / np.sqrt(C[0, 0] * C[1, 1]), np.array([2, -1])

    def product(ax: Axes, _: Comparison, rho_a: float = rho_a, rho_b: float = rho_b) -> dict[str, float]:
        A, B = tilted(rho_a, 1), tilted(rho_b, 2)
        c, C = multiply(a, A, b, B)
        for name, (mean, cov) in {"prior": (a, A), "likelihood": (b, B), "posterior": (c, C)}.items():
            plots.ellipse(ax, mean, cov, name)
            ax.plot(*mean, "+", color=plots.colour(name))
        ax.set(xlabel="x[0]", ylabel="x[1]", aspect="equal")
        return {"posterior mean of x[0]": c[0], "posterior mean of x[1]": c[1], "sd of each": np.sqrt(C[0, 0])}

    def fitted(ax: Axes, result: Comparison) -> None:
        plots.ellipse(ax, c, C, "exact")
        for name, draws in result.draws("x").items():
            plots.ellipse(ax, draws.mean(axis=0), np.cov(draws.T), name)
        ax.set(xlabel="x[0]", ylabel="x[1]", aspect="equal")

    ask = partial(Question, on=pair)
    return Lesson(
        model,
        story=STORY.given(rho_a=rho_a, rho_b=rho_b, c=c, rho=rho),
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
            Question(
                "mean-field's sd over the true one", np.sqrt(1 - rho**2), "sqrt(1 - corr(x[0], x[1]) ** 2)", on=model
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
                "Each ellipse lies 1 sd from its centre. The posterior is smaller than either factor.",
                product,
                sliders=[
                    Slider("rho_a", "The prior's correlation", [-0.95, -0.8, -0.5, 0, 0.5, 0.8, 0.95]),
                    Slider("rho_b", "The noise's correlation", [-0.95, -0.7, -0.3, 0, 0.3, 0.7, 0.95]),
                ],
            ),
            Picture(
                "Each fit's ellipse",
                "A right fit lies on the exact ellipse. A mean-field one cannot tilt.",
                fitted,
                "fits",
            ),
        ],
    )


STORY = Story(
    question=r"""
A point $x$ lies somewhere in a plane. We believe that it is near $a = (0, 1)$. Then a noisy instrument reports it at
$b = (2, 0)$. Where should we now believe it to be, and how surely?

Both the belief and the noise are tilted: the belief's two coordinates have a correlation of {{ rho_a }}, and the
noise's {{ rho_b }}. The numbers are made up.
""",
    model=r"""
A Gaussian in several dimensions has a vector for its mean and a matrix for its covariance. Its contours are ellipses.

$$x \sim \mathcal{N}(a, A) \qquad b \sim \mathcal{N}(x, B)$$

$$A = \begin{pmatrix} 1 & {{ rho_a }} \\ {{ rho_a }} & 1 \end{pmatrix} \qquad
B = \begin{pmatrix} 2 & {{ 2 * rho_b }} \\ {{ 2 * rho_b }} & 2 \end{pmatrix}$$
""",
    by_hand=r"""
Three rules cover most work with Gaussians. A linear map $M$ moves the mean and stretches the covariance. Adding an
independent $y \sim \mathcal{N}(b, B)$ adds the means and the covariances:

$$M x \sim \mathcal{N}(M a,\; M A M^T) \qquad x + y \sim \mathcal{N}(a + b,\; A + B)$$

The third is Bayes' rule. Prior times likelihood is a product of two Gaussian densities, and that is a Gaussian
$\mathcal{N}(c, C)$, in which the precisions add:

$$C = (A^{-1} + B^{-1})^{-1} \qquad c = C (A^{-1} a + B^{-1} b)$$

The new mean is an average of the two, each weighted by its precision: **({{ c[0] | digits(3) }},
{{ c[1] | digits(3) }})**. The posterior's coordinates have a correlation of {{ rho | digits(2) }}.
""",
    fits=r"""
The posterior is a Gaussian, so `fullrank` can match it perfectly. A mean-field ellipse cannot tilt, and VI would rather
leave out some of the posterior than cover ground outside it. So each mean-field sd is only $\sqrt{1 - \rho^2}$ of the
true one, where $\rho$ is the correlation: here {{ ((1 - rho**2) ** 0.5) | percent }}.
""",
    exercises=[
        Exercise(
            "Remove both tilts. Where is the posterior's centre, and what becomes of mean-field?",
            "Each coordinate is now a problem of its own, with precisions of 1 and 1/2. So the centre lies a third of "
            "the way from $a$ to $b$, at **({{ x | ratio }}, {{ y | ratio }})**. With no correlation, mean-field's "
            "sds are {{ share | percent }} of the true ones: it is right.",
            "rho_a=0 rho_b=0",
            {"x": "product: c[0]", "y": "product: c[1]", "share": "mean-field's sd over the true one"},
        ),
        Exercise(
            "Make the prior's correlation {{ rho_a }}. How narrow is the best mean-field fit?",
            r"The posterior's correlation is {{ rho | digits(3) }}, so $\sqrt{1 - \rho^2}$ leaves each sd at "
            "**{{ share | percent }}** of the truth. Its centre is still right.",
            "rho_a=0.99",
            {"share": "mean-field's sd over the true one"},
        ),
    ],
)

if __name__ == "__main__":
    run(__file__)
