"""Read a PyMC model: its variables, and one log density for each of its factors."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions import transforms
from pymc.logprob.abstract import _logprob
from pymc.model.transform.basic import remove_minibatched_nodes
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import as_tensor
from pytensor.tensor.random.op import RandomVariable

from answerkey.inference.common.arrays import Array, Shape, labels
from answerkey.inference.common.errors import BadInput, Unreadable
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph import from_bambi
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.lower import Known, lower, shape_of
from answerkey.inference.graph.squares import as_squares

_LINKS = {
    "LogTransform": "log",
    "LogOddsTransform": "logit",
    "SimplexTransform": "simplex",
    "ZeroSumTransform": "linear",
}
_SIMPLE_TRANSFORMS = {"log": "exp", "logit": "sigmoid"}
_WITH_ATOMS = {"Censored", "DiracDelta", "Hurdle", "Clip", "Maximum", "Minimum"}
_templates: dict[Any, tuple[list[Any], Any]] = {}


@dataclass(frozen=True, eq=False)
class Site:
    """One factor of the joint density: a prior, a likelihood or a Potential."""

    name: str
    role: str  # "latent", "observed" or "potential"
    family: str  # such as "Normal"; "Potential" for a Potential
    logp: Expr
    value: Expr | None = None
    params: tuple[Expr, ...] = ()  # in the order of PyTensor's random variable; empty for compound distributions
    op: Any = None


@dataclass(frozen=True, eq=False)
class Latent:
    """A free variable. Its leaf is unconstrained; `value` maps the leaf onto the variable's support."""

    name: str
    leaf: Expr
    value: Expr
    link: str  # "identity", "log", "logit", "simplex", "linear" or "other"
    log_jacobian: Expr
    prior: Site
    constrained: bool  # by a transform that cuts the prior's support down, such as an ordering
    has_atoms: bool

    @property
    def discrete(self) -> bool:
        return self.leaf.kind != "f"


@dataclass(frozen=True)
class Graph:
    latents: dict[str, Latent]
    sites: list[Site]
    deterministics: dict[str, Any]  # PyTensor variables, lowered on demand: one that cannot be must not stop a solve
    known: Known = field(repr=False)

    @property
    def improper_priors(self) -> list[str]:
        return [name for name, latent in self.latents.items() if latent.prior.family in ("Flat", "HalfFlat")]

    @property
    def labels(self) -> list[str]:
        return [label for name, latent in self.latents.items() for label in labels(name, latent.value.shape)]

    @property
    def positions(self) -> dict[str, Array]:
        """Of each variable's elements, in the flat vector of all the model's scalars."""
        ends = np.cumsum([latent.value.size for latent in self.latents.values()])
        return dict(zip(self.latents, np.split(np.arange(ends[-1]), ends[:-1])))

    def deterministic(self, name: str) -> Expr:
        return lower([self.deterministics[name]], self.known)[0]

    def with_factor(self, log_factor: Expr) -> "Graph":
        return replace(self, sites=[*self.sites, Site("the condition", "potential", "Potential", log_factor)])

    def prior(self) -> "Graph":
        return replace(self, sites=[site for site in self.sites if site.role != "observed"])

    def log_density(self) -> Expr:
        """The joint log density of the leaves and the data."""
        factors = [site.logp for site in self.sites] + [latent.log_jacobian for latent in self.latents.values()]
        totals = [ex.reduce("sum", factor) for factor in factors]
        return ex.reduce("sum", ex.take(totals, np.arange(len(totals))))


def on_all_data(model: Any) -> Any:
    """The model itself, or a copy without minibatches if it has any. A Bambi model becomes a PyMC one."""
    model = from_bambi.as_pymc(model) if from_bambi.is_bambi(model) else model
    if not isinstance(model, pm.Model):
        raise BadInput(f"Expected a PyMC model, got {type(model).__name__}.")
    if not model.free_RVs:
        raise BadInput("The model has no free variables, so there is nothing to infer.")
    data = ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs])
    batched = any(x.owner and type(x.owner.op).__name__ == "MinibatchOp" for x in data)
    return remove_minibatched_nodes(model) if batched else model


def read_model(model: Any, *, release: Collection[str] = (), unconstrained: bool = True) -> Graph:
    """Read the model without changing it.

    Observed variables named in `release` become latent. Without `unconstrained`, leaves are the variables themselves.
    """
    model = on_all_data(model)
    known: Known = {}
    observed = {rv for rv in model.observed_RVs if rv.name not in release}
    basic = set(model.basic_RVs)
    ordered = [rv for rv in model.named_vars.values() if rv in basic]  # parents come before their children
    supports = {}
    name = ""
    try:
        for rv in ordered:
            name = rv.name
            if rv in observed:
                known[rv] = lower([model.rvs_to_values[rv]], known)[0]
            else:
                supports[rv] = _support(rv, model.rvs_to_transforms.get(rv), known, unconstrained)
                known[rv] = supports[rv][1]
        sites = {}
        for rv in ordered:
            name = rv.name
            sites[rv] = _site(rv, "observed" if rv in observed else "latent", basic, known)
        potentials = []
        for potential in model.potentials:
            name = potential.name
            potentials.append(Site(name, "potential", "Potential", lower([potential], known)[0]))
    except Exception as error:  # a density is built by code of PyMC's, or of the user's, which may raise anything
        raise Unreadable(f"The density of {name} cannot be read: {error}") from error
    latents = {
        rv.name: Latent(rv.name, leaf, value, link, jacobian, sites[rv], constrained, _has_atoms(rv, basic))
        for rv, (leaf, value, link, jacobian, constrained) in supports.items()
    }
    return Graph(latents, [*sites.values(), *potentials], {x.name: x for x in model.deterministics}, known)


def _family(op: Any) -> str:
    return type(op).__name__.removesuffix("RV").lstrip("_")


def _support(rv: Any, given: Any, known: Known, unconstrained: bool) -> tuple[Expr, Expr, str, Expr, bool]:
    """The leaf, the variable as a function of it, the link's name, its log Jacobian, and whether it constrains."""
    if hasattr(rv.type, "dims"):
        raise Unreadable("it is a pymc.dims variable; write it with the plain distribution and dims=")
    shape, zero = shape_of(rv, known), ex.constant(0.0)
    discrete = rv.dtype[0] != "f"
    default = None if discrete else transforms._default_transform(rv.owner.op, rv)
    transform = given or default
    if transform is None or discrete or not unconstrained:
        leaf = ex.leaf(rv.name, shape, "i" if discrete else "f")
        return leaf, leaf, "identity", zero, False
    constrained = _identity(transform) != _identity(default)
    link = _LINKS.get(type(transform).__name__, "other")
    if type(transform).__name__ == "CircularTransform":  # periodic, so it would count every angle without end
        transform = transforms.Interval(-np.pi, np.pi)
    if _family(rv.owner.op) in ("Uniform", "Beta", "PyMCBeta") and not constrained:
        bounds = lower(rv.owner.op.dist_params(rv.owner), known)
        link = "logit" if _family(rv.owner.op) != "Uniform" or (bounds[0].equals(0) and bounds[1].equals(1)) else link
    if link in _SIMPLE_TRANSFORMS:
        leaf = ex.leaf(rv.name, shape)
        sides = apply("add", apply("softplus", leaf), apply("softplus", apply("neg", leaf)))
        return (
            leaf,
            apply(_SIMPLE_TRANSFORMS[link], leaf),
            link,
            leaf if link == "log" else apply("neg", sides),
            constrained,
        )
    natural = rv.type()
    forward = transform.forward(natural, *rv.owner.inputs)
    free_shape: Shape = lower([forward], known | {natural: ex.leaf(rv.name, shape)})[0].shape
    free, leaf = forward.type(), ex.leaf(rv.name, free_shape)
    known[free] = leaf
    graphs = [transform.backward(free, *rv.owner.inputs), transform.log_jac_det(free, *rv.owner.inputs)]
    value, jacobian = lower(graphs, known)
    return leaf, value, link, jacobian, constrained


def _identity(transform: Any) -> tuple[type, str]:
    """Enough to tell a distribution's own transform from a user's, even where both are intervals."""
    return type(transform), getattr(getattr(transform, "args_fn", None), "__qualname__", "")


def _site(rv: Any, role: str, basic: set[Any], known: Known) -> Site:
    value, source = known[rv], rv
    if _family(rv.owner.op) == "MinibatchRandomVariable":
        totals = lower(rv.owner.inputs[1:], known)
        if all(total is None or total.equals(length) for total, length in zip(totals, value.shape)):
            source = rv.owner.inputs[0]
    node, family = source.owner, _family(source.owner.op).removeprefix("PyMC")
    if squares := as_squares(source, family, value, known):
        return Site(rv.name, role, family, squares, value, (), node.op)
    if type(node.op).__module__.startswith(("pytensor.", "pymc.")) and isinstance(node.op, RandomVariable):
        params = lower(node.op.dist_params(node), known)
        if family == "Interpolated":  # its density is built from the numbers themselves
            stand_in, numbers = rv.type(), [as_tensor(x.detail) for x in params]
            logp = _logprob(node.op, (stand_in,), *node.inputs[:2], *numbers)
            return Site(rv.name, role, family, lower([logp], {stand_in: value})[0], value, (), node.op)
        if not family.startswith("CustomDist") and all(isinstance(x, Expr) for x in params):  # not a sparse matrix
            inputs, logp = _template(source)
            size = lower([node.inputs[1]], known)[0]
            return Site(
                rv.name,
                role,
                family,
                lower([logp], dict(zip(inputs, [value, size, *params])))[0],
                value,
                tuple(params),
                node.op,
            )
    logp = _compound_logp(source, value, basic, known)
    if family == "ZeroSumNormal" and role == "latent" and logp.op == "check":
        logp = logp.args[0]  # the link keeps the sums at zero
    return Site(rv.name, role, family, logp, value, (), node.op)


def _template(rv: Any) -> tuple[list[Any], Any]:
    """PyMC's log density for this kind of variable, over stand-in inputs. Building one takes milliseconds."""
    node = rv.owner
    key = (node.op, rv.type, *(x.type for x in node.inputs[1:]))
    if key not in _templates:
        value, inputs = rv.type(), [x.type() for x in node.inputs]
        _templates[key] = [value, *inputs[1:]], _logprob(node.op, (value,), *inputs)
    return _templates[key]


def _compound_logp(rv: Any, value: Expr, basic: set[Any], known: Known) -> Expr:
    """PyMC's log density for any other variable. Its parents are cut away first, or PyMC would integrate them in."""
    node = rv.owner
    parents = {x: x.type() for x in ancestors(node.inputs, blockers=basic) if x in basic}
    twins = [x for x in node.outputs if x in basic] or [rv]  # the seen and the missing half of an imputed variable
    cut = clone_replace(twins, parents)
    values = [x.type() for x in twins]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if len(twins) == 1:
            logp = pm.logp(cut[0], values[0])
        else:
            logp = _logprob(node.op, values, *cut[0].owner.inputs)[twins.index(rv)]
    stand_ins = {stand_in: known[x] for x, stand_in in parents.items()}
    return lower([logp], stand_ins | {v: known.get(x, value) for v, x in zip(values, twins)})[0]


def _has_atoms(rv: Any, basic: set[Any]) -> bool:
    """Whether a continuous variable may put probability on single points, which no density describes."""
    if rv.dtype[0] != "f" or isinstance(rv.owner.op, RandomVariable):
        return False
    parts = [x for x in ancestors([rv], blockers=basic - {rv}) if x.owner and (x is rv or x not in basic)]
    names = {_family(x.owner.op) for x in parts}
    if _family(rv.owner.op).startswith("CustomSymbolicDist"):
        inner = [x.owner.op for x in ancestors(rv.owner.op.inner_outputs) if x.owner]
        names |= {_family(getattr(op, "scalar_op", op)) for op in inner}
    return bool(names & _WITH_ATOMS)
