"""Bayesian polynomial regression

A flexible polynomial can pass through every point and still predict badly. A prior on its weights tames it, and gives
error bars.
"""

from functools import cache, partial
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.axes import Axes
from numpy.linalg import inv, norm, slogdet
from pydantic import Field
from scipy import stats

from answerkey.inference import brute, least_squares
from answerkey.inference.checking import Comparison
from answerkey.inference.common.arrays import Array
from answerkey.inference.teach.linear import Careful, Weights
from answerkey.inference.whatif.predict import predict
from answerkey.models import (
    Exercise,
    Lesson,
    Numbers,
    Picture,
    Points,
    Positive,
    Question,
    Slider,
    Spare,
    Story,
    Table,
    run,
    scale_warning,
)
from answerkey.reports import plots
from answerkey.reports.words import TRUST

X = np.linspace(0, 1, 10)
T = np.array([0.21, 0.48, 1.19, 0.63, 0.57, -0.52, -0.61, -1.28, -0.39, 0.24])

Order = Annotated[int, Field(ge=0, le=15)]
Noise = Positive | Literal["unknown"]


def powers(x: Array | float, order: int) -> Array:
    """The design matrix: a row 1, x, x², … up to the order, for each x."""
    return np.vander(np.atleast_1d(x).astype(float), order + 1, increasing=True)


def regression(x: Array, t: Array, order: int, alpha: float, beta: float | str) -> Any:
    """The PyMC model. `alpha` and `beta` are the precisions of the weights and the noise; `beta` may be "unknown"."""
    with pm.Model() as model:
        w = pm.Normal("w", 0, tau=alpha, shape=order + 1)
        precision = pm.Gamma("beta", 2, 0.1) if beta == "unknown" else beta
        pm.Normal("t", powers(x, order) @ w, tau=precision, observed=t)
        pm.Deterministic("middle", powers((x.min() + x.max()) / 2, order)[0] @ w)
    return model


def posterior(Phi: Array, t: Array, alpha: float, beta: float) -> Weights:
    """The textbook formula: the posterior N(m, S) of the weights, and the log evidence."""
    N, M = Phi.shape
    S = inv(alpha * np.eye(M) + beta * Phi.T @ Phi)
    m = beta * S @ Phi.T @ t
    E = beta / 2 * norm(t - Phi @ m) ** 2 + alpha / 2 * norm(m) ** 2
    return Weights(m, S, M / 2 * np.log(alpha) + N / 2 * np.log(beta / (2 * np.pi)) - E + slogdet(S)[1] / 2)


class Formula(Careful):
    """`posterior`, with the care that keeps its digits at high orders."""

    def __init__(self, design: Array, t: Array, alpha: float, beta: float | str) -> None:
        super().__init__(posterior, design, t, alpha, stats.gamma(2, scale=10) if beta == "unknown" else beta)


def turned(x: Array, t: Array, order: int, alpha: float, beta: float | str) -> Spare:
    """The same model, with its weights along the eigenvectors of ΦᵀΦ."""

    def build() -> Any:
        along = brute.Spectrum(powers(x, order), t).rotate
        with pm.Model() as model:
            u = pm.Normal("u", 0, tau=alpha, shape=order + 1)  # w, along the eigenvectors of ΦᵀΦ
            precision = pm.Gamma("beta", 2, 0.1) if beta == "unknown" else beta
            pm.Normal("t", along(powers(x, order)) @ u, tau=precision, observed=t)
            pm.Deterministic("w", along(np.eye(order + 1)) @ u)
            pm.Deterministic("middle", along(powers((x.min() + x.max()) / 2, order))[0] @ u)
        return model

    return Spare(
        build,
        "On these data the model as first written needs more digits than a computer keeps. So it was solved and "
        "fitted in other axes, u, along which the weights are independent; w is worked out from those.",
    )


def warnings(x: Array, t: Array, order: int, alpha: float) -> list[str]:
    """Warnings for inputs or targets that are far from the scale of the prior."""
    rounded = " Its high powers are also rounded to 16 digits, which can move the answer." * bool(
        np.abs(x).max() ** order > 2**53
    )
    found = scale_warning("x", x, 1, f"Rescale x to about 0 to 1.{rounded}")
    return found + scale_warning("t", t, alpha**-0.5, "Rescale t, or set alpha and beta to suit it.")


def verdicts(order: int, alpha: float, beta: float | str, result: Comparison) -> Any:
    """Each fit's verdict on its weights, and on its predictions from the lecture's own data."""
    if not result.fits or result.model["w"] not in result.model.free_RVs:
        return pd.DataFrame()
    with pm.Model() as model:  # the same, with rows that `predict` can replace
        w = pm.Normal("w", 0, tau=alpha, shape=order + 1)
        pm.Normal("t", pm.Data("rows", powers(X, order)) @ w, tau=beta, observed=T)
    new = predict(model, {"rows": powers(np.array([0, 0.5, 1]), order)}, fits=result.fits, seed=result.seed)
    rows = [[name, grade.verdict, *new[f"{name}_verdict"]] for name, grade in result.grades.items()]
    return pd.DataFrame(rows, columns=["fit", "its weights", "t at x = 0", "t at x = 0.5", "t at x = 1"]).replace(TRUST)


def lesson(
    x: Numbers = X, t: Numbers = T, order: Order = 9, alpha: Positive = 0.005, beta: Noise = 11.1, new_x: Points = ()
) -> Lesson:
    @cache
    def of_order(order: int) -> Formula:
        return Formula(powers(x, order), t, alpha, beta)

    formula, middle = of_order(order), (x.min() + x.max()) / 2
    (m,), (s,) = formula.at(powers(middle, order)).moments()
    moments = {"w": formula.at(np.eye(order + 1), noise=False).moments()}
    if beta == "unknown":
        moments["beta"] = brute.Mixture(formula.chances, formula.betas).moments()
    variance, ridge = formula.chances @ (1 / formula.betas), alpha / (formula.chances @ formula.betas)
    new = np.array(new_x or np.linspace(x.min(), x.max(), 11))
    grid = np.linspace(x.min(), x.max(), 101)
    curve = formula.at(powers(grid, order)).moments()

    best = {
        k: (least_squares.weights(powers(x, k), t), least_squares.noise_precision(powers(x, k), t)) for k in (3, order)
    }
    weights = {
        f"least squares, order {k}": pd.Series(w).reindex(range(max(best) + 1), fill_value=0)
        for k, (w, _) in best.items()
    }
    weights[f"ridge, λ = α/β = {ridge:.3g}"] = pd.Series(least_squares.weights(powers(x, order), t, ridge))
    weights["posterior mean"] = pd.Series(moments["w"][0])

    def plug_in(ax: Axes, _: Comparison) -> None:
        plots.scatter(ax, x, t, "x", "t")
        for shade, (k, (w, precision)) in zip(plots.OTHERS, best.items()):
            y, sd = powers(grid, k) @ w, precision**-0.5
            ax.plot(grid, y, color=shade, label=f"order {k}")
            ax.fill_between(grid, y - sd, y + sd, color=shade, alpha=0.15, linewidth=0)

    def predictive(ax: Axes, found: Formula, order: int) -> dict[str, float]:
        mean, sd = found.at(powers(grid, order)).moments()
        plots.band(ax, grid, mean, sd, "exact", label="posterior")
        return {f"m({middle:g})": mean[len(grid) // 2], f"s({middle:g})": sd[len(grid) // 2]}

    def band(ax: Axes, _: Comparison, order: int = order, alpha: float = alpha) -> dict[str, float]:
        found = of_order(order).with_prior(alpha)
        plots.scatter(ax, x, t, "x", "t")
        ax.autoscale(x is X, "y")  # to hold the widest band; on other data, that could squash them flat
        return predictive(ax, found, order) | {"log evidence": found.log_evidence}

    def learning(ax: Axes, _: Comparison, count: int = min(4, len(x))) -> dict[str, float]:
        shuffled = np.random.default_rng(0).permutation(len(x))
        seen = pd.unique(np.r_[x.argmin(), x.argmax(), shuffled])[:count]  # beyond the ends, a polynomial runs wild
        plots.scatter(ax, x, t, "x", "t")
        ax.plot(x[seen], t[seen], "o", color=plots.OTHERS[1], zorder=4, label="seen so far")
        return predictive(ax, Formula(powers(x[seen], order), t[seen], alpha, beta), order)

    known = beta != "unknown"  # otherwise each frame would need an integral over β
    bands = [
        Picture(
            "The predictive band",
            "The line is m(x), and the shading reaches s(x) to each side. A low order or a large α makes the curve "
            "too stiff. A high order with a tiny α lets it chase the noise.",
            band,
            sliders=[
                Slider("order", "The order", [0, 1, 2, 3, 4, 6, 9]),
                Slider("alpha", "The prior's precision, α", [1e-12, 1e-8, 1e-5, 0.005, 0.1, 1, 100]),
            ]
            * known,
        ),
        Picture(
            "Point by point",
            "The posterior from only the filled points. The band is narrow near those. Where it has none it is wide, "
            "and may run out of the picture.",
            learning,
            sliders=[Slider("count", "Points seen", [n for n in (1, 2, 3, 4, 5, 7, 10, 20, 50) if n <= len(x)])],
        ),
    ]

    def predicted(result: Comparison) -> dict[str, tuple[Array, Array]]:
        """Each fit's m(x) and s(x)."""
        name, rows = "w", powers(grid, order)
        if result.model["w"] not in result.model.free_RVs:
            name, rows = "u", formula.gram.rotate(rows)
        curves = {method: w @ rows.T for method, w in result.draws(name).items()}
        return {method: (y.mean(axis=0), np.sqrt(y.var(axis=0) + variance)) for method, y in curves.items()}

    def fitted_bands(ax: Axes, result: Comparison) -> None:
        plots.scatter(ax, x, t, "x", "t")
        for method, (mean, sd) in ({"exact": curve} | predicted(result)).items():
            plots.band(ax, grid, mean, sd, method)

    def widths(ax: Axes, result: Comparison) -> None:
        for method, (_, sd) in ({"exact": curve} | predicted(result)).items():
            ax.plot(grid, sd, **plots.style(method))
        ax.set(xlabel="x", ylabel="s(x)", ylim=(0, None))

    S, (means, sds) = formula.covariance(np.eye(order + 1)), moments["w"]
    correlations = np.triu(S / np.outer(sds, sds), 1)
    pair = list(np.unravel_index(np.abs(correlations).argmax(), S.shape))

    def ellipses(ax: Axes, result: Comparison) -> None:
        plots.ellipse(ax, means[pair], S[np.ix_(pair, pair)], "exact")
        for method, w in result.draws("w").items():
            plots.ellipse(ax, w[:, pair].mean(axis=0), np.cov(w[:, pair].T), method)
        ax.set(xlabel=f"w[{pair[0]}]", ylabel=f"w[{pair[1]}]")

    def sliced(ax: Axes, _: Comparison) -> None:
        two = powers(x, order)[:, pair]
        plots.ellipse(ax, means[pair], Formula(two, t, alpha, beta).covariance(np.eye(2)), "exact")
        plots.ellipse(ax, means[pair], np.diag(1 / (alpha + float(beta) * (two**2).sum(axis=0))), "meanfield")
        ax.set(xlabel=f"w[{pair[0]}]", ylabel=f"w[{pair[1]}]")

    pairs = [
        Picture(
            "The two most correlated weights",
            "Each ellipse lies 1 sd from its centre, and a right fit's lies on the exact one. A ring marks one that "
            "is too small to see.",
            ellipses,
            "fits",
        ),
        Picture(
            "The same two, with the others held still",
            "A close-up of the ridge. The best mean-field ellipse cannot tilt, so along each axis it reaches only "
            "to the edge of the ridge.",
            sliced,
            "fits",
        ),
    ]
    trusted = Table(
        "Can it be trusted? That depends on what for",
        "A fit can be wrong in its weights and still predict well in places. Here a prediction is trusted if its mean "
        "and the ends of its 95% interval are within a quarter of an sd of the true ones. It includes the noise, "
        "which hides small errors in the curve.",
        partial(verdicts, order, alpha, beta),
        section="fits",
    )
    noise = "E(1 / beta)" if beta == "unknown" else f"1 / {beta}"
    return Lesson(
        regression(x, t, order, alpha, beta),
        story=STORY.given(
            count=len(x),
            default=x is X,
            order=order,
            alpha=alpha,
            beta=beta,
            middle=middle,
            m=m,
            s=s,
            pair=pair,
            rho=correlations[*pair],
            undefined=[k for k in best if np.isnan(best[k][1])],
        ),
        moments=moments,
        questions=[
            Question(f"m({middle:g})", m, "E(middle)"),
            Question(f"s({middle:g})", s, f"sqrt({noise} + var(middle))"),
            Question(f"sd of w[{order}]", sds[-1], f"sd(w[{order}])"),
            Question("log evidence", formula.log_evidence, "log_evidence()"),
            *(Question(f"β_ML at order {k}", precision) for k, (_, precision) in best.items()),
        ],
        warnings=warnings(x, t, order, alpha),
        spare=turned(x, t, order, alpha, beta),
        pictures=[
            Picture(
                "The data, and maximum likelihood",
                "Each curve is a least-squares fit. Its band of ±1 sd, where it has one, is as wide everywhere: it "
                "ignores all doubt about the weights.",
                plug_in,
                "question",
            ),
            *bands[: 1 + known],
            *pairs[: order if known else min(order, 1)],
            Picture("Each fit's band", "A right fit's two lines trace the edges of the shading.", fitted_bands, "fits"),
            Picture("The width of each band", "A fit above the exact line is too unsure of the curve.", widths, "fits"),
        ],
        tables=[
            Table(
                "The weights",
                "With β known, the posterior mean is also the most probable (MAP) value, and equals ridge regression.",
                pd.DataFrame(weights).reset_index(names="power of x"),
                folded=True,
            ),
            Table(
                "Predictions",
                "New targets, with central 95% intervals. Choose the places with --set new_x=0.2,0.7.",
                formula.at(powers(new, order)).table(x=new),
                "predictions.csv",
                folded=True,
            ),
            *[trusted] * (known and x is X),
        ],
    )


STORY = Story(
    question=r"""
We have {{ count }} point{{ "s" if count > 1 }} $(x_n, t_n)${{ ", made by adding noise to sin(2πx)" if default }}. What
target $t$ should we predict at a new $x$, and with what error bar?

We will use a polynomial of order {{ order }}. Maximum likelihood chooses its weights by least squares, and takes the
noise from what is left over.{% for k in undefined %} At order {{ k }} that leaves no residual, or has no single answer,
so its noise precision $\beta_{ML}$ and its band are undefined.{% endfor %}
""",
    model=r"""
Gather the powers of $x$ in a vector $\phi(x) = (1, x, x^2, \ldots)$, so that the curve is $w^T \phi(x)$. The prior
says that the weights $w$ are not huge, and each target is the curve plus Gaussian noise:

$$w \sim \mathcal{N}(0, \alpha^{-1} I) \qquad t_n \sim \mathcal{N}(w^T \phi(x_n), \beta^{-1})$$

The prior has precision $\alpha = {{ alpha }}$. {% if beta == "unknown" %}The noise's precision $\beta$ is unknown, with
a Gamma(2, 0.1) prior.{% else %}The noise has precision $\beta = {{ beta }}$, which is an sd of
{{ (beta ** -0.5) | digits(2) }}.{% endif %} In the code, `powers` makes the matrix $\Phi$ whose rows are the
$\phi(x_n)$, and `middle` is the curve's height halfway along the data.
""",
    by_hand=r"""
Prior and likelihood are both Gaussian in $w$, so the posterior is a Gaussian too, $\mathcal{N}(m, S)$. Its precision is
the prior's plus the data's:

$$S^{-1} = \alpha I + \beta\, \Phi^T \Phi \qquad m = \beta\, S\, \Phi^T t$$

To predict, we average over all the curves that this allows. The result has a mean $m(x)$, and a variance in two parts:
the noise, and our doubt about the weights.

$$m(x) = \phi(x)^T m \qquad s^2(x) = \beta^{-1} + \phi(x)^T S\, \phi(x)$$

{% if beta == "unknown" %}That holds for each $\beta$, and we average over the posterior of $\beta$ on a grid.
{% endif %}At $x = {{ middle | digits(6) }}$ the prediction is **{{ m }} ± {{ s | digits(3) }}**.

The evidence is the probability of the targets, averaged over all the curves that the prior allows. It scores a choice
of order and $\alpha$: the higher, the better.

You may see $\Phi^T \Phi$ written as $\sum_n \phi(x_n)\, \phi(x_n)^T$. Some lecture notes print the last factor as
$\phi(x)^T$. That is a slip: $S$ does not depend on where you predict.
""",
    fits=r"""
{% if spare or not order %}The unknowns that were fitted here are independent, or all but, so a mean-field fit loses
little.{% else %}The powers of $x$ look alike, so raising one weight can be offset by lowering another. The data
fix such combinations tightly, and leave each weight loose. The posterior is a thin, tilted ridge: `w[{{ pair[0] }}]`
and `w[{{ pair[1] }}]` have a correlation of {{ rho | digits(3) }}. `fullrank` can tilt to match it.

A mean-field fit cannot. It gives each weight only the room that it has *while all the others stand still*, so its sds
are too small.{% if beta != "unknown" %} At its best it does find the true means, and so the true curve
$m(x)$.{% endif %}

Yet its predictive band can be too *wide*. In the true posterior the weights' large errors cancel along the curve. In a
mean-field fit they are small but independent, so nothing cancels, and they add up wherever many powers of $x$ are
large. Too sure of every weight, it can still be too unsure of their sum.{% endif %}
""",
    exercises=[
        Exercise(
            "Use order 3, with four weights in place of ten. Do the data prefer that model?",
            "Its log evidence is **{{ e }}**, against {{ before.e }} at order 9. The difference is the log of a ratio, "
            "so order 3 makes these data about {{ (e - before.e) | exp | digits(2) }} times as probable.",
            "order=3",
            {"e": "log evidence"},
        ),
        Exercise(
            r"All but remove the prior, with $\alpha = 10^{-16}$. Does the overfitting return?",
            r"Yes. As $\alpha$ goes to 0, $m$ becomes the least-squares weights, and the curve passes through every "
            "point. The sd of the last weight grows from {{ before.sd | digits(3) }} to **{{ sd }}**, and the log "
            "evidence falls from {{ before.e | digits(3) }} to **{{ e | digits(3) }}**.",
            "alpha=1e-16",
            {"sd": "sd of w[9]", "e": "log evidence"},
        ),
        Exercise(
            r"Claim that there is almost no noise, with $\beta = 10^4$. How wide is the band at $x = 0.5$?",
            r"Both parts of $s^2(x)$ shrink as $\beta$ grows, so $s$ falls from {{ before.s | digits(2) }} to "
            "**{{ s | digits(2) }}**. A narrow band is not a good one: the points now lie many sds from the curve, "
            "and the log evidence is {{ e | digits(3) }}.",
            "beta=10000",
            {"s": "s(0.5)", "e": "log evidence"},
        ),
    ],
    further="With `--set beta=unknown` the noise is learned too. Give `--data` columns `x` and `t` to fit your own.",
)

if __name__ == "__main__":
    run(__file__)
