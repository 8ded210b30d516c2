"""Read a PyMC model: its variables, and one log density for each of its factors."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
from pymc.logprob.abstract import _logprob
from pymc.model.transform.basic import remove_minibatched_nodes
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import as_tensor
from pytensor.tensor.random.op import RandomVariable

from answerkey.inference.common.arrays import Array, end_to_end, labels
from answerkey.inference.errors import BadInput, Unreadable
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph import from_bambi, from_dims, hidden
from answerkey.inference.graph.copies import rebuilt
from answerkey.inference.graph.elementwise import with_sound_normalisers
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.links import Parameterisation, only_orders, read_support
from answerkey.inference.graph.lower import Known, Ragged, lower
from answerkey.inference.graph.ops import family as family_of
from answerkey.inference.graph.ops import op_name
from answerkey.inference.graph.squares import as_squares

_SYMMETRIC = {"Normal", "Cauchy", "Laplace", "Logistic"}  # about their first parameter
_templates: dict[Any, tuple[list[Any], Any]] = {}


@dataclass(frozen=True)
class Source:
    """The PyTensor graph from which an expression was lowered, and what in the model its inputs stand for."""

    output: Any
    inputs: dict[Any, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Factor:
    """One factor of the joint density: a prior, a likelihood or a Potential."""

    name: str
    role: str  # "latent", "observed" or "potential"
    family: str  # such as "Normal"; "Potential" for a Potential
    logp: Expr
    value: Expr | None = None
    params: tuple[Expr, ...] = ()  # in the order of PyTensor's random variable; empty for compound distributions
    op: Any = None
    source: Source | None = None  # None for a factor of our own, such as a query's condition
    rv: Any = None


@dataclass(frozen=True, eq=False)
class Latent(Parameterisation):
    """A free variable."""

    name: str
    prior: Factor
    has_atoms: bool
    improper: bool
    handmade: bool  # with a density of the user's own, which may be improper

    @property
    def rv(self) -> Any:
        return self.prior.rv

    @property
    def ordered(self) -> bool:
        """Whether it is a running sum that starts on the whole real line, as an ordered vector is."""
        return self.value.op == "cumsum" and self.value.args[0].op == "take"

    @property
    def unbounded(self) -> bool:
        """Whether its leaf is on its own scale, and no log or logit."""
        return self.link in ("identity", "linear") or self.ordered

    @property
    def discrete(self) -> bool:
        return self.leaf.kind != "f"


@dataclass(frozen=True)
class Graph:
    latents: dict[str, Latent]
    factors: list[Factor]
    deterministics: dict[str, Any]  # PyTensor variables, lowered on demand: one that cannot be must not stop a solve
    known: Known = field(repr=False)
    observed: dict[Any, Any] = field(repr=False)  # PyTensor's variables for the data, by random variable

    @property
    def improper_priors(self) -> list[str]:
        return [name for name, latent in self.latents.items() if latent.improper]

    @property
    def without_constants(self) -> list[str]:
        """The priors and likelihoods whose densities PyMC leaves unnormalised."""
        return self._hiding(hidden.lacks_constant)

    @property
    def improper_data(self) -> list[str]:
        """The likelihoods with a flat part, such as the start of an observed walk."""
        return [name for name in self._hiding(hidden.is_improper) if name not in self.latents]

    def _hiding(self, test: Callable[[Any, Any], bool]) -> list[str]:
        return [x.name for x in self.factors if x.rv is not None and test(x.rv, self.rvs)]

    @property
    def rvs(self) -> set[Any]:
        """PyMC's random variables, free and observed."""
        return {x.rv for x in self.factors} - {None}

    @property
    def potentials(self) -> list[Factor]:
        return [x for x in self.factors if x.role == "potential"]

    @property
    def labels(self) -> list[str]:
        return [label for name, latent in self.latents.items() for label in labels(name, latent.value.shape)]

    @property
    def positions(self) -> dict[str, Array]:
        """Of each variable's elements, in the flat vector of all the model's scalars."""
        return end_to_end({name: x.value.size for name, x in self.latents.items()})

    @property
    def discrete(self) -> Array:
        """Which of those scalars are discrete."""
        return np.concatenate([np.full(x.value.size, x.discrete) for x in self.latents.values()])

    @property
    def log_constant(self) -> float:
        """The log of the likelihoods and Potentials that involve no variable."""
        return sum(float(x.logp.detail.sum()) for x in self.factors if not x.logp.leaves and x.role != "latent")

    def deterministic(self, name: str) -> Expr:
        return lower([self.deterministics[name]], self.known)[0]

    def over_leaves(self, expr: Expr) -> Expr:
        """An expression over the variables themselves, as one over this graph's leaves."""
        return ex.substitute(expr, lambda x: self.latents[x.detail].value if x.op == "leaf" else None)

    def with_factor(self, log_factor: Expr) -> "Graph":
        return replace(self, factors=[*self.factors, Factor("the condition", "potential", "Potential", log_factor)])

    def prior(self) -> "Graph":
        return replace(self, factors=[factor for factor in self.factors if factor.role != "observed"])

    def log_density(self) -> Expr:
        """The joint log density of the leaves and the data."""
        return ex.total(summands(self.latents, self.factors))


def summands(latents: Mapping[str, Latent], factors: Iterable[Factor]) -> list[Expr]:
    """Scalars that add up to the log density of the leaves: one for each factor, and one for each log Jacobian."""
    return [ex.reduce("sum", x) for x in (*(x.logp for x in factors), *(x.log_jacobian for x in latents.values()))]


def keeps_a_fixed_share(latent: Latent) -> bool:
    """Whether the share of its prior that a transform keeps is provably the same at all values of its parents."""
    prior = latent.prior
    if prior.logp.leaves | latent.log_jacobian.leaves <= {latent.name}:
        return True
    if not prior.params or prior.op.ndim_supp:
        return False
    if latent.link == "log":  # it keeps a half
        return prior.family in _SYMMETRIC and prior.params[0].equals(0)
    if not only_orders(latent.rv, latent.transform):
        return False
    # K exchangeable elements are in order with probability 1 / K!.
    varying = [x for x in prior.params if x.shape[-1:] not in ((), (1,))]
    return all(not x.leaves and not np.ptp(x.detail, axis=-1).any() for x in varying)


def broadcast_warnings(graph: Graph) -> list[str]:
    """A column of data against a row of means makes a square of terms, which counts each datum many times."""
    found = []
    for factor in graph.factors:
        if factor.role == "observed" and factor.value is not None:
            terms, data = factor.logp.size, factor.value.size
        elif factor.role == "potential":
            terms, data = _first_square(factor.logp)
        else:
            continue
        if terms > data:
            found.append(
                f"Broadcasting gives {factor.name} {terms:,} likelihood terms for {data:,} data values, so each value "
                "counts several times. If that is not meant, check the shapes: (n, 1) against (n,) makes (n, n)."
            )
    return found


def _first_square(logp: Expr) -> tuple[int, int]:
    """The sizes of a Potential's first difference of a column and a row, and of the one that is data; or zeros."""
    parts = ex.walk([logp])
    if any(x.op == "logsumexp" for x in parts):  # a mixture has such a table by design
        return 0, 0
    for x in parts:
        if x.op == "sub" and len(x.shape) == 2 and all(1 < arg.size < x.size for arg in x.args):
            for arg in x.args:
                if not arg.leaves:
                    return x.size, arg.size
    return 0, 0


def with_ancestors(latents: dict[str, Latent], names: Iterable[str]) -> dict[str, Latent]:
    """The named variables, and all on which their priors depend, in the model's order."""
    kept = set(names)
    for name, latent in reversed(latents.items()):
        kept |= latent.prior.logp.leaves if name in kept else set()
    return {name: latent for name, latent in latents.items() if name in kept}


def on_all_data(model: Any) -> Any:
    """The model itself, or a copy without minibatches if it has any. One in Bambi or pymc.dims becomes a plain one.

    None stands for the model of the `with` block that the caller is in.
    """
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if model is None:
        raise BadInput("Expected a PyMC model. Give one, or call this inside `with model:`.")
    model = from_bambi.as_pymc(model) if from_bambi.is_bambi(model) else model
    if not isinstance(model, pm.Model):
        raise BadInput(f"Expected a PyMC model, got {type(model).__name__}.")
    if not model.free_RVs:
        raise BadInput("The model has no free variables, so there is nothing to infer.")
    model = from_dims.as_plain(model)
    data = ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs])
    batched = any(op_name(x) == "MinibatchOp" for x in data)
    model = rebuilt(model, remove_minibatched_nodes) if batched else model
    # PyMC's own samplers fail on labels that are tuples, as a MultiIndex has, so a copy gets their text.
    if nested := [dim for dim, own in model.coords.items() if own and isinstance(own[0], tuple)]:
        model = rebuilt(model)
        model.coords.update({dim: tuple(map(str, model.coords[dim])) for dim in nested})
    return model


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
                supports[rv] = read_support(rv, model.rvs_to_transforms.get(rv), known, unconstrained)
                known[rv] = supports[rv].value
        factors = {}
        for rv in ordered:
            name = rv.name
            factors[rv] = _read_factor(rv, "observed" if rv in observed else "latent", basic, known)
        potentials = []
        for potential in model.potentials:
            name = potential.name
            logp = lower([potential], known)[0]
            if isinstance(known[potential], Ragged):  # only its sum has a fixed shape
                potential = potential.sum()
                logp = lower([potential], known)[0]
            logp = with_sound_normalisers(logp, truncated=False)
            potentials.append(Factor(name, "potential", "Potential", logp, source=Source(potential)))
    except Exception as error:  # a density is built by code of PyMC's, or of the user's, which may raise anything
        raise Unreadable(f"The density of {name} cannot be read: {error}") from error
    latents = {}
    for rv, support in supports.items():
        latents[rv.name] = Latent(
            **vars(support),
            name=rv.name,
            prior=factors[rv],
            has_atoms=hidden.has_atoms(rv, basic),
            improper=hidden.is_improper(rv, basic),
            handmade=hidden.is_handmade(rv, basic),
        )
    data = {rv: model.rvs_to_values[rv] for rv in ordered if rv in observed}
    return Graph(latents, [*factors.values(), *potentials], {x.name: x for x in model.deterministics}, known, data)


def _read_factor(rv: Any, role: str, basic: set[Any], known: Known) -> Factor:
    value, source = known[rv], rv
    if family_of(rv.owner.op) == "MinibatchRandomVariable":
        totals = lower(rv.owner.inputs[1:], known)
        if all(total is None or total.equals(length) for total, length in zip(totals, value.shape)):
            source = rv.owner.inputs[0]
    node, family = source.owner, family_of(source.owner.op)

    def factor(logp: Expr, source: Source, params: tuple[Expr, ...] = ()) -> Factor:
        logp = with_sound_normalisers(logp, truncated=family.startswith("Truncated"))
        return Factor(rv.name, role, family, logp, value, params, node.op, source, rv)

    if squares := as_squares(source, family, value, known):
        return factor(squares, source=_compound_logp(source, rv, basic))
    if type(node.op).__module__.startswith(("pytensor.", "pymc.")) and isinstance(node.op, RandomVariable):
        params = lower(node.op.dist_params(node), known)
        if family == "Interpolated":  # its density is built from the numbers themselves
            stand_in, numbers = rv.type(), [as_tensor(x.detail) for x in params]
            logp = _logprob(node.op, (stand_in,), *node.inputs[:2], *numbers)
            return factor(lower([logp], {stand_in: value})[0], source=Source(logp, {stand_in: rv}))
        if not family.startswith("CustomDist") and all(isinstance(x, Expr) for x in params):  # not a sparse matrix
            inputs, logp = _template(source)
            size = lower([node.inputs[1]], known)[0]
            return factor(
                lower([logp], dict(zip(inputs, [value, size, *params])))[0],
                params=tuple(params),
                source=Source(logp, dict(zip(inputs, [rv, *node.inputs[1:]]))),
            )
    found = _compound_logp(source, rv, basic)
    inner = {stand_in: known.get(x, value) for stand_in, x in found.inputs.items()}
    logp = lower([found.output], inner)[0]
    known |= {x: read for x, read in inner.items() if isinstance(x, SharedVariable) and x not in known}
    if family == "ZeroSumNormal" and role == "latent" and logp.op == "check":
        logp = logp.args[0]  # the link keeps the sums at zero
    return factor(logp, source=found)


def _template(rv: Any) -> tuple[list[Any], Any]:
    """PyMC's log density for this kind of variable, over stand-in inputs. Building one takes milliseconds."""
    node = rv.owner
    key = (node.op, rv.type, *(x.type for x in node.inputs[1:]))
    if key not in _templates:
        value, inputs = rv.type(), [x.type() for x in node.inputs]
        _templates[key] = [value, *inputs[1:]], _logprob(node.op, (value,), *inputs)
    return _templates[key]


def _compound_logp(rv: Any, named: Any, basic: set[Any]) -> Source:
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
    own = {value: x if x in basic else named for value, x in zip(values, twins)}
    return Source(logp, {stand_in: x for x, stand_in in parents.items()} | own)
