"""The update of one variable with a conjugate prior: a pair from `families.py`, or a Dirichlet."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array
from answerkey.inference.explain import reading
from answerkey.inference.explain.families import BETA, LIKELIHOODS, PARETO, PRIORS, ConjugatePrior, NamedLaw
from answerkey.inference.explain.maths import ONE, defined, display, let, symbol
from answerkey.inference.explain.notation import MOST_LINES, Notation
from answerkey.inference.explain.reading import Derivation, Observations, known, powers, value_at
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import affine_in
from answerkey.inference.graph.dependence import patterns
from answerkey.inference.graph.model import Factor, Latent


def conjugate(latent: Latent, children: Sequence[Factor], notation: Notation) -> Derivation | None:
    if latent.prior.family == "Dirichlet":
        return _dirichlet(latent, children, notation)
    found = (_update(latent, prior, list(map(_as_binomial, children)), notation) for prior in PRIORS)
    return next(filter(None, found), None)


def _as_binomial(factor: Factor) -> Factor:
    """A choice between two categories counts the second."""
    if factor.family not in ("Categorical", "Multinomial") or not factor.value or factor.params[-1].shape[-1] != 2:
        return factor
    *trials, chances = factor.params
    value = ex.take([factor.value], ex.positions(factor.value.shape)[..., 1]) if trials else factor.value
    params = (*trials, ex.take([chances], ex.positions(chances.shape)[..., 1]))
    return replace(factor, family="Binomial" if trials else "Bernoulli", params=params, value=value)


def _as_take(x: ex.Expr) -> ex.Expr | None:
    """A fixed choice reads just one branch in each element."""
    if x.op != "switch" or x.args[0].leaves:
        return None
    one, other = (ex.substitute(branch, _as_take) for branch in x.args[1:])
    index = np.where(x.args[0].detail, ex.positions(one.shape), one.size + ex.positions(other.shape))
    return ex.take([one, other], index)


def _scalars(param: ex.Expr, latent: Latent) -> tuple[Array, Array]:
    """The scalar that each element reads, −1 for none and NaN for several; and whether it reads other unknowns too."""
    leaves, size = [x for x in ex.walk([param]) if x.op == "leaf"], latent.value.size
    starts = {x: 0 if x.detail == latent.name else size for x in leaves}
    (pattern,) = patterns([ex.substitute(param, _as_take)], starts, size + max(x.size for x in leaves))
    index = np.where(pattern[:, :size].sum(axis=1) > 1, np.nan, pattern[:, :size] @ np.arange(1, size + 1) - 1)
    return index.reshape(param.shape), (pattern[:, size:].sum(axis=1) > 0).reshape(param.shape)


def _read(factor: Factor, latent: Latent, prior: ConjugatePrior) -> Array | None:
    """Of each datum: its scalar, y, c and k. None unless the factor is proved to have the form of the prior's kernel.

    A probability must be x or 1 − x, and c is then its value at x = 1.
    """
    record, name = LIKELIHOODS.get(factor.family), latent.name
    if not (record and factor.params and factor.value) or prior not in record.priors:
        return None
    param = factor.params[record.slot]
    other = factor.params[1 - record.slot] if record.other else ex.constant(1)
    if name in factor.value.leaves | other.leaves or (prior is PARETO and not other.equals(0)):
        return None
    index, shared = _scalars(param, latent)
    c = np.where(shared, np.nan, value_at(param, 1) ** record.power)
    fits = powers(param, name) * record.power == prior.sign
    if prior is BETA:
        fits = affine_in([param], [name])[param] & np.isin(c, (0, 1)) & (value_at(param, 0) == 1 - c)
    if not ((index == -1) | (fits & (index >= 0))).all():
        return None
    return np.reshape(np.broadcast_arrays(index, known(factor.value), c, known(other)), (4, -1))


def _update(latent: Latent, prior: ConjugatePrior, children: Sequence[Factor], notation: Notation) -> Derivation | None:
    if not (before := reading.parameters(latent.prior, prior, notation)):
        return None
    x, shape = symbol(notation.name(latent.name)), latent.value.shape
    (a, b), rest, steps, later = before, ONE, [], []
    for place, factor in enumerate(children):
        if (read := _read(factor, latent, prior)) is None:
            return None
        record, (index, values, multipliers, others) = LIKELIHOODS[factor.family], read[:, read[0] >= 0]
        data = Observations(index.astype(int), shape, f"_{{{place + 1}}}" if children[1:] else "")
        y = data.datum(notation.name(factor.name), values)
        c = data.given(notation.free("c", "e"), multipliers, "the multiplier", 1)
        letter, _, meaning = record.other.partition(" ")
        formula = notation.parameter(factor, 1 - record.slot) if letter else None
        k = data.given(notation.free(letter, "u"), others, f"the {meaning}", 0, formula) if letter else ONE
        first, second, constant = record.terms(y, c, k)
        parameter = c * x if prior.sign > 0 else c / x
        if flipped := prior is BETA and not multipliers.all():
            parameter += (ONE - c) * (ONE - x)
            first, second = c * first + (ONE - c) * second, c * second + (ONE - c) * first
        sums = data.total(first), data.statistic(r"\max", np.maximum, second) if prior is PARETO else data.total(second)
        which = "" if len(index) == read.shape[1] else f", for the {len(index)} of its values that bear on ${x}$"
        steps += [
            f"**The likelihood.** For ${y}$, the {record.role} is ${parameter}${which}.{data.glosses}",
            display(f"p({notation.name(factor.name)} \\mid {x})\n\\propto {prior.kernel(x, *sums)}"),
            display(*data.statistics.values()),
        ]
        a, b, rest = a + sums[0], prior.join(b, sums[1]), rest * data.product(constant)
        if record.new and not (which or flipped):
            later.append((factor, data, record.new, c, k))
    a, b = let("a_N", a), let("b_N", b)
    law = NamedLaw(prior.name, a, b)
    steps += [
        f"**The update.** The prior has the form ${NamedLaw(prior.name, *before).maths}$:",
        display(rf"p({x}) \propto {prior.density(x, *before)}", *before),
        "Prior times likelihood has that form too, with new parameters:",
        *map(display, (a, b)),
    ]
    if shape:
        steps.insert(0, f"Each element of ${x}$ is updated by itself, and its sums run over its own data.")
    if np.isnan(law.values).any():
        return Derivation([latent.name], [*steps, display(rf"{x} \mid \text{{the rest}} \sim {law.maths}")])
    new = {factor: NamedLaw(*rule(data.each(a), data.each(b), c, k)) for factor, data, rule, c, k in later}
    code = [reading.declared(latent.name, law, shape, notation)]
    return Derivation([latent.name], steps, {latent.name: law}, prior.ratio(*before, a, b) * rest, new, code)


def _log_beta(a: Array) -> Array:
    return np.asarray(special.gammaln(a).sum(axis=-1) - special.gammaln(a.sum(axis=-1)))


def _dirichlet(latent: Latent, children: Sequence[Factor], notation: Notation) -> Derivation | None:
    """Each row of probabilities must be a whole row of the variable."""
    name, shape = latent.name, latent.value.shape
    counts, log_orders, single = np.zeros(shape), np.zeros(shape[:-1]), []
    for factor in children:
        if factor.family not in ("Categorical", "Multinomial") or factor.params[-1].leaves != {name}:
            return None
        param, y, cells = factor.params[-1], known(factor.value), np.arange(shape[-1])
        index = _scalars(param, latent)[0]
        starts = index[..., :1] // len(cells) * len(cells)
        whole = param.shape[-1] == shape[-1] and (np.sort(index - starts) == cells).all()
        if not whole or (powers(param, name) != 1).any() or (value_at(param, 1) != 1).any():
            return None
        if factor.family == "Categorical" and len(shape) == 1 and shape[0] <= MOST_LINES and (index == cells).all():
            single.append(factor)
        y = y if factor.family == "Multinomial" else np.heaviside(-abs(y[..., None] - cells), 1)  # keeps a NaN
        index, y = np.broadcast_arrays(index.astype(int), y)
        np.add.at(counts.reshape(-1), index, y)
        orders = special.gammaln(y.sum(axis=-1) + 1) - special.gammaln(y + 1).sum(axis=-1)
        np.add.at(log_orders.reshape(-1), index[..., 0] // len(cells), orders)
    x, prior = notation.name(name), np.broadcast_to(known(latent.prior.params[0]), shape)
    before = defined("a_0", prior, notation.parameter(latent.prior, 0))
    n = symbol(notation.free("n", "c"), counts)
    a = let("a_N", before + n)
    steps = [
        f"**The likelihood.** It depends only on ${n}$, the count in each category $k$:",
        display(rf"p(\text{{data}} \mid {x}) \propto \prod_k {{{x}}}_k^{{{n}_k}}", n),
        "**The update.** The prior has the same form, so the counts add to its parameters:",
        display(rf"p({x}) \propto \prod_k {{{x}}}_k^{{a_{{0k}} - 1}}", before),
        display(a),
    ]
    if np.isnan(a.value).any():
        return Derivation([name], [*steps, display(rf"{x} \mid \text{{the rest}} \sim \text{{Dirichlet}}(a_N)")])
    total = symbol("A", a.value.sum(axis=-1, keepdims=True))
    steps += [
        display(rf"{x} \mid \text{{data}} \sim \text{{Dirichlet}}(a_N)"),
        r"With $A = \sum_k a_{Nk}$, a new datum falls in category $k$ with probability $a_{Nk} / A$. Below, "
        r"$\mathrm{B}(a) = \prod_k \Gamma(a_k) / \Gamma(\sum_k a_k)$, and $M$ is the number of sequences of outcomes "
        "that give these data.",
    ]
    orders = symbol("M", np.exp(log_orders), log=log_orders)
    logs = {"a_N": _log_beta(a.value), "a_0": _log_beta(before.value)}
    after, earlier = (symbol(rf"\mathrm{{B}}({text})", np.exp(log), log=log) for text, log in logs.items())
    evidence = orders * after / earlier
    code = [f"{notation.identifier(name)} = pm.Dirichlet({name!r}, {reading.python(a.value, shape)})"]
    shares = (symbol(f"a_{{N{k}}} / A", share) for k, share in enumerate(np.ravel(a.value / total.value)))
    new = dict.fromkeys(single, NamedLaw("Categorical", *shares)) if single else {}
    return Derivation([name], steps, {name: NamedLaw("Beta", a, total - a)}, evidence, new, code)
