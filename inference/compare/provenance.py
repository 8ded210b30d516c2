"""Where the model's arrays flow: from which of the user's rows each term comes, and where else its datum enters.

Leaving out drops a datum's own term, which is right only if no other term reads it. An array in the graph is followed
exactly, by lowering the densities again with a leaf in its place. A copy that was made outside the graph, as a lag in
NumPy is, can be known only by its values.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import walk
from pytensor.tensor.basic import Nonzero
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from pytensor.tensor.type import DenseTensorType
from scipy import sparse, stats

from answerkey.inference.common.arrays import Array, Matrix
from answerkey.inference.common.budget import tick
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph import support
from answerkey.inference.graph.ancestral import prior_draws
from answerkey.inference.graph.dependence import patterns
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.lower import Known, lower
from answerkey.inference.graph.model import Factor, Graph
from answerkey.inference.graph.opaque import carrying_on, is_foreign
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.terms import split

TRACED = " traced"  # the leaf that stands for an array
_PROBED = 32  # data of a custom distribution, that are changed in turn to see which terms move
_POINTS = 4  # of the prior at which that is done, since the density may be zero at some
_SEARCHED = 200  # rows in which a shifted copy is sought; it may be shifted by up to half of them
_MOST_COLUMNS = 100  # of an array, that are searched; each takes some milliseconds
_FEWEST = 5  # rows; in fewer, no copy can be told from chance
_CHANCE = 1e-5  # of as many matches at one shift; there are up to 200 shifts, but the chance is overstated
_LEAST_SHARE = 1 / 3  # of the rows, that must match: in a panel, the first of each series does not
_SAME = 1e-6  # of the range of the values, so that a copy in single precision matches
_MOST_LOG_RANGE = 7  # of data that may be logs; over a wider one the smallest, as levels, would all match each other
_FINE = 0.1  # the chance of a match, below which the data are not a few levels that come in runs
_FEWEST_EXACT = 8  # distinct numbers of many digits that two columns cannot share by chance

type Pairs = tuple[Array, Array]  # data, and the terms that read them


def pointwise(logp: Expr) -> Expr:
    """The same log density, except that an invalid parameter rules out its own rows, where PyMC's rules out all."""
    new: dict[Expr, Expr] = {}
    for x in ex.walk([logp]):
        args = [new[arg] for arg in x.args]
        if x.op != "check":
            new[x] = x if all(a is b for a, b in zip(args, x.args)) else ex.make(x.op, args, x.shape, x.kind, x.detail)
            continue
        new[x] = args[0]
        for term in split("", ex.check(ex.constant(0.0), args[1])):
            if term.expr.leaves:
                new[x] = apply("switch", _by_row(term.expr.args[0], x.shape), new[x], -np.inf)
    return new[logp]


def _by_row(condition: Expr, shape: tuple[int, ...]) -> Expr:
    """A condition that broadcasts to the rows. Axes beyond theirs are those of a parameter, such as a simplex."""
    own = ex.reduce("all", condition, range(len(shape), len(condition.shape))) if condition.shape else condition
    fits = all(a in (1, b) for a, b in zip(own.shape[::-1], shape[::-1]))
    return own if fits else ex.reduce("all", own)


def alike(logp: Expr) -> Array:
    """A number for each element. Those with the same number are provably the same function of the leaves."""
    found: dict[Expr, Array] = {}
    for x in ex.walk([logp]):
        args = [found[arg] for arg in x.args]
        if x.op == "constant":
            own = np.unique(x.detail, return_inverse=True)[1]
        elif x.op == "take":
            own = np.concatenate([len(args) * arg.ravel() + i for i, arg in enumerate(args)])[x.detail]
        elif x.op == "reshape":
            own = args[0]
        elif x.elementwise:
            own = np.zeros(x.shape, int)
            for arg in args:
                own = np.unique(own * (arg.max(initial=0) + 1) + arg, return_inverse=True)[1]
        else:
            own = ex.positions(x.shape)
        found[x] = np.reshape(own, x.shape)
    return found[logp]


def stored(array: Any) -> Array:
    return np.asarray(array.data if isinstance(array, Constant) else array.get_value(borrow=True))


def _is_array(root: Any) -> bool:
    return isinstance(root.type, DenseTensorType) and stored(root).size > 1


def _feeding(graph: Graph, outputs: Sequence[Any], *, indexes: bool = True) -> list[Any]:
    """All whose values, and not only shapes, go into the outputs, back to the model's random variables."""
    rvs = {x.rv for x in graph.factors}

    def inputs(x: Any) -> Sequence[Any]:
        if x.owner is None or x in rvs or isinstance(x.owner.op, Shape | Shape_i):
            return ()
        if not indexes and isinstance(x.owner.op, Subtensor | AdvancedSubtensor):
            return [x.owner.inputs[0]]
        return [*x.owner.inputs, *getattr(x.owner.op, "inner_outputs", ())]

    return list(walk(outputs, inputs))


def _outputs(graph: Graph, factor: Factor, of_value: bool) -> list[Any]:
    if of_value:
        return [graph.observed[factor.rv]] if factor.role == "observed" else []
    return [factor.source.output, *factor.source.inputs.values()] if factor.source else []


def arrays_in(graph: Graph, factor: Factor, *, of_value: bool) -> list[Any]:
    """The pm.Data and arrays of constants of which its observed value is made; or else those that its law reads."""
    feeding = _feeding(graph, _outputs(graph, factor, of_value), indexes=not of_value)
    return [x for x in feeding if isinstance(x, Constant | SharedVariable) and _is_array(x)]


def may_hold_data(model: Any, graph: Graph, potential: Factor) -> bool:
    """Whether it reads data or an array of constants, or runs code of the user's, in which either may be."""
    data = {*model.observed_RVs, *model.data_vars}
    feeding = _feeding(graph, _outputs(graph, potential, of_value=False))
    runs_code = any(x.owner and x not in model.free_RVs and is_foreign(x.owner.op) for x in feeding)
    return runs_code or not data.isdisjoint(feeding) or bool(arrays_in(graph, potential, of_value=False))


def reads(graph: Graph, factor: Factor, array: Any, *, of_value: bool, statistics: bool = False) -> Matrix:
    """Which elements of an array each term reads, in its observed value or else in its law.

    Masks stay as they are, and so do sums over rows, as in standardising, unless `statistics` are followed too.
    """
    outputs, values = _outputs(graph, factor, of_value), stored(array)
    feeding = _feeding(graph, outputs)
    if array not in feeding:
        return sparse.csr_array((factor.logp.size, values.size), dtype=bool)
    leaf, as_read = ex.leaf(TRACED, values.shape, ex.constant(values).kind), dict(graph.known)
    known: Known = {x.rv: graph.known[x.rv] for x in graph.factors if x.rv is not None}
    known[array] = leaf
    outer = set(walk(outputs, lambda x: x.owner.inputs if x.owner and x not in known else ()))
    if array not in outer:  # it is inside a loop or a distribution's own graph, where any term may read it
        return sparse.csr_array(np.ones((factor.logp.size, values.size), bool))
    for x in (x for x in feeding if x.owner and x in outer and x not in known):
        op, inputs = x.owner.op, x.owner.inputs
        if isinstance(op, AdvancedSubtensor):
            known |= {mask: lower([mask], as_read)[0] for mask in inputs[1:] if getattr(mask, "dtype", "") == "bool"}
        elif isinstance(op, Nonzero) or (isinstance(op, CAReduce) and not statistics):
            fixed = lower([x], as_read)[0] if _is_readable(x, factor) else None
            if fixed and not fixed.leaves and (isinstance(op, Nonzero) or fixed.size < factor.logp.size):
                known[x] = fixed
    if of_value:
        value = lower(outputs, known)[0]
        value = ex.reshape(value, factor.logp.shape) if value.size == factor.logp.size else value
        by_term = ex.reduce("sum", value, range(len(factor.logp.shape), len(value.shape)))
        return patterns([ex.broadcast(by_term, factor.logp.shape)], {leaf: 0}, leaf.size)[0]
    assert factor.source is not None
    known |= dict(zip(factor.source.inputs, lower(outputs[1:], known)))
    by_term = ex.broadcast(pointwise(lower(outputs[:1], known)[0]), factor.logp.shape)
    return patterns([by_term], {leaf: 0}, leaf.size)[0]


def traced(graph: Graph, factor: Factor) -> tuple[Expr, Expr]:
    """A leaf for its observed value, and its log density as a function of that."""
    assert factor.source is not None
    leaf = ex.leaf(TRACED, graph.known[factor.rv].shape, graph.known[factor.rv].kind)
    inputs = lower(list(factor.source.inputs.values()), {**graph.known, factor.rv: leaf})
    return leaf, lower([factor.source.output], dict(zip(factor.source.inputs, inputs)))[0]


def shuffles(graph: Graph, factors: Sequence[Factor]) -> list[list[int]]:
    """The orders into which the graph puts observed values, other than their own. Ties can hide these."""
    orders = []
    for factor in factors:
        for array in arrays_in(graph, factor, of_value=True):
            terms, places = reads(graph, factor, array, of_value=True).nonzero()
            if len(terms) == factor.logp.size and (np.diff(places) < 0).any():
                orders.append(places.tolist())
    return sorted(orders)


def is_scaled(graph: Graph, factor: Factor, units: Array) -> bool:
    """Whether its observed values went through a statistic of several units' data.

    In the graph, terms of those units then read the same last element. Outside it, only a mean of just zero shows that.
    """
    for array in arrays_in(graph, factor, of_value=True):
        last = _last_read(reads(graph, factor, array, of_value=True, statistics=True))
        if len(np.unique(np.c_[last, units][last >= 0], axis=0)) > len(np.unique(last[last >= 0])):
            return True
    values = factor.value.detail * 1.0 if factor.value else np.zeros(1)
    return bool((values != values.round(2)).any() and abs(values.mean()) < _SAME * values.std())


def _last_read(read: Matrix) -> Array:
    """By each term, or −1."""
    return np.asarray(read.multiply(np.arange(1, read.shape[1] + 1)).max(axis=1).toarray().ravel() - 1)


def _is_readable(variable: Any, factor: Factor) -> bool:
    """Whether it can be lowered without the stand-ins of a density."""
    assert factor.source is not None
    return factor.source.inputs.keys().isdisjoint(walk([variable], lambda x: x.owner.inputs if x.owner else ()))


def second_use(graph: Graph, units: Mapping[Factor, Array], *, forwards: bool) -> tuple[Factor, Factor] | None:
    """Some data, and a factor that would still read one of them once its unit is left out.

    Going `forwards`, all later units are left out with it, so those may read it. The unit −1 is never left out.
    """
    stays = np.greater if forwards else np.not_equal
    for data, own_units in units.items():
        for reader in graph.factors:
            kept_in = units.get(reader, np.full(reader.logp.size, -1))
            if data.role == "observed":  # a Potential that is likelihood may standardise its own data
                uses = _uses_of_observed(graph, data, reader, reader.role != "potential" or reader not in units)
            else:
                uses = _uses_of_potential(graph, data, reader)
            if any(stays(own_units[rows], kept_in[terms]).any() for rows, terms in uses):
                return data, reader
    return None


def _uses_of_observed(graph: Graph, data: Factor, reader: Factor, statistics: bool) -> Iterator[Pairs]:
    for array in arrays_in(graph, data, of_value=True):
        read = reads(graph, reader, array, of_value=False, statistics=statistics)
        if reader is not data:
            read = read + reads(graph, reader, array, of_value=True)
        if read.nnz:
            yield (reads(graph, data, array, of_value=True) @ read.T).nonzero()
    assert data.value is not None
    if reader is data and data.family.startswith("Custom") and data.value.shape == data.logp.shape:
        yield _uses_by_own_terms(graph, data)
    if data.value.size >= data.logp.size:
        for response in data.value.detail.reshape(data.logp.size, -1).T[:_MOST_COLUMNS]:
            yield from _uses_of_copies(graph, response, reader, statistics=statistics)
            if reader is not data and reader.role == "observed" and _is_parent(graph, reader):
                assert reader.value is not None
                pairs = _matches(response.astype(float), reader.value.detail.ravel().astype(float))
                yield from ((rows, at * reader.logp.size // reader.value.size) for rows, at in pairs)


def _uses_by_own_terms(graph: Graph, data: Factor) -> Pairs:
    """A user's density may read any of its data, as a series does. Its loop or its Op hides which, so that is tried."""
    (leaf, logp), values = traced(graph, data), graph.known[data.rv].detail.ravel()
    rows = np.unique(np.r_[np.linspace(0, leaf.size - 1, _PROBED), np.arange(_PROBED)[: leaf.size]].astype(int))
    tried = np.tile(values, (len(rows) + 1, 1))  # the last stays as it is
    tried[np.arange(len(rows)), rows] = np.where(values[rows] == values.max(), values.min(), values.max())
    points = prior_draws(graph.latents, support.windows(graph.latents), _POINTS, np.random.default_rng(0))
    leaves = {name: x[:, None] for name, x in points.items()} | {TRACED: tried.reshape(1, -1, *leaf.shape)}
    with carrying_on():
        terms = Program([ex.reshape(logp, (leaf.size,))])(leaves)[0]
    terms = np.where(np.isfinite(terms), terms, np.nan)
    which, moved = (np.abs(terms[:, :-1] - terms[:, -1:]) > _SAME * (1 + np.abs(terms[:, -1:]))).any(axis=0).nonzero()
    return rows[which], moved


def _is_parent(graph: Graph, factor: Factor) -> bool:
    laws = [x for other in graph.factors if other is not factor for x in _outputs(graph, other, of_value=False)]
    return factor.rv in _feeding(graph, laws)


def _uses_of_potential(graph: Graph, data: Factor, reader: Factor) -> Iterator[Pairs]:
    """It does not say which numbers are its data. In each array, they may be the last that each term reads."""
    for array in arrays_in(graph, data, of_value=False) if reader.role == "potential" else ():
        last = _last_read(reads(graph, data, array, of_value=False))
        rows = np.flatnonzero((last >= 0) & (np.bincount(last + 1)[last + 1] == 1))
        terms, which = reads(graph, reader, array, of_value=False)[:, last[rows]].nonzero()
        yield rows[which], terms
        if reader is data:
            copies = _uses_of_copies(graph, stored(array).ravel()[last[rows]], reader, statistics=False)
            yield from ((rows[which], terms) for which, terms in copies)


def _uses_of_copies(graph: Graph, response: Array, reader: Factor, *, statistics: bool) -> Iterator[Pairs]:
    """Each array is searched from end to end, and along the axis that is most like the data in length."""
    for array in arrays_in(graph, reader, of_value=False):
        values, places = stored(array), ex.positions(stored(array).shape)
        axis = int(np.argmin(np.abs(np.array(values.shape) - len(response))))
        columns = np.moveaxis(places, axis, -1).reshape(-1, values.shape[axis])[:_MOST_COLUMNS]
        for column in [*columns, places.ravel()] if len(columns) > 1 else columns:
            for rows, at in _matches(response.astype(float), values.flat[column].astype(float)):
                read = reads(graph, reader, array, of_value=False, statistics=statistics)
                terms, which = read[:, column[at]].nonzero()
                yield rows[which], terms


def _matches(y: Array, x: Array) -> Iterator[Pairs]:
    """Where x holds y's values: in any order if they have many digits, or shifted by some rows and perhaps rescaled."""
    tick()
    levels, counts = np.unique(y[np.isfinite(y)], return_counts=True)
    if min(len(y), len(x)) < _FEWEST or len(levels) < 2 or len(np.unique(x[np.isfinite(x)])) < 2:
        return
    telling = (y != y.round(5)) & np.isin(y, levels[counts == 1])
    _, rows, terms = np.intersect1d(np.where(telling, y, np.nan), x, return_indices=True)
    if len(rows) >= max(_FEWEST_EXACT, _LEAST_SHARE * np.count_nonzero(x)):  # a design is zero outside a column's unit
        yield rows, terms
    ties = counts @ (counts - 1) / len(y) / (len(y) - 1)
    unit = _SAME * 10 ** np.floor(np.log10(np.ptp(levels)))
    step = unit * np.gcd.reduce(np.round(np.diff(levels) / unit).astype(int))  # to which the data were rounded
    least_rate = float(max(ties, step / (np.ptp(levels) + step), _SAME))  # of a match by chance
    with np.errstate(all="ignore"):
        scales = [y, np.log(y), np.log1p(y)]
        if np.ptp(levels) < _MOST_LOG_RANGE:
            scales.append(np.exp(y))
        shifted = [_shifted(scale, x, least_rate) for scale in scales]
        steps = [np.diff(scale) for scale in (x, np.log(x))]
        steps = [step for step in steps if np.isfinite(step).sum() >= _FEWEST]
        differenced = [_shifted(y, step, least_rate) for step in steps]
    yield from filter(None, shifted)
    for rows, terms in filter(None, differenced):  # the level after a step holds that step
        yield rows, terms + 1


def _shifted(y: Array, x: Array, least_rate: float) -> Pairs | None:
    """The pairs with x[i + s] = a + b y[i], if there are far more of them at one shift s than at any other."""
    size = min(len(y), len(x), _SEARCHED)
    shifts = np.arange(-(size // 2), size // 2 + 1)
    moved = np.pad(x[:size], size // 2, constant_values=np.nan)[shifts[:, None] + size // 2 + np.arange(size)]
    tolerance = _SAME * float(np.ptp(x[np.isfinite(x)]))
    ratios = np.diff(moved) / np.diff(y[:size])
    fitted = _commonest(np.where(ratios == 0, np.nan, ratios), _SAME * np.abs(ratios))[0]
    for slopes, fitted_numbers in ((np.ones(len(shifts)), 1), (fitted, 2)):
        offsets, hits = _commonest(moved - slopes[:, None] * y[:size], tolerance)
        best, trials = np.argmax(hits), np.maximum(size - np.abs(shifts) - fitted_numbers, 1)
        beyond_fit = hits[best] - fitted_numbers
        if beyond_fit < _LEAST_SHARE * min(trials[best], np.count_nonzero(x[:size])):
            continue
        rivals = np.maximum(hits, _commonest(moved - slopes[best] * y[:size], tolerance)[1])
        rate = np.delete((rivals - fitted_numbers - 1) / trials, best).max()  # the best rival has one hit by luck
        is_whole = rivals - fitted_numbers == trials
        if is_whole[best] and is_whole.sum() == 1 and abs(offsets[best]) <= tolerance and least_rate < _FINE:
            rate = 0  # a series with a trend has close rivals, but none is a plain copy of it
        if stats.binom.sf(beyond_fit - 1, trials[best], max(rate, least_rate)) < _CHANCE:
            rows = np.arange(max(0, -shifts[best]), min(len(y), len(x) - shifts[best]))
            rows = rows[np.abs(x[rows + shifts[best]] - offsets[best] - slopes[best] * y[rows]) <= 2 * tolerance]
            return rows, rows + shifts[best]
    return None


def _commonest(table: Array, tolerances: Array | float) -> tuple[Array, Array]:
    """Each row's commonest finite number, and how often it comes."""
    order = np.argsort(table, axis=1)
    table, tolerances = (np.take_along_axis(x, order, axis=1) for x in np.broadcast_arrays(table, tolerances))
    repeats = (np.diff(table) <= tolerances[:, 1:]) & np.isfinite(table[:, 1:])
    so_far = np.cumsum(repeats, axis=1)
    runs = so_far - np.maximum.accumulate(np.where(repeats, 0, so_far), axis=1)
    return table[np.arange(len(table)), runs.argmax(axis=1) + 1], runs.max(axis=1) + 1
