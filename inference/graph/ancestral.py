"""Starting points for searches, by ancestral sampling from the prior or from a broad stand-in for it.

They do not follow any density exactly, so they cannot be used as an importance sample; those of `prior` can.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph.expr import Expr, walk
from answerkey.inference.graph.flat import blank_leaves, side_by_side, to_leaf
from answerkey.inference.graph.model import Latent
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.support import Window

LARGEST_STATE = 1e15  # whole numbers beyond this are not held exactly in the floats that they pass through
_CANDIDATES = 24  # stand-in values for each draw, of which one of the likeliest is kept
_MOST_CANDIDATE_WORK = 2e7  # nanoseconds, about
_BREADTHS = [1.0, 3.0, 10.0]  # of the scattered points that stay near zero
_NEAR_ZERO, _NEAR_A_NUMBER = 0.4, 0.6  # their share, and that of the stand-ins by a number that the prior holds
_SAMPLED = 200  # elements of any one constant


def prior_draws(
    latents: Mapping[str, Latent], windows: Mapping[str, Window], count: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Leaves as (draw, ...), each given its parents. Half the time a state is uniform, so that rare ones are seen."""
    leaves = blank_leaves(latents)
    with np.errstate(all="ignore"):
        for name, latent in latents.items():
            own = _own_draws(latent, leaves, count, rng)
            own = _stand_ins(latent, leaves, count, rng) if own is None else own
            own = np.where(np.isfinite(own), own, rng.normal(size=own.shape))
            if window := windows.get(name):
                even = rng.integers(window.low, window.high + 1, own.shape)
                own = np.where(rng.random((count, *[1] * len(latent.leaf.shape))) < 0.5, even, own)
                own = np.clip(own, -LARGEST_STATE, LARGEST_STATE).round().astype(int)
            leaves[name] = own
    return leaves


def scattered(shape: tuple[int, ...], logged: Array | bool, rng: np.random.Generator) -> Array:
    """Leaves at every scale; those that are logs or logits stay within a few dozen of zero."""
    normal = rng.normal(size=shape) * rng.choice(_BREADTHS, shape)
    return np.asarray(
        np.where(logged | (rng.random(shape) < _NEAR_ZERO), normal, np.sign(normal) * 10 ** rng.uniform(-4, 9, shape))
    )


def numbers_in(exprs: Iterable[Expr]) -> Array:
    """A model's own numbers, such as its data: narrow modes and bounds usually lie on one of them."""
    constants = [x.detail.flat[:: 1 + x.size // _SAMPLED] for x in walk(exprs) if x.op == "constant"]
    numbers = np.unique(np.concatenate([[1.0], *constants]).astype(float))
    return numbers[np.isfinite(numbers)]


def plain_draws(latent: Latent, parents: Mapping[str, Array], count: int, rng: np.random.Generator) -> Array:
    """Leaves of a variable that is one of PyTensor's own random variables, by its own generator."""
    prior, shape = latent.prior, latent.value.shape
    size = (count, *shape[: len(shape) - prior.op.ndim_supp])
    params = [
        x.reshape(count, *[1] * (len(size) + core - x.ndim), *x.shape[1:])
        for x, core in zip(Program(prior.params).over(parents, count), prior.op.ndims_params)
    ]
    natural = np.asarray(prior.op.rng_fn(rng, *params, size), float)
    if latent.constrained and latent.ordered:
        natural.sort()
    return to_leaf(latent, natural.reshape(count, *shape), parents)


def _own_draws(latent: Latent, parents: Mapping[str, Array], count: int, rng: np.random.Generator) -> Array | None:
    if not latent.prior.params or latent.improper:
        return None
    try:
        return plain_draws(latent, parents, count, rng)
    except (ValueError, OverflowError, NotImplementedError, np.linalg.LinAlgError):  # a parameter is out of range
        return None


def _stand_ins(latent: Latent, parents: Mapping[str, Array], count: int, rng: np.random.Generator) -> Array:
    """Candidates are scattered, or lie by a number that the prior holds given the parents, such as its centre."""
    density = Program([latent.prior.logp, latent.log_jacobian])
    tries = int(np.clip(_MOST_CANDIDATE_WORK / (count * density.cost + 1), 1, _CANDIDATES))
    parents = {name: np.repeat(x, tries, axis=0) if len(x) > 1 else x for name, x in parents.items()}
    total = count * tries
    found = scattered((total, *latent.leaf.shape), not latent.unbounded, rng)
    if (near := _near_numbers(latent, parents, total, rng)) is not None:
        found = np.where(np.isfinite(near) & (rng.random(near.shape) < _NEAR_A_NUMBER), near, found)
    found = np.clip(found, -LARGEST_STATE, LARGEST_STATE).round() if latent.discrete else found
    parts = density.over({**parents, latent.name: found.astype(latent.leaf.dtype)}, total)
    logps = np.nan_to_num(np.sum([x.reshape(count, tries, -1).sum(axis=2) for x in parts], axis=0), nan=-np.inf)
    return np.asarray(found[np.arange(count) * tries + (logps + 5 * rng.gumbel(size=logps.shape)).argmax(axis=1)])


def _near_numbers(latent: Latent, parents: Mapping[str, Array], count: int, rng: np.random.Generator) -> Array | None:
    """Leaves beside the numbers with which the variable is combined in its prior's density. None if there are none."""
    inner = [x for x in walk([latent.prior.logp]) if latent.name in x.leaves]
    outer = {arg: None for x in inner for arg in x.args if latent.name not in arg.leaves}
    numbers = [x for x in outer if x.kind != "b" and 0 < x.size <= _SAMPLED]
    if not numbers:
        return None
    marks = side_by_side(Program(numbers).over(parents, count))
    near = np.take_along_axis(marks, rng.integers(marks.shape[1], size=(count, latent.value.size)), axis=1)
    near += rng.normal(size=near.shape) * 10 ** rng.uniform(-4, 0, near.shape) * (1 + np.abs(near))
    return to_leaf(latent, near.reshape(count, *latent.value.shape), parents)
