"""Fits with known troubles, each with the cause that its grade must name. benchmarks/remedies.py runs them all."""

from dataclasses import dataclass, field

import numpy as np
import pymc as pm

import answerkey as ak
from helpers import lesson_of


def schools():
    school = pm.Normal("school", pm.Normal("typical", 0, 5), pm.HalfNormal("spread", 5), shape=8)
    pm.Normal("y", school, [15, 10, 16, 11, 9, 11, 10, 18], observed=[28, 8, -3, 7, -1, 1, 18, 12])


def funnel():
    pm.Normal("x", 0, pm.math.exp(pm.Normal("v", 0, 2) / 2), shape=6)


def line():
    x = np.linspace(2, 4, 12)
    w = pm.Normal("w", 0, 30, shape=2)
    pm.Normal("y", w[0] + w[1] * x, 0.5, observed=1 + 0.5 * x + np.sin(7 * x) / 2)


def distant():
    pm.Normal("y", pm.Normal("mu", 0, 20), 1, observed=np.linspace(8, 10, 25))


def sharp():
    pm.Normal("y", pm.Normal("mu", 0, 1), 0.1, observed=np.linspace(-0.1, 0.2, 25))


def rare():
    pm.Poisson("y", pm.Gamma("rate", 0.7, 1), observed=[0, 0, 0])


def two_modes():
    pm.Normal("y", pm.Normal("x", 0.3, 2) ** 2, 0.5, observed=9.0)


def mirrored():
    centre = pm.Normal("centre", 0, 4, shape=2)
    pm.NormalMixture("y", [0.5, 0.5], centre, 1, observed=[-3.4, -2.9, -2.2, -3.1, 2.5, 3.3, 3.6, 2.8])


def mixed():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(20), 6)
    level = pm.Normal("typical", 0, 5) + pm.Normal("effect", 0, pm.HalfNormal("spread", 2), shape=20)
    pm.Normal("y", level[group], 1, observed=rng.normal(rng.normal(2, 1.5, 20)[group]))


def rivals():
    either = pm.Bernoulli("rain", 0.3) + pm.Bernoulli("sprinkler", 0.3)
    pm.Bernoulli("wet", pm.math.switch(either > 0, 0.9, 0.02), observed=1)


def banana():
    pm.Normal("y", pm.Normal("a", 0, 1) + pm.Normal("b", 0, 1) ** 2, 0.2, observed=0.5)


@dataclass(frozen=True)
class Trouble:
    build: object
    method: str
    cause: str | None
    settings: dict = field(default_factory=dict)
    tolerance: dict | None = None

    def solved(self):
        with pm.Model() as model:
            self.build()
        return model, ak.exact(model)

    def grades(self, model, truth, seed, remedies=1):
        """The first grade, and one more for each remedy that is followed, by running the very call that it prints."""
        fit, grades = ak.fit(model, self.method, seed, **self.settings), []
        for step in range(remedies + 1):
            grades.append(ak.grade(fit, truth, self.tolerance))
            if step == remedies or (remedy := grades[-1].remedy) is None:
                return grades
            assert remedy.flags in grades[-1].reasons[-1]
            fit = eval(remedy.own_call(1000 * seed + step), {"ak": ak, "model": model})


def distance(grade):
    """The worst error of any mean, in sds, or of any log sd."""
    return np.nanmax(np.abs([grade.table["mean_error"], np.log(grade.table["sd_ratio"])]))


def lecture_remedies(name, methods=()):
    """For each fit of a lecture that does not agree: its method, its grade, and that of its remedy."""
    lesson, followed = lesson_of(name), {}
    result = ak.check(lesson.model, methods=methods or lesson.methods)
    for method, grade in result.grades.items():
        if grade.verdict != "agrees":
            call = grade.remedy.call
            if call not in followed:
                followed[call] = ak.grade(eval(call, {"ak": ak, "model": lesson.model}), result.reference)
            yield method, grade, followed[call]


def is_better(after, before):
    return after.verdict == "agrees" or distance(after) < distance(before)


TROUBLES = {
    "Eight schools, by NUTS": Trouble(schools, "nuts", "funnel", {"chains": 4}),
    "Eight schools, by mean-field": Trouble(schools, "meanfield", "funnel"),
    "Neal's funnel": Trouble(funnel, "nuts", "funnel", {"chains": 4}),
    "A correlated line, by mean-field": Trouble(line, "meanfield", "independence"),
    "A correlated line, by ADVI": Trouble(line, "advi", "optimiser"),
    "A mean far from ADVI's start": Trouble(distant, "advi", "optimiser"),
    "An sd far below ADVI's start": Trouble(sharp, "advi", "optimiser"),
    "A skewed rate, by Laplace": Trouble(rare, "laplace", "skewed"),
    "Two modes, by NUTS": Trouble(two_modes, "mcmc", "missed mode"),
    "Two modes, by full-rank VI": Trouble(two_modes, "fullrank", "missed mode"),
    "Swapped labels": Trouble(mirrored, "mcmc", "swapped"),
    "A mixed model, by mean-field": Trouble(mixed, "meanfield", "independence"),
    "Explaining away, by mean-field": Trouble(rivals, "meanfield", "independence"),
    "Short chains": Trouble(line, "mcmc", None, {"draws": 40}),
    "A banana, with long steps": Trouble(banana, "mcmc", "divergences", {"target_accept": 0.5}),
    "A tight tolerance": Trouble(line, "laplace", None, tolerance={"exp(w[1])": 0.02}),
}
