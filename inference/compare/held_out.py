"""The data of a model as units that can be left out: their log likelihoods, and the model without some of them.

A row is one element of a likelihood's log density. A unit is a row, or all the rows that share a label. Going
forwards in time, the units are in order, and each is left out together with all later ones.
"""

import numbers
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from answerkey.inference.common.arrays import Array, labels
from answerkey.inference.compare.joint import by_element, is_joint, with_elements
from answerkey.inference.compare.labels import IMPUTED, data_of, groups_of, order_in_time, why_unordered
from answerkey.inference.compare.provenance import alike, arrays_in, is_scaled, may_hold_data, pointwise, second_use
from answerkey.inference.errors import BadInput, Unreadable, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.copies import view
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.flat import to_leaves
from answerkey.inference.graph.model import Factor, Graph, broadcast_warnings, keeps_a_fixed_share, with_ancestors
from answerkey.inference.graph.ops import SERIES
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.solve.problem import read_graph

MOST_UNITS = 10_000  # each has a number at each of thousands of draws


class StillRead(BadInput):
    """A datum would still enter the model once its own term was dropped."""


@dataclass(frozen=True)
class HeldOut:
    model: Any
    graph: Graph
    factors: list[Factor]  # whose rows, laid end to end, are the data
    units: Array  # of each row; −1 for one that is never left out
    index: pd.Index  # of the units
    joint: Factor | None = None  # the one observed vector, if the rows are its elements
    after: int | None = None  # going forwards in time: how many units come before those of the index

    @classmethod
    def of(
        cls,
        model: Any,
        by: Any = None,
        var_name: str | None = None,
        likelihood: Collection[str] = (),
        after: int | None = None,
    ) -> "HeldOut":
        graph = read_graph(model)
        if broadcast := broadcast_warnings(graph):
            raise BadInput(broadcast[0])
        data = cls.by_row(model, graph, _chosen(graph, var_name, likelihood))
        try:
            if by is not None:
                units, names = groups_of(by, model, data.graph, data.factors)
                index = pd.Index(names, name="group", tupleize_cols=False).infer_objects()
                data = replace(data, units=units, index=index)
            return data if after is None else data._forwards(after, by, likelihood)
        except Unreadable as error:
            raise BadInput(f"The rows cannot be followed: {error}. Give `by` as a dict, by likelihood.") from error

    @classmethod
    def by_row(cls, model: Any, graph: Graph, factors: list[Factor]) -> "HeldOut":
        joint = factors[0] if len(factors) == 1 and is_joint(graph, factors[0]) else None
        if joint:
            graph, elements = by_element(graph, joint)
            factors = [elements]
        index = pd.Index([x for factor in factors for x in labels(factor.name, factor.logp.shape)], name="datum")
        return cls(model, graph, factors, np.arange(len(index)), index, joint)

    def _forwards(self, after: int, by: Any, likelihood: Collection[str]) -> "HeldOut":
        """Raises BadInput unless the units' order in time is known, and no other data tell of their future."""
        graph, count = self.graph, len(self.index)
        if by is None and not self.joint and (count < 2 or any(x.family in SERIES for x in self.factors)):
            raise BadInput("A whole series is one datum here, and has no past. Write it as a regression on its lags.")
        if not isinstance(after, numbers.Integral) or isinstance(after, bool) or not 0 <= after <= count - 2:
            raise BadInput(f"`after` is a position from 0 to {count - 2:,}, so that two are predicted; got {after!r}.")
        if by is None and (reason := why_unordered(self.model, graph, self.factors)):
            raise BadInput(f"The order in time is not known: {reason}. Give each datum's time as `by`.")
        order = np.arange(count) if by is None else order_in_time(by, self.model, self.index)
        unknowns = with_ancestors(graph.latents, frozenset[str]().union(*(x.logp.leaves for x in self.factors)))
        for other in (x for x in _chosen(graph, None, likelihood) if x not in self.factors):
            shared = unknowns.keys() & with_ancestors(graph.latents, other.logp.leaves)
            if shared and (other.value or other.logp).size > 1:
                raise BadInput(f"The later data of {other.name} would stay in. Give `by` in place of `var_name`.")
        units = np.maximum(np.argsort(order)[self.units] - after, -1)
        if scaled := [x.name for x, own in self._by_factor(units).items() if is_scaled(graph, x, own)]:
            raise BadInput(
                f"{listing(scaled)} seems to be centred or scaled by a statistic that reads later data. Observe it as "
                "it was measured, or scale it by the data before `after`."
            )
        return replace(self, units=units, index=self.index[order[after:]], after=int(after))

    @property
    def has_terms(self) -> bool:
        """Whether leaving a unit out takes just its `totals` from the log density, as reweighting needs."""
        return self.after is None and (not self.joint or (self._is_by_row and bool(self.rows.leaves)))

    def shown(self) -> pd.DataFrame:
        """Each unit's data. A group has its number of rows, and the columns in which no group's rows differ."""
        rows = pd.concat([data_of(self.model, self.graph, x) for x in self.factors], ignore_index=True)[self.units >= 0]
        if self.index.name == "group":
            groups = rows.groupby(self.units[self.units >= 0])
            rows = groups.first().loc[:, (groups.nunique() <= 1).all()].assign(rows=groups.size())
        return rows.set_axis(self.index)

    @property
    def _is_by_row(self) -> bool:
        return np.array_equal(self.units, np.arange(len(self.units)))

    def _by_factor(self, of_rows: Array) -> dict[Factor, Array]:
        return dict(zip(self.factors, np.split(of_rows, np.cumsum([x.logp.size for x in self.factors])[:-1])))

    @property
    def units_of_values(self) -> Array:
        """A row may hold several values, as an observed vector does."""
        parts = self._by_factor(self.units).items()
        return np.hstack([own.repeat(max((x.value or x.logp).size // len(own), 1)) for x, own in parts])

    def is_by_row_of(self, name: str) -> bool:
        """Whether the units are the rows of this one variable, in their order."""
        return [x.name for x in self.factors] == [name] and self._is_by_row

    def name(self, unit: int) -> str:
        return f"group {self.index[unit]}" if self.index.name == "group" else str(self.index[unit])

    def some(self, count: int) -> str:
        """So many of the units, in words."""
        whole = f"{len(self.index):,} {'groups' if self.index.name == 'group' else 'data'}"
        return f"all {whole}" if count == len(self.index) else f"{count:,} of the {whole}"

    def require_separable(self) -> None:
        """Raises BadInput unless leaving a unit out is the same as dropping its terms."""
        names, model = listing(x.name for x in self.factors), self.model
        parents = set(ancestors([*model.potentials, *(x for rv in model.basic_RVs for x in rv.owner.inputs)]))
        for factor in self.factors:
            if factor.rv in parents:
                raise BadInput(
                    f"Another part of the model depends on the data {factor.name}, so none of it can be left out. "
                    "Choose another observed variable with var_name."
                )
            if factor.family == "PartialObserved" or (factor.value is not None and factor.value.leaves):
                raise BadInput(f"The density of {factor.name} involves missing values, so it has no rows of its own.")
            if (
                factor.role == "potential"
                and factor.logp.size == 1
                and any(x.op == "sum" for x in ex.walk([factor.logp]))
            ):
                raise BadInput(f"The Potential {factor.name} is a sum. Leave it unsummed, with a term for each datum.")
        flat = [x.name for x in self.factors if x.name in self.graph.improper_data]
        if flat and (self.after == 0 or not self.joint):
            raise BadInput(f"{listing(flat)} has a flat part, such as its start, which has no predictive density.")
        cut = [name for name, x in self.graph.latents.items() if x.constrained and not keeps_a_fixed_share(x)]
        bounded = [name for name in cut if not self.graph.latents[name].ordered]
        if bounded and (self.after is not None or self.index.name == "group"):
            raise BadInput(
                f"The bounds on {listing(bounded)} may be censored data, which would stay in with their group or time "
                "left out. Write data with pm.Censored, or a prior with pm.Truncated."
            )
        if len(self.index) < 2:
            raise BadInput(
                f"There must be at least two data or groups to leave out in turn, and {names} gives {len(self.index)}. "
                "A vector counts as one datum, unless it is an MvNormal, an MvStudentT or one of PyMC's time series."
            )
        if len(self.index) > MOST_UNITS:
            raise BadInput(
                f"Up to {MOST_UNITS:,} data or groups can be left out in turn, not {len(self.index):,}. "
                "Put the data in folds with `by`."
            )
        if reason := self.why_still_read():
            raise StillRead(reason)

    def why_still_read(self) -> str | None:
        """How a unit would still inform the model once its own terms are dropped, if it would."""
        try:
            both = second_use(self.graph, self._by_factor(self.units), forwards=self.after is not None)
        except Unreadable as error:
            return f"The data may enter the model twice, and cannot be followed through it: {error}."
        if both is None:
            return None
        data, reader = both
        if len(arrays_in(self.graph, data, of_value=True)) > 1:
            return (
                f"{data.name} is worked out from several arrays, and one of them also enters "
                f"{'its other rows' if reader is data else reader.name}, so dropping a term may not leave its datum "
                f"out. If that array is only a covariate, work {data.name} out beforehand, and observe the numbers."
            )
        if reader.role == "latent":
            place, advice = f"the prior of {reader.name}", "If that prior is meant to stay fixed, write it in numbers."
        elif reader.name == data.name and self.after is not None:
            place, advice = "its earlier rows", "Put the rows in order of time, and let each read only its past."
        elif reader.name == data.name:
            place = "its other rows, as a lag does"
            advice = "Each datum can be predicted from its past, with `after`; or whole series left out, with `by`."
        else:
            place, advice = reader.name, "Leave out whole rows with `by`, or choose other data with `var_name`."
        return f"A datum of {data.name} also enters {place}, so dropping its term would not leave it out. {advice}"

    def undeclared(self, likelihood: Collection[str], as_prior: Collection[str]) -> list[str]:
        """The Potentials that count as prior unasked. Raises BadInput if any of them may be a likelihood."""
        others = [x for x in self.graph.potentials if x.name not in (*likelihood, *as_prior)]
        if doubtful := [x.name for x in others if may_hold_data(self.model, self.graph, x)]:
            raise BadInput(
                f"The Potential {listing(doubtful)} reads data or an array of constants, so it may be likelihood or "
                "prior. Name it in `likelihood` or in `as_prior`."
            )
        return [x.name for x in others]

    @cached_property
    def rows(self) -> Expr:
        parts = [pointwise(x.logp) for x in self.factors]
        return ex.take(parts, np.arange(len(self.units)))

    @cached_property
    def totals(self) -> Expr:
        """Each unit's log likelihood."""
        if self._is_by_row:
            return self.rows
        return ex.scatter(self.rows, ex.constant(self.units), (len(self.index),))

    def twins(self) -> Array:
        """For each unit, the first with the same likelihood, as two heads have. Either leaves the same model."""
        if self.joint:
            return np.arange(len(self.index))
        kinds, first = alike(self.rows), dict[bytes, int]()
        each = np.split(kinds[np.lexsort([kinds, self.units])], np.cumsum(np.bincount(self.units))[:-1])
        return np.array([first.setdefault(x.tobytes(), i) for i, x in enumerate(each)])

    def leaves(self, solution: Distribution, values: Array) -> dict[str, Array]:
        return to_leaves(self.graph.latents, solution.variables(values))

    def log_likelihood(self, leaves: Mapping[str, Array]) -> Array:
        """As (draw, unit)."""
        return Program([self.totals]).over(leaves, len(next(iter(leaves.values()))))[0]

    def without(self, out: Array) -> Any:
        """The model without the rows that `out` marks. It shares its variables with this one, and is only to be read.

        A plain distribution stays one, so that the solver can still see what is Gaussian or conjugate.
        """
        model = self.model
        changed = {x: np.flatnonzero(~own) for x, own in self._by_factor(out).items() if own.any()}
        gone = {x.name for x in (*changed, *model.deterministics)}
        twin = view(
            model,
            named_vars={name: x for name, x in model.named_vars.items() if name not in gone},
            named_vars_to_dims={name: x for name, x in model.named_vars_to_dims.items() if name not in gone},
            observed_RVs=[x for x in model.observed_RVs if x.name not in gone],
            potentials=[x for x in model.potentials if x.name not in gone],
            deterministics=[],
            rvs_to_values={x: value for x, value in model.rvs_to_values.items() if x.name not in gone},
            rvs_to_transforms={x: own for x, own in model.rvs_to_transforms.items() if x.name not in gone},
        )
        for factor, kept in changed.items():
            if not len(kept):
                continue
            if self.joint:
                new, data = with_elements(twin, self.joint, kept)
            elif factor.params and factor.rv.owner.op is factor.op:
                new, data = _with_rows(factor, kept)
            else:
                new, data = _log_density(factor).ravel()[kept], None
            if data is None:
                twin.potentials.append(new)
            else:
                twin.observed_RVs.append(new)
                twin.rvs_to_values[new], twin.rvs_to_transforms[new] = data, None
            new.name, twin.named_vars[factor.name] = factor.name, new
        return twin


def declared(likelihood: Any, as_prior: Any, models: Collection[Any]) -> tuple[list[str], list[str]]:
    """The names of the Potentials that are likelihood, and of those that are prior. Each may be one name."""
    likelihood, as_prior = _names_in(likelihood, "likelihood"), _names_in(as_prior, "as_prior")
    potentials = list(dict.fromkeys(x.name for model in models for x in model.potentials))
    if unknown := [name for name in likelihood + as_prior if name not in potentials]:
        raise BadInput(f"{listing(unknown)} is not a Potential; there are {listing(potentials) or 'none'}.")
    if both := [name for name in likelihood if name in as_prior]:
        raise BadInput(f"{listing(both)} is named in both `likelihood` and `as_prior`.")
    return likelihood, as_prior


def _names_in(given: Any, argument: str) -> list[str]:
    names = list(given) if isinstance(given, Collection) and not isinstance(given, str) else [given]
    if not all(isinstance(x, str) for x in names):
        raise BadInput(f"`{argument}` takes the names of Potentials; got {given!r}.")
    return names


def _chosen(graph: Graph, var_name: str | None, likelihood: Collection[str]) -> list[Factor]:
    potentials = [x.name for x in graph.potentials]
    found = [x for x in graph.factors if (x.role == "observed" or x.name in likelihood) and x.logp.size]
    if not found:
        advice = f" If the Potential {listing(potentials)} is a likelihood, name it in `likelihood`."
        raise BadInput(f"The model has no observed data.{advice if potentials else ''}")
    for x in (x for x in found if x.family == "MinibatchRandomVariable"):
        sizes = zip(x.rv.owner.inputs[1:], graph.known[x.rv].shape or (1,))
        if any(total.eval(mode="FAST_COMPILE") != n for total, n in sizes if isinstance(total, pt.TensorVariable)):
            raise BadInput(f"total_size scales the terms of {x.name}, so they are not densities. Take it away.")
    if var_name is None:
        return found
    if not (named := [x for x in found if x.name in (var_name, f"{var_name}{IMPUTED}")][:1]):
        raise BadInput(f"{var_name} is not among the model's data, which are {listing(x.name for x in found)}.")
    return named


def _with_rows(factor: Factor, kept: Array) -> tuple[Any, Any]:
    """A random variable of the same family for some of the rows, and their data."""
    assert factor.value is not None
    node, batch = factor.rv.owner, factor.logp.shape

    def chosen(shape: tuple[int, ...], core: int) -> Array:
        """Positions in a flattened array whose last `core` axes belong to one row."""
        own = shape[len(shape) - core :]
        places = np.broadcast_to(ex.positions(shape), (*batch, *own)).reshape(-1, *own)
        return places[:1] if np.prod(shape) == np.prod(own) else places[kept]

    given = zip(node.op.dist_params(node), factor.params, node.op.ndims_params)
    params = [x.ravel()[chosen(read.shape, core)] for x, read, core in given]
    data = factor.value.detail.ravel()[chosen(factor.value.shape, node.op.ndim_supp)]
    data = np.broadcast_to(data, (len(kept), *data.shape[1:])).astype(factor.rv.dtype)
    return node.op.make_node(node.inputs[0], (len(kept),), *params).outputs[factor.rv.index], pt.as_tensor(data)


def _log_density(factor: Factor) -> Any:
    """PyMC's own, as a graph of the model's variables."""
    assert factor.source is not None
    inputs = dict(factor.source.inputs)
    for stand_in, x in inputs.items():
        if x is factor.rv and factor.value is not None:
            inputs[stand_in] = pt.as_tensor(factor.value.detail.astype(x.dtype))
    return graph_replace(factor.source.output, inputs, strict=False)
