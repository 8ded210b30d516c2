"""The routes through a cluster: which variables are inner, and how they are integrated.

- Groups: small sets of scalars that are independent given the outer variables.
- Field: a latent Gaussian field that the likelihood sees through linear predictors.
- Plain: no inner variables. If it has a funnel, it is tried in its non-centred form first.
"""

import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from answerkey.inference.errors import NoExactAnswer, Unreadable, Unsuited, listing
from answerkey.inference.fit.standardise import centred
from answerkey.inference.graph.support import Window
from answerkey.inference.graph.terms import Term
from answerkey.inference.solve.blocks.block import Cluster
from answerkey.inference.solve.blocks.gaussian.block import GaussianBlock
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.plan import BLOCKS, Part, Planner
from answerkey.inference.solve.rungs.importance import field, groups
from answerkey.inference.solve.rungs.importance.grouping import Grouping
from answerkey.inference.solve.rungs.importance.integrand import Inner, Integrand
from answerkey.inference.solve.rungs.importance.non_centred import counterpart
from answerkey.inference.solve.rungs.importance.starts import SearchRegion
from answerkey.inference.solve.search.tails import may_be_improper

MOST_OUTER = 80  # dimensions; beyond them a fitted covariance needs more points than the integral does
MOST_STATES = 2**12  # of the discrete variables, each of which is a node of its own at every point
_FEW = 7  # dimensions, which a mixture fits whatever their shape
_MANY_GROUPS = 100  # from here on, one Gaussian for all the groups is usually too rough
_FEWEST_INNER = 3  # scalars; fewer are as easily left among the outer ones
# Relative ESSs that are good enough; a field needs more, since its weights have a longer tail.
_GOOD, _GOOD_FIELD = 0.2, 0.45


@dataclass(frozen=True)
class Route:
    build: Callable[[], Integrand]  # raises Unsuited if the route proves not to apply
    good_enough: float  # a relative ESS at which the route is used without adapting the others


def routes(cluster: Cluster, windows: Mapping[str, Window], region: SearchRegion) -> list[list[Route]]:
    """Lists of candidate routes, the most promising first. A later list is tried only if all of the earlier fail."""
    plans = _plans(cluster, windows)
    closed = [name for name, family in plans[0].families.items() if family is GaussianBlock]
    grouping, members = _grouping(cluster), field.members(cluster.latents, cluster.terms, closed)
    funnels = [name for name in centred(region.graph) if name in plans[0].continuous]

    def saving(names: Collection[str]) -> bool:
        return _without(cluster, plans[0], set(names)).dims <= plans[0].dims - _FEWEST_INNER

    def latent() -> Integrand:
        structure = field.Structure({name: cluster.latents[name] for name in members}, _touching(cluster, members))
        return _integrand(cluster, plans, field.Field(structure, region))

    def non_centred() -> Integrand:
        form = counterpart(cluster, region.non_centred(funnels), funnels)
        return replace(_integrand(form, _plans(form, windows), None), written=region.graph)

    # A scale that grows while its variables stay put is a curve in that form, which no test of propriety would follow.
    proper = not may_be_improper(cluster.latents.values(), cluster.factors)
    plain = [Route(non_centred, _GOOD)] if funnels and proper else []
    plain.append(Route(lambda: _integrand(cluster, plans, None), _GOOD))
    as_field = [Route(latent, _GOOD_FIELD)] if saving(members) else []
    as_groups = []
    if grouping and saving(grouping.latents):
        as_groups = [Route(lambda: _integrand(cluster, plans, groups.Groups.of(grouping, region)), _GOOD)]
    if region.lost:  # the groups can hold more modes than the plain route, and a field has room for one
        return [as_groups, plain, as_field]
    if plans[0].dims <= _FEW and not as_groups:
        return [plain + as_field]
    if grouping and grouping.count >= _MANY_GROUPS:
        return [as_groups + as_field, plain]
    return [as_field + as_groups, plain]


def _plans(cluster: Cluster, windows: Mapping[str, Window]) -> list[Part]:
    """The ways to sum out closed forms, those that leave the fewest dimensions first."""
    planner = Planner(cluster, windows, BLOCKS, lambda dims, states: dims)
    return sorted(map(planner.whole_part, planner.assignments()), key=lambda x: (x.states > MOST_STATES, x.dims))


def _integrand(cluster: Cluster, plans: list[Part], inner: Inner | None) -> Integrand:
    """With the first plan that is within the limits, once the inner variables are taken out of it."""
    refusals = []
    for plan in plans:
        try:
            return Integrand(_conditional(cluster, _without(cluster, plan, set(inner.groups if inner else ()))), inner)
        except NoExactAnswer as refusal:
            refusals.append(str(refusal))
    raise Unsuited(refusals[0].rstrip("."))


def _touching(cluster: Cluster, names: list[str]) -> list[Term]:
    return [term for term in cluster.terms if not term.expr.leaves.isdisjoint(names)]


def _without(cluster: Cluster, plan: Part, inner: set[str]) -> Part:
    """The rest of the cluster. What shares a factor with the inner variables cannot be summed out before them."""
    exposed = inner.union(*(x.logp.leaves for x in cluster.factors if not inner.isdisjoint(x.logp.leaves)))
    return Part(
        {name: family for name, family in plan.families.items() if name not in exposed},
        {name: own for name, own in plan.scalars.items() if name not in inner},
        {name: own for name, own in plan.elements.items() if name not in inner},
        [pair for pair in plan.terms if pair[0].expr.leaves.isdisjoint(inner)],
        plan.windows,
    )


def _conditional(cluster: Cluster, part: Part) -> Conditional:
    if part.dims > MOST_OUTER:
        names = listing(part.continuous)
        raise Unsuited(
            f"{part.dims:,} dimensions of {names} could not be integrated out, and the limit is {MOST_OUTER}"
        )
    if part.states > MOST_STATES:
        raise Unsuited(f"the discrete {listing(part.listed)} have more than {MOST_STATES:,} joint states")
    starts = np.cumsum([0, *(x.value.size for x in cluster.latents.values())]).tolist()
    return Conditional(cluster, part, part.windows, dict(zip(cluster.latents, starts)), careful=False)


def _grouping(cluster: Cluster) -> Grouping | None:
    """Choose the grouped variables greedily, the largest first, for as long as the groups stay small."""
    best, chosen = None, list[str]()
    latents = cluster.latents
    for name in sorted(latents, key=lambda name: -latents[name].leaf.size):
        latent = latents[name]
        bounds = any(name in x.value.leaves for other, x in latents.items() if other != name)
        if latent.discrete or latent.leaf.size < _FEWEST_INNER or "Flat" in latent.prior.family or bounds:
            continue
        trial = [other for other in latents if other in (*chosen, name)]
        with contextlib.suppress(Unreadable):  # its elements have too many links even to list
            grouping = Grouping({other: latents[other] for other in trial}, _touching(cluster, trial))
            if grouping.dims <= groups.LARGEST_GROUP and grouping.count >= max(
                _FEWEST_INNER, best.count if best else 0
            ):
                best, chosen = grouping, trial
    return best
