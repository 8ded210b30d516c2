"""The numbers behind the figures of a posterior: each scalar's marginal and prior, and predictions."""

import contextlib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.distributions.transforms import Chain, Ordered
from pytensor.graph.traversal import ancestors

from answerkey.inference.checking import Comparison
from answerkey.inference.common.arrays import Array, Shape, how_many, numerics
from answerkey.inference.common.trees import with_predictions
from answerkey.inference.errors import Unreadable
from answerkey.inference.grade.verdict import Grade
from answerkey.inference.graph.dimensions import require_whole_laws
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.answer import Posterior, solution_of
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.query.names import Names, leaves_of
from answerkey.inference.query.quantities import resolve

MOST_PREDICTED = 20_000  # data values
_PREDICTIONS = 25  # data sets from each of four chains
_LEVELS = np.array([0.002, 0.025, 0.25, 0.75, 0.975, 0.998])  # a panel spans the outer two
_REACH = 6  # but no more than so many interquartile ranges, or a heavy tail would squash the rest
_BINS, _POINTS, MOST_STATES = 44, 200, 24
_MISSED = 0.1  # of the mass, which a curve may lose or gain between its points
_SEEN = 0.01  # the share of a fit's draws that must fall in a panel for it to be drawn
_PRIOR_DRAWS = 100, 3000  # the range of their count
_TRUE_DRAWS = 2000, 24_000  # the same, for a derived quantity
# By family: the place of the parameter that people ask for, and its name.
_ASKED_FOR = {
    "Bernoulli": (0, "chance"),
    "Binomial": (1, "chance"),
    "Categorical": (0, "chances"),
    "Poisson": (0, "rate"),
}
_LARGEST = 1000  # scalars in a variable whose prior density is evaluated whole


@dataclass(frozen=True)
class PlottedMarginal:
    """One scalar's probabilities at `edges` if it is `stated`, and otherwise its densities between them."""

    label: str
    stated: bool
    edges: Array
    truth: tuple[Array, Array] | None  # a curve
    prior: tuple[Array, Array] | None
    fits: dict[str, Array | None]  # None where the draws all but miss the panel
    spans: dict[str | None, Array]  # the 95% interval of each fit, and under None of the truth
    beyond: dict[str, tuple[float, float]]  # the shares of each fit's draws that lie left and right of the panel


def place_of(label: str, names: Any) -> tuple[str, tuple[int, ...]]:
    """w[1,2] as ("w", (1, 2)). A variable's own name may hold brackets too."""
    name, _, index = label.rpartition("[")
    if label in names or name not in names:
        return label, ()
    return name, tuple(map(int, index.removesuffix("]").split(",")))


class Priors:
    """For a figure only. Each gives None where the declared prior is not in force, or has no shape to draw."""

    def __init__(self, model: Any, seed: int, shapes: Mapping[str, Shape]) -> None:
        self.model, self.seed, self.shapes = model, seed, shapes
        ordered = any(isinstance(x, Chain | Ordered) for x in model.rvs_to_transforms.values())
        self.as_declared = not (model.potentials or ordered)

    def curve(self, label: str, x: Array, edges: Array, stated: bool) -> tuple[Array, Array] | None:
        """The density at `x`, or else a histogram. States are shown with figures, which draws would not get right."""
        if (density := self._density(label, x)) is not None:
            return x, density
        name, index = place_of(label, self.model.named_vars)
        if stated or name not in self._drawn:
            return None
        return _curve(np.moveaxis(self._drawn[name], 0, -1)[index], edges, stated)

    def _density(self, label: str, x: Array) -> Array | None:
        """Of a scalar that depends on no other."""
        name, index = place_of(label, self.model.named_vars)
        rv, shape = self.model[name], self.shapes[name]
        plain = type(rv.owner.op).__module__.startswith("pytensor") and rv.owner.op.ndim_supp == 0
        if not (self.as_declared and plain) or math.prod(shape) > _LARGEST:
            return None
        if set(ancestors(rv.owner.inputs)) & set(self.model.basic_RVs):
            return None
        values = np.broadcast_to(x.reshape(-1, *[1] * rv.ndim), (len(x), *shape)).astype(rv.dtype)
        return np.asarray(np.exp(pm.logp(rv, values).eval(mode="FAST_COMPILE"))[:, *index])

    @cached_property
    def _drawn(self) -> dict[str, Array]:
        if not self.as_declared:
            return {}
        variables = self.model.free_RVs
        count = how_many(sum(map(math.prod, self.shapes.values())) * len(variables), *_PRIOR_DRAWS)
        try:
            drawn = pm.draw(variables, count, random_seed=self.seed, mode="FAST_COMPILE")
        except (NotImplementedError, ValueError):  # an improper prior; or a vague one, whose draws NumPy refuses
            return {}
        return {rv.name: values for rv, values in zip(variables, drawn)}


def worst_first(table: pd.DataFrame) -> pd.DataFrame:
    """A grade's rows, those that differ most first."""
    if "differs" not in table:
        return table.sort_values("r_hat", ascending=False, kind="stable")
    with numerics():
        size = np.fmax(table["mean_error"].abs(), np.abs(np.log(table["sd_ratio"]))).fillna(0)
    return table.iloc[np.lexsort([-size.to_numpy(), ~table["differs"].to_numpy(bool)])]


def worst_labels(grades: Collection[Grade], count: int) -> list[str]:
    """The scalars that each fit in turn gets wrong or leaves in doubt, and then the others in the model's order."""
    tables = (worst_first(grade.table) for grade in grades if grade.verdict != "agrees")
    turns = zip_longest(*(x.index[x["differs"]] if "differs" in x and x["differs"].any() else x.index for x in tables))
    rest = (label for grade in grades for label in grade.table.index[:count])
    chosen = [*(label for turn in islice(turns, count) for label in turn if label is not None), *rest]
    return list(dict.fromkeys(chosen))[:count]


def _most_disputed(grades: Collection[Grade], count: int) -> list[str]:
    """The scalars whose means, in sds, or whose log sds differ most between fits."""
    means, sds = (pd.concat([grade.table[column] for grade in grades], axis=1) for column in ("mean", "sd"))
    with numerics():
        widest = sds.max(axis=1)
        gaps = np.fmax((means.max(axis=1) - means.min(axis=1)) / widest, np.log(widest / sds.min(axis=1)))
    return list(gaps.sort_values(ascending=False, kind="stable").index[:count])


def draws_of(grade: Grade, label: str) -> Array:
    """As (chain, draw)."""
    return np.asarray(grade.draws[:, :, grade.table.index.get_loc(label)])


def free_labels(truth: Posterior) -> list[str]:
    return solution_of(truth).labels


def is_whole(values: Array) -> bool:
    return bool(len(values) and (values == np.round(values)).all())


def _window(quantiles: Array, draws: Iterable[Array]) -> tuple[float, float]:
    """The bulk of a distribution, stretched by up to its own width towards the 95% interval of each fit nearby."""
    low, _, left, right, _, high = quantiles
    if right > left:
        low, high = max(low, left - _REACH * (right - left)), min(high, right + _REACH * (right - left))
    least, most = low - (high - low), high + (high - low)
    near = [np.quantile(x, _LEVELS[[1, -2]]).clip(least, most) for x in draws if len(x) and least < np.median(x) < most]
    return np.min([low, *np.ravel(near)]), np.max([high, *np.ravel(near)])


def _histogram(values: Array, edges: Array, stated: bool) -> Array | None:
    counts = (values == edges[:, None]).sum(axis=1) if stated else np.histogram(values, edges)[0]
    if counts.sum() <= _SEEN * len(values):
        return None
    return np.asarray(counts / len(values) / (1 if stated else np.diff(edges)))


def _curve(values: Array | None, edges: Array, stated: bool) -> tuple[Array, Array] | None:
    histogram = None if values is None else _histogram(values, edges, stated)
    return None if histogram is None else (edges if stated else (edges[1:] + edges[:-1]) / 2, histogram)


def _edges(low: float, high: float, whole: bool) -> tuple[Array, bool]:
    """And whether they are states."""
    if whole and high - low < MOST_STATES:
        return np.arange(np.floor(low), np.ceil(high) + 1), True
    if whole:  # each bin must hold as many whole numbers as the next
        step = np.ceil((high - low) / (2 * _BINS))
        return np.arange(np.floor(low), high + step + 1, step) - 0.5, False
    return np.linspace(low - (high - low) / 12, high + (high - low) / 12, _BINS + 1), False


def _true_curve(solution: Distribution, scalar: Array, edges: Array, stated: bool) -> tuple[Array, Array]:
    """The density at many points; or in the draws' own bins, if it is discrete or too sharp for the points."""

    def at(function: str, x: Array) -> Array:
        return solution.evaluate(function, x[:, None], scalar)[:, 0]

    if stated:
        return edges, at("pdf", edges)
    whole, middles = solution.discrete[scalar[0]], (edges[1:] + edges[:-1]) / 2
    if not whole:
        x = np.linspace(edges[0], edges[-1], _POINTS)
        density = at("pdf", x)
        if abs(np.trapezoid(density, x) - np.ptp(at("cdf", edges[[0, -1]]))) < _MISSED:
            return x, density
    densities = np.diff(at("cdf", np.floor(edges) if whole else edges)) / np.diff(edges)
    return np.floor(middles) if whole else middles, densities


def _true_draws(grades: Iterable[Grade], truth: Posterior | None, label: str) -> Array | None:
    for grade in grades:
        if grade.truth_draws is not None:
            draws = grade.truth_draws[:, grade.table.index.get_loc(label)]
            return np.asarray(draws[np.isfinite(draws)])
    if truth is None:
        return None
    solution = solution_of(truth)
    pool = solution.replicated(how_many(solution.size, *_TRUE_DRAWS), np.random.default_rng(1), whole_pool=True)
    draws = resolve(label, Names.of(solution))[0].at(leaves_of(solution, pool.values))
    return np.asarray(draws[np.isfinite(draws)])


def marginal(
    label: str, grades: Mapping[str, Grade], truth: Posterior | None, priors: Priors | None
) -> PlottedMarginal | None:
    """None for a scalar with nothing to draw: one that is fixed, or never finite."""
    having = {name: grade for name, grade in grades.items() if label in grade.table.index}
    draws = {name: (x := draws_of(grade, label))[np.isfinite(x)] for name, grade in having.items()}
    solution = solution_of(truth) if truth and label in free_labels(truth) else None
    sampled = None if solution else _true_draws(having.values(), truth, label)
    if solution:
        scalar = np.array([solution.labels.index(label)])
        ends = solution.evaluate("quantile", _LEVELS[:, None], scalar)[:, 0]
        whole = solution.discrete[scalar[0]]
    else:  # a Deterministic, or no truth
        values = np.concatenate([np.empty(0), *draws.values()]) if sampled is None else sampled
        if not len(values):
            return None
        ends, whole = np.quantile(values, _LEVELS), is_whole(values)
    low, high = _window(ends, draws.values())
    if whole and low >= 0 and high <= 1:
        low, high = 0, 1
    if not (np.isfinite(high - low) and (whole or high - low > _POINTS * np.spacing(max(abs(low), abs(high))))):
        return None
    edges, stated = _edges(low, high, whole)
    curve = _true_curve(solution, scalar, edges, stated) if solution else _curve(sampled, edges, stated)
    prior = priors.curve(label, curve[0], edges, stated) if priors and solution and curve else None
    spans: dict[str | None, Array] = {name: np.quantile(x, _LEVELS[[1, -2]]) for name, x in draws.items() if len(x)}
    spans |= {None: ends[[1, -2]]} if curve else {}
    fits = {name: _histogram(x, edges, stated) for name, x in draws.items()}
    beyond = {name: ((x < edges[0]).mean(), (x > edges[-1]).mean()) for name, x in draws.items() if len(x)}
    return PlottedMarginal(label, stated, edges, curve, prior, fits, spans, beyond)


def labels_in(result: Comparison) -> list[str]:
    """The scalars that could have a panel: those graded, or with no fits the free ones."""
    graded = [label for grade in result.grades.values() for label in grade.table.index]
    return list(dict.fromkeys(graded)) or (free_labels(result.reference) if result.reference else [])


def marginals(result: Comparison, count: int, otherwise: Sequence[str] | None = None) -> list[PlottedMarginal]:
    """The worst-graded scalars, worst first; with no truth, those on which the fits part.

    With no fits they are the first of `otherwise`, which are by default the free ones.
    """
    truth, grades = result.reference, result.grades.values()
    chosen = worst_labels(grades, count) if truth or len(grades) < 2 else _most_disputed(grades, count)
    chosen = chosen or list(labels_in(result) if otherwise is None else otherwise)[:count]
    priors = Priors(result.model, result.seed, solution_of(truth).shapes) if truth and result.model else None
    return [found for label in chosen if (found := marginal(label, result.grades, truth, priors))]


def readable(truth: Posterior) -> set[str]:
    """The variables that people read, which are not always those that were sampled."""
    names = Names.of(solution_of(truth))
    return {place_of(x, names.known)[0] for x in names.readable(solution_of(truth).shapes)}


def parameters(truth: Posterior) -> dict[str, tuple[str, str]]:
    """Each Deterministic that is an observed variable's chance or rate, with that word and that variable."""
    solution, found = solution_of(truth), {}
    graph, draws = solution.natural, solution.variables(solution.flat_draws(4, np.random.default_rng(1)))
    assert graph is not None  # a prediction has a model
    for factor in (x for x in graph.factors if x.role == "observed" and x.family in _ASKED_FOR and x.params):
        place, word = _ASKED_FOR[factor.family]
        for name in graph.deterministics:
            with contextlib.suppress(Unreadable), numerics():
                one, other = Program([factor.params[place], graph.deterministic(name)]).over(draws, 4)
                if one.size == other.size and np.allclose(one.ravel(), other.ravel(), atol=0):
                    found[name] = word, factor.name
    return found


def binary(truth: Posterior) -> set[str]:
    """The variables that are a yes or a no."""
    return {rv.name for rv in truth.model.basic_RVs if isinstance(rv.owner.op, pm.Bernoulli)}


def history(model: Any, name: str, along: str) -> tuple[Array, Array] | None:
    """The data of an observed vector, against a dimension's labels or a pm.Data."""
    data = {x.name: x.get_value() for x in model.data_vars}
    x = pd.Index(np.ravel(data.get(along, model.coords.get(along) or ()))).to_numpy()
    if (rv := model.named_vars.get(name)) not in model.observed_RVs:
        return None
    y = model.rvs_to_values[rv].eval(mode="FAST_COMPILE")
    return (x, y) if x.shape == y.shape else None


def predictions(result: Comparison) -> xr.DataTree | None:
    """New data given 100 draws of the truth, or else of a fit. None where there are no data.

    Raises ValueError if there are too many. PyMC raises NotImplementedError for a distribution with no way to draw,
    and NumPy ValueError for a wild parameter.
    """
    model: Any = result.model
    data = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    if not (size := sum(np.size(x.eval(mode="FAST_COMPILE")) for x in data)):
        return None
    if size > MOST_PREDICTED:
        raise ValueError(f"it has {size:,} data values, and this check takes up to {MOST_PREDICTED:,}.")
    sources = [result.reference.sample(_PREDICTIONS, 4, result.seed)] if result.reference else result.fits.values()
    for source in sources:
        if all(rv.name in source["posterior"] for rv in model.free_RVs):
            step = max(1, source["posterior"].sizes["draw"] // _PREDICTIONS)
            require_whole_laws(model)
            return with_predictions(source.isel(draw=slice(None, None, step)), model, result.seed)
    return None


def predictive(posterior: Posterior, name: str, design: Array) -> tuple[Array, Array]:
    """The posterior mean and sd of design @ variable, with no noise added.

    Parameters
    ----------
    posterior : Posterior
        A truth.
    name : str
        A free variable.
    design : numpy.ndarray
        A row for each prediction, and a column for each scalar of the variable.

    Returns
    -------
    mean, sd : numpy.ndarray
        One value for each row.

    Examples
    --------
    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 1)
    ...     y = pm.Normal("y", mu, 1, observed=[1.0, 2.0, 3.0])
    >>> import numpy as np
    >>> from answerkey.inference.curves import predictive
    >>> mean, sd = predictive(ak.exact(model), "mu", np.array([[1.0], [2.0]]))  # mu is N(1.5, 0.5²)
    >>> mean.round(6).tolist(), sd.round(6).tolist()
    ([1.5, 3.0], [0.5, 1.0])
    """
    solution = solution_of(posterior)
    return solution.project(solution.positions[name], design)
