"""The mean and precision of a Gaussian

Maximum likelihood gives one mean and one variance. The posterior says how far each may be off.

The Normal-Gamma prior is conjugate: the precision `tau` stays Gamma, and the mean `mu` becomes Student-t, with
heavier tails than a Gaussian because the precision is unsure. The default data are illustrative.
"""

from typing import Any, Literal

import numpy as np
import pymc as pm
from scipy import special, stats

from answerkey.models import Lesson, Numbers, Picture, Positive, Question, Shape, run, scale_warning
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

    # The textbook formula
    n = len(x)
    kappa_n, mu_n = kappa + n, (kappa * mu0 + x.sum()) / (kappa + n)
    squares = n * x.var() + kappa * n * (x.mean() - mu0) ** 2 / kappa_n
    log_evidence = np.log(kappa / kappa_n) / 2 - n / 2 * np.log(2 * np.pi)
    if tau == "unknown":
        a_n, b_n = a + n / 2, b + squares / 2
        log_evidence += special.gammaln(a_n) - special.gammaln(a) + a * np.log(b) - a_n * np.log(b_n)
        laws = {"mu": stats.t(2 * a_n, mu_n, np.sqrt(b_n / a_n / kappa_n)), "tau": stats.gamma(a_n, scale=1 / b_n)}
        next_x = stats.t(2 * a_n, mu_n, np.sqrt(b_n / a_n * (1 + 1 / kappa_n)))
        note = f"mu is Student-t with {2 * a_n:.8g} degrees of freedom, and tau is Gamma({a_n:.8g}, rate {b_n:.8g})."
    else:
        log_evidence += n / 2 * np.log(tau) - tau * squares / 2
        laws = {"mu": stats.norm(mu_n, (kappa_n * tau) ** -0.5)}
        next_x = stats.norm(mu_n, np.sqrt((1 + 1 / kappa_n) / tau))
        note = "With the precision known, mu is Gaussian."

    def predictions(ax: Any, _: Any) -> None:
        grid = np.linspace(min(x.min(), next_x.ppf(0.005)), max(x.max(), next_x.ppf(0.995)), 300)
        ax.hist(x, min(40, 4 + int(np.sqrt(n))), range=(grid[0], grid[-1]), density=True, color="#dddddd", label="data")
        ax.plot(grid, next_x.pdf(grid), **plots.style("exact"))
        ax.plot(grid, stats.norm(x.mean(), x.std()).pdf(grid), **plots.style("maximum likelihood"))
        ax.set(xlabel="x", ylabel="density of the next x")

    noise = np.sqrt(b / a if tau == "unknown" else 1 / tau)
    return Lesson(
        model,
        maths=[
            r"\tau \sim \text{Gamma}(a, b), \quad \mu \sim N(\mu_0, (\kappa \tau)^{-1})",
            r"\kappa_N = \kappa + N, \quad \mu_N = \frac{\kappa \mu_0 + N \bar{x}}{\kappa_N}",
            r"a_N = a + \frac{N}{2}, \quad \tau \mid D \sim \text{Gamma}(a_N, b_N)",
            r"b_N = b + \frac{1}{2} \sum_n (x_n - \bar{x})^2 + \frac{\kappa N (\bar{x} - \mu_0)^2}{2 \kappa_N}",
        ],
        moments={name: (law.mean(), law.std()) for name, law in laws.items()},
        questions=[
            *(Question(f"posterior mean of {name}", law.mean(), f"E({name})") for name, law in laws.items()),
            *(Question(f"posterior sd of {name}", law.std(), f"sd({name})") for name, law in laws.items()),
            Question("p(mu is below its 97.5% point)", 0.975, f"mu < {laws['mu'].ppf(0.975)}"),
            Question("maximum-likelihood mean", x.mean()),
            Question("maximum-likelihood variance", x.var()),
            Question("log evidence", log_evidence, "log_evidence()"),
        ],
        notes=[note],
        warnings=scale_warning("x", x, noise / np.sqrt(kappa), "Rescale x, or set mu0, kappa and b to suit it.", mu0),
        pictures=[
            Picture(
                "Predicting the next value",
                "The exact curve allows for doubt about the parameters, so it is wider than the plug-in one.",
                predictions,
            )
        ],
    )


if __name__ == "__main__":
    run(__file__)
