"""Automatic differentiation variational inference (ADVI; Kucukelbir et al. 2016), as `pm.fit` runs it by default.

It fits independent Gaussians q on the unconstrained scale, by stochastic gradient ascent on the evidence lower bound,
ELBO = E_q[log p(x, y)] + entropy(q). PyMC takes a fixed number of steps and does not test convergence. So the same
family is then optimised deterministically (see `variational`), and the fit counts as converged only if its ELBO is
close to that optimum.
"""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.pytensorf import reseed_rngs

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import ADVI_SHORTFALL
from answerkey.inference.errors import CannotFit
from answerkey.inference.fit.approximation import Factors, Gaussian, as_tree, fresh_elbo
from answerkey.inference.fit.options import STEPS, Fitter, Sampling
from answerkey.inference.fit.samplers import library
from answerkey.inference.fit.target import Symbolic, Target
from answerkey.inference.fit.variational import best_fit

_PACE = 3e-4  # the most that a parameter keeps moving in a step: pm.adagrad_window's rate of 0.001, over √10 steps


def prepare(model: Any, sampling: Sampling) -> Fitter:
    """`pm.fit` would compile on every call and swallow Ctrl-C, so this calls its step function directly."""
    symbolic, steps = Symbolic(model), sampling.steps or STEPS
    with library():
        inference = pm.ADVI(model=model)
        step = inference.objective.step_function(score=True)
    changing = [x.variable for x in step.maker.inputs if x.update is not None]
    generators = [x for x in changing if isinstance(x.get_value(borrow=True), np.random.Generator)]
    initial = {x: x.get_value() for x in changing if x not in generators}
    (group,) = inference.approx.groups
    order = np.concatenate([np.arange(group.ddim)[group.ordering[x.name][1]] for x in symbolic.continuous])

    def parameters() -> Array:
        """A row of mu, and a row of rho."""
        return np.array([group.params_dict[name].get_value()[order] for name in ("mu", "rho")])

    start = parameters()

    def run(seed: int) -> xr.DataTree:
        for variable, value in initial.items():
            variable.set_value(value)
        reseed_rngs(generators, seed)
        with library():
            trace = -np.array([step() for _ in range(steps)])
        mu, rho = end = parameters()
        q = Gaussian(mu, np.logaddexp(0, rho))  # PyMC's sd is the softplus of rho
        if not np.isfinite(q.mean + q.root).all():
            raise CannotFit("PyMC's optimiser ran into NaN.")
        target = Target(symbolic)
        tree = as_tree(target, q, Factors(), seed, sampling, trace, converged=0, steps=steps)
        attrs = tree["posterior"].attrs
        try:
            best = best_fit(target, seed, full=False, start=q)
        except CannotFit:
            return tree
        if best.converged:
            attrs["family_elbo"] = fresh_elbo(target, best.gaussian, best.factors, seed)[0]
            attrs["converged"] = int(attrs["family_elbo"] - attrs["elbo"] < ADVI_SHORTFALL)
            sd = best.gaussian.root
            left = np.array([best.gaussian.mean, sd + np.log(-np.expm1(-sd))]) - end
            # Its steps never shrink, so it can go past the optimum. Then more of them are no remedy.
            shortfalls = np.array([(left[0] / sd) ** 2 / 2, np.log(q.root / sd) ** 2])  # in nats, to second order
            attrs["drifted"] = int(shortfalls[left * (end - start) < 0].sum() > shortfalls.sum() / 2)
            if not attrs["drifted"]:
                attrs["steps_left"] = float(np.abs(left).max() / _PACE)  # at the least, to reach that optimum
        return tree

    return run
