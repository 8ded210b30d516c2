"""Features of the true posterior that defeat some methods, and whether a fit's draws show their marks.

- Correlation defeats a mean-field fit, which is then too narrow (Blei et al. 2017), and slows NUTS.
- Skew or heavy tails on the unconstrained scale defeat every Gaussian.
- A sampler that forgets the Jacobian J of its transforms draws from p / J, which true draws weighted by 1 / J predict.
  One that forgets a prior is told in the same way, and sometimes the two cannot be told apart.
- A missed mode holds clearly less of the draws than of the mass, when each draw is assigned to its nearest mode;
  or some chain never goes there.
- A funnel is a scale parameter at one end of whose range another variable is much narrower than at the other. The
  narrow end is its neck, which samplers and Gaussians tend to miss.

These only explain a verdict. They never change one.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special, stats
from scipy.spatial.distance import cdist

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import Unreadable
from answerkey.inference.fit.standardise import centred
from answerkey.inference.grade.assessment import Assessment
from answerkey.inference.grade.draws import Draws
from answerkey.inference.grade.expected import DRAWS, PreparedTruth
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.grade.significance import iqr, standardised
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.flat import side_by_side, to_leaves
from answerkey.inference.graph.model import Graph, read_model
from answerkey.inference.graph.program import Program

_STRAY, _STANDS_OUT = 0.5, 3  # a stray chain's scores are this far off, and so many times further than the others'
_STILL = 0.25  # of the true spread
_MISSED, _MISSED_ERRORS = 0.02, 3  # of the mass, beyond so many standard errors of independent draws
_KEEPS_TO = 0.05  # of a mode's mass: a chain with a smaller share of its draws there has all but missed it
_NECK = 0.1  # the share of the mass that is called a funnel's neck
_NARROWS = 3  # how many times wider a funnel's mouth is than its neck; two sds of few data give about 2
_MOST_TRIED = 24  # scalars tried as a funnel's scale, and variables as what it scales
_MOST_WIDE = 200  # elements from which a variable's width is taken
_SKEW, _KURTOSIS = 0.4, 0.8  # a skewness, and an excess kurtosis, at which a Gaussian's sd is off by about 5%
_CORRELATED = 0.15  # far above the noise of the true draws, even as the largest of thousands
_LOST = 1 / 3  # of a true correlation
_NARROW = 0.9  # of the true sd
_RIDGE = 0.95  # a correlation at which a diagonal metric makes NUTS's paths several times longer
_EXPLAINED = 1 / 3  # of an error, at most, that is left once a cause has been allowed for


def stuck_chains(assessment: Assessment, draws: Draws) -> Finding | None:
    """Chains that stray far from the truth, provided that the draws show no error without them."""
    sample, truth = assessment.sample, assessment.truth
    if sample.independent or len(sample.values) < 2:
        return None
    varying = np.flatnonzero(truth.scores.std(axis=0) > _STRAY)
    scores, true = truth.bins.score(truth.bins.index(sample.values))[:, :, varying], truth.scores[:, varying]
    spreads = scores.std(axis=1) / true.std(axis=0)
    gaps = np.abs(scores.mean(axis=1) - true.mean(axis=0)) + np.abs(spreads - 1)
    worst = gaps.max(axis=1, initial=0)
    stray = worst > max(_STRAY, _STANDS_OUT * np.sort(worst)[(len(worst) - 1) // 2])
    if not stray.any():
        return None
    rest = replace(assessment, sample=replace(sample, values=sample.values[~stray]), densities=None, known=())
    if rest.errors or any(doubt.kind != "ess" for doubt in rest.doubts):
        return None
    chain, column = worst.argmax(), gaps[worst.argmax()].argmax()
    name, values = truth.labels[varying[column]], sample.values[chain, :, varying[column]]
    narrow = iqr(values) < _STILL * iqr(truth.draws[:, varying[column]])
    still = narrow and spreads[chain, column] < _STILL
    chains = draws.tree["posterior"].to_dataset()["chain"].values[stray].tolist()
    return found("stuck chains", chains=chains, name=name, still=bool(still), rest=rest.verdict)


@dataclass(frozen=True)
class Funnel:
    """A scalar at one end of whose range another variable is far narrower than at the other."""

    name: str
    element: int
    label: str
    child: str
    sign: int  # 1 if the neck lies at the low end
    edge: float
    centred: list[str]  # those that narrow in any funnel whose scale is, or with no model may be, in their prior

    def depths(self, draws: Draws) -> Array:
        """How far into the neck each draw lies; negative outside it."""
        return self.sign * (self.edge - side_by_side([draws.pooled[self.name]])[:, self.element])

    def fields(self, draws: Draws) -> dict[str, Any]:
        share, side = (self.depths(draws) > 0).mean(), "below" if self.sign > 0 else "above"
        return {"name": self.label, "child": self.child, "side": side, "edge": self.edge, "true": _NECK, "share": share}


def _sharpest_funnel(key: PreparedTruth) -> Funnel | None:
    """It is looked for in the true draws, so it needs no model."""
    solution, flat = key.solution, key.flat[:DRAWS]
    variables = {name: own for name, own in solution.positions.items() if len(own) and not solution.discrete[own[0]]}
    by_size = sorted(variables, key=lambda name: len(variables[name]))
    children = by_size[::-1][:_MOST_TRIED]
    scales = [(name, i) for name in by_size for i in range(min(len(variables[name]), _MOST_TRIED))][:_MOST_TRIED]
    best, result, few, centred = 0.0, None, int(_NECK * len(flat)), dict[str, None]()
    for name, element in scales:
        scalar = variables[name][element]
        order = np.argsort(flat[:, scalar])
        ends = order[:few], order[-few:]
        for child in (x for x in children if x != name and len(variables[x]) >= len(variables[name])):
            low, high = (_free_width(flat[np.ix_(rows, variables[child][:_MOST_WIDE])]) for rows in ends)
            ratio = np.log(np.divide(high, low))
            narrows = np.log(_NARROWS) < abs(ratio) < np.inf
            if not (narrows and _is_scale([flat[rows, variables[child][0]] for rows in ends])):
                continue
            if not solution.natural or name in solution.natural.latents[child].prior.logp.leaves:
                centred[child] = None
            if abs(ratio) > best:
                best, sign = abs(ratio), 1 if ratio > 0 else -1
                edge = flat[order[sign * few], scalar]
                result = Funnel(name, element, solution.labels[scalar], child, sign, edge, [])
    return result and replace(result, centred=list(centred))


def _free_width(values: Array) -> float:
    """How much a variable's elements vary, apart from what they share, such as a common mean."""
    values = values - values.mean(axis=1, keepdims=True) if values.shape[1] > 2 else values
    return float(np.median(iqr(values)))


def _is_scale(ends: list[Array]) -> bool:
    """Whether the neck lies within the mouth's range. If not, the two merely rise together, or have separate modes."""
    neck, mouth = sorted(ends, key=lambda x: float(iqr(x)))
    return bool(mouth.min() < np.median(neck) < mouth.max())


@dataclass(frozen=True)
class Geometry:
    key: PreparedTruth
    model: Any  # None for a saved truth

    @cached_property
    def funnel(self) -> Funnel | None:
        return _sharpest_funnel(self.key)

    @cached_property
    def _unconstrained(self) -> tuple[Graph, dict[str, Array]] | None:
        """The model over PyMC's unconstrained coordinates, and true draws of those."""
        if self.key.layout.natural is None:
            return None
        try:
            graph = read_model(self.model)
            return graph, to_leaves(graph.latents, {name: x[:DRAWS] for name, x in self.key.free.items()})
        except Unreadable:
            return None

    def centred(self) -> list[str]:
        """The variables that narrow in a funnel, and that a fit can be told to non-centre."""
        if not (self.funnel and self._unconstrained):
            return []
        return [name for name in centred(self._unconstrained[0]) if name in self.funnel.centred]

    @cached_property
    def _shapes(self) -> dict[str, tuple[float, float]]:
        """Each continuous variable's largest skewness and excess kurtosis, as multiples of what matters."""
        graph, leaves = self._unconstrained or (None, {})
        columns = {n: x.reshape(len(x), -1) for n, x in leaves.items() if graph and not graph.latents[n].discrete}
        return {
            name: (_largest(_skewness(x)) / _SKEW, _largest(stats.kurtosis(x)) / _KURTOSIS)
            for name, x in columns.items()
        }

    @property
    def gaussian(self) -> bool:
        """Whether the posterior is seen to be close to a Gaussian, on the unconstrained scale."""
        every = self._shapes.keys() == self.key.free.keys()
        return every and self.funnel is None and bool(np.abs(list(self._shapes.values())).max() < 1)

    def misshapen(self, names: Collection[str]) -> Finding | None:
        """The least Gaussian of these variables, if any is far from one."""
        shapes = {name: x for name, x in self._shapes.items() if name in names}
        name = max(shapes, key=lambda x: np.abs(shapes[x]).max(), default=None)
        if name is None or np.abs(shapes[name]).max() < 1:
            return None
        skew, kurtosis = shapes[name]
        if abs(skew) >= 1:
            return found("skewed", name=name, skew=skew * _SKEW, side="right" if skew > 0 else "left")
        way = "heavier" if kurtosis > 0 else "lighter"
        return found("tails", name=name, kurtosis=3 + kurtosis * _KURTOSIS, way=way)

    def _partner(self, scalar: int) -> tuple[int, float]:
        """The scalar that is most correlated with this one, and the correlation."""
        true = standardised(self.key.flat[:DRAWS])
        correlations = true.T @ true[:, scalar] / len(true)
        correlations[scalar] = 0
        other = int(np.abs(correlations).argmax())
        return other, float(correlations[other])

    def independence(self, draws: Draws, names: Collection[str], suspects: Collection[str]) -> Finding | None:
        """A correlation that the fit lacks: of the narrowest scalar of these variables, or else of a suspect."""
        if (flat := draws.flat) is None:
            return None
        labels, sd = self.key.solution.labels, self.key.solution.sd
        ratios = np.nan_to_num(flat.std(axis=0) / np.where(np.isfinite(sd), sd, np.nan), nan=1)
        own = np.concatenate([self.key.solution.positions[name] for name in names])
        narrowest = [int(own[ratios[own].argmin()])] if ratios[own].min() < _NARROW else []
        for scalar in [*narrowest, *(labels.index(x) for x in suspects if x in labels)]:
            other, true = self._partner(scalar)
            fitted = standardised(flat[:, [scalar, other]]).prod(axis=1).mean()
            if abs(true) > _CORRELATED and abs(fitted) < _LOST * abs(true):
                narrow = bool(ratios[scalar] < _NARROW and not self.key.solution.discrete[scalar])
                return found("independence", name=labels[scalar], other=labels[other], true=true, narrow=narrow)
        return None

    def missed_mode(self, draws: Draws) -> Finding | None:
        key = self.key
        if (flat := draws.flat) is None:
            return None
        chains, length = draws.size
        for modes in (x for x in key.solution.modes if len(x.masses) > 1):
            scalars, places, masses = modes.scalars, modes.places, modes.masses
            scale = np.ptp(places, axis=0) + key.flat[:, scalars].std(axis=0) + np.spacing(np.abs(places).max(axis=0))
            nearest = (cdist(x[:, scalars] / scale, places / scale).argmin(axis=1) for x in (flat, key.flat))
            ours, true = (x[:, None] == np.arange(len(masses)) for x in nearest)
            shares, mass = ours.reshape(chains, length, -1).mean(axis=1), true.mean(axis=0)
            noise = _MISSED + _MISSED_ERRORS * np.sqrt(mass * (1 - mass) / np.array([[len(flat)], [length]]))
            absent = ((shares < _KEEPS_TO * mass) & (mass > noise[1])).sum(axis=0)
            gaps = mass - shares.mean(axis=0) - noise[0]
            worst = gaps.argmax() if gaps.max() > 0 else absent.argmax()
            if gaps[worst] > 0 or absent[worst]:
                place = {key.solution.labels[i]: (x, unit) for i, x, unit in zip(scalars[:4], places[worst], scale)}
                mode = {"place": place, "mass": masses[worst], "share": shares[:, worst].mean()}
                lacking = 0 if gaps[worst] > 0 else int(absent[worst])
                return found("missed mode", count=len(masses), absent=lacking, **mode)
        return None

    def ridge(self, label: str) -> Finding | None:
        labels = self.key.solution.labels
        other, true = self._partner(labels.index(label)) if label in labels else (0, 0.0)
        return found("ridge", name=label, other=labels[other], true=true) if abs(true) > _RIDGE else None

    def omissions(self, draws: Draws) -> list[Finding]:
        """Each factor f for which the draws are off as p / f would be: the Jacobians, and the priors that fit best.

        Their ranks among true draws are compared, to tame any tails.
        """
        if (flat := draws.flat) is None or self._unconstrained is None:
            return []
        graph, leaves = self._unconstrained
        true = self.key.flat[:DRAWS]
        ranks = (stats.rankdata(true, axis=0) - 0.5) / len(true)
        sides = [[np.searchsorted(x, y, side) for side in ("left", "right")] for x, y in zip(np.sort(true.T), flat.T)]
        seen = np.mean(sides, axis=(1, 2)) / len(true)

        def unexplained(terms: Mapping[str, ex.Expr]) -> float:
            logs = Program([ex.reduce("sum", x) for x in terms.values()]).over(leaves, len(true))
            return float(np.abs(seen - special.softmax(-sum(logs)) @ ranks).max() / np.abs(seen - 0.5).max())

        jacobians = {name: x.log_jacobian for name, x in graph.latents.items() if x.log_jacobian.leaves}
        priors = {name: x.prior.logp for name, x in graph.latents.items() if x.prior.logp.leaves}
        choices = [priors, *({name: priors[name]} for name in list(priors)[:_MOST_TRIED])]
        tried = {"jacobian": jacobians, "no prior": min(filter(None, choices), key=unexplained, default={})}
        return [found(kind, names=list(x)) for kind, x in tried.items() if x and unexplained(x) < _EXPLAINED]


def _skewness(values: Array) -> Array:
    """Zero where it is within three standard errors of that, as when one far draw makes it."""
    scores = standardised(values)
    skew, error = stats.skew(values), stats.sem(scores**3 - 3 * scores)
    return np.where(np.abs(skew) < 3 * error, 0, skew)


def _largest(values: Array) -> float:
    """The furthest from zero. One that cannot be worked out, as of draws that underflow, is far from it."""
    values = np.nan_to_num(values, nan=1 / np.finfo(float).eps)
    return float(values[np.abs(values).argmax()]) if values.size else 0.0
