"""The netCDF file of a saved truth. It holds arrays and JSON, and nothing that runs.

`posterior` has draws, as ArviZ keeps them; `moments` has the means, the sds and their errors, by scalar; `probes` has
the model's log density at the first draws. All else is in the attribute `answerkey_truth`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydantic
import xarray as xr

from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.common.errors import BadInput, Unreadable
from answerkey.inference.common.trees import Axes
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.model import Graph, read_model
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.distribution import Distribution, Modes
from answerkey.inference.posterior.pool import REPLICATES, Figures, Pooled, Probes

FORMAT = 1
_ATTRIBUTE = "answerkey_truth"
_NUMBERS = 4e6  # that the draws aim at: a file of 32 MB
_FEWEST_DRAWS, _MOST_DRAWS = 2**12, 2**15
_MOST_NUMBERS = 2.5e8
_LARGEST_DETERMINISTIC = 2000  # scalars; a larger one is left out
_PROBES, _FEWEST_PROBES, _PROBES_COST = 256, 8, 1e8  # the cost is in `Program`'s nanoseconds


class Header(pydantic.BaseModel):
    format: int
    method: str
    variables: list[str]  # the free ones, in order
    constrained: list[str]
    log_normaliser: float | None
    log_normaliser_error: float | None
    log_evidence: float | None
    error: float
    worth: float
    modes: list[tuple[list[int], list[list[float]], list[float]]]
    derivation: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Saved:
    pool: Pooled
    log_evidence: float | None
    warnings: list[str]


def probe(model: Any, natural: Graph, variables: Mapping[str, Array], count: int | None = None) -> Probes:
    """The model's log density at the first draws: as many as are cheap, unless `count` says."""
    density = Program([natural.log_density()])
    count = count or int(np.clip(_PROBES_COST / (density.cost + 1), _FEWEST_PROBES, _PROBES))
    with numerics():
        found = density.over({name: x[:count] for name, x in variables.items()}, count)[0]
    return Probes(found, [name for name, latent in read_model(model).latents.items() if latent.constrained])


def _deterministics(natural: Graph) -> dict[str, Expr]:
    found = {}
    for name in natural.deterministics:
        try:
            found[name] = natural.deterministic(name)
        except Unreadable:  # `sample` leaves it out too, and says so
            continue
    return {name: expr for name, expr in found.items() if expr.size <= _LARGEST_DETERMINISTIC}


def _draws(model: Any, solution: Distribution) -> tuple[dict[str, Array], float, Probes]:
    """The variables and Deterministics, replicate after replicate, and how many independent draws they are worth."""
    if isinstance(solution, Pooled) and solution.probes is not None:
        return solution.variables(solution.values) | solution.deterministics, solution.worth, solution.probes
    assert solution.natural is not None  # only a loaded truth can lack it, and that has probes
    derived = _deterministics(solution.natural)
    size = solution.size + sum(x.size for x in derived.values())
    each = int(np.clip(_NUMBERS / size, _FEWEST_DRAWS, _MOST_DRAWS)) // REPLICATES
    if REPLICATES * each * size > _MOST_NUMBERS:
        raise BadInput(f"A saved truth holds up to {_MOST_NUMBERS / _FEWEST_DRAWS:,.0f} scalars, not {size:,}.")
    if isinstance(solution, Pooled):
        pool = solution.values.reshape(REPLICATES, -1, solution.size)
        flat = np.vstack(list(pool[:, :: -(-pool.shape[1] // each)]))
        worth = solution.worth if len(flat) == len(solution.values) else 1 / (1 / solution.worth + 1 / len(flat))
    else:
        flat, worth = solution.flat_draws(REPLICATES * each, np.random.default_rng(2**41)), REPLICATES * each
    variables = solution.variables(flat)
    with numerics():
        values = Program(list(derived.values())).over(variables, len(flat))
    return variables | dict(zip(derived, values)), worth, probe(model, solution.natural, variables)


def to_tree(model: Any, solution: Distribution, log_evidence: float | None, warnings: list[str]) -> xr.DataTree:
    draws, worth, probes = _draws(model, solution)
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
        worth=worth,
        modes=[(x.scalars.tolist(), x.places.tolist(), x.masses.tolist()) for x in solution.modes],
        derivation=solution.describe().splitlines(),
        warnings=warnings,
    )
    moments = {"mean": solution.mean, "sd": solution.sd, "discrete": solution.discrete}
    moments |= {"mean_error": solution.errors[0], "sd_error": solution.errors[1]}
    groups = {
        "/": xr.Dataset(attrs={_ATTRIBUTE: header.model_dump_json()}),
        "posterior": solution.axes.dataset(draws, leading),
        "moments": xr.Dataset({name: ("scalar", x) for name, x in moments.items()}),
        "probes": xr.Dataset({"log_density": ("probe", probes.log_density)}),
    }
    return xr.DataTree.from_dict(groups)


def from_tree(tree: xr.DataTree) -> Saved:
    """Raises KeyError or ValueError if the tree is not a saved truth, or is damaged."""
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
    )
    coords = {str(dim): x.values for dim, x in posterior.coords.items() if dim not in ("chain", "draw")}
    axes = Axes(coords, {str(name): list(x.dims[2:]) for name, x in posterior.data_vars.items()})
    pool = Pooled(figures, {name: x.shape[1:] for name, x in free.items()}, moments["discrete"].values, values, axes)
    pool.error, pool.deterministics = header.error, draws
    pool.probes = Probes(tree["probes"].to_dataset()["log_density"].values, header.constrained)
    return Saved(pool, header.log_evidence, header.warnings)
