"""Bayesian polynomial regression

A polynomial with as many weights as points can pass through them all. A prior on the weights tames it, and gives
error bars.

The weights `w` have the prior N(0, I/α), and the noise has precision β. Their posterior is a Gaussian with very
strong correlations, which a mean-field fit cannot have. The default data are ten noisy points of sin(2πx).
"""

from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
from pydantic import Field
from scipy import stats

from answerkey.inference import brute, least_squares
from answerkey.inference.curves import predictive
from answerkey.models import Lesson, Numbers, Picture, Points, Positive, Question, Table, run, scale_warning
from answerkey.reports import plots

X = np.linspace(0, 1, 10)
T = np.array([0.21, 0.48, 1.19, 0.63, 0.57, -0.52, -0.61, -1.28, -0.39, 0.24])

Order = Annotated[int, Field(ge=0, le=15)]
Noise = Positive | Literal["unknown"]


def powers(x: Any, order: int) -> Any:
    return np.vander(np.atleast_1d(x).astype(float), order + 1, increasing=True)


def regression(x: Any, t: Any, order: int, alpha: float, beta: float | str) -> Any:
    with pm.Model() as model:
        w = pm.Normal("w", 0, tau=alpha, shape=order + 1)
        precision = pm.Gamma("beta", 2, 0.1) if beta == "unknown" else beta
        pm.Normal("t", powers(x, order) @ w, tau=precision, observed=t)
        pm.Deterministic("middle", powers((x.min() + x.max()) / 2, order)[0] @ w)
    return model


class Formula:
    """The textbook formula, along the eigenvectors of ΦᵀΦ, where S is diagonal. An unknown β is summed over a grid."""

    def __init__(self, design: Any, t: Any, alpha: float, beta: float | str) -> None:
        self.gram = gram = brute.Spectrum(design, t)

        def log_evidence(beta: Any) -> Any:
            shrink = alpha / (alpha + beta[..., None] * gram.values)
            misfit = gram.residual + shrink @ gram.explained
            return (len(t) * np.log(beta / (2 * np.pi)) + np.log(shrink).sum(axis=-1) - beta * misfit) / 2

        if beta == "unknown":
            (logs,), self.chances, self.log_evidence = brute.grid(
                lambda s: log_evidence(np.exp(s)) + stats.gamma.logpdf(np.exp(s), 2, scale=10) + s, (-90, 12)
            )
            self.betas = np.exp(logs)
        else:
            self.betas, self.chances, self.log_evidence = np.array([beta]), np.ones(1), log_evidence(np.array(beta))
        self.s = 1 / (alpha + self.betas[:, None] * gram.values)

    def at(self, rows: Any, noise: bool = True) -> brute.Mixture:
        """The distribution of rows @ w, or of new targets there."""
        rows, betas = self.gram.rotate(rows).T, self.betas[:, None]
        return brute.Mixture(self.chances, betas * self.s * self.gram.pulls @ rows, self.s @ rows**2 + noise / betas)


def warnings(x: Any, t: Any, order: int, alpha: float) -> list[str]:
    rounded = " Its high powers are also rounded to 16 digits, which can move the answer." * bool(
        np.abs(x).max() ** order > 2**53
    )
    found = scale_warning("x", x, 1, f"Rescale x to about 0 to 1.{rounded}")
    return found + scale_warning("t", t, alpha**-0.5, "Rescale t, or set alpha and beta to suit it.")


def lesson(
    x: Numbers = X, t: Numbers = T, order: Order = 9, alpha: Positive = 0.005, beta: Noise = 11.1, new_x: Points = ()
) -> Lesson:
    formula, middle = Formula(powers(x, order), t, alpha, beta), (x.min() + x.max()) / 2
    there, new = formula.at(powers(middle, order)), np.array(new_x or np.linspace(x.min(), x.max(), 11))
    moments = {"w": formula.at(np.eye(order + 1), noise=False).moments()}
    if beta == "unknown":
        moments["beta"] = brute.Mixture(formula.chances, formula.betas).moments()
    variance, ridge = formula.chances @ (1 / formula.betas), alpha / (formula.chances @ formula.betas)
    grid = np.linspace(x.min(), x.max(), 150)
    best = {
        m: (least_squares.weights(powers(x, m), t), least_squares.noise_precision(powers(x, m), t)) for m in (3, order)
    }
    weights = {
        f"least squares, order {m}": pd.Series(w).reindex(range(max(best) + 1), fill_value=0)
        for m, (w, _) in best.items()
    }
    weights[f"ridge, λ = α/β = {ridge:.3g}"] = pd.Series(least_squares.weights(powers(x, order), t, ridge))
    weights["posterior mean"] = pd.Series(moments["w"][0])

    def band(ax: Any, result: Any) -> None:
        mean, sd = predictive(result.exact, "w", powers(grid, order))
        plots.band(ax, grid, mean, np.sqrt(sd**2 + variance), "exact")
        plots.scatter(ax, x, t, "x", "t")
        for name, w in result.draws("w").items():
            curves = w @ powers(grid, order).T
            plots.band(ax, grid, curves.mean(axis=0), np.sqrt(curves.var(axis=0) + variance), name)

    def plug_in(ax: Any, _: Any) -> None:
        plots.scatter(ax, x, t, "x", "t")
        for shade, (m, (w, precision)) in zip(plots.OTHERS, best.items()):
            curve = powers(grid, m) @ w
            ax.plot(grid, curve, color=shade, label=f"order {m}")
            ax.fill_between(
                grid, curve - precision**-0.5, curve + precision**-0.5, color=shade, alpha=0.15, linewidth=0
            )

    noise = "E(1 / beta)" if beta == "unknown" else f"1 / {beta}"
    return Lesson(
        regression(x, t, order, alpha, beta),
        maths=[
            r"S^{-1} = \alpha I + \beta \sum_n \phi(x_n)\, \phi(x_n)^T",
            r"m(x) = \beta\, \phi(x)^T S \sum_n \phi(x_n)\, t_n",
            r"s^2(x) = \beta^{-1} + \phi(x)^T S\, \phi(x)",
        ],
        moments=moments,
        questions=[
            Question(f"m({middle:g})", there.moments()[0][0], "E(middle)"),
            Question(f"s({middle:g})", there.moments()[1][0], f"sqrt({noise} + var(middle))"),
            Question(f"sd of w[{order}]", moments["w"][1][-1], f"sd(w[{order}])"),
            Question("log evidence", formula.log_evidence, "log_evidence()"),
            *(Question(f"β_ML at order {m}", precision) for m, (_, precision) in best.items()),
        ],
        notes=[
            "One slide prints the last factor of S⁻¹ as φ(x)ᵀ. It should be φ(xₙ)ᵀ, as above: "
            "S does not depend on where you predict.",
            *(
                f"At order {m}, least squares leaves no residual or has no single answer, so β_ML and the plug-in "
                "band are undefined."
                for m in best
                if np.isnan(best[m][1])
            ),
        ],
        warnings=warnings(x, t, order, alpha),
        pictures=[
            Picture(
                "The predictive band",
                "Black is m(x), shaded to ±1 s(x). Each fit's pair of lines should trace the edges of the shading.",
                band,
            ),
            Picture(
                "Maximum likelihood",
                "The plug-in band, ±1 sd, has one width everywhere: it ignores all doubt about the weights.",
                plug_in,
            ),
        ],
        tables=[
            Table(
                "The weights",
                "With β known, the posterior mean is the MAP estimate, and equals ridge regression.",
                pd.DataFrame(weights).reset_index(names="power of x"),
            ),
            Table(
                "Predictions",
                "New targets, with central 95% intervals. Choose the places with --set new_x=0.2,0.7.",
                formula.at(powers(new, order)).table(x=new),
                "predictions.csv",
            ),
        ],
    )


if __name__ == "__main__":
    run(__file__)
