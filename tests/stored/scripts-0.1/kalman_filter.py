"""The Kalman filter

Track something that wanders, from noisy readings. The filter uses the readings so far; the smoother uses them all.

The position starts as N(0, `start`²) and takes Gaussian steps of sd `step`; each reading has noise of sd `noise`. The
smoother's recursion gives the same posterior as solving for the whole track at once. The default data are illustrative.
"""

from typing import Annotated, Any

import numpy as np
import pymc as pm
from scipy import stats

from answerkey.models import Column, Lesson, Picture, Positive, Question, run, scale_warning
from answerkey.reports import plots

Y = np.array([0.4, -0.9, 1.1, 0.8, 2.6, 1.3, 2.9, 4.2, 2.7, 3.8, 5.1, 3.6, 2.4, 3.3, 1.5, 2.2, 0.3, 1.4, 1.9, 0.6])


def lesson(
    y: Annotated[Any, Column(fewest_rows=3, most_rows=10_000)] = Y,
    step: Positive = 0.5,
    noise: Positive = 1,
    start: Positive = 10,
) -> Lesson:
    def track(readings: Any) -> Any:
        with pm.Model() as model:
            position = pm.GaussianRandomWalk(
                "position", sigma=step, init_dist=pm.Normal.dist(0, start), shape=len(readings)
            )
            pm.Normal("y", position, noise, observed=readings)
        return model

    # The textbook formula: filter forwards, then smooth backwards
    mean, variance = np.zeros((2, len(y)))
    guess, doubt, log_evidence = 0.0, start**2, 0.0
    for i, reading in enumerate(y):
        log_evidence += stats.norm.logpdf(reading, guess, np.sqrt(doubt + noise**2))
        gain = doubt / (doubt + noise**2)
        mean[i], variance[i] = guess + gain * (reading - guess), gain * noise**2
        guess, doubt = mean[i], variance[i] + step**2
    smooth, spread = mean.copy(), variance.copy()
    for i in reversed(range(len(y) - 1)):
        gain = variance[i] / (variance[i] + step**2)
        smooth[i], spread[i] = mean[i] + gain * (smooth[i + 1] - mean[i]), gain * step**2 + gain**2 * spread[i + 1]

    def tracks(ax: Any, _: Any) -> None:
        plots.band(ax, np.arange(len(y)), smooth, np.sqrt(spread), "exact")
        ax.plot(mean, **plots.style("filter"))
        plots.scatter(ax, np.arange(len(y)), y, "time", "position")

    def doubts(ax: Any, result: Any) -> None:
        ax.plot(np.sqrt(spread), **plots.style("exact"))
        ax.plot(np.sqrt(variance), **plots.style("filter"))
        for name, draws in result.draws("position").items():
            ax.plot(draws.std(axis=0), **plots.style(name))
        ax.set(xlabel="time", ylabel="sd of the position", ylim=(0, None))

    k = len(y) // 2
    return Lesson(
        track(y),
        maths=[
            r"P_t = V_{t-1} + q^2, \quad K_t = \frac{P_t}{P_t + r^2}",
            r"m_t = m_{t-1} + K_t (y_t - m_{t-1}), \quad V_t = (1 - K_t) P_t",
            r"\hat{m}_t = m_t + \frac{V_t}{P_{t+1}} (\hat{m}_{t+1} - m_t)",
        ],
        moments={"position": (smooth, np.sqrt(spread))},
        questions=[
            Question(f"filtered position at time {k}", mean[k], f"E(position[{k}])", on=(so_far := track(y[: k + 1]))),
            Question("its sd", np.sqrt(variance[k]), f"sd(position[{k}])", on=so_far),
            Question(f"smoothed position at time {k}", smooth[k], f"E(position[{k}])"),
            Question("its smaller sd", np.sqrt(spread[k]), f"sd(position[{k}])"),
            Question("last position, where filter and smoother meet", mean[-1], "E(position[-1])"),
            Question("log evidence", log_evidence, "log_evidence()"),
        ],
        notes=[
            "In the formulas, q is the step's sd and r the noise's; "
            "m and V are the filter's mean and variance, and m̂ the smoother's mean."
        ],
        warnings=scale_warning("y", y, start, "Rescale y, or set start, step and noise to suit it."),
        pictures=[
            Picture(
                "The track",
                "The smoother, in black with ±1 sd, sees the future too. The filter lags at each turn.",
                tracks,
            ),
            Picture(
                "How sure each method is",
                "Neighbouring positions are correlated, so mean-field fits are too sure of each.",
                doubts,
            ),
        ],
    )


if __name__ == "__main__":
    run(__file__)
