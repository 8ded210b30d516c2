"""The netCDF file of a saved truth. It holds arrays and JSON, and nothing that runs.

`posterior` has draws, as ArviZ keeps them; `moments` has the means, the sds and their errors, by scalar; `probes` has
the model's log density and log prior at the first draws, and `far` has the first at points away from them. All else is
in the attribute `answerkey_truth`. Within a format, fields may be added but never changed; one that an earlier file
lacks has a default.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pydantic
import xarray as xr

from answerkey.inference.common.arrays import Array, how_many, numerics
from answerkey.inference.common.thresholds import STORED_FALSE_ALARM
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import BadInput, Unreadable
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.flat import side_by_side
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.program import Program
from answerkey.inference.montecarlo.replicates import REPLICATES, ReplicatedDraws
from answerkey.inference.posterior.distribution import Distribution, Modes, PriorMass
from answerkey.inference.posterior.phrases import CLOSED_FORM, QUADRATURE
from answerkey.inference.posterior.pool import Pooled
from answerkey.inference.posterior.probes import Fingerprint

FORMAT = 1
_ATTRIBUTE = "answerkey_truth"
_NUMBERS = 4e6  # that the draws aim at: a file of 32 MB
_FEWEST_DRAWS, _MOST_DRAWS = 2**12, 2**15
_LARGEST_FILE = 2.5e8  # numbers: 2 GB
_LARGEST_DETERMINISTIC = 2000  # scalars; a larger one is left out
_ROUNDING = 1e-9  # relative: a scalar that never varies may still differ by this much
_UNDERFLOW = 1e-30  # a continuous scalar with no draw this small has none that was rounded to zero
_LONGER = 16  # the longest runs in 16 replicates of independent draws seldom differ by a factor of four


class Header(pydantic.BaseModel):
    format: int
    method: str
    variables: list[str]  # the free ones, in order
    constrained: list[str]
    log_normaliser: float | None
    log_normaliser_error: float | None
    log_evidence: float | None
    error: float
    worth: float  # the effective sample size of the draws
    modes: list[tuple[list[int], list[list[float]], list[float]]]
    derivation: list[str]
    warnings: list[str]
    exact: bool | None = None
    prior_mass_error: float = 0.0
    evidence_fault: str | None = None
    evidence_doubt: str | None = None
    has_checksum: bool = False
    states: dict[str, list[str]] = {}  # the coordinates that name a discrete variable's states in a query


@dataclass(frozen=True)
class Saved:
    pool: Pooled
    fingerprint: Fingerprint
    warnings: list[str]


def _deterministics(natural: Graph) -> dict[str, Expr]:
    found = {}
    for name in natural.deterministics:
        try:
            found[name] = natural.deterministic(name)
        except Unreadable:  # `sample` leaves it out too, and says so
            continue
    return {name: expr for name, expr in found.items() if expr.size <= _LARGEST_DETERMINISTIC}


def _draws(solution: Distribution) -> tuple[ReplicatedDraws, Mapping[str, Array]]:
    """Of the scalars, and of the Deterministics. A loaded truth keeps all that it has."""
    derived = _deterministics(solution.natural) if solution.natural else {}
    size = solution.size + sum(x.size for x in derived.values())
    if solution.natural and _FEWEST_DRAWS * size > _LARGEST_FILE:
        raise BadInput(f"A saved truth holds up to {_LARGEST_FILE / _FEWEST_DRAWS:,.0f} scalars, not {size:,}.")
    count = how_many(size, _FEWEST_DRAWS, _MOST_DRAWS, _NUMBERS)
    draws = solution.replicated(count, np.random.default_rng(2**41), whole_pool=solution.natural is None)
    with numerics():
        values = Program(list(derived.values())).over(solution.variables(draws.values), len(draws.values))
    return draws, {**solution.stored, **dict(zip(derived, values))}


def to_tree(solution: Distribution, fingerprint_at: Callable[[Array], Fingerprint], warnings: list[str]) -> xr.DataTree:
    pool, derived = _draws(solution)
    fingerprint = fingerprint_at(pool.values)
    header = Header(
        format=FORMAT,
        method=solution.method,
        variables=list(solution.shapes),
        constrained=fingerprint.constrained,
        log_normaliser=solution.log_normaliser,
        log_normaliser_error=solution.log_normaliser_error,
        log_evidence=solution.log_evidence,
        error=solution.error,
        worth=pool.ess,
        modes=[(x.scalars.tolist(), x.places.tolist(), x.masses.tolist()) for x in solution.modes],
        derivation=solution.describe().splitlines(),
        warnings=warnings,
        exact=solution.exact,
        prior_mass_error=solution.prior_mass.error,
        evidence_fault=solution.evidence_fault,
        evidence_doubt=solution.prior_mass.doubt,
        has_checksum=True,
        states={dim: [*map(str, x)] for dim, x in solution.axes.coords.items() if dim.endswith("_states")},
    )
    moments = {"mean": solution.mean, "sd": solution.sd, "discrete": solution.discrete}
    moments |= {"mean_error": solution.errors[0], "sd_error": solution.errors[1]}
    groups = {
        "/": xr.Dataset(attrs={_ATTRIBUTE: header.model_dump_json()}),
        "posterior": solution.axes.in_chains({**solution.variables(pool.values), **derived}, REPLICATES),
        "moments": xr.Dataset({name: ("scalar", x) for name, x in moments.items()}),
        "probes": xr.Dataset({"log_density": ("probe", fingerprint.near)}),
    }
    if fingerprint.prior is not None:
        groups["probes"]["log_prior"] = "probe", fingerprint.prior
    if fingerprint.far:
        points, log_density = fingerprint.far
        groups["far"] = xr.Dataset({"points": (("point", "scalar"), points), "log_density": ("point", log_density)})
    return xr.DataTree.from_dict(groups)


def from_tree(tree: xr.DataTree, *, verified: bool) -> Saved:
    """Raises KeyError or ValueError if the tree is not a saved truth, or is damaged.

    It is `verified` if its file had a checksum, and matched it.
    """
    text = tree.attrs[_ATTRIBUTE]
    if (version := pydantic.TypeAdapter(dict[str, object]).validate_json(text)["format"]) != FORMAT:
        raise BadInput(
            f"This truth was saved in format {version}, by a later version of answerkey. Upgrade to read it."
        )
    header = Header.model_validate_json(text)
    posterior, moments = tree["posterior"].to_dataset(), tree["moments"].to_dataset()
    if header.has_checksum and not verified:
        raise ValueError("The checksum at the end of the file is lost.")
    draws = {str(name): x.values.reshape(-1, *x.shape[2:]) for name, x in posterior.data_vars.items()}
    free = {name: draws.pop(name) for name in header.variables}
    values = side_by_side(free.values())
    if values.shape[1] != moments.sizes["scalar"] or posterior.sizes["chain"] != REPLICATES:
        raise ValueError("The draws and the moments do not match.")
    coords = {str(dim): x.values for dim, x in posterior.coords.items() if dim not in ("chain", "draw")}
    pool = Pooled(
        method=header.method,
        exact=header.method in (CLOSED_FORM, QUADRATURE) if header.exact is None else header.exact,
        shapes={name: x.shape[1:] for name, x in free.items()},
        discrete=np.concatenate([np.full(x[0].size, x.dtype.kind != "f") for x in free.values()]),
        mean=moments["mean"].values,
        sd=moments["sd"].values,
        errors=np.array([moments["mean_error"].values, moments["sd_error"].values]),
        least_error=header.error,
        log_normaliser=header.log_normaliser,
        log_normaliser_error=header.log_normaliser_error,
        ess=header.worth,
        axes=Axes(header.states | coords, {str(name): list(x.dims[2:]) for name, x in posterior.data_vars.items()}),
        prior_mass=_prior_mass(header),
        stored=draws,
        values=values,
        found_modes=[Modes(*map(np.array, modes)) for modes in header.modes],
        steps=header.derivation,
    )
    if not verified and is_damaged(pool):
        raise ValueError("The draws are not those of which the moments speak.")
    far = tree["far"].to_dataset() if "far" in tree.children else None
    near = {name: x.values for name, x in tree["probes"].data_vars.items()}
    probes = None if far is None else (far["points"].values, far["log_density"].values)
    fingerprint = Fingerprint(header.constrained, near["log_density"], probes, near.get("log_prior"))
    return Saved(pool, fingerprint, header.warnings)


def _prior_mass(header: Header) -> PriorMass:
    if header.log_normaliser is None:
        return PriorMass(0.0)
    if header.log_evidence is None:
        return PriorMass(None, doubt=header.evidence_doubt, fault=header.evidence_fault)
    return PriorMass(header.log_normaliser - header.log_evidence, header.prior_mass_error)


def is_damaged(pool: Pooled) -> bool:
    """For a file with no checksum: a lost stretch reads as zeros, and a garbled one as numbers of any size."""
    values, count = pool.values, len(pool.values)
    with np.errstate(all="ignore"):
        reach = pool.sd * np.sqrt(values.size / STORED_FALSE_ALARM) + _ROUNDING * (1 + np.abs(pool.mean))
        wild = np.isnan(values) | (np.abs(values - pool.mean) > reach)
        zeros, still = values == 0, np.ptp(values, axis=0) == 0
        smallest = np.where(zeros, np.inf, np.abs(values)).min(axis=0)
        blank = zeros.any(axis=0) & (smallest > _UNDERFLOW) & np.where(still, pool.sd > _ROUNDING, True)
    if wild.any() or (blank & ~pool.discrete & ~_has_atoms(zeros)).any() or pool.inconsistent() is not None:
        return True
    repeats = max(count / pool.ess, 1.0)  # a sampled truth repeats its draws
    return any(_has_blank_run(x.reshape(count, -1) == 0, repeats) for x in [values, *pool.stored.values()])


def _has_atoms(zeros: Array) -> Array:
    """Zeros that are scattered through every replicate belong to the distribution."""
    shares = zeros.reshape(REPLICATES, -1, zeros.shape[1]).mean(axis=1)
    return np.asarray(((shares > 0) & (shares < 1)).all(axis=0))


def _has_blank_run(zeros: Array, repeats: float) -> bool:
    """Whether a scalar has a run of zeros in one replicate that is far longer than those of most others."""
    by_draw = zeros.reshape(REPLICATES, -1, zeros.shape[1]).swapaxes(0, 1)
    run, longest = np.zeros((2, *by_draw.shape[1:]))
    for row in by_draw:
        run = (run + 1) * row
        longest = np.maximum(longest, run)
    return bool((longest.max(axis=0) > _LONGER * (np.quantile(longest, 0.25, axis=0) + repeats)).any())
