"""Five common distributions

The Bernoulli, Binomial, Uniform, Exponential and Gaussian: what each describes, and how to learn its parameter from
data.
"""

from functools import partial
from typing import Annotated, Any

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from pydantic import Field
from scipy import special, stats

from answerkey.inference.checking import Comparison
from answerkey.models import (
    Binary,
    Column,
    Exercise,
    Lesson,
    Numbers,
    Picture,
    Positive,
    Question,
    Slider,
    Story,
    run,
    scale_warning,
)
from answerkey.reports import plots

LAWS = {
    "Bernoulli(0.3)": stats.bernoulli(0.3),
    "Binomial(10, 0.3)": stats.binom(10, 0.3),
    "Uniform(0, 4)": stats.uniform(0, 4),
    "Exponential(mean 2)": stats.expon(scale=2),
    "Gaussian(1, sd 2)": stats.norm(1, 2),
}

Sizes = Annotated[Any, Column(least=0)]
Successes = Annotated[Any, Column(least=0, whole=True)]


def known() -> list[Question]:
    with pm.Model(coords={"base_states": list("ACGT")}) as model:
        five = [
            pm.Bernoulli("b", 0.3),
            pm.Binomial("k", 10, 0.3),
            pm.Uniform("u", 0, 4),
            pm.Exponential("e", scale=2),
            pm.Normal("g", 1, 2),
        ]
        pm.Normal("standard")
        pm.DiscreteUniform("die", 1, 6)
        pm.Categorical("base", [0.3, 0.2, 0.2, 0.3])
    ask = partial(Question, on=model)
    questions = [
        ask("p(a die shows an even face)", 1 / 2, "die in (2, 4, 6)"),
        ask("p(a DNA site holds C or G), at 0.2 each", 0.4, "base in (C, G)"),
        ask("KL of Gaussian(1, sd 2) from Gaussian(0, sd 1)", np.log(1 / 2) + (4 + 1) / 2 - 1 / 2, "kl(g, standard)"),
    ]
    for x, (name, law) in zip(five, LAWS.items()):
        questions += [
            ask(f"{name}: p(0.5 < x ≤ 3)", law.cdf(3) - law.cdf(0.5), f"0.5 < {x.name} <= 3"),
            ask(f"{name}: mean", law.mean(), f"E({x.name})"),
            ask(f"{name}: variance", law.var(), f"var({x.name})"),
            ask(f"{name}: entropy", law.entropy(), f"entropy({x.name})"),
        ]
    return questions


def shapes(function: str, ax: Axes, _: Comparison) -> None:
    x = np.linspace(-3, 8, 1101)
    for shade, (name, law) in zip([*plots.OTHERS, "black"], LAWS.items()):
        if function == "pdf" and hasattr(law, "pmf"):
            ax.plot(range(9), np.where(law.pmf(range(9)) > 0, law.pmf(range(9)), np.nan), "o", color=shade, label=name)
        else:
            ax.plot(x, getattr(law, function)(x), color=shade, label=name)
    ax.set(xlabel="x", ylabel="density or probability" if function == "pdf" else "p(X ≤ x)")


def interval(ax: Axes, result: Comparison, end: float = 3) -> dict[str, float]:
    shapes("pdf", ax, result)
    ax.axvspan(0.5, end, color="black", alpha=0.08, linewidth=0)
    return {name: law.cdf(end) - law.cdf(0.5) for name, law in LAWS.items()}


def monte_carlo(ax: Axes, result: Comparison) -> None:
    sizes, rng = 4 ** np.arange(7), np.random.default_rng(result.seed)
    ax.loglog(sizes, 2 / np.sqrt(sizes), **plots.style("exact", label="sd / √N"))
    ax.plot(
        sizes,
        [np.sqrt(np.mean((rng.exponential(2, (300, n)).mean(axis=1) - 2) ** 2)) for n in sizes],
        "o",
        label="simulated",
    )
    ax.set(xlabel="draws, N", ylabel="error of their mean")


def lesson(
    bernoulli: Binary = None,
    binomial: Successes = None,
    uniform: Sizes = None,
    exponential: Sizes = None,
    gaussian: Numbers = None,
    trials: Annotated[int, Field(ge=1, le=100_000)] = 10,
    sigma: Positive = 2,
) -> Lesson:
    b = np.array([0, 1, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0]) if bernoulli is None else bernoulli
    k = np.minimum([3, 2, 5, 3, 1, 4], trials) if binomial is None else binomial
    u = np.array([2.9, 0.4, 3.6, 1.7, 2.2, 3.1, 0.9, 1.3]) if uniform is None else uniform
    e = np.array([0.7, 3.9, 1.1, 0.2, 2.6, 5.3, 1.5, 0.9, 2.1, 1.8]) if exponential is None else exponential
    g = np.array([2.4, -1.1, 0.6, 3.8, 1.5, -0.4, 0.9]) if gaussian is None else gaussian
    floor = max(1.0, u.max())  # the end cannot lie below the data
    with pm.Model() as model:
        pm.Bernoulli("bernoulli", pm.Beta("p_bernoulli", 1, 1), observed=b)
        pm.Binomial("binomial", trials, pm.Beta("p_binomial", 1, 1), observed=k)
        # Pareto(2, 1) above the floor is Pareto(2, floor) times the chance of lying there. This spares samplers a wall.
        end = pm.Pareto("end", 2, floor)
        pm.Potential("above_the_floor", pm.logccdf(pm.Pareto.dist(2, 1), floor))
        pm.Uniform("uniform", 0, end, observed=u)
        pm.Exponential("exponential", scale=pm.InverseGamma("scale", 2, 2), observed=e)
        pm.Normal("gaussian", pm.Normal("mu", 0, 10), sigma, observed=g)

    # The textbook formula: every prior is conjugate
    precision = 1 / 10**2 + len(g) / sigma**2
    posteriors = {
        "p_bernoulli": stats.beta(1 + b.sum(), 1 + len(b) - b.sum()),
        "p_binomial": stats.beta(1 + k.sum(), 1 + trials * len(k) - k.sum()),
        "end": stats.pareto(2 + len(u), scale=floor),
        "scale": stats.invgamma(2 + len(e), scale=2 + e.sum()),
        "mu": stats.norm(g.sum() / sigma**2 / precision, precision**-0.5),
    }
    log_choose = -np.log(trials + 1) - special.betaln(1 + k, 1 + trials - k)
    evidences = [  # each is a ratio of its posterior's normalising constant to its prior's
        special.betaln(1 + b.sum(), 1 + len(b) - b.sum()),
        special.betaln(1 + k.sum(), 1 + trials * len(k) - k.sum()) + log_choose.sum(),
        np.log(2 / (2 + len(u))) - (2 + len(u)) * np.log(floor),
        2 * np.log(2) + special.gammaln(2 + len(e)) - (2 + len(e)) * np.log(2 + e.sum()),
        stats.norm.logpdf(g, posteriors["mu"].mean(), sigma).sum()
        + stats.norm.logpdf(posteriors["mu"].mean(), 0, 10)
        - posteriors["mu"].logpdf(posteriors["mu"].mean()),
    ]
    means = {name: law.mean() for name, law in posteriors.items()}
    columns = zip(LAWS, [bernoulli, binomial, uniform, exponential, gaussian])
    made_up = [name.partition("(")[0] for name, column in columns if column is None]
    return Lesson(
        model,
        story=STORY.given(b=b, k=k, u=u, e=e, g=g, trials=trials, sigma=sigma, made_up=made_up, means=means),
        moments={name: (law.mean(), law.std()) for name, law in posteriors.items()},
        questions=[
            *(Question(f"posterior mean of {name}", mean, f"E({name})") for name, mean in means.items()),
            Question("log evidence", sum(evidences), "log_evidence()"),
            *known(),
        ],
        warnings=[
            warning
            for name, values in {"uniform": u, "exponential": e, "gaussian": g}.items()
            for warning in scale_warning(name, values, 10, "Rescale the column.")
        ],
        pictures=[
            Picture(
                "Densities",
                "One example of each. Dots are probabilities, which add up to 1. Lines are densities, whose area is 1. "
                "The numbers are each one's probability of the shaded interval: its dots there, or its area there.",
                interval,
                sliders=[Slider("end", "The interval runs from 0.5 to", [0.75, 1, 1.5, 2, 3, 4, 5, 6, 8])],
            ),
            Picture(
                "Cumulative distributions",
                "The probability of an interval is the rise of the curve across it.",
                partial(shapes, "cdf"),
            ),
            Picture(
                "Monte Carlo error",
                "Why even right draws are a little off: the error of an average falls only as 1/√N, so one more "
                "digit takes 100 times the draws. These are from an Exponential of mean 2.",
                monte_carlo,
                "fits",
            ),
        ],
    )


STORY = Story(
    question=r"""
Five distributions turn up again and again. What does each look like, and what can a few observations tell us of the
number that sets it?

- The **Bernoulli** is one yes or no. We have {{ b.sum() }} yes in {{ b | length }}.
- The **Binomial** counts the yeses in {{ trials }} trial{{ "s" if trials > 1 }}. The counts are {{ k | listed }}.
- The **Uniform** is equally likely anywhere from 0 to an unknown end. The largest of {{ u | length }} values is
  {{ u.max() }}.
- The **Exponential** is the wait for a random event. Our {{ e | length }} waits average {{ e.mean() }}.
- The **Gaussian** is the bell curve, here with a known sd of {{ sigma }}. Our {{ g | length }} values average {{
  g.mean() }}.

{% if made_up %}The data for the {{ made_up | listed }} are made up.{% endif %}
""",
    model=r"""
Each distribution has one unknown, with a conjugate prior. The five have nothing to do with each other, and share a
model only for convenience.

$$p \sim \text{Beta}(1, 1) \qquad x \sim \text{Bernoulli}(p)$$

$$q \sim \text{Beta}(1, 1) \qquad x \sim \text{Binomial}({{ trials }}, q)$$

$$\text{end} \sim \text{Pareto}(2, 1) \qquad x \sim \text{Uniform}(0, \text{end})$$

$$s \sim \text{InverseGamma}(2, 2) \qquad x \sim \text{Exponential}(\text{mean } s)$$

$$\mu \sim \mathcal{N}(0, 10^2) \qquad x \sim \mathcal{N}(\mu, \sigma^2)$$

The data rule out any `end` below their largest value. So the code keeps only the part of its prior above that floor,
which is again a Pareto, and multiplies by the chance of that part. The posterior and the evidence are unchanged, and
the samplers meet no wall.
""",
    by_hand=r"""
A discrete variable has a probability for each value. A continuous one has a **density**, whose area over an interval is
the probability of that interval. Either way, the **expectation** $E$ is the average that it leads to, and the
**entropy** $H$ measures its spread by the average surprise:

$$p(a < x \le b) = \int_a^b p(x)\, dx \qquad H[x] = -E[\ln p(x)]$$

$$\text{KL}(p \| q) = E_p[\ln p(x) - \ln q(x)]$$

The last is the KL divergence. An **event** is any set of values, and its probability is the sum of theirs. A fair die
shows an even face with probability 3 × 1/6. A site in DNA holds one of the four letters A, C, G and T; if C and G each
have a chance of 0.2, it holds one of those two with probability 0.4.

Each posterior comes from updating the prior's numbers. For $N$ observations with sum $S$:

- Bernoulli: Beta$(1 + S,\; 1 + N - S)$, with mean {{ means.p_bernoulli }}.
- Binomial: the same, with all the trials for $N$. Its mean is {{ means.p_binomial }}.
- Uniform: a Pareto of power $2 + N$, which starts at the largest value seen, or at 1. Its mean is {{ means.end }}.
- Exponential: InverseGamma$(2 + N,\; 2 + S)$, with mean {{ means.scale }}.
- Gaussian: the precisions add, to $1/10^2 + N/\sigma^2$. Its mean is {{ means.mu }}.
""",
    fits=r"""
Four of these posteriors are smooth hills, which a Gaussian on a log or log-odds scale can follow. The Uniform's `end`
is different: it jumps from zero to its peak, and then decays. No such Gaussian has that shape, so look there first for
the variational fits' errors. MCMC assumes no shape.
""",
    exercises=[
        Exercise(
            "Waits are Exponential, with a mean of 2. What is the chance of a wait between 0.5 and 3?",
            "The chance of waiting longer than $x$ is $e^{-x/2}$. So it is $e^{-0.25} - e^{-1.5}$, which is "
            "**{{ p | digits(3) }}**.",
            asks={"p": "Exponential(mean 2): p(0.5 < x ≤ 3)"},
        ),
        Exercise(
            "Make the Gaussian's data noisier, with an sd of {{ sigma }}. How far is its mean pulled towards 0?",
            "The data have a precision of {{ g | length }} / {{ sigma }}² = {{ (g | length) / sigma**2 }}, and the "
            "prior 0.01. So the data's mean of {{ g.mean() | digits(3) }} gets only "
            "{{ (mean / g.mean()) | percent }} of the weight, which gives **{{ mean | digits(3) }}**.",
            "sigma=20",
            {"mean": "posterior mean of mu"},
        ),
    ],
    further="Give `--data` any of the columns `bernoulli`, `binomial`, `uniform`, `exponential` and `gaussian`.",
)

if __name__ == "__main__":
    run(__file__)
