"""Draw a model's variables forwards, each given its parents, at many draws at once.

`Forward` has a way to draw each variable. `Prior` joins those into a proper distribution that can be evaluated too.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.exceptions import TruncationError
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from answerkey.inference.common.arrays import Array, by_halves, rows_of
from answerkey.inference.common.budget import tick
from answerkey.inference.common.trees import quiet
from answerkey.inference.errors import Unreadable
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.ancestral import LARGEST_STATE, plain_draws
from answerkey.inference.graph.copies import UNFIT, resized
from answerkey.inference.graph.dimensions import measured
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.flat import Density, blank_leaves, layout_of, to_leaf
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Graph, Latent
from answerkey.inference.graph.ops import is_random, op_name, parameters_of
from answerkey.inference.graph.program import CACHE_SIZED, Program
from answerkey.inference.montecarlo.proposal import student_log_density

type _Draw = Callable[[Mapping[str, Array], int, np.random.Generator], Array]  # leaves, given the parents'

_UNNORMALISED = {"CAR", "ICAR", "LKJCorr", "LKJCholeskyCov", "Wishart"}
_FREEDOM = 3.0  # of a stand-in: heavy tails, but few wild points in many dimensions
_TRIALS = 4  # draws that show whether a variable can be drawn at all
# A truncated law is given up when its waiting draws have had so many tries each, and so many in all: about a second.
_FEWEST_TRIES, _MOST_TRIES = 100, 10**7
# How a generator fails, or PyMC in building one.
UNDRAWABLE = (
    ValueError, ArithmeticError, NotImplementedError, TypeError, Unreadable, np.linalg.LinAlgError, TruncationError,
)  # fmt: skip


class Forward:
    """Draws each variable by the quickest way that it has, which is worked out when it is first needed."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._compounds: dict[str, tuple[_Draw, bool]] = {}

    def _compound(self, name: str) -> tuple[_Draw, bool]:
        """The way to draw a variable that is not one of PyTensor's own, and whether it makes one draw at a time."""
        if name not in self._compounds:
            latent = self._graph.latents[name]
            batched = _batched_draws(self._graph, latent)
            self._compounds[name] = batched or _draws_one_by_one(self._graph, latent), batched is None
        return self._compounds[name]

    def is_slow(self, names: Iterable[str]) -> bool:
        """Whether any of these is drawn one draw at a time."""
        return any(self._compound(name)[1] for name in names if not self._graph.latents[name].prior.params)

    def draw(self, name: str, parents: Mapping[str, Array], count: int, rng: np.random.Generator) -> Array:
        """A variable's leaf as (count, ...), in floats, given its parents' leaves. It may raise any of UNDRAWABLE."""
        latent = self._graph.latents[name]
        if latent.prior.params:
            return plain_draws(latent, parents, count, rng)
        return self._compound(name)[0](parents, count, rng)


class Prior:
    """The prior over a model's leaves, where it can be both drawn from and evaluated.

    A variable whose prior is improper, cut down by a transform, not normalised by PyMC or without a way to draw gets a
    wide Student-t as a stand-in. Unlike the points of `ancestral`, these draws follow the density exactly.
    """

    def __init__(self, graph: Graph, centre: Array | float = 0.0, scale: Array | float = 1.0) -> None:
        """`centre` and `scale` are numbers or flat vectors, which place the stand-ins."""
        self._latents, self._forward = graph.latents, Forward(graph)
        layout = layout_of(x.leaf for x in graph.latents.values())
        centres, scales = (layout.unflatten(np.full((1, layout.dims), x)) for x in (centre, scale))
        self._stand_ins: dict[str, tuple[Array, Array]] = {}  # the centre and scale of each
        factors = []
        for name, latent in graph.latents.items():
            if self._is_drawable(latent, centres):
                factors += [latent.prior.logp, latent.log_jacobian]
            else:
                width = np.maximum(scales[name][0], 1.0 if latent.discrete else 0.0)
                self._stand_ins[name] = centres[name][0].astype(float), width
                factors.append(_student_density(latent.leaf, *self._stand_ins[name]))
        self.density = Density([x.leaf for x in graph.latents.values()], ex.total(factors))

    def _is_drawable(self, latent: Latent, parents: Mapping[str, Array]) -> bool:
        if latent.improper or latent.constrained or latent.prior.family in _UNNORMALISED:
            return False
        with contextlib.suppress(*UNDRAWABLE), np.errstate(all="ignore"):
            return bool(np.isfinite(self._forward.draw(latent.name, parents, _TRIALS, np.random.default_rng(0))).any())
        return False

    def has_own(self, name: str) -> bool:
        """Whether a variable is drawn from its own prior, and not from a stand-in."""
        return name not in self._stand_ins

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """As flat points. One that overflowed is NaN throughout."""
        leaves, broken = blank_leaves(self._latents), np.zeros(count, bool)
        for name, latent in self._latents.items():
            drawn = self._draw_leaf(latent, leaves, count, rng)
            usable = np.abs(drawn) < (LARGEST_STATE if latent.discrete else np.inf)
            broken |= ~usable.reshape(count, -1).all(axis=1)
            drawn = np.where(usable, drawn, 0)
            leaves[name] = drawn.round().astype(int) if latent.discrete else drawn
        return np.where(broken[:, None], np.nan, self.density.flatten(leaves))

    def redraw(self, name: str, points: Array, rng: np.random.Generator) -> Array:
        """One variable's leaf, given its parents at each of these flat points."""
        return self._draw_leaf(self._latents[name], self.density.unflatten(points), len(points), rng)

    def _draw_leaf(self, latent: Latent, parents: Mapping[str, Array], count: int, rng: np.random.Generator) -> Array:
        """NaN where a parameter is out of range."""
        if latent.name in self._stand_ins:
            centre, scale = self._stand_ins[latent.name]
            return np.asarray(centre + scale * rng.standard_t(_FREEDOM, (count, *centre.shape)))

        def draw(rows: slice) -> Array:
            return self._forward.draw(latent.name, rows_of(parents, rows), rows.stop - rows.start, rng)

        with np.errstate(all="ignore"):
            return by_halves(draw, count, lambda _: np.full((1, *latent.leaf.shape), np.nan), *UNDRAWABLE)


def _student_density(leaf: ex.Expr, centre: Array, scale: Array) -> ex.Expr:
    score = apply("truediv", apply("sub", leaf, ex.constant(centre)), ex.constant(scale * np.sqrt(_FREEDOM)))
    kernel = apply("mul", apply("log1p", apply("sqr", score)), -(_FREEDOM + 1) / 2)
    return apply("add", kernel, ex.constant(student_log_density(np.zeros(()), _FREEDOM) - np.log(scale)))


def _batched_draws(graph: Graph, latent: Latent) -> _Draw | None:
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
        function = _compiled([count, *inputs], output)
    except (AttributeError, Unreadable, *UNFIT):
        return None

    def draw(parents: Mapping[str, Array], count: int, rng: np.random.Generator) -> Array:
        reseed(function, int(rng.integers(2**31)))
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


def _compiled(inputs: list[Any], output: Any) -> Any:
    with quiet():
        return pm.compile(inputs, output, random_seed=0, mode="FAST_COMPILE", on_unused_input="ignore")


def reseed(function: Any, seed: int | list[int]) -> None:
    """Seed the generators of a function that PyMC has compiled."""
    pm.pytensorf.reseed_rngs([x.variable for x in function.maker.inputs if x.update is not None], seed)


def _draws_one_by_one(graph: Graph, latent: Latent) -> _Draw:
    """A mixture, a random walk and their like, by PyMC's own graph under the Python linker, one draw at a time."""
    others = graph.rvs - {latent.rv}
    inputs = {x: x.type() for x in ancestors([latent.rv], blockers=others) if x in others}
    function = _compiled(list(inputs.values()), clone_replace(latent.rv, inputs))
    values = Program([graph.known[x] for x in inputs])

    def draw(parents: Mapping[str, Array], count: int, rng: np.random.Generator) -> Array:
        reseed(function, int(rng.integers(2**31)))
        given = [own.astype(x.dtype) for x, own in zip(inputs, values.over(parents, count))]
        natural = np.empty((count, *latent.value.shape))
        for i in range(count):
            tick()
            natural[i] = function(*(own[i] for own in given))
        return to_leaf(latent, natural, parents)

    return draw
