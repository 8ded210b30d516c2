"""The ways to split a cluster into closed forms, inner variables and outer ones, most promising first."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.errors import NoExactAnswer, Unreadable, listing
from answerkey.inference.graph.support import Window
from answerkey.inference.graph.terms import Term
from answerkey.inference.solve.blocks.block import Cluster
from answerkey.inference.solve.blocks.gaussian.block import GaussianBlock
from answerkey.inference.solve.budget import Unsuited
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.integrate.importance import groups, structure
from answerkey.inference.solve.integrate.importance.field import Field
from answerkey.inference.solve.integrate.importance.integrand import Inner, Integrand
from answerkey.inference.solve.plan import Part, Planner
from answerkey.inference.solve.solver import EXACT

MOST_OUTER = 80  # dimensions; beyond them a fitted covariance needs more points than the integral does
MOST_STATES = 2**12  # of the discrete variables, each of which is a node of its own at every point
_FEW = 7  # dimensions, which a mixture fits whatever their shape
_MANY_GROUPS = 100  # from here on, one Gaussian for all the groups is usually too rough
_FEWEST_INNER = 3  # scalars
_FAIR, _FAIR_FIELD = 0.2, 0.45  # what a field loses in efficiency, it loses to weights with a long tail


@dataclass(frozen=True)
class Route:
    build: Callable[[], Integrand]  # which may show that it is unsuited
    fair: float  # an efficiency with which its rivals are not looked at


def routes(cluster: Cluster, windows: Mapping[str, Window]) -> Iterator[list[Route]]:
    """Sets of rivals. A later set is a last resort."""
    planner = Planner(cluster, windows, EXACT.blocks, lambda dims, states: dims)
    plans = sorted(
        map(planner.whole_part, planner.assignments()), key=lambda part: (part.states > MOST_STATES, part.dims)
    )

    def outer(inner: Inner | None) -> Integrand:
        names = set(inner.groups) if inner else set[str]()
        refusals = []
        for part in (_without(cluster, plan, names) for plan in plans):
            try:
                return Integrand(_conditional(cluster, part, windows), inner)
            except (NoExactAnswer, Unsuited) as refusal:
                refusals.append(str(refusal))
        raise Unsuited(refusals[0].rstrip("."))

    def plain() -> Integrand:
        return outer(None)

    def grouped() -> Integrand:
        assert layout is not None
        return outer(groups.Groups.of(layout))

    def latent() -> Integrand:
        field, inside = ({name: cluster.latents[name] for name in own} for own in (members, nested))
        example = {
            n: np.full((1, 1, *x.leaf.shape), 0.1 * (n not in nested)).astype(x.leaf.dtype)
            for n, x in cluster.latents.items()
        }
        return outer(Field(structure.Structure(field, inside, _touching(cluster, members + nested), example)))

    def saving(names: Collection[str]) -> bool:
        return _without(cluster, plans[0], set(names)).dims <= plans[0].dims - _FEWEST_INNER

    closed = [name for name, family in plans[0].families.items() if family is GaussianBlock]
    layout, members = _grouping(cluster), structure.members(cluster.latents, cluster.terms, closed)
    nested = structure.nested_in(members, closed, cluster.terms)
    nested = nested if sum(cluster.latents[name].leaf.size for name in nested) >= _FEWEST_INNER else []
    options = [Route(latent, _FAIR_FIELD)] if saving(members + nested) else []
    options += [Route(grouped, _FAIR)] if layout and saving(layout.latents) else []
    options = options[::-1] if layout and layout.count >= _MANY_GROUPS else options
    if plans[0].dims <= _FEW:
        yield [Route(plain, _FAIR), *options]
    else:
        yield from (options, [Route(plain, _FAIR)])


def _touching(cluster: Cluster, names: list[str]) -> list[Term]:
    return [term for term in cluster.terms if not term.expr.leaves.isdisjoint(names)]


def _without(cluster: Cluster, plan: Part, inner: set[str]) -> Part:
    """The rest of the cluster. What shares a factor with the inner variables cannot be summed out before them."""
    exposed = inner.union(*(site.logp.leaves for site in cluster.sites if not inner.isdisjoint(site.logp.leaves)))
    return Part(
        {name: family for name, family in plan.families.items() if name not in exposed},
        {name: own for name, own in plan.scalars.items() if name not in inner},
        {name: own for name, own in plan.elements.items() if name not in inner},
        [pair for pair in plan.terms if pair[0].expr.leaves.isdisjoint(inner)],
        plan.windows,
    )


def _conditional(cluster: Cluster, part: Part, windows: Mapping[str, Window]) -> Conditional:
    if part.dims > MOST_OUTER:
        names = listing(part.continuous)
        raise Unsuited(
            f"{names} leave {part.dims:,} dimensions with no structure to use, and the limit is {MOST_OUTER}"
        )
    if part.states > MOST_STATES:
        raise Unsuited(f"the discrete {listing(part.listed)} have more than {MOST_STATES:,} joint states")
    starts = np.cumsum([0, *(x.value.size for x in cluster.latents.values())]).tolist()
    return Conditional(cluster, part, windows, dict(zip(cluster.latents, starts)), careful=False)


def _grouping(cluster: Cluster) -> groups.Layout | None:
    """Take in the largest variables first, for as long as the groups stay small."""
    best, chosen = None, list[str]()
    latents = cluster.latents
    for name in sorted(latents, key=lambda name: -latents[name].leaf.size):
        latent = latents[name]
        bounds = any(name in x.value.leaves for other, x in latents.items() if other != name)
        if latent.discrete or latent.leaf.size < _FEWEST_INNER or "Flat" in latent.prior.family or bounds:
            continue
        trial = [other for other in latents if other in (*chosen, name)]
        with contextlib.suppress(Unreadable):  # its elements have too many links even to list
            layout = groups.Layout({other: latents[other] for other in trial}, _touching(cluster, trial))
            if layout.dims <= groups.LARGEST_GROUP and layout.count >= max(_FEWEST_INNER, best.count if best else 0):
                best, chosen = layout, trial
    return best
