"""The netCDF file of a saved truth. It holds arrays and JSON, and nothing that runs.

`posterior` has draws, as ArviZ keeps them; `moments` has the means, the sds and their errors, by scalar; `probes` has
the model's log density at the first draws, and `far` has it at points away from them. All else is in the attribute
`answerkey_truth`. Within a format, fields may be added but never changed; one that an earlier file lacks has a default.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pydantic
import xarray as xr

from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.common.errors import BadInput, Unreadable
from answerkey.inference.common.trees import Axes
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.program import Program
from answerkey.inference.montecarlo.replicates import REPLICATES
from answerkey.inference.posterior.damage import is_damaged
from answerkey.inference.posterior.distribution import Distribution, Modes, PriorMass
from answerkey.inference.posterior.phrases import CLOSED_FORM, QUADRATURE
from answerkey.inference.posterior.pool import Figures, Pooled, Probes
from answerkey.inference.posterior.probes import Far, far_probes, near_count

FORMAT = 1
_ATTRIBUTE = "answerkey_truth"
_NUMBERS = 4e6  # that the draws aim at: a file of 32 MB
_FEWEST_DRAWS, _MOST_DRAWS = 2**12, 2**15
_MOST_NUMBERS = 2.5e8
_LARGEST_DETERMINISTIC = 2000  # scalars; a larger one is left out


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
    log_evidence: float | None
    warnings: list[str]
    far: Far | None


def probe(natural: Graph, graph: Graph, variables: Mapping[str, Array], count: int | None = None) -> Probes:
    """The model's log density at the first draws: as many as are cheap, unless `count` says.

    `graph` is the same model with its transforms.
    """
    count = count or near_count(natural)
    with numerics():
        found = Program([natural.log_density()]).over({name: x[:count] for name, x in variables.items()}, count)[0]
    return Probes(found, [name for name, latent in graph.latents.items() if latent.constrained])


def _deterministics(natural: Graph) -> dict[str, Expr]:
    found = {}
    for name in natural.deterministics:
        try:
            found[name] = natural.deterministic(name)
        except Unreadable:  # `sample` leaves it out too, and says so
            continue
    return {name: expr for name, expr in found.items() if expr.size <= _LARGEST_DETERMINISTIC}


def _draws(solution: Distribution) -> tuple[Array, dict[str, Array], float]:
    """The scalars and the Deterministics, replicate after replicate, and their effective sample size."""
    if solution.natural is None:
        assert isinstance(solution, Pooled)  # only a loaded truth can lack its model
        return solution.values, solution.deterministics, solution.ess
    derived = _deterministics(solution.natural)
    size = solution.size + sum(x.size for x in derived.values())
    each = int(np.clip(_NUMBERS / size, _FEWEST_DRAWS, _MOST_DRAWS)) // REPLICATES
    if REPLICATES * each * size > _MOST_NUMBERS:
        raise BadInput(f"A saved truth holds up to {_MOST_NUMBERS / _FEWEST_DRAWS:,.0f} scalars, not {size:,}.")
    if isinstance(solution, Pooled):
        pool = solution.values.reshape(REPLICATES, -1, solution.size)
        flat = np.vstack(list(pool[:, :: -(-pool.shape[1] // each)]))
        ess = solution.ess if len(flat) == len(solution.values) else 1 / (1 / solution.ess + 1 / len(flat))
    else:
        flat, ess = solution.flat_draws(REPLICATES * each, np.random.default_rng(2**41)), REPLICATES * each
    with numerics():
        values = Program(list(derived.values())).over(solution.variables(flat), len(flat))
    return flat, dict(zip(derived, values)), ess


def to_tree(
    solution: Distribution, source: Graph | Far | None, log_evidence: float | None, warnings: list[str]
) -> xr.DataTree:
    """`source` is the model with its transforms. For a loaded truth it is the far probes that its file had, if any."""
    flat, derived, ess = _draws(solution)
    draws = solution.variables(flat) | derived
    far: Far | None
    if isinstance(source, Graph):
        assert solution.natural is not None
        probes, far = probe(solution.natural, source, draws), far_probes(solution, flat, source)
    else:
        assert isinstance(solution, Pooled) and solution.probes is not None
        probes, far = solution.probes, source
    draws = {name: x.reshape(REPLICATES, -1, *x.shape[1:]) for name, x in draws.items()}
    leading = {"chain": np.arange(REPLICATES), "draw": np.arange(next(iter(draws.values())).shape[1])}
    header = Header(
        format=FORMAT,
        method=solution.method,
        variables=list(solution.shapes),
        constrained=probes.constrained,
        log_normaliser=solution.log_normaliser,
        log_normaliser_error=solution.log_normaliser_error,
        log_evidence=log_evidence,
        error=solution.error,
        worth=ess,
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
        "posterior": solution.axes.dataset(draws, leading),
        "moments": xr.Dataset({name: ("scalar", x) for name, x in moments.items()}),
        "probes": xr.Dataset({"log_density": ("probe", probes.log_density)}),
    }
    if far:
        groups["far"] = xr.Dataset(
            {"points": (("point", "scalar"), far.points), "log_density": ("point", far.log_density)}
        )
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
    header, posterior, moments = (
        Header.model_validate_json(text),
        tree["posterior"].to_dataset(),
        tree["moments"].to_dataset(),
    )
    if header.has_checksum and not verified:
        raise ValueError("The checksum at the end of the file is lost.")
    draws = {str(name): x.values.reshape(-1, *x.shape[2:]) for name, x in posterior.data_vars.items()}
    free = {name: draws.pop(name) for name in header.variables}
    values = np.hstack([x.reshape(len(x), -1) for x in free.values()], dtype=float)
    if values.shape[1] != moments.sizes["scalar"] or posterior.sizes["chain"] != REPLICATES:
        raise ValueError("The draws and the moments do not match.")
    figures = Figures(
        header.method,
        header.log_normaliser,
        header.log_normaliser_error,
        moments["mean"].values,
        moments["sd"].values,
        np.array([moments["mean_error"].values, moments["sd_error"].values]),
        header.worth,
        [Modes(*map(np.array, modes)) for modes in header.modes],
        header.derivation,
        exact=header.method in (CLOSED_FORM, QUADRATURE) if header.exact is None else header.exact,
    )
    coords = {str(dim): x.values for dim, x in posterior.coords.items() if dim not in ("chain", "draw")}
    axes = Axes(header.states | coords, {str(name): list(x.dims[2:]) for name, x in posterior.data_vars.items()})
    discrete = np.concatenate([np.full(x[0].size, x.dtype.kind != "f") for x in free.values()])
    pool = Pooled(figures, {name: x.shape[1:] for name, x in free.items()}, discrete, values, axes)
    pool.error, pool.deterministics = header.error, draws
    pool.probes = Probes(tree["probes"].to_dataset()["log_density"].values, header.constrained)
    if not verified and is_damaged(pool):
        raise ValueError("The draws are not those of which the moments speak.")
    if header.log_evidence is None and header.log_normaliser is not None:
        pool.prior_mass = PriorMass(None, doubt=header.evidence_doubt, fault=header.evidence_fault)
    elif header.log_evidence is not None and header.log_normaliser is not None:
        pool.prior_mass = PriorMass(header.log_normaliser - header.log_evidence, header.prior_mass_error)
    far = (
        Far(*(tree["far"].to_dataset()[x].values for x in ("points", "log_density")))
        if "far" in tree.children
        else None
    )
    return Saved(pool, header.log_evidence, header.warnings, far)
