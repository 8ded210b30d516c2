"""The mean and precision of a Gaussian

Maximum likelihood gives one mean and one variance. The posterior says how far each may be off.
"""

from typing import Any, Literal

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from scipy import special, stats

from answerkey.inference.checking import Comparison
from answerkey.inference.common.arrays import Array
from answerkey.models import (
    Exercise,
    Lesson,
    Numbers,
    Picture,
    Positive,
    Question,
    Shape,
    Slider,
    Story,
    run,
    scale_warning,
)
from answerkey.reports import plots

X = np.array([4.1, 5.6, 3.8, 6.3, 5.1, 4.7, 7.0, 4.4, 5.9, 5.2, 3.3, 5.5])


def lesson(
    x: Numbers = X,
    a: Shape = 1,
    b: Positive = 1,
    mu0: float = 0,
    kappa: Positive = 0.001,
    tau: Positive | Literal["unknown"] = "unknown",
) -> Lesson:
    with pm.Model() as model:
        precision = pm.Gamma("tau", a, b) if tau == "unknown" else tau
        mu = pm.Normal("mu", mu0, tau=kappa * precision)
        pm.Normal("x", mu, tau=precision, observed=x)

    def formula(x: Array, kappa: float) -> tuple[dict[str, Any], Any, float]:
        """The textbook formula: each unknown's posterior, the law of the next x, and the log evidence."""
        n = len(x)
        kappa_n = kappa + n
        mu_n = (kappa * mu0 + x.sum()) / kappa_n
        squares = n * x.var() + kappa * n / kappa_n * (x.mean() - mu0) ** 2
        log_evidence = np.log(kappa / kappa_n) / 2 - n / 2 * np.log(2 * np.pi)
        if tau == "unknown":
            a_n, b_n = a + n / 2, b + squares / 2
            log_evidence += special.gammaln(a_n) - special.gammaln(a) + a * np.log(b) - a_n * np.log(b_n)
            laws = {"mu": stats.t(2 * a_n, mu_n, np.sqrt(b_n / a_n / kappa_n)), "tau": stats.gamma(a_n, scale=1 / b_n)}
            next_x = stats.t(2 * a_n, mu_n, np.sqrt(b_n / a_n * (1 + 1 / kappa_n)))
        else:
            log_evidence += n / 2 * np.log(tau) - tau * squares / 2
            laws = {"mu": stats.norm(mu_n, (kappa_n * tau) ** -0.5)}
            next_x = stats.norm(mu_n, np.sqrt((1 + 1 / kappa_n) / tau))
        return laws, next_x, log_evidence

    laws, next_x, log_evidence = formula(x, kappa)

    def predictions(ax: Axes, _: Comparison, count: int = len(x), kappa: float = kappa) -> dict[str, float]:
        seen, top = x[:count], 2 * next_x.pdf(next_x.median())
        laws, predicted, _evidence = formula(seen, kappa)
        ends = [x.min(), x.max(), *next_x.interval(0.999), *predicted.interval(0.95)]
        grid = np.linspace(min(ends), max(ends), 300)
        ax.plot(grid, predicted.pdf(grid), **plots.style("exact", label="Bayesian"))
        ax.plot(grid, stats.norm.pdf(grid, seen.mean(), seen.std()), **plots.style("maximum likelihood"))
        ax.plot(seen[:2000], np.full(len(seen[:2000]), -top / 25), "|", color="black", markersize=10, label="data")
        ax.set(xlabel="x", ylabel="density of the next x", ylim=(-top / 12, top))
        return {
            "posterior mean of μ": laws["mu"].mean(),
            "posterior sd of μ": laws["mu"].std(),
            "sd of the next x": predicted.std(),
            "the same, by maximum likelihood": seen.std(),
        }

    noise = np.sqrt(b / a if tau == "unknown" else 1 / tau)
    return Lesson(
        model,
        story=STORY.given(
            x=x, n=len(x), default=x is X, a=a, b=b, mu0=mu0, kappa=kappa, tau=tau, laws=laws, next_x=next_x
        ),
        moments={name: (law.mean(), law.std()) for name, law in laws.items()},
        questions=[
            *(Question(f"posterior mean of {name}", law.mean(), f"E({name})") for name, law in laws.items()),
            *(Question(f"posterior sd of {name}", law.std(), f"sd({name})") for name, law in laws.items()),
            Question("p(mu is below its 97.5% point)", 0.975, f"mu < {laws['mu'].ppf(0.975)}"),
            Question("maximum-likelihood mean", x.mean()),
            Question("maximum-likelihood variance", x.var()),
            Question("log evidence", log_evidence, "log_evidence()"),
        ],
        warnings=scale_warning("x", x, noise / np.sqrt(kappa), "Rescale x, or set mu0, kappa and b to suit it.", mu0),
        pictures=[
            Picture(
                "Predicting the next value",
                "Maximum likelihood takes its estimates for the truth. The Bayesian curve averages over all the "
                "Gaussians that the data allow.",
                predictions,
                sliders=[
                    Slider("count", "Measurements seen", [n for n in (2, 3, 4, 6, 8, 12, 30, 100) if n <= len(x)]),
                    Slider("kappa", "The prior's weight, κ", [0.001, 0.1, 1, 3, 10]),
                ],
            )
        ],
    )


STORY = Story(
    question=r"""
We have {{ n }} {{ "made-up " if default }}measurement{{ "s" if n > 1 }} of one quantity: {{ x | listed }}. Suppose that
they come from a Gaussian. Where is its centre, {% if tau == "unknown" %}how wide is it, {% endif %}and what will the
next measurement be?

Maximum likelihood says that the mean is {{ x.mean() }} and the variance {{ x.var() }}, and says nothing of how far to
trust them.
""",
    model=r"""
Write $\mathcal{N}(\mu, \sigma^2)$ for a Gaussian with mean $\mu$ and variance $\sigma^2$. The algebra is simpler with
the precision, $\tau = 1 / \sigma^2$.

$${% if tau == "unknown" %}\tau \sim \text{Gamma}(a, b) \qquad {% endif %}\mu \sim \mathcal{N}(\mu_0, (\kappa
\tau)^{-1}) \qquad x_n \sim \mathcal{N}(\mu, \tau^{-1})$$

The prior on the mean counts for $\kappa = {{ kappa }}$ of a measurement, made at $\mu_0 = {{ mu0 }}$.
{% if tau == "unknown" %}The Gamma has shape $a = {{ a }}$ and rate $b = {{ b }}$. Together they are the Normal-Gamma
prior.{% else %}The precision is taken as known, $\tau = {{ tau }}$.{% endif %}
""",
    by_hand=r"""
This prior is conjugate. The posterior centre is a weighted average of the prior's centre and the mean $\bar{x}$ of the
$N$ measurements:

$$\kappa_N = \kappa + N \qquad \mu_N = \frac{\kappa \mu_0 + N \bar{x}}{\kappa_N}$$

{% if tau == "unknown" %}The precision stays Gamma. Each measurement adds a half to its shape, and half its squared
error to its rate:

$$a_N = a + \frac{N}{2} \qquad b_N = b + \frac{Q}{2}$$

$$Q = \sum_n (x_n - \bar{x})^2 + \frac{\kappa N}{\kappa_N} (\bar{x} - \mu_0)^2$$

Here that is Gamma({{ laws.tau.args[0] }}, rate {{ 1 / laws.tau.kwds.scale }}). Averaging over this unsure precision
makes the marginal of $\mu$ a **Student-t**, a bell with heavier tails than a Gaussian's. It has
{{ laws.mu.args[0] }} degrees of freedom, and{% else %}With the precision known, $\mu$ is Gaussian with precision
$\kappa_N \tau$. It has{% endif %} 95% of its mass between **{{ laws.mu.ppf(0.025) }} and {{ laws.mu.ppf(0.975) }}**.

To predict the next measurement, add the noise to that doubt about the centre. It has a 95% chance of lying between
{{ next_x.ppf(0.025) }} and {{ next_x.ppf(0.975) }}.
""",
    fits=r"""
{% if tau == "unknown" %}The variational fits are Gaussian in $\mu$ and $\ln \tau$. The truth is not quite: when the
precision is low, the mean is less sure. The gap closes as the measurements grow in number.{% else %}The posterior is
itself Gaussian, so a variational fit that converges can match it perfectly.{% endif %}
""",
    exercises=[
        Exercise(
            r"Take the precision as known, $\tau = 1$. What is the posterior sd of $\mu$?",
            "Precisions add, so that of the mean is ({{ kappa }} + {{ n }}) × {{ tau }}. One over its square root is "
            "**{{ sd | digits(3) }}**: the familiar standard error, $\\sigma / \\sqrt{N}$.",
            "tau=1",
            {"sd": "posterior sd of mu"},
        ),
        Exercise(
            r"Let the prior at $\mu_0 = 0$ count for ten measurements, $\kappa = 10$. Where does the mean go? And "
            "what happens to the precision, when prior and data disagree?",
            "The mean is pulled to {{ n }} × {{ x.mean() }} / ({{ kappa }} + {{ n }}) = **{{ mean | digits(3) }}**. "
            "Only large noise could explain data so far from the prior, so the precision falls from "
            "{{ before.precision | digits(2) }} to **{{ precision | digits(2) }}**.",
            "kappa=10",
            {"mean": "posterior mean of mu", "precision": "posterior mean of tau"},
        ),
    ],
    further="Give `--data` a file of your own measurements, in a column `x`.",
)

if __name__ == "__main__":
    run(__file__)
