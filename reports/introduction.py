"""The course's introduction: pictures of MCMC and of variational inference at work."""

from functools import cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.trees import quiet
from answerkey.inference.fit.registry import METHODS
from answerkey.inference.teach import demonstrations
from answerkey.inference.teach.demonstrations import CHAINS, DRAWS
from answerkey.inference.teach.script import Slider
from answerkey.reports import figures, plots, prose
from answerkey.reports.report import render
from answerkey.reports.sliders import Movable, movable

type Numbers = dict[str, float]

_CHAIN, _REFUSED = plots.colour("mcmc"), plots.OTHERS[1]
_RECENT = 25  # steps of the walk that are in view
_NECK = -3.0  # the funnel's neck is where v is below this: one sd under its mean


def _histogram(ax: Axes, draws: Array, edges: Array) -> None:
    heights = np.histogram(draws, edges)[0] / draws.size / np.diff(edges)
    ax.stairs(heights, edges, fill=True, color=_CHAIN, alpha=0.55, label="draws")


def _walking() -> Movable:
    run, grid = demonstrations.coin_walk(), np.linspace(0, 1, 101)
    density, mean = run.truth.pdf("heads", grid), float(run.truth.mean()["heads"])

    def draw(top: Axes, bottom: Axes, count: int = DRAWS) -> Numbers:
        draws, proposals = run.draws[:count, 0, 0], run.proposals[:count, 0, 0]
        _histogram(top, draws, np.linspace(0, 1, 21))
        top.plot(grid, density, **plots.style("exact"))
        top.set(xlabel="chance of heads", ylabel="density", xlim=(-0.1, 1.25), ylim=(0, 4))
        recent, offered = draws[::-1][:_RECENT], proposals[::-1][:_RECENT]
        ago, refused = np.arange(len(recent)), recent != offered
        bottom.plot(recent, ago, ".-", color=_CHAIN, linewidth=1, label="the walk")
        bottom.plot(offered[refused], ago[refused], "x", color=_REFUSED, markersize=5, label="refused")
        bottom.plot(recent[0], 0, "o", color=_CHAIN, markersize=9)
        bottom.set(ylabel="steps ago", xlim=top.get_xlim(), ylim=(_RECENT, -2), xticks=[])
        return {"mean of the draws": draws.mean(), "true mean": mean, "error": abs(draws.mean() - mean)}

    counts = [*range(1, 21), 25, 30, 40, 50, 70, 100, 150, 200, 300, 500, 700, 1000, 1500]
    reading = (
        "Below is the walk, with its newest step at the top. At each cross the chain refused a move, and stayed where "
        "it was. Above, all its draws so far pile up under the true posterior. The first few make bars so "
        "tall that they are cut off."
    )
    return movable("A chain at work", reading, draw, [Slider("count", "Draws so far", counts)], heights=(2.5, 2.3))


def _modes() -> Movable:
    run, grid = demonstrations.two_modes(), np.linspace(-3, 3, 241)
    density, share = run.truth.pdf("x", grid), 1 - float(run.truth.cdf("x", 0.0))

    def draw(top: Axes, bottom: Axes, right: int = 0) -> Numbers:
        chains = [i + CHAINS * (i < right) for i in range(CHAINS)]
        draws = run.draws[:, chains, 0]
        _histogram(top, draws, grid[::4])
        top.plot(grid, density, **plots.style("exact"))
        top.set(xlabel="x", ylabel="density", xlim=(-3, 3))
        for i, chain in enumerate(draws.T):
            bottom.plot(chain[::10], np.arange(DRAWS)[::10], color=plots.OTHERS[i], linewidth=0.7)
        bottom.set(ylabel="step", xlim=(-3, 3), ylim=(DRAWS, 0), xticks=[])
        return {"share of draws above 0": np.mean(draws > 0), "true share": share, "R-hat": run.r_hat(chains)}

    slider = Slider("right", f"Chains, of {CHAINS}, started above 0", range(CHAINS + 1))
    reading = "Each coloured line below is one chain. None crosses the gap, so the draws only show where they began."
    return movable("Stuck in one mode", reading, draw, [slider], heights=(2.5, 2.0))


def _funnel() -> Movable:
    steps = [0.01, 0.03, 0.1, 0.3, 1, 3]
    run, v = demonstrations.funnel(np.array(steps)), np.linspace(-9, 9, 100)
    share = float(run.truth.cdf("v", _NECK))

    def draw(top: Axes, bottom: Axes, step: float = 1) -> Numbers:
        draws = run.draws[:, steps.index(step)]
        moves = np.flatnonzero(np.diff(draws[:, 0], prepend=np.inf, append=np.inf))
        top.fill_betweenx(v, -2 * np.exp(v / 2), 2 * np.exp(v / 2), color="#dddddd", label="the funnel")
        top.plot(draws[::8, 1], draws[::8, 0], ".", color=_CHAIN, markersize=3, label="draws")
        top.set(xlabel="the first x", ylabel="v", xlim=(-15, 15), ylim=(-9, 9))
        bottom.plot(draws[:, 0], color=_CHAIN, linewidth=0.7)
        bottom.set(xlabel="step", ylabel="v", ylim=(-9, 9))
        for ax in (top, bottom):
            ax.axhline(_NECK, color="black", linestyle=":", linewidth=1)
        return {
            "share of draws in the neck": np.mean(draws[:, 0] < _NECK),
            "true share": share,
            "longest wait, in steps": np.diff(moves).max(),
        }

    reading = (
        "The grey shape reaches 2 sds of x to each side, and its neck lies under the dotted line. Below is the same "
        "chain against time: each flat stretch is a wait."
    )
    return movable("Stuck in a funnel", reading, draw, [Slider("step", "Size of a step", steps)], heights=(2.9, 1.9))


def _climbing() -> Movable:
    last = 30
    run = demonstrations.coin_ascent(last)

    def draw(top: Axes, bottom: Axes, step: int = last) -> Numbers:
        for i, changes in ((0, {"alpha": 0.3, "label": "at the start"}), (step, {"label": "the Gaussian"})):
            density = stats.norm.pdf(run.grid, run.means[i], run.sds[i])
            top.plot(run.grid, density, color=plots.colour("fullrank"), linewidth=2, zorder=3, **changes)
        top.plot(run.grid, run.density, **plots.style("exact"))
        top.set(xlabel="log odds of heads", ylabel="density")
        bottom.axhline(run.log_evidence, color="black", linestyle=":", label="log evidence")
        bottom.plot(run.elbos[: step + 1], "o-", markevery=[step], color=plots.colour("fullrank"))
        bottom.set(xlabel="step", ylabel="ELBO")
        elbo = run.elbos[step]
        return {"ELBO": elbo, "log evidence": run.log_evidence, "the gap, KL": run.log_evidence - elbo}

    reading = (
        "As the Gaussian moves onto the posterior, its ELBO rises towards the log evidence. It never quite gets "
        "there, because the posterior leans a little and no Gaussian does."
    )
    slider = Slider("step", "Steps uphill", range(last))
    return movable("A Gaussian at work", reading, draw, [slider], heights=(2.7, 2.1))


def _narrowing() -> Movable:
    correlations = [0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99]
    fits = dict(zip(correlations, demonstrations.mean_field(np.array(correlations))))

    def draw(ax: Axes, rho: float = 0.9) -> Numbers:
        plots.ellipse(ax, np.zeros(2), np.array([[1, rho], [rho, 1]]), "exact")
        plots.ellipse(ax, fits[rho].mean, np.diag(fits[rho].sd ** 2), "meanfield")
        ax.set(xlabel="x", ylabel="y", aspect="equal", xlim=(-1.5, 1.5))
        return {"true sd of x": 1, "the fit's sd": fits[rho].sd[0], "√(1 − ρ²)": np.sqrt(1 - rho**2)}

    reading = "Each ellipse lies 1 sd from its centre. The truth is always as wide along x, but the fit shrinks."
    return movable("The best that cannot tilt", reading, draw, [Slider("rho", "Correlation, ρ", correlations)])


@cache
def page() -> str:
    with quiet(), figures.drawing():
        drawn: dict[str, Any] = {
            "walking": _walking(),
            "modes": _modes(),
            "funnel": _funnel(),
            "climbing": _climbing(),
            "narrowing": _narrowing(),
        }
    return render(
        "introduction.html",
        title="How the fits work",
        drawn=drawn,
        methods=METHODS,
        seed=demonstrations.SEED,
        glossary=prose.Glossary(),
    )
