"""The non-centred parametrisation of a hierarchical model (Papaspiliopoulos et al. 2007).

A variable x with location μ and unknown scale σ is sampled as u = (x − μ) / σ; a log-normal as u = (log x − μ) / σ;
a random walk or an autoregression as its standardised steps; a multivariate normal as u = L⁻¹(x − μ), where L is the
Cholesky factor of its covariance. Under the prior, u does not depend on the scale. So where the data are weak, the
sampler no longer meets a funnel whose neck needs far shorter steps than its mouth. The change is made by a PyMC
transform, with its log Jacobian, so the posterior of x is unchanged.
"""

from collections.abc import Sequence
from typing import Any

import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import Chain, Transform, log
from pymc.model.transform.conditioning import change_value_transforms

from answerkey.inference.errors import BadInput, listing
from answerkey.inference.graph.copies import rebuilt
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Graph, Latent
from answerkey.inference.graph.ops import family as family_of

# Where the location and the scale stand among the parameters of each family's random variable.
_PLACES = {
    "Normal": (0, 1),
    "Laplace": (0, 1),
    "Cauchy": (0, 1),
    "Logistic": (0, 1),
    "Gumbel": (0, 1),
    "SkewNormal": (0, 1),
    "StudentT": (1, 2),
}


class _ByScale(Transform):  # type: ignore[misc]
    """variable = shift + scale · coordinate. A transform's arguments are the inputs of its random variable."""

    name, ndim_supp = "standardised", 0

    def __init__(self, places: tuple[int, int]) -> None:
        self._places = places

    def _parameters(self, inputs: tuple[Any, ...]) -> list[Any]:
        return [inputs[2 + i] for i in self._places]

    def forward(self, value: Any, *inputs: Any) -> Any:
        shift, scale = self._parameters(inputs)
        return (value - shift) / scale

    def backward(self, value: Any, *inputs: Any) -> Any:
        shift, scale = self._parameters(inputs)
        return shift + scale * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value) + pt.log(self._parameters(inputs)[1])


class _BySteps(Transform):  # type: ignore[misc]
    """The same for a random walk's start and its steps, which are the random variables that are its first two inputs.
    One that has no places is left on its own scale."""

    name, ndim_supp = "steps", 1

    def __init__(self, places: Sequence[tuple[int, int] | None]) -> None:
        self._places = places

    def _parameters(self, value: Any, inputs: tuple[Any, ...]) -> list[Any]:
        """A shift and a scale for each time. PyMC has time as the inputs' first axis, and as the walk's last."""
        parts = []
        for rv, places, part in zip(inputs, self._places, (value[..., :1], value[..., 1:])):
            pair = [pt.moveaxis(rv.owner.inputs[2 + i], 0, -1) for i in places] if places else [0.0, 1.0]
            parts.append([pt.zeros_like(part) + x for x in pair])
        return [pt.concatenate(own, axis=-1) for own in zip(*parts)]

    def forward(self, value: Any, *inputs: Any) -> Any:
        shift, scale = self._parameters(value, inputs)
        return (pt.concatenate([value[..., :1], pt.diff(value, axis=-1)], axis=-1) - shift) / scale

    def backward(self, value: Any, *inputs: Any) -> Any:
        shift, scale = self._parameters(value, inputs)
        return (shift + scale * value).cumsum(axis=-1)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(self._parameters(value, inputs)[1]).sum(axis=-1)


class _ByShocks(Transform):  # type: ignore[misc]
    """The same for an autoregression's shocks, and for its first values, which are its third input, if they have
    places."""

    name, ndim_supp = "shocks", 1

    def __init__(self, order: int, constant: bool, places: tuple[int, int] | None) -> None:
        self._order, self._constant, self._places = order, constant, places

    def _start(self, inputs: tuple[Any, ...]) -> list[Any]:
        """The shift and the scale of the first values."""
        return [inputs[2].owner.inputs[2 + i] for i in self._places] if self._places else [0.0, 1.0]

    def _expected(self, rho: Any, lags: Sequence[Any]) -> Any:
        """`rho` has its coefficients along the first axis, and `lags` begin with the latest."""
        slopes = rho[1:] if self._constant else rho
        return sum((slopes[i] * x for i, x in enumerate(lags)), rho[0] if self._constant else 0)

    def forward(self, value: Any, *inputs: Any) -> Any:
        order, rho = self._order, pt.moveaxis(inputs[0], -1, 0)[..., None]
        expected = self._expected(rho, [value[..., order - i : -i] for i in range(1, order + 1)])
        shift, scale = self._start(inputs)
        shocks = (value[..., order:] - expected) / inputs[1][..., None]
        return pt.concatenate([(value[..., :order] - shift) / scale, shocks], axis=-1)

    def backward(self, value: Any, *inputs: Any) -> Any:
        order, (shift, scale) = self._order, self._start(inputs)
        first = pt.moveaxis(shift + scale * value[..., :order], -1, 0)
        later = pytensor.scan(
            lambda shock, *others: shock + self._expected(others[-1], others[-2::-1]),
            sequences=pt.moveaxis(inputs[1][..., None] * value[..., order:], -1, 0),
            outputs_info=[{"initial": first, "taps": list(range(-order, 0))} if order > 1 else first[0]],
            non_sequences=pt.moveaxis(inputs[0], -1, 0),
            return_updates=False,
        )
        return pt.moveaxis(pt.concatenate([first, later]), 0, -1)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        first = pt.zeros_like(value[..., : self._order]) + pt.log(self._start(inputs)[1])
        later = pt.zeros_like(value[..., self._order :]) + pt.log(inputs[1])[..., None]
        return first.sum(axis=-1) + later.sum(axis=-1)


class _ByCholesky(Transform):  # type: ignore[misc]
    """The same for a multivariate normal."""

    name, ndim_supp = "whitened", 1

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.linalg.solve_triangular(pt.linalg.cholesky(inputs[3]), value - inputs[2], lower=True, b_ndim=1)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return inputs[2] + (pt.linalg.cholesky(inputs[3]) * value[..., None, :]).sum(axis=-1)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        diagonal = pt.diagonal(pt.linalg.cholesky(inputs[3]), axis1=-2, axis2=-1)
        return (pt.zeros_like(value) + pt.log(diagonal)).sum(axis=-1)


def _transform(latent: Latent, graph: Graph) -> Any:
    family, params = latent.prior.family, latent.prior.params
    if family == "LogNormal" and params and not latent.constrained and params[1].leaves:
        return Chain([log, _ByScale(_PLACES["Normal"])])
    if family == "RandomWalk" and latent.link == "identity":
        places = [_with_unknown_scale(rv, graph) for rv in latent.rv.owner.inputs[:2]]
        return _BySteps(places) if any(places) else None
    if family == "AutoRegressive" and latent.link == "identity":
        op, (sigma, start) = latent.rv.owner.op, latent.rv.owner.inputs[1:3]
        shocks = _ByShocks(op.ar_order, op.constant_term, _with_unknown_scale(start, graph))
        return shocks if lower([sigma], graph.known)[0].leaves else None
    if latent.link != "identity" or not params:
        return None
    if family in _PLACES and params[_PLACES[family][1]].leaves:
        return _ByScale(_PLACES[family])
    # Where the covariance is an inverse, PyMC's density hands a transform the precision in its place.
    return _ByCholesky() if family == "MvNormal" and params[1].leaves and not _is_inverse(params[1]) else None


def _with_unknown_scale(rv: Any, graph: Graph) -> tuple[int, int] | None:
    places = _PLACES.get(family_of(rv.owner.op))
    return places if places and lower([rv.owner.inputs[2 + places[1]]], graph.known)[0].leaves else None


def _is_inverse(matrix: Expr) -> bool:
    return _is_inverse(matrix.args[0]) if matrix.op in ("reshape", "take") else matrix.op == "inverse"


def centred(graph: Graph) -> list[str]:
    """The variables with an unknown scale, which can be standardised."""
    return [name for name, latent in graph.latents.items() if _transform(latent, graph)]


def non_centred(model: Any, graph: Graph, names: Sequence[str]) -> Any:
    """A copy in which these variables are standardised."""
    possible = centred(graph)
    if odd := [name for name in names if name not in possible]:
        raise BadInput(
            f"{listing(odd)} cannot be non-centred: that needs an unknown scale, and one of the families "
            f"{', '.join(_PLACES)}, LogNormal, MvNormal, RandomWalk or AR. "
            f"This model has {listing(possible) or 'none'}."
        )
    transforms = {name: _transform(graph.latents[name], graph) for name in names}
    return rebuilt(model, lambda own: change_value_transforms(own, transforms))
