"""Prior predictive simulation for calibration: ancestral draws of parameters θ ~ p(θ), and then data y ~ p(y | θ).

Each such pair is a replicate. This file also makes the copies of the model that observe the simulated data.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Cast
from pytensor.tensor.shape import Shape, Shape_i

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import BadInput, Unreadable, first_line, listing
from answerkey.inference.graph.copies import rebuilt
from answerkey.inference.graph.model import broadcast_warnings, read_model
from answerkey.inference.graph.prior import reseed
from answerkey.inference.graph.program import Program

_MOST_TRIES = 30  # at one replicate

type Versions = tuple[str, ...]  # of `PACKAGES`
PACKAGES = "answerkey", "pymc", "nutpie"
# Release 0.1.0 hashed the installed versions into each key. These, which it was locked to, stand in their place, so
# that a key does not change with an upgrade.
KEYED: Versions = "0.1.0", "6.5.0", "0.16.11"


@dataclass(frozen=True)
class Replicate:
    index: int
    seed: int
    values: dict[str, Array]  # of the free and the observed variables
    key: str  # differs if the model, the method or the draw does, so a stored result is never taken for another's
    redrawn: int = 0  # how many draws before it gave no data
    former_keys: tuple[tuple[str, Versions], ...] = ()  # that the first release gave it under other versions


def slot(name: str) -> str:
    """The name of the shared variable that holds an observed variable's simulated data."""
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
    data = {factor.name: factor.value.detail for factor in graph.factors if factor.role == "observed" and factor.value}
    copy = rebuilt(model)
    with copy:
        for rv in copy.observed_RVs:
            # pm.Data would narrow whole numbers to 32 bits, where draws have 64.
            shared = pytensor.shared(np.array(data[rv.name], rv.dtype), slot(rv.name))
            copy.register_data_var(shared)
            copy.values_to_rvs.pop(copy.rvs_to_values[rv])
            copy.rvs_to_values[rv], copy.values_to_rvs[shared] = shared, rv
    return copy


def replicates(model: Any, method: str, count: int, seed: int, former: Sequence[Versions] = ()) -> Iterator[Replicate]:
    """The first n are the same whatever the count. Each also gets its key under each of the `former` versions."""
    variables = model.basic_RVs
    joint = Program(
        [read_model(model, release=[rv.name for rv in model.observed_RVs], unconstrained=False).log_density()]
    )
    transforms = [type(model.rvs_to_transforms.get(rv)).__name__ for rv in variables]
    settings = [repr((method, seed, [rv.name for rv in variables], transforms, *x)) for x in (KEYED, *former)]
    try:
        draw = pm.compile([], variables, random_seed=seed, mode="FAST_COMPILE")
        for index in range(count):
            drawn, redrawn = _with_data(draw, len(model.free_RVs), [seed, index])
            values = {rv.name: x for rv, x in zip(variables, drawn)}
            point = {name: x[None].astype(np.result_type(x, np.int64)) for name, x in values.items()}
            logp = joint.over(point, 1)[0][0]
            rest = f" {index} {logp:.9g}".encode() + b"".join(x.tobytes() for x in values.values())
            key, *others = (hashlib.sha256(setting.encode() + rest).hexdigest()[:20] for setting in settings)
            own_seed = int(np.random.default_rng([seed, index]).integers(2**31))
            yield Replicate(index, own_seed, values, key, redrawn, tuple(zip(others, former)))
    except (NotImplementedError, ValueError) as error:
        raise BadInput(f"Calibration draws from the prior, but PyMC cannot: {first_line(error)}.") from error


def _with_data(draw: Any, free: int, seed: list[int]) -> tuple[list[Array], int]:
    """One draw of the parameters and the data, and how many were rejected before it.

    A vague prior may draw a rate or a scale so large that its data overflow. Rejecting those selects replicates by
    their data alone, which leaves each posterior as it is, and so keeps the ranks uniform.
    """
    for tries in range(_MOST_TRIES):
        try:
            drawn = [np.array(x) for x in draw()]
            if all(np.isfinite(x).all() for x in drawn[free:]):
                return drawn, tries
            problem = "its data overflow"
        except ValueError as error:
            problem = first_line(error)
        reseed(draw, [*seed, tries, 4])  # a failed draw does not move them on
    raise BadInput(f"Calibration draws from the prior, but {_MOST_TRIES} draws in a row failed: {problem}. Narrow it.")


def observing(model: Any, values: Mapping[str, Array]) -> Any:
    """A copy that has seen these data, for a user's own sampler, wherever that may look for them."""
    copy = rebuilt(model)
    lengths = [x for x in ancestors(copy.basic_RVs) if x.owner and isinstance(x.owner.op, Shape | Shape_i)]
    parameters = set(ancestors(copy.basic_RVs, blockers=lengths))  # a pm.Data that is a predictor too must stay
    for rv in copy.observed_RVs:
        old = copy.rvs_to_values[rv]
        new = rv.type.filter_variable(pytensor.tensor.constant(values[rv.name], dtype=rv.dtype))
        source = (
            old.owner.inputs[0] if old.owner and isinstance(getattr(old.owner.op, "scalar_op", None), Cast) else old
        )
        if source in copy.data_vars and source not in parameters:
            source.set_value(values[rv.name].astype(source.dtype))
        copy.values_to_rvs.pop(old)
        copy.rvs_to_values[rv], copy.values_to_rvs[new], rv.tag.observations = new, rv, new
    return copy
