"""The Kalman filter

Track something that wanders, from noisy readings. The filter uses the readings so far; the smoother uses them all.
"""

from typing import Annotated, Any

import numpy as np
import pymc as pm
from matplotlib.axes import Axes

from answerkey.inference.checking import Comparison
from answerkey.models import Column, Exercise, Lesson, Picture, Positive, Question, Slider, Story, run, scale_warning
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

    model = track(y)

    def kalman(q: float, r: float) -> tuple[Any, ...]:
        """The textbook formula: filter forwards, then smooth backwards."""
        m, V = np.zeros((2, len(y)))
        guess, P, log_evidence = 0.0, start**2, 0.0
        for t in range(len(y)):
            K = P / (P + r**2)
            m[t] = guess + K * (y[t] - guess)
            V[t] = K * r**2
            log_evidence -= (np.log(2 * np.pi * (P + r**2)) + (y[t] - guess) ** 2 / (P + r**2)) / 2
            guess, P = m[t], V[t] + q**2
        smooth, spread = m.copy(), V.copy()
        for t in reversed(range(len(y) - 1)):
            J = V[t] / (V[t] + q**2)
            smooth[t] = m[t] + J * (smooth[t + 1] - m[t])
            spread[t] = J * q**2 + J**2 * spread[t + 1]
        return m, V, smooth, spread, log_evidence

    m, V, smooth, spread, log_evidence = kalman(step, noise)

    def tracks(ax: Axes, _: Comparison, q: float = step, r: float = noise) -> dict[str, float]:
        m, V, smooth, spread, log_evidence = kalman(q, r)
        plots.band(ax, np.arange(len(y)), smooth, np.sqrt(spread), "exact", label="smoother")
        ax.plot(m, color=plots.OTHERS[1], label="filter")
        plots.scatter(ax, np.arange(len(y)), y, "time", "position")
        ax.autoscale(axis="y")  # to hold the widest band
        ax.locator_params(axis="x", integer=True)
        return {"the last gain, K": V[-1] / r**2, "log evidence": log_evidence}

    def doubts(ax: Axes, result: Comparison) -> None:
        ax.plot(np.sqrt(spread), **plots.style("exact"))
        for name, draws in result.draws("position").items():
            ax.plot(draws.std(axis=0), **plots.style(name))
        ax.set(xlabel="time", ylabel="sd of the position", ylim=(0, None))
        ax.locator_params(axis="x", integer=True)

    k = len(y) // 2
    held = (2 / step**2 + 1 / noise**2) ** -0.5  # a position's sd, given both its neighbours and its reading
    return Lesson(
        model,
        story=STORY.given(
            count=len(y),
            default=y is Y,
            q=step,
            r=noise,
            start=start,
            k=k,
            m=m,
            V=V,
            smooth=smooth,
            spread=spread,
            held=held,
        ),
        moments={"position": (smooth, np.sqrt(spread))},
        questions=[
            Question(f"filtered position at time {k}", m[k], f"E(position[{k}])", on=(so_far := track(y[: k + 1]))),
            Question("its sd", np.sqrt(V[k]), f"sd(position[{k}])", on=so_far),
            Question(f"smoothed position at time {k}", smooth[k], f"E(position[{k}])"),
            Question("its smaller sd", np.sqrt(spread[k]), f"sd(position[{k}])"),
            Question(
                "mean-field's sd there, over the true one",
                held / np.sqrt(spread[k]),
                f"{held} / sd(position[{k}])",
                on=model,
            ),
            Question("last position, where filter and smoother meet", m[-1], "E(position[-1])"),
            Question("log evidence", log_evidence, "log_evidence()"),
        ],
        warnings=scale_warning("y", y, start, "Rescale y, or set start, step and noise to suit it."),
        pictures=[
            Picture(
                "The track",
                "The smoother, shaded to ±1 sd, sees the future too. The filter cannot, so it lags at each turn. "
                "The higher the log evidence, the better q and r suit the readings.",
                tracks,
                sliders=[
                    Slider("q", "The sd of a step, q", [step * times for times in (0.1, 0.4, 2, 4, 10)]),
                    Slider("r", "The sd of the noise, r", [noise * times for times in (0.1, 0.5, 2, 4)]),
                ],
            ),
            Picture(
                "How sure each method is",
                "A fit below the exact line is too sure. The ends are least certain, with neighbours on one side only.",
                doubts,
                "fits",
            ),
        ],
    )


STORY = Story(
    question=r"""
Something wanders along a line, and at each of {{ count }} ticks of a clock we get a noisy
{{ "(and made-up) " if default }}reading of where it is. Where is it now? And, looking back with all the readings in
hand, where was it at time {{ k }}?
""",
    model=r"""
The position $z_t$ takes Gaussian steps of sd $q = {{ q }}$: a **random walk**. It starts near 0, with an sd of
{{ start }}. Each reading $y_t$ adds noise of sd $r = {{ r }}$.

$$z_t \sim \mathcal{N}(z_{t-1}, q^2) \qquad y_t \sim \mathcal{N}(z_t, r^2)$$
""",
    by_hand=r"""
The **filter** carries a Gaussian posterior forwards, with mean $m_t$ and variance $V_t$. A step adds doubt, which gives
the prior variance $P_t$. The **gain** $K_t$ is then how far to trust the new reading over the old belief:

$$P_t = V_{t-1} + q^2 \qquad K_t = \frac{P_t}{P_t + r^2}$$

$$m_t = m_{t-1} + K_t (y_t - m_{t-1}) \qquad V_t = K_t\, r^2$$

It ends at **{{ m[-1] | digits(3) }}**, with an sd of {{ (V[-1] ** 0.5) | digits(3) }}. The **smoother** then runs
backwards, and corrects each mean by what came after it:

$$\hat{m}_t = m_t + \frac{V_t}{P_{t+1}} (\hat{m}_{t+1} - m_t)$$

At time {{ k }} the filter said {{ m[k] | digits(3) }} ± {{ (V[k] ** 0.5) | digits(2) }}. With hindsight that becomes
**{{ smooth[k] | digits(3) }} ± {{ (spread[k] ** 0.5) | digits(2) }}**. The smoother gives the same posterior as solving
for the whole track at once.
""",
    fits=r"""
The posterior of the whole track is one Gaussian, in which neighbouring positions are correlated. `fullrank` can match
it. A mean-field fit can find the right track, but it judges each position as if its neighbours were known, and so is
too sure of it. The smaller the steps beside the noise, the worse that gets.
""",
    exercises=[
        Exercise(
            "Make the walk smooth, with steps of sd {{ q }}. Is the track more certain? Does mean-field do better?",
            "Each position now draws on many readings, so its sd at time {{ k }} falls from {{ before.sd | digits(2) }}"
            " to **{{ sd | digits(2) }}**. But mean-field holds both neighbours still, which leaves an sd of "
            r"$(2/q^2 + 1/r^2)^{-1/2}$ = {{ held | digits(2) }}. That is only **{{ share | percent }}** of the truth, "
            "where it was {{ before.share | percent }}.",
            "step=0.1",
            {"sd": "its smaller sd", "share": "mean-field's sd there, over the true one"},
        ),
        Exercise(
            "Trust the readings, with noise of sd {{ r }}. What becomes of the gain, and of mean-field?",
            "The gain settles at {{ (V[-1] / r**2) | digits(2) }}, so the filter all but follows the readings. Each "
            "position is fixed by its own reading, and hardly by its neighbours. So mean-field's sd is "
            "**{{ share | percent }}** of the truth.",
            "noise=0.1",
            {"share": "mean-field's sd there, over the true one"},
        ),
    ],
    further="Give `--data` readings of your own, in a column `y`.",
)

if __name__ == "__main__":
    run(__file__)
