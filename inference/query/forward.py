"""Draw some of a model's variables forwards, each given its parents, and find which of their moments exist.

This is ancestral sampling. With every variable drawn it gives the prior, and with some taken from a posterior it gives
a prediction. A moment can be lost in three ways, and each has a test:

1. A variable's own density falls as a power, as a Student-t's does. Its slope is read far out, at the parents' draws
   and with the parents at the ends of their supports, where degrees of freedom may be anything above zero.
2. It grows with a parent that lacks moments itself: see `existence`.
3. It is exp(c τ z), for new normal noise z and an unknown scale τ, as the rate of a new group is under a log link. Its
   k-th moment is then the mean of exp(k² c² τ² / 2). Data change the tail of a scale by no more than a power, so the
   prior of τ must fall faster than that (Fabrizi and Trivisano 2012).
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.budget import tick
from answerkey.inference.errors import NoExactAnswer, first_line
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.ancestral import plain_draws
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.model import Graph, Latent
from answerkey.inference.graph.prior import UNDRAWABLE, Forward
from answerkey.inference.graph.program import Program
from answerkey.inference.query.existence import LIGHT, PROBES, in_divisors, orders_by_growth

_FAR, _FAR_COUNTS = (1e50, 1e100), (10**11, 10**14)  # where a density's slope is read; a count must stay a whole float
_LARGEST_RATE = 1e16  # of a count; NumPy draws none above 9e18, and allows for ten sds
_POWER_LAW = 100  # a density that falls at a higher power than this is taken to fall faster than any
_MARGIN = 0.01  # in a power, since one of exactly 3 gives no variance
_END = 12.0  # on the unconstrained scale: 6e-6 from the end of a support
_STEPS, _NOISE = 2.0 ** np.arange(-2, 9), 400  # multiples of a scale at which so many draws are made
_LEVEL = 0.95  # the quantile whose log, less the median's, measures their spread
_EXPONENTIAL = 1.7  # nats by which that must grow at one doubling; a square would give 1.4
_SAFETY, _REMOTE = 1.25, 1e3  # the factor on an estimate of c, which has an error of 7%; and on τ, to reach its tail


class Undrawable(NoExactAnswer):
    """A variable has no generator, or its generator rejects its parameters."""


@dataclass(frozen=True)
class Simulator:
    natural: Graph  # in which the variables to be drawn are latent
    graph: Graph  # the same, with its transforms
    fresh: Mapping[str, Array]  # which elements of each variable are drawn, in the model's order

    @cached_property
    def _forward(self) -> Forward:
        return Forward(self.natural)

    @property
    def is_slow(self) -> bool:
        """Whether some variable is drawn one draw at a time."""
        return self._forward.is_slow(self.fresh)

    def _one(
        self, name: str, leaves: Mapping[str, Array], count: int, rng: np.random.Generator, *, capped: bool = False
    ) -> Array:
        latent = self.natural.latents[name]
        tick(count * latent.value.size)
        try:
            if capped and latent.prior.params:
                drawn = plain_draws(_capped(latent), leaves, count, rng)
            else:
                drawn = self._forward.draw(name, leaves, count, rng)
        except UNDRAWABLE as error:
            raise Undrawable(f"{name} cannot be drawn: {first_line(error)}.") from error
        return np.where(self.fresh[name], drawn, leaves.get(name, 0)).astype(latent.leaf.dtype)

    def draw(self, given: Mapping[str, Array], count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Every leaf as (draw, ...). `given` has those with an element that is not drawn. Raises Undrawable."""
        leaves = dict(given)
        for name in self.fresh:
            leaves[name] = self._one(name, leaves, count, rng, capped=True)
        return leaves

    def orders(
        self,
        leaves: Mapping[str, Array],
        known: Mapping[str, Array],
        outputs: list[Expr],
        by_lines: Callable[[Expr], Array],
    ) -> list[Array]:
        """The order of each element of the outputs, from draws of all the leaves and the orders of those given.

        `by_lines` follows the density, in which a pole or a far tail can lower an order. It is asked about each
        function of the given leaves alone, and each that divides by a new one.
        """

        def by_density(x: Expr) -> Array:
            given = x.leaves and x.op != "leaf" and x.leaves.isdisjoint(self.fresh)
            divides = not in_divisors(x).isdisjoint(self.fresh)
            return by_lines(x).reshape(x.shape) if given or divides else np.full(x.shape, LIGHT)

        leaves, orders = {name: x[:PROBES] for name, x in leaves.items()}, dict(known)
        for name, fresh in self.fresh.items():
            latent = self.natural.latents[name]
            parents = {x: own for x, own in orders.items() if x in latent.prior.logp.leaves - {name}}
            try:
                inherited = orders_by_growth(functools.partial(self._again, name), leaves, parents)
                inherited = np.minimum(inherited, _through_parameters(latent, leaves, by_density))
            except Undrawable:  # it overflowed
                inherited = np.array(0)
            orders[name] = np.where(fresh, np.minimum(inherited, self._own_order(latent, leaves)), orders.get(name, 0))
        found = []
        for x in outputs:
            grown = orders_by_growth(functools.partial(at_probes, x), leaves, {name: orders[name] for name in x.leaves})
            found.append(np.minimum(grown, by_density(x)))
        for name, latent in self.graph.latents.items():
            if name in leaves and latent.link in ("log", "other") and not latent.ordered:
                for i, own in self._under_scale(name, leaves, outputs):
                    found[i] = np.minimum(found[i], own)
        return found

    def _again(self, name: str, leaves: Mapping[str, Array]) -> Array:
        return self._one(name, leaves, PROBES, np.random.default_rng(0))

    def _own_order(self, latent: Latent, leaves: Mapping[str, Array]) -> Array:
        logp, shape = latent.prior.logp, latent.value.shape
        parents = {name: np.concatenate([x, self._ends[name]]) for name, x in leaves.items() if name in logp.leaves}
        points, count, program = _FAR_COUNTS if latent.discrete else _FAR, PROBES + 2, Program([logp])
        power = np.full(logp.shape, np.inf)
        for sign in (-1, 1):
            near, far = (
                program.over(parents | {latent.name: np.full((1, *shape), sign * x)}, count)[0] for x in points
            )
            power = np.fmin(power, np.fmin.reduce(near - far) / np.log(points[1] / points[0]))
        power -= latent.value.size / logp.size  # the volume, for each density of several elements
        order = np.where(power > _POWER_LAW, LIGHT, np.floor(power - _MARGIN).clip(0, LIGHT - 1)).astype(int)
        return by_element(order, shape) if order.shape == shape[: order.ndim] else np.asarray(order.min())

    @cached_property
    def _ends(self) -> dict[str, Array]:
        """Each variable near the lower end of its support, and then near the upper end if it has one."""
        latents = self.graph.latents
        ends = {"log": [-_END, 0], "logit": [-_END, _END], "other": [-_END, _END]}
        leaves = {
            name: np.multiply.outer(ends.get(x.link, [1, 1]), np.ones(x.leaf.shape)).astype(x.leaf.dtype)
            for name, x in latents.items()
        }
        return dict(zip(latents, Program([x.value for x in latents.values()]).over(leaves, 2)))

    def _under_scale(self, name: str, leaves: Mapping[str, Array], outputs: list[Expr]) -> Iterator[tuple[int, Array]]:
        """Places among the outputs, with the orders that this variable leaves them if it is the scale τ.

        Unbounded variables are held at zero, so that only new noise grows with τ.
        """
        latents = self.graph.latents
        held = {n: x[:1] * (latents[n].discrete or not latents[n].unbounded) for n, x in leaves.items()}
        held[name] = np.median(leaves[name], axis=0, keepdims=True)
        below = {name}
        for other in self.fresh:
            below |= {other} if below & self.natural.latents[other].prior.logp.leaves else set()
        noise = [x for x in self.fresh if x != name]
        reached = {i: x for i, x in enumerate(outputs) if x.leaves & below and x.leaves.intersection(noise)}
        if not reached:
            return
        program = Program(list(reached.values()))
        log_prior = Program([self.natural.latents[name].prior.logp])
        before: list[Array] = []
        with contextlib.suppress(Undrawable):  # it overflowed
            for step in _STEPS:
                rng = np.random.default_rng(0)
                drawn = held | {name: step * held[name]}
                for other in noise:
                    drawn[other] = self._one(other, drawn, _NOISE, rng)
                spreads = [_log_spread(x) for x in program.over(drawn, _NOISE)]
                (remote,) = log_prior.over(held | {name: _REMOTE * drawn[name]}, 1)
                for i, now, earlier in zip(reached, spreads, before):
                    # The spread is c τ times a normal quantile, so half of it was gained at this doubling.
                    sd = _SAFETY * _REMOTE * 2 * (now - earlier) / special.ndtri(_LEVEL)
                    order = np.floor(np.sqrt(-2 * min(remote.max(), 0)) / sd)
                    yield i, np.where(now - earlier > _EXPONENTIAL, np.fmin(order, LIGHT), LIGHT).astype(int)
                before = spreads


def _log_spread(draws: Array) -> Array:
    middle, high = np.log1p(np.quantile(np.abs(draws * 1.0), [0.5, _LEVEL], axis=0))
    return np.asarray(high - middle)


def _through_parameters(latent: Latent, leaves: Mapping[str, Array], orders_of: Callable[[Expr], Array]) -> Array:
    """The orders that a variable inherits from its parameters, as it grows with each."""
    params = latent.prior.params
    stand_ins = tuple(ex.leaf(str(i), x.shape, x.kind) for i, x in enumerate(params))
    law = replace(latent, prior=replace(latent.prior, params=stand_ins))
    values = {str(i): x for i, x in enumerate(Program(params).over(leaves, PROBES))}
    orders = {str(i): orders_of(x) for i, x in enumerate(params)}
    try:
        return orders_by_growth(lambda at: plain_draws(law, at, PROBES, np.random.default_rng(0)), values, orders)
    except UNDRAWABLE:  # it overflowed
        return np.array(0)


def _capped(latent: Latent) -> Latent:
    """NumPy refuses a whole batch if one count would not fit in 64 bits. So far out, only its rank matters."""
    params = latent.prior.params
    if latent.prior.family == "Poisson":
        params = (apply("minimum", params[0], _LARGEST_RATE),)
    elif latent.prior.family == "NegBinomial":
        params = params[0], apply("maximum", params[1], apply("truediv", apply("add", params[0], 1.0), _LARGEST_RATE))
    return replace(latent, prior=replace(latent.prior, params=params))


def by_element(values: Array, shape: tuple[int, ...]) -> Array:
    """One value for each element, from one for each place along the leading axes."""
    return np.broadcast_to(values.reshape(values.shape + (1,) * (len(shape) - values.ndim)), shape)


def at_probes(x: Expr, leaves: Mapping[str, Array]) -> Array:
    return Program([x]).over(leaves, PROBES)[0]
