"""A model with other priors: those that the user gives, or each of its own made wider and narrower."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import Chain, _default_transform
from pymc.model.fgraph import fgraph_from_model, model_free_rv, model_from_fgraph
from pymc.pytensorf import toposort_replace
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.trees import quiet
from answerkey.inference.errors import BadInput, Unreadable, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph import support
from answerkey.inference.graph.ancestral import prior_draws
from answerkey.inference.graph.copies import rebuilt
from answerkey.inference.graph.from_bambi import CENTRED, as_distribution
from answerkey.inference.graph.links import kind_of
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Graph, Latent, read_model
from answerkey.inference.graph.ops import is_random
from answerkey.inference.graph.program import Program
from answerkey.inference.query.forward import by_element

type Priors = Mapping[str, Any]  # a distribution, by the name of the variable whose prior it replaces

FACTORS = {"wider": 2.0, "narrower": 0.5}
_END = 40.0  # on the unconstrained scale, where a variable is at the end of its support to rounding
_NEAR_END = 8.0  # and where it is near that end, but no density has underflowed
_TRIALS = 16  # draws of the priors at which a density is tried
_POWERS = (1, 2, -1, -2)  # of an sd that a scale may be: itself, a variance, a rate or a precision

# For each family, PyMC's arguments from a factor f and PyTensor's parameters. A scale is multiplied by f. Without one,
# a concentration is divided by f², which keeps the centre and multiplies the sd by about f.
_SCALED: dict[str, Any] = {
    "Normal": lambda f, mu, sigma: pm.Normal.dist(mu, f * sigma),
    "StudentT": lambda f, nu, mu, sigma: pm.StudentT.dist(nu, mu=mu, sigma=f * sigma),
    "Cauchy": lambda f, alpha, beta: pm.Cauchy.dist(alpha, f * beta),
    "Laplace": lambda f, mu, b: pm.Laplace.dist(mu, f * b),
    "Logistic": lambda f, mu, s: pm.Logistic.dist(mu, f * s),
    "Gumbel": lambda f, mu, beta: pm.Gumbel.dist(mu, f * beta),
    "SkewNormal": lambda f, mu, sigma, alpha: pm.SkewNormal.dist(alpha=alpha, mu=mu, sigma=f * sigma),
    "HalfNormal": lambda f, _, sigma: pm.HalfNormal.dist(f * sigma),
    "HalfCauchy": lambda f, beta: pm.HalfCauchy.dist(f * beta),
    "HalfStudentT": lambda f, nu, sigma: pm.HalfStudentT.dist(nu, f * sigma),
    "Exponential": lambda f, scale: pm.Exponential.dist(1 / (f * scale)),
    "WeibullBeta": lambda f, alpha, beta: pm.Weibull.dist(alpha, f * beta),
    "LogNormal": lambda f, mu, sigma: pm.LogNormal.dist(mu, f * sigma),
    "LogitNormal": lambda f, mu, sigma: pm.LogitNormal.dist(mu, f * sigma),
    "TruncatedNormal": lambda f, mu, sigma, a, b: pm.TruncatedNormal.dist(mu, f * sigma, lower=a, upper=b),
    "MvNormal": lambda f, mu, cov: pm.MvNormal.dist(mu, f**2 * cov),
    "ZeroSumNormal": lambda f, sigma, shape: pm.ZeroSumNormal.dist(
        f * sigma, n_zerosum_axes=len(shape), support_shape=tuple(shape)
    ),
    "Gamma": lambda f, alpha, scale: pm.Gamma.dist(alpha / f**2, 1 / (scale * f**2)),
    "InvGamma": lambda f, alpha, beta: pm.InverseGamma.dist(alpha / f**2, beta / f**2),
    "Beta": lambda f, alpha, beta: pm.Beta.dist(alpha / f**2, beta / f**2),
    "Dirichlet": lambda f, a: pm.Dirichlet.dist(a / f**2),
    "VonMises": lambda f, mu, kappa: pm.VonMises.dist(mu, kappa / f**2),
}


def _uniform(f: float, low: Any, high: Any) -> Any:
    """A probability stays one, as Beta(1, 1) does. Otherwise a positive variable keeps its lower end."""
    if (low == 0).all() and (high == 1).all():
        return pm.Beta.dist(f**-2, f**-2)
    anchor = np.where(low >= 0, low, (low + high) / 2)
    return pm.Uniform.dist(anchor + f * (low - anchor), anchor + f * (high - anchor))


def variations(graph: Graph, natural: Graph) -> tuple[dict[str, Priors], list[str]]:
    """Each top-level prior wider and narrower, by label; and notes that say why any other variable's is left."""
    varied, left = dict[str, Priors](), defaultdict[str, list[str]](list)
    for name, latent in natural.latents.items():
        family, node = latent.prior.family, latent.rv.owner
        if parents := latent.prior.logp.leaves - {name}:
            left["as lower levels of the model"].append(f"{name} (given {listing(sorted(parents), 3)})")
        elif any(x.role == "observed" and x.name == name.replace("_unobserved", "_observed") for x in natural.factors):
            left["as missing data"].append(name)
        elif scale := _scale_of(latent, graph, natural):
            left["as offsets whose width is another variable"].append(f"{name} (times {scale})")
        elif scaled := (_SCALED | {"Uniform": _uniform}).get(family):
            params = [np.array(x.detail) for x in lower(node.op.dist_params(node), natural.known)]
            varied |= {f"{name} {word}": {name: scaled(f, *params)} for word, f in FACTORS.items()}
        else:
            left["for lack of a plain width"].append(f"{name} ({family})")
    return varied, [f"Not varied, {why}: {listing(names, len(names))}." for why, names in left.items()]


def _scale_of(latent: Latent, graph: Graph, natural: Graph) -> str | None:
    """The variable that scales these standard normal effects, if they are the non-centred form of a lower level.

    They are so if doubling them and halving the scale changes no other factor: to widen one is then to widen the other.
    """
    params = latent.prior.params
    if latent.prior.family != "Normal" or latent.value.size == 1 or not (params[0].equals(0) and params[1].equals(1)):
        return None
    points = _trials(graph)
    values = dict(zip(graph.latents, Program([x.value for x in graph.latents.values()]).over(points, _TRIALS)))
    for name, scale in graph.latents.items():
        if scale.unbounded or scale.discrete:
            continue
        others = [x.logp for x in natural.factors if x.name not in (name, latent.name)]
        if not any({name, latent.name} <= x.leaves for x in others):
            continue
        program = Program([ex.total(others)])
        doubled = values | {latent.name: 2 * values[latent.name]}
        with contextlib.suppress(Unreadable):  # an Op may fail at a prior's draw
            (before,) = program.over(values, _TRIALS)
            usable = np.isfinite(before)
            for power in _POWERS if usable.any() else ():
                (after,) = program.over(doubled | {name: values[name] / 2.0**power}, _TRIALS)
                if np.allclose(before[usable], after[usable], rtol=1e-9):  # but for rounding
                    return name
    return None


def _trials(graph: Graph) -> dict[str, Array]:
    return prior_draws(graph.latents, support.windows(graph.latents), _TRIALS, np.random.default_rng(0))


def by_variable(priors: Any, graph: Graph) -> Priors:
    """By the names of the free variables. Bambi's prior for its Intercept is that of the centred one."""
    if not (isinstance(priors, Mapping) and priors):
        raise BadInput('Give priors as {"label": {"variable": pm.Normal.dist(0, 1)}}, with a label for each set.')
    for name in priors:
        if {name, f"{name}{CENTRED}"}.isdisjoint(graph.latents):
            known = listing(graph.latents, 12)
            raise BadInput(f"{name} is not a free variable, so it has no prior; there are {known}.")
    return {name if name in graph.latents else name + CENTRED: as_distribution(x) for name, x in priors.items()}


def with_priors(model: Any, graph: Graph, priors: Priors) -> Any:
    """A copy of the model, which `graph` reads with its transforms. Raises BadInput for a prior that does not fit."""
    sized = {name: _sized(graph.latents[name], prior, model) for name, prior in priors.items()}
    with quiet():
        changed = rebuilt(model, partial(_replaced, graph, sized))
    # PyMC's copies come in any order that has parents first, but a truth's scalars are in the model's own.
    ordered = {name: changed[name] for name in model.named_vars}
    changed.named_vars.clear()
    for name, variable in ordered.items():
        changed.named_vars[name] = variable
    return changed


def _sized(latent: Latent, prior: Any, model: Any) -> Any:
    """A new copy of the distribution, with the variable's shape."""
    name, shape = latent.name, latent.value.shape
    if not (isinstance(prior, Variable) and is_random(prior)):
        raise BadInput(f"The prior for {name} must be a distribution such as pm.Normal.dist(0, 1); got {prior!r}.")
    if used := [x.name for x in ancestors([prior]) if x in model.named_vars.values()]:
        raise BadInput(f"The prior for {name} uses the model's own {listing(used)}; give its parameters as numbers.")
    own, joint = tuple(map(int, prior.shape.eval(mode="FAST_COMPILE"))), prior.owner.op.ndim_supp or 0
    batch = len(shape) - joint
    fits = len(own) <= len(shape) and all(a == b or a == 1 for a, b in zip(own[::-1], shape[::-1]))
    if not fits or own[len(own) - joint :] != shape[batch:]:
        raise BadInput(f"The prior for {name} has shape {own}, but {name} has shape {shape}.")
    if (prior.dtype[0] != "f") != latent.discrete:
        raise BadInput(
            f"The prior for {name} has another support: {name} is {'discrete' if latent.discrete else 'continuous'}."
        )
    return change_dist_size(prior, shape[:batch])


def _replaced(graph: Graph, priors: Priors, model: Any) -> Any:
    fgraph, memo = fgraph_from_model(model)
    pairs = []
    for name, rv in priors.items():
        old = memo[model[name]]
        transform = _transform(graph.latents[name], rv)
        value = (transform.forward(rv, *rv.owner.inputs) if transform else rv).type()
        value.name = f"{name}_{transform.name}__" if transform else name
        pairs.append((old, model_free_rv(rv, value, transform, name, *old.owner.op.dims)))
    toposort_replace(fgraph, pairs)
    return model_from_fgraph(fgraph, mutate_fgraph=True)


def _transform(latent: Latent, rv: Any) -> Any:
    """The new family's default, and then any transform of the user's, such as an ordering, as PyMC chains them."""
    default = _default_transform(rv.owner.op, rv)
    if not latent.constrained:
        return default
    first, *rest = latent.transform.transform_list if isinstance(latent.transform, Chain) else [latent.transform]
    if kind_of(first) != kind_of(_default_transform(latent.rv.owner.op, latent.rv)):
        return latent.transform  # there was no default, or the user's took its place
    return Chain([default, *rest] if default else rest)


def require_same_support(graph: Graph, changed: Any, priors: Priors) -> None:
    """The ends of a Uniform are its width, so those may move, unless it is of a probability."""
    try:
        other = read_model(changed)
    except Unreadable as error:
        raise BadInput(f"{error}.") from error
    for name in priors:
        old, new = graph.latents[name], other.latents[name]
        if not np.isfinite(Program([new.prior.logp]).over(_trials(other), _TRIALS)[0]).any(axis=0).all():
            raise BadInput(f"The prior for {name} has no density: one of its parameters is NaN or out of range.")
        if old.prior.family == new.prior.family == "Uniform" and old.link != "logit":
            continue
        if old.leaf.shape != new.leaf.shape or not _same_ends(graph, other, name):
            raise BadInput(
                f"The prior for {name} has another support: a {new.prior.family} is not shown to allow the same values "
                f"as the model's {old.prior.family}. Change the model itself, or truncate the prior."
            )


def _same_ends(one: Graph, other: Graph, name: str) -> bool:
    """A transform shows a support's ends. A LogitNormal has none, so its density is tried around the other's ends."""
    if one.latents[name].discrete:
        return support.windows(one.latents)[name].bounds == support.windows(other.latents)[name].bounds
    bare, transformed = sorted((one, other), key=lambda x: x.latents[name].link != "identity")
    ends, inside = _ends(transformed, name, _END), _ends(transformed, name, _NEAR_END)
    if bare.latents[name].link != "identity":
        return np.allclose(_ends(bare, name, _END), ends)
    if transformed.latents[name].link == "identity":
        return np.array_equal(_allows(bare, name, inside), _allows(transformed, name, inside))
    is_end = np.isclose(ends, _ends(transformed, name, 2 * _END))  # or else the support goes on
    beyond = np.where(is_end, 2 * ends - inside, inside)
    return bool(_allows(bare, name, inside).all() and (_allows(bare, name, beyond) != is_end).all())


def _allows(graph: Graph, name: str, values: Array) -> Array:
    """For a variable with no transform. One of the plain families then has the whole line, even where it underflows."""
    prior = graph.latents[name].prior
    if prior.params:
        return np.ones(values.shape, bool)
    logp = Program([prior.logp]).over(_ones(graph) | {name: values}, len(values))[0]
    return by_element(np.isfinite(logp), values.shape)


def _ones(graph: Graph) -> dict[str, Array]:
    return {name: np.ones((1, *x.leaf.shape), x.leaf.dtype) for name, x in graph.latents.items()}


def _ends(graph: Graph, name: str, reach: float) -> Array:
    latent = graph.latents[name]
    leaves = _ones(graph) | {name: np.multiply.outer([-reach, reach], np.ones(latent.leaf.shape))}
    return np.sort(Program([latent.value]).over(leaves, 2)[0], axis=0)
