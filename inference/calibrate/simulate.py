"""Draw truths and data sets from a model's prior, and give the model a slot for each data set."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import numpy as np
import pymc as pm

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import BadInput, Unreadable, listing
from answerkey.inference.graph.broadcasting import broadcast_warnings
from answerkey.inference.graph.model import read_model
from answerkey.inference.graph.program import Program


@dataclass(frozen=True)
class Replicate:
    index: int
    seed: int
    values: dict[str, Array]  # of the free and the observed variables
    key: str  # differs if the model, the method or the draw does, so a stored result is never taken for another's


def slot(name: str) -> str:
    return f"{name}_simulated"


def with_slots(model: Any) -> Any:
    """A copy whose data are pm.Data, so that one compiled sampler serves every replicate."""
    try:
        graph = read_model(model)
    except Unreadable as error:
        raise BadInput(f"{error}.") from error
    obstacles = {
        "{} has an improper prior. Give it a proper one.": graph.improper_priors,
        "the Potential {} is ignored by draws. Write it as a distribution.": [x.name for x in model.potentials],
        "a transform on {} constrains it, and draws ignore that. Build the constraint into the prior.": [
            name for name, latent in graph.latents.items() if latent.constrained
        ],
    }
    for reason, names in obstacles.items():
        if names:
            raise BadInput(f"Calibration draws from the prior, but {reason.format(listing(names))}")
    if not model.observed_RVs:
        raise BadInput("Calibration simulates data, but the model has no observed variable.")
    if found := broadcast_warnings(graph):
        raise BadInput(found[0])
    data = {site.name: site.value.detail for site in graph.sites if site.role == "observed" and site.value}
    copy = model.copy()
    with copy:
        for rv in copy.observed_RVs:
            shared = pm.Data(slot(rv.name), np.asarray(data[rv.name], rv.dtype))
            copy.values_to_rvs.pop(copy.rvs_to_values[rv])
            copy.rvs_to_values[rv], copy.values_to_rvs[shared] = shared, rv
    return copy


def replicates(model: Any, method: str, count: int, seed: int) -> Iterator[Replicate]:
    """The first n are the same whatever the count."""
    variables = model.basic_RVs
    joint = Program(
        [read_model(model, release=[rv.name for rv in model.observed_RVs], unconstrained=False).log_density()]
    )
    transforms = [type(model.rvs_to_transforms.get(rv)).__name__ for rv in variables]
    setting = repr(
        (
            method,
            seed,
            [rv.name for rv in variables],
            transforms,
            *map(metadata.version, ("answerkey", "pymc", "nutpie")),
        )
    )
    try:
        draw = pm.compile([], variables, random_seed=seed, mode="FAST_COMPILE")
        for index in range(count):
            values = {rv.name: np.array(x) for rv, x in zip(variables, draw())}
            logp = joint.over({name: x[None].astype(np.result_type(x, np.int64)) for name, x in values.items()}, 1)[0][
                0
            ]
            digest = hashlib.sha256(
                f"{setting} {index} {logp:.9g}".encode() + b"".join(x.tobytes() for x in values.values())
            )
            yield Replicate(
                index, int(np.random.default_rng([seed, index]).integers(2**31)), values, digest.hexdigest()[:20]
            )
    except (NotImplementedError, ValueError) as error:
        raise BadInput(f"Calibration draws from the prior, but PyMC cannot: {str(error).splitlines()[0]}") from error
