"""Gaussian unknowns under Gaussian data, whose noise is known or has a conjugate prior (Bishop 2006, 2.3.6 and 3.3).

With the latter, every precision must be a known multiple of one unknown: the Normal-Gamma or Normal-inverse-Gamma.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from answerkey.inference.common.arrays import Array, end_to_end
from answerkey.inference.explain import reading
from answerkey.inference.explain.families import GAMMA, INVERSE_GAMMA, NamedLaw
from answerkey.inference.explain.maths import ATOM, ONE, PI, Maths, defined, display, exp, let, ln, number, symbol
from answerkey.inference.explain.notation import Notation
from answerkey.inference.explain.reading import Derivation, Observations, known, powers, python, value_at
from answerkey.inference.graph import affine
from answerkey.inference.graph.expr import constant
from answerkey.inference.graph.model import Factor, Graph

FAMILIES = ("Normal", "MvNormal", "LogNormal")
_MOST_UNKNOWNS, _MOST_ENTRIES = 1000, 2e7  # of a dense design, whose QR then takes about a second
_GENERAL = r"""Given the rest, this is a linear regression. Write $m_0$ and $S_0^{-1}$ for the prior mean and
precision of $#0$. What depends on it, less any known offset, is $y \sim \mathcal{N}(\Phi #0, B^{-1})$, with a design
$\Phi$ and a precision $B$. Completing the square gives

$$S_N^{-1} = S_0^{-1} + \Phi^\top B \Phi \qquad m_N = S_N (S_0^{-1} m_0 + \Phi^\top B y)$$

$$#0 \mid \text{the rest} \sim \mathcal{N}(m_N, S_N)$$"""


def _whitened(factor: Factor, positions: dict[str, Array], scaled: bool) -> tuple[Array, Array, Array] | None:
    """[Φ | −offset]; [Φ | y − offset], scaled to unit noise; and each row's precision given those before it.

    For a prior, y − Φw is its mean less itself. If the precisions are `scaled` by an unknown, that is set to 1.
    """
    assert factor.value
    (mean, scale), value, own = factor.params, factor.value, factor.name in positions
    if own and mean.leaves and mean.leaves.isdisjoint(positions):  # a hyperparameter
        mean = constant(known(mean))
    if not mean.leaves <= positions.keys() or (read := affine.coefficients(mean, positions)) is None:
        return None
    rows = np.zeros((mean.size, sum(map(len, positions.values())) + 1))
    rows[:, read[0]], rows[:, -1] = read[1], -read[2]
    rows = rows[np.broadcast_to(np.arange(mean.size).reshape(mean.shape), value.shape).ravel()]
    errors = rows.copy()
    if own:
        errors[np.arange(len(rows)), positions[factor.name]] -= 1
    else:
        errors[:, -1] += (np.log if factor.family == "LogNormal" else np.array)(known(value)).ravel()
    scales = value_at(scale, 1) if scaled else known(scale)
    if factor.family != "MvNormal":
        roots = np.broadcast_to(1 / scales, value.shape).reshape(-1, 1, 1)
    elif np.isnan(scales).any():
        return None
    else:
        size = value.shape[-1]
        roots = np.broadcast_to(np.linalg.inv(np.linalg.cholesky(scales)), (*value.shape, size)).reshape(-1, size, size)
    white = roots @ errors.reshape(len(roots), roots.shape[1], -1)
    return rows, white.reshape(rows.shape), np.diagonal(roots, axis1=1, axis2=2).ravel() ** 2


def _noise(
    names: list[str], factors: Sequence[Factor], graph: Graph, notation: Notation
) -> tuple[str, Any, list[Maths]] | None:
    """The one unknown that scales every precision and nothing else, with its family and that family's parameters."""
    name = min((leaf for x in factors for leaf in x.params[1].leaves), default="")
    if not name or any(x.logp.leaves - set(names) != {name} or name in x.params[0].leaves for x in factors):
        return None
    users = {x for x in graph.factors if name in x.logp.leaves and x.name != name}
    for prior in (GAMMA, INVERSE_GAMMA) if users == set(factors) and graph.latents[name].value.size == 1 else ():
        before = reading.parameters(graph.latents[name].prior, prior, notation)
        wanted = [-prior.sign / (1 if x.family == "MvNormal" else 2) for x in factors]
        scaled = all((powers(x.params[1], name) == power).all() for x, power in zip(factors, wanted))
        if scaled and before and all(x.numeric for x in before):
            return name, prior, before
    return None


@dataclass(frozen=True)
class _Update:
    """In units of the noise's precision, if that is unknown."""

    squares: Maths  # of the data's errors, at any value of the unknowns
    statistics: list[Maths]
    steps: list[str]
    mean: Maths  # of each scalar
    variance: Maths
    covariance: Maths
    misfit: Maths  # Q
    shrinkage: Maths  # the posterior's volume over the prior's
    new: tuple[Maths, Maths]  # the mean and variance of each datum's mean
    root: Array  # a lower triangular root of the covariance


def _means(data: Observations, y: Maths, weight: Maths, prior: Array, own: Factor, notation: Notation) -> _Update:
    """Each datum measures one element of the variable whose prior is `own`."""
    x, centre = notation.name(own.name), known(own.params[0]) if own.params else 0
    old = defined("m_0", np.broadcast_to(centre, data.shape), notation.parameter(own, 0))
    old_kappa = defined(r"\kappa_0", np.diagonal(prior).reshape(data.shape) ** 2, notation.parameter(own, 1, -1))
    kappa = let(r"\kappa_N", old_kappa + data.total(weight))
    mean = let("m_N", (old_kappa * old + data.total(weight * y)) / kappa)
    statistics = list(data.statistics.values())[1:]
    misfit = let("Q", data.total(weight * (y - data.each(mean)) ** 2) + old_kappa * (mean - old) ** 2)
    steps = [
        r"**The update.** The prior has mean $m_0$ and precision $\kappa_0$. Precisions add, and they weigh the means:",
        display(old, old_kappa),
        *map(display, (kappa, mean)),
    ]
    squares, shrinkage = data.total(weight * (y - symbol(x)) ** 2), (old_kappa / kappa) ** 0.5
    new, root = (data.each(mean), ONE / data.each(kappa)), np.diagflat(kappa.value**-0.5)
    return _Update(squares, statistics, steps, mean, ONE / kappa, ONE / kappa, misfit, shrinkage, new, root)


def _regression(design: Array, white: Array, y: str, form: str, prior: Array, x: str) -> _Update:
    """By QR, which keeps the digits that ΦᵀΦ would lose. `form` writes an inner product under the noise's precision."""
    size = design.shape[1]
    backwards = [*reversed(range(size)), size]  # so that the root is lower triangular
    r = np.linalg.qr(np.vstack([prior, white, np.zeros(size + 1)])[:, backwards], mode="r")
    root = linalg.solve_triangular(r[:size, :size], np.eye(size))[::-1, ::-1]
    mean, old = root @ r[:size, size][::-1], np.linalg.lstsq(prior[:, :-1], prior[:, -1])[0]
    precision, products = prior[:, :-1].T @ prior[:, :-1], white[:, :-1].T @ white
    isotropic = np.array_equal(precision, precision[0, 0] * np.eye(size))
    shown = rf"{number(precision[0, 0])} \, I" if isotropic else number(precision)
    gram, moment = form % (r"\Phi", r"\Phi"), form % (r"\Phi", y)
    steps = [
        "**The update.** The prior has mean $m_0$ and precision $S_0^{-1}$. Complete the square:",
        display(symbol("m_0", old), f"S_0^{{-1}} = {shown}"),
        display(f"S_N^{{-1}} = S_0^{{-1}} + {gram}", f"m_N = S_N (S_0^{{-1}} m_0 + {moment})"),
        *map(display, (symbol("S_N", root @ root.T), symbol("m_N", mean))),
        "Element $j$ takes $m_{N,j}$ from the mean, and $S_{N,jj}$ from the diagonal.",
    ]
    squares, least = (form % ((rf"({y} - \Phi {w})",) * 2) for w in (x, "m_N"))
    misfit = let("Q", symbol(least + "\n" + r"+ (m_N - m_0)^\top S_0^{-1} (m_N - m_0)", r[size, size] ** 2))
    log = np.linalg.slogdet(root)[1] + np.linalg.slogdet(prior[:, :-1])[1]
    shrinkage = symbol(r"\sqrt{\frac{\det S_N}{\det S_0}}", np.exp(log), log=log)
    centres, doubts = design @ mean, ((design @ root) ** 2).sum(axis=1)
    new = symbol(r"\phi_i^\top m_N", centres), symbol(r"\phi_i^\top S_N \phi_i", doubts)
    statistics = [symbol(r"\Phi", design), symbol(gram, products[:, :-1]), symbol(moment, products[:, -1])]
    marginals = symbol("m_{N,j}", mean), symbol("S_{N,jj}", (root**2).sum(axis=1))
    return _Update(symbol(squares), statistics, steps, *marginals, symbol("S_N"), misfit, shrinkage, new, root)


def gaussian(names: list[str], graph: Graph, notation: Notation) -> list[Derivation]:
    """Of linked variables with Gaussian or flat priors: together, or else level by level, or else in outline."""
    factors = _factors(names, graph)
    if not all(x.family in FAMILIES and x.params and x.params[1].leaves.isdisjoint(names) for x in factors):
        return []
    is_affine = all(affine.affine_in([x.params[0] for x in factors], names).values())
    if not is_affine or all(x.name in names for x in factors):
        return []
    if joint := _derivation(names, graph, notation):
        return [joint]
    levels = list(itertools.takewhile(bool, (_derivation([name], graph, notation) for name in names)))
    if len(levels) == len(names):
        return list(filter(None, levels))
    x, steps = _joined(names, notation, "w", r"\theta")
    return [Derivation(names, [*steps, _GENERAL.replace("#0", x)])]


def _factors(names: list[str], graph: Graph) -> list[Factor]:
    return [x for x in graph.factors if x.logp.leaves & set(names) and x.family != "Flat"]


def _derivation(names: list[str], graph: Graph, notation: Notation) -> Derivation | None:
    """None if it is too large, or if other unknowns enter anything but a plain mean."""
    factors, positions = _factors(names, graph), end_to_end({name: graph.latents[name].value.size for name in names})
    seen, noise = [x for x in factors if x.name not in names], _noise(names, factors, graph, notation)
    size, kinds = sum(map(len, positions.values())), {x.family for x in seen}
    raw = np.concatenate([[], *(known(x.value).ravel() for x in seen)])
    if size > _MOST_UNKNOWNS or not 0 < size * len(raw) <= _MOST_ENTRIES or len(kinds) > 1:
        return None
    read = {x.name: found for x in factors if (found := _whitened(x, positions, bool(noise)))}
    if len(read) < len(factors):
        return None
    prior = np.vstack([read[name][1] if name in read else np.zeros((len(positions[name]), size + 1)) for name in names])
    rows, white, weights = (np.concatenate(own) for own in zip(*(read[y.name] for y in seen)))
    design, correlated = rows[:, :-1], any(y.family == "MvNormal" for y in factors)
    indicators = np.isin(design, (0, 1)).all() and (design.sum(axis=1) == 1).all()
    grouped = indicators and len(names) == 1 and not correlated and (size == 1 or not noise)
    if not grouped and np.isnan(np.vstack([prior, white])).any():
        return None

    x, steps = _joined(names, notation, "w", r"\theta")
    shape = graph.latents[names[0]].value.shape
    data = Observations(design.argmax(axis=1), shape) if grouped else Observations(np.zeros(len(raw), int), ())
    letter, joining = _joined([y.name for y in seen], notation, "y", "t")
    observed = data.datum(letter, raw)
    y, jacobian = (ln(observed), observed) if "LogNormal" in kinds else (observed, ONE)
    offset = data.given(notation.free("o"), -rows[:, -1], "the known part of the mean", 0)
    meaning = "the noise's precision" + (", given the values before it" if "MvNormal" in kinds else "")
    formula = None if seen[1:] else notation.parameter(seen[0], 1, -1)
    weight = data.given(notation.free(r"\beta", r"\lambda"), weights, meaning, 1, formula)
    unit = symbol(notation.name(noise[0])) ** noise[1].sign if noise else ONE
    lead = f"**The likelihood.** Every precision is in units of ${unit}$." if noise else "**The likelihood.**"
    if grouped:
        lead += f" Each element of ${x}$ has its own data." if shape else f" Each datum measures ${x}$."
        update = _means(data, y - offset, weight, prior, graph.latents[names[0]].prior, notation)
    else:
        lead += rf" The unknown part of the mean is $\Phi {x}$, where the design $\Phi$ has rows $\phi_i^\top$."
        form = str(weight * symbol(r"{%s}^\top %s"))
        if weight.by_datum or "MvNormal" in kinds:
            lead, form = f"{lead} The noise has the precision matrix $B$.", r"{%s}^\top B %s"
        update = _regression(design, white, (y - offset).latex(least=ATOM).replace("}_i", "}"), form, prior, x)
    kernel = (f"{unit ** (data.count / 2)}\n" if noise else "") + str(exp(-(unit / 2 * update.squares)))
    given = f"{x}, {notation.name(noise[0])}" if noise else x
    steps += [*joining, lead + data.glosses, display(f"p({letter} \\mid {given})\n\\propto {kernel}")]
    steps += [display(data.count, *update.statistics), *update.steps]
    if np.isnan(update.mean.value).any():
        return Derivation(names, [*steps, display(rf"{x} \mid \text{{the rest}} \sim \mathcal{{N}}(m_N, 1/\kappa_N)")])

    if noise or size > 1:
        given = f"{notation.name(noise[0])}, " if noise else ""
        steps.append(display(rf"{x} \mid {given}\text{{data}} \sim \mathcal{{N}}(m_N, {update.covariance * unit**-1})"))
    flat = sum(len(positions[own]) for own in names if own not in read)
    if noise or not flat:
        steps += ["Completing the square leaves a misfit:", display(update.misfit)]
    rest = update.shrinkage * data.product((weight / (PI * 2)) ** 0.5 / jacobian)
    laws, code, evidence = {}, [], rest * exp(-(update.misfit / 2))
    spread, head, scaling = ONE, list[Any](["Normal"]), ""
    if noise:
        name, family, (a, b) = noise
        a_n, b_n = let("a_N", a + (data.count - flat) / 2), let("b_N", b + update.misfit / 2)
        steps += [f"Integrating ${x}$ out leaves ${notation.name(name)}$ in its prior's family:", display(a, b)]
        steps += map(display, (a_n, b_n))
        laws[name], evidence = NamedLaw(family.name, a_n, b_n), family.ratio(a, b, a_n, b_n) * rest
        spread, head = b_n / a_n, ["t", a_n * 2]
        code = [reading.declared(name, laws[name], graph.latents[name].value.shape, notation)]
        scaling = f" * {notation.identifier(name)} ** {-family.sign / 2}"
    for name, places in positions.items():
        laws[name] = NamedLaw(*head, _some(update.mean, places, size), spread * _some(update.variance, places, size))
    moments = update.new[0] + offset, spread * (ONE / weight + update.new[1])
    ends = end_to_end({y.name: len(read[y.name][0]) for y in seen})
    new = {y: NamedLaw(*head, *(_some(z, ends[y.name], len(raw)) for z in moments)) for y in seen}
    lines = itertools.chain(code, _chain(notation, positions, update, scaling))
    return Derivation(list(laws), steps, laws, evidence, new if kinds == {"Normal"} else {}, lines)


def _joined(names: list[str], notation: Notation, *letters: str) -> tuple[str, list[str]]:
    """One symbol for them all, and the sentence that says so."""
    if len(names) == 1:
        return notation.name(names[0]), []
    return notation.free(*letters), [f"Write ${notation.free(*letters)}$ for {notation.names(names)}, end to end."]


def _some(x: Maths, places: Array, size: int) -> Maths:
    if len(places) == size:
        return x
    return symbol(str(x), np.broadcast_to(np.ravel(x.value), size)[places], rank=x.rank)


def _chain(notation: Notation, positions: dict[str, Array], update: _Update, unit: str) -> Iterator[str]:
    """PyMC's lines for each variable given those before it, from the rows of the Cholesky factor."""
    mean, root = update.mean.value.ravel(), update.root
    shapes = {name: notation.graph.latents[name].value.shape for name in positions}
    for place, (name, own) in enumerate(positions.items()):
        shape, block = shapes[name], root[np.ix_(own, own)]
        slopes = linalg.solve_triangular(root[: own[0], : own[0]].T, root[own, : own[0]].T).T
        centre = python((mean[own] - slopes @ mean[: own[0]]).reshape(shape), shape)
        for other in list(positions)[:place]:
            slope, x = slopes[:, positions[other]], notation.identifier(other)
            if shapes[other]:
                centre += f" + ({python(slope, slope.shape)} @ {x}.ravel()).reshape({shape})"
            else:
                centre += f" + {python(slope.reshape(shape), shape)} * {x}".replace("+ -", "- ")
        if not np.tril(block, -1).any():
            law = f"Normal({name!r}, {centre}, {python(np.abs(np.diag(block)).reshape(shape), shape)}{unit})"
        else:
            law = f"MvNormal({name!r}, {centre}, chol={python(block * np.sign(np.diag(block)), block.shape)}{unit})"
        is_matrix = len(shape) > 1 and np.tril(block, -1).any()  # PyMC has no such law
        yield "" if is_matrix else f"{notation.identifier(name)} = pm.{law}"
