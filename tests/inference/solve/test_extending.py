"""A family and an integrator, each added from outside without a change to the solver."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import answerkey as ak
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.posterior.forms import Form
from answerkey.inference.posterior.integral import Nodes
from answerkey.inference.posterior.laws import Law
from answerkey.inference.solve.blocks.block import Block, Offer
from answerkey.inference.solve.exact import solve_model
from answerkey.inference.solve.rungs.exact.integrators import Summation
from answerkey.inference.solve.rungs.exact.solver import EXACT, Solver
from helpers import assert_draws_match, assert_moments


class Logistic(Law):
    link = "identity"

    def cdf(self, s):
        return stats.logistic.cdf(s, self.a, np.sqrt(3 * self.b) / np.pi)

    def log_pdf(self, s):
        return stats.logistic.logpdf(s, self.a, np.sqrt(3 * self.b) / np.pi)


@dataclass
class LogisticForm(Form):
    name: str
    law: Logistic

    @property
    def log_weight(self):
        return -self.law.log_pdf(self.law.a).sum(axis=1)

    def anchor(self):
        return {self.name: self.law.a[:, None]}

    def laws(self):
        return [self.law]

    def draw(self, each, rng, breadth):
        at = self.law.at(np.s_[:, None])
        x = rng.logistic(at.a, np.sqrt(3 * at.b) / np.pi, (len(at.a), each, at.a.shape[2]))
        return {self.name: x}, at.log_pdf(x).sum(axis=2)


class ChildlessLogistic(Block):
    """A Logistic vector that nothing depends on keeps its prior, whatever its parents are."""

    cost, width, takes_terms = 100, 10, False

    def __init__(self, task):
        (self.name,) = task.scalars
        self.task, self.params = task, Program(task.cluster.latents[self.name].prior.params)

    @staticmethod
    def offer(cluster):
        parents = {name for factor in cluster.factors for name in factor.logp.leaves - {factor.name}}
        return Offer({name for name, x in cluster.latents.items() if x.prior.family == "Logistic"} - parents)

    def solve(self, leaves, count):
        own = self.task.positions[self.name]
        place, scale = (np.broadcast_to(x.reshape(len(x), -1), (count, len(own))) for x in self.params(leaves))
        return LogisticForm(self.name, Logistic(own, place, (scale * np.pi) ** 2 / 3))

    def describe(self, nodes):
        return [f"Nothing depends on {self.name}."]


class Trapezoid:
    """An even grid on the line, and its every other point."""

    def cost(self, dims, states):
        return 1.0 if (dims, states) == (1, 1) else np.inf

    def integrate(self, given):
        return Grid(given)


class Grid:
    method, largest_error, error, draw_cost, exists = "trapezoids", 1e-8, 1e-12, 1, np.ones((2, 1), bool)

    def __init__(self, given):
        points, self.step = np.linspace(-40, 40, 8001, retstep=True)
        logs = given.log_density(points[:, None])
        self.log_normaliser = special.logsumexp(logs) + np.log(self.step)
        rows = special.softmax(logs) * np.array([np.ones(8001), 2 * (np.arange(8001) % 2)])
        self.nodes = Nodes(points[:, None], np.zeros(8001, int), rows, lambda x: np.abs(x[0] - x[1]))

    def draw(self, count, rng):
        points = rng.choice(self.nodes.points, count, p=self.nodes.weights)
        return points + self.step * rng.uniform(-0.5, 0.5, points.shape), np.zeros(count, int)

    def describe(self):
        return ["An even grid."]


def test_a_new_family():
    with pm.Model() as model:
        pm.Logistic("x", pm.Gumbel("centre", 1, 2), 0.5, shape=6)
    with pytest.raises(ak.NoExactAnswer, match="7 continuous dimensions"):
        ak.exact(model)
    truth = Posterior(model, solve_model(model, solver=Solver(blocks=(*EXACT.blocks, ChildlessLogistic))))
    centre, noise = stats.gumbel_r(1, 2), stats.logistic(0, 0.5)
    assert_moments(truth, ["x"], centre.mean(), np.hypot(centre.std(), noise.std()), 1e-7)
    assert truth.cdf("x[0]", 2.0) == pytest.approx(centre.expect(lambda c: noise.cdf(2 - c), lb=-20), abs=1e-6)
    assert truth.cov("x").iloc[0, 1] == pytest.approx(centre.var())
    assert "Nothing depends on x." in truth.derivation
    assert_draws_match(truth)


def test_a_new_integrator():
    with pm.Model() as model:
        pm.Normal("x", pm.Logistic("centre", 1, 0.5), 2, shape=5)
    truth = Posterior(model, solve_model(model, solver=Solver(integrators=(Summation(), Trapezoid()))))
    centre = stats.logistic(1, 0.5)
    assert truth.method == "trapezoids" and truth.log_evidence == pytest.approx(0, abs=1e-9)
    assert_moments(truth, ["x"], 1, np.hypot(centre.std(), 2))
    assert ak.query(truth, "x[0] > 3").value == pytest.approx(centre.expect(lambda c: stats.norm.sf(3, c, 2)))
    assert_draws_match(truth)
