"""A proper distribution over a model's leaves that can be both drawn from and evaluated: the prior, where it can.

A variable whose prior is improper, cut down by a transform, not normalised by PyMC or without a way to draw gets a
wide Student-t as a stand-in. Unlike the points of `ancestral`, these draws follow the density exactly.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from scipy import stats

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.budget import tick
from answerkey.inference.common.errors import Unreadable
from answerkey.inference.common.trees import quiet
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.ancestral import LARGEST_STATE, plain_draws, to_leaf
from answerkey.inference.graph.copies import UNFIT, resized
from answerkey.inference.graph.density import Density
from answerkey.inference.graph.dimensions import is_random, measured, op_name, parameters_of
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Graph, Latent
from answerkey.inference.graph.program import CACHE_SIZED, Program

type _Draw = Callable[[Mapping[str, Array], int, np.random.Generator], Array]  # leaves, given the parents'

_UNNORMALISED = {"CAR", "ICAR", "LKJCorr", "LKJCholeskyCov", "Wishart"}
_FREEDOM = 3.0  # of a stand-in: heavy tails, but few wild points in many dimensions
_TRIALS = 4  # draws that show whether a variable can be drawn at all
# A truncated law is given up when its waiting draws have had so many tries each, and so many in all: about a second.
_FEWEST_TRIES, _MOST_TRIES = 100, 10**7
_UNDRAWABLE = (ValueError, ArithmeticError, NotImplementedError, TypeError, Unreadable, np.linalg.LinAlgError)


class Prior:
    def __init__(self, graph: Graph, centre: Array, scale: Array) -> None:
        """`centre` and `scale` are flat vectors, which place the stand-ins."""
        self._graph, self._whole, rng = graph, Density.of(graph), np.random.default_rng(0)
        centres, scales = (self._whole.unflatten(x[None]) for x in (centre, scale))
        self._draws, factors, leaves = dict[str, _Draw](), list[ex.Expr](), self._whole.unflatten(centre[None])
        for name, latent in graph.latents.items():
            if own := _drawing(graph, latent, leaves, rng):
                self._draws[name] = own
                factors += [latent.prior.logp, latent.log_jacobian]
            else:
                place = centres[name][0].astype(float), np.maximum(scales[name][0], 1.0 * latent.discrete)
                self._draws[name] = functools.partial(_student_draws, *place)
                factors.append(_student_density(latent.leaf, *place))
        self.density = Density(list(self._whole.leaves.values()), ex.total(factors))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """As flat points. One that overflowed is NaN throughout."""
        whole, broken = self._whole, np.zeros(count, bool)
        leaves = whole.unflatten(np.zeros((1, whole.dims)))
        for name, draw in self._draws.items():
            own, latent = _by_halves(draw, leaves, count, rng, whole.leaves[name].shape), self._graph.latents[name]
            usable = np.abs(own) < (LARGEST_STATE if latent.discrete else np.inf)
            broken |= ~usable.reshape(count, -1).all(axis=1)
            own = np.where(usable, own, 0)
            leaves[name] = own.round().astype(int) if latent.discrete else own
        return np.where(broken[:, None], np.nan, whole.flatten(leaves))


def _by_halves(
    draw: _Draw, parents: Mapping[str, Array], count: int, rng: np.random.Generator, shape: tuple[int, ...]
) -> Array:
    """One parameter out of range fails a whole batch, so the others are drawn without it."""
    with contextlib.suppress(*_UNDRAWABLE), np.errstate(all="ignore"):
        return draw(parents, count, rng)
    if count == 1:
        return np.full((1, *shape), np.nan)
    halves = np.array_split(np.arange(count), 2)
    own = [{name: x[rows] if len(x) > 1 else x for name, x in parents.items()} for rows in halves]
    return np.concatenate([_by_halves(draw, x, len(rows), rng, shape) for x, rows in zip(own, halves)])


def _student_draws(centre: Array, scale: Array, _: object, count: int, rng: np.random.Generator) -> Array:
    return np.asarray(centre + scale * rng.standard_t(_FREEDOM, (count, *centre.shape)))


def _student_density(leaf: ex.Expr, centre: Array, scale: Array) -> ex.Expr:
    score = apply("truediv", apply("sub", leaf, ex.constant(centre)), ex.constant(scale * np.sqrt(_FREEDOM)))
    kernel = apply("mul", apply("log1p", apply("sqr", score)), -(_FREEDOM + 1) / 2)
    return apply("add", kernel, ex.constant(stats.t.logpdf(0, _FREEDOM) - np.log(scale)))


def _drawing(graph: Graph, latent: Latent, parents: Mapping[str, Array], rng: np.random.Generator) -> _Draw | None:
    """The way to draw a variable from its own prior, if there is one."""
    if latent.improper or latent.constrained or latent.prior.family in _UNNORMALISED:
        return None
    with contextlib.suppress(*_UNDRAWABLE), np.errstate(all="ignore"):
        own = functools.partial(plain_draws, latent) if latent.prior.params else compound_draws(graph, latent)
        if np.isfinite(own(parents, _TRIALS, rng)).any():
            return own
    return None


def batched_draws(graph: Graph, latent: Latent) -> _Draw | None:
    """One of PyMC's own compounds of univariate laws, such as a censored or a zero-inflated one, at all draws at once.

    The draws become a further leading axis of the variable and of its parameters. None for any other variable.
    """
    count, inputs = pt.lscalar(), dict[Any, _Draw]()

    def with_draws(x: Any, rank: int) -> Any:
        shape = measured(x, graph.known)
        shape = (1,) * (rank - len(shape)) + shape
        stand_in = pt.tensor(dtype=x.dtype, shape=(None, *shape))
        if not is_random(x) or (x in graph.known and x is not latent.rv):
            value = Program(lower([x], graph.known))
            inputs[stand_in] = lambda parents, count, _: value.over(parents, count)[0]
            return stand_in
        op, parameters = x.owner.op, parameters_of(x)
        if _is_drawn_by_rejection(op):
            values = [ex.broadcast(y, shape) for y in lower(parameters, graph.known)]
            inputs[stand_in] = functools.partial(_by_rejection, op, Program(values))
            return pm.DiracDelta.dist(stand_in)
        cores = op.ndims_params or [*op.base_rv_op.ndims_params, 0, 0]  # a truncated law's, and then its bounds'
        swaps = {y: with_draws(y, rank + core) for y, core in zip(parameters, cores, strict=True)}
        return resized(x, [swaps.get(y, y) for y in x.owner.inputs], pt.as_tensor([count, *shape], dtype="int64"))

    if latent.handmade or latent.rv.owner.op.ndim_supp:
        return None
    try:
        with quiet():
            output = with_draws(latent.rv, latent.rv.ndim)
            function = pm.compile(
                [count, *inputs], output, random_seed=0, mode="FAST_COMPILE", on_unused_input="ignore"
            )
    except (AttributeError, Unreadable, *UNFIT):
        return None

    def draw(parents: Mapping[str, Array], count: int, rng: np.random.Generator) -> Array:
        _reseed(function, rng)
        given = [f(parents, count, rng).reshape(count, *x.type.shape[1:]).astype(x.dtype) for x, f in inputs.items()]
        return to_leaf(latent, np.asarray(function(count, *given), float), parents)

    return draw


def _is_drawn_by_rejection(op: Any) -> bool:
    base = getattr(op, "base_rv_op", None)
    plain = isinstance(base, RandomVariable) and not any(base.ndims_params)
    return plain and any(op_name(x) == "Scan" for x in ancestors(op.inner_outputs))


def _by_rejection(
    op: Any, program: Program, parents: Mapping[str, Array], count: int, rng: np.random.Generator
) -> Array:
    """A truncated law. PyMC's own loop draws every element again, and keeps every step, until the last is accepted."""
    *parameters, low, high = (x.ravel() for x in program.over(parents, count))
    drawn, waiting, tried = np.empty(len(low)), np.arange(len(low)), 0
    while len(waiting):
        if tried >= max(_FEWEST_TRIES, _MOST_TRIES / len(waiting)):
            raise ValueError("its truncation leaves almost no probability")
        tick()
        tries = max(1, min(tried, CACHE_SIZED // len(waiting)))
        candidates = op.base_rv_op.rng_fn(rng, *(x[waiting] for x in parameters), (tries, len(waiting)))
        inside = (candidates >= low[waiting]) & (candidates <= high[waiting])
        drawn[waiting] = candidates[inside.argmax(axis=0), np.arange(len(waiting))]
        waiting, tried = waiting[~inside.any(axis=0)], tried + tries
    return drawn


def _reseed(function: Any, rng: np.random.Generator) -> None:
    generators = [x.variable for x in function.maker.inputs if x.update is not None]
    pm.pytensorf.reseed_rngs(generators, int(rng.integers(2**31)))


def compound_draws(graph: Graph, latent: Latent) -> _Draw:
    """A mixture, a random walk and their like, by PyMC's own graph under the Python linker, one draw at a time."""
    others = {factor.rv for factor in graph.factors} - {None, latent.rv}
    inputs = {x: x.type() for x in ancestors([latent.rv], blockers=others) if x in others}
    with quiet():
        function = pm.compile(
            list(inputs.values()), clone_replace(latent.rv, inputs), random_seed=0, mode="FAST_COMPILE",
            on_unused_input="ignore",
        )  # fmt: skip
    values = Program([graph.known[x] for x in inputs])

    def draw(parents: Mapping[str, Array], count: int, rng: np.random.Generator) -> Array:
        _reseed(function, rng)
        given = [own.astype(x.dtype) for x, own in zip(inputs, values.over(parents, count))]
        natural = np.empty((count, *latent.value.shape))
        for i in range(count):
            tick()
            natural[i] = function(*(own[i] for own in given))
        return to_leaf(latent, natural, parents)

    return draw
