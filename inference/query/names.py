"""The names that a query or a quantity may use, whether they come from a model or from a saved truth."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from answerkey.inference.common.arrays import Array, Shape
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import BadInput, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.from_bambi import reported_name
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Graph
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.query.inputs import ModelInputs, Settings


@dataclass(frozen=True)
class Names:
    """Each name is an expression over leaves, which are the variables themselves and not their transforms.

    Without a model a Deterministic has no formula, so it is a leaf too.
    """

    leaves: Mapping[str, Expr]
    axes: Axes
    graph: Graph | None = None
    binary: Collection[str] = ()  # variables that, named alone, stand for their being 1
    inputs: ModelInputs | None = None
    settings: Settings = field(default_factory=dict)  # inside at()

    @classmethod
    def of_graph(cls, natural: Graph, axes: Axes, inputs: ModelInputs | None = None) -> "Names":
        binary = [name for name, x in natural.latents.items() if x.prior.family == "Bernoulli"]
        return cls({name: x.value for name, x in natural.latents.items()}, axes, natural, binary, inputs)

    @classmethod
    def of_shapes(cls, shapes: Mapping[str, Shape], axes: Axes) -> "Names":
        return cls({name: ex.leaf(name, shape) for name, shape in shapes.items()}, axes)

    @classmethod
    def of(cls, truth: Distribution, model: Any = None) -> "Names":
        """The model gives it the data."""
        if truth.natural is not None:
            return cls.of_graph(truth.natural, truth.axes, None if model is None else ModelInputs(model, truth))
        draws = leaves_of(truth, truth.replicated(0, np.random.default_rng(0), whole_pool=True).values)  # it was loaded
        leaves = {name: ex.leaf(name, x.shape[1:], x.dtype.kind.replace("u", "i")) for name, x in draws.items()}
        binary = [name for name, x in draws.items() if x.dtype.kind == "i" and x.size and x.min() >= 0 and x.max() <= 1]
        return cls(leaves, truth.axes, binary=binary)

    @cached_property
    def _derived(self) -> dict[str, Any]:
        """PyTensor's variables for the Deterministics, and for each LKJ factor's correlations and sds."""
        found = dict(self.graph.deterministics) if self.graph else {}
        for name, size in self._factors().items():
            assert self.graph is not None
            _, corr, stds = pm.LKJCholeskyCov.helper_deterministics(size, self.graph.latents[name].rv)
            found = {f"{name}_corr": corr, f"{name}_stds": stds} | found
        return found

    def _factors(self) -> dict[str, int]:
        """The order of each packed Cholesky factor."""
        latents = self.graph.latents if self.graph else {}
        return {n: math.isqrt(2 * x.value.size) for n, x in latents.items() if x.prior.family == "LKJCholeskyCov"}

    @property
    def known(self) -> list[str]:
        return [*self.leaves, *self._derived]

    def readable(self, free: Collection[str]) -> list[str]:
        """The quantities that people read in place of these free variables: sds and correlations for a Cholesky factor,
        and Bambi's effects and intercept for what it samples."""
        found, known = [], self.known
        for name in free:
            if {f"{name}_corr", f"{name}_stds"} <= {*known}:
                pairs = itertools.combinations(range(self[f"{name}_stds"].size), 2)
                found += [f"{name}_stds", *(f"{name}_corr[{i},{j}]" for i, j in pairs)]
            else:
                reported = reported_name(name)
                found.append(reported if reported in known and reported not in free else name)
        return found

    def __getitem__(self, name: str) -> Expr:
        """Raises Unreadable for a Deterministic that cannot be worked out."""
        if self.inputs and name in self.known and (found := self.inputs.worked_out(name, self.settings)):
            return found
        if name in self.leaves:
            return self.leaves[name]
        if self.graph and name in self._derived:
            return lower([self._derived[name]], self.graph.known)[0]
        if self.graph and any(x.name == name and x.role == "observed" for x in self.graph.factors):
            raise BadInput(f"{name} is observed, so it has no posterior. There are {listing(self.known, 12)}.")
        if name in self.columns:
            return self.numbers(name)
        data = f", and the data {listing(self.columns, 12)}" if self.columns else ""
        raise BadInput(f"The model has no variable {name}; it has {listing(self.known, 12)}{data}.")

    @property
    def columns(self) -> Mapping[str, Any]:
        return {**self.inputs.columns, **self.settings} if self.inputs else {}

    def data(self, name: str) -> Array:
        """Numbers, or else labels as objects."""
        if self.inputs is None:
            raise BadInput(f"A loaded truth has no data, such as {name}. Give load the model too.")
        if name not in self.columns:
            raise BadInput(f"There are no data named {name}; there are {listing(self.columns, 12) or 'none'}.")
        values = np.asarray(self.columns[name])
        if pd.isna(values).any():
            raise BadInput(f"The data {name} have a missing value.")
        return values if values.dtype.kind in "fiub" else np.array(self.columns[name], object)

    def numbers(self, name: str) -> Expr:
        if (values := self.data(name)).dtype == object:
            raise BadInput(f"{name} holds labels. Compare it with one, as in data({name}) == {str(values.flat[0])!r}.")
        return ex.constant(values)

    def at(self, given: Mapping[str, Array], named: Collection[str]) -> "Names":
        """With these inputs set, of which some must reach one of the `named`."""
        settings = {**self.settings, **{name: np.broadcast_to(x, self.data(name).shape) for name, x in given.items()}}
        assert self.inputs is not None  # or there would be no data
        if unread := given.keys() - self.inputs.settable:
            raise BadInput(f"at() sets the model's inputs, and the model does not read {listing(sorted(unread))}.")
        own = {name: settings[name] for name in given}
        if not any(self.inputs.worked_out(name, own) for name in self.known if name in named):
            raise BadInput(
                f"Setting {listing(given)} changes nothing in {listing(sorted(named)) or 'a constant'}. at() takes a "
                "Deterministic that is worked out from that input; a statistic of it stays as it was fitted."
            )
        return replace(self, settings=settings)

    def labels(self, dim: str | None) -> list[str]:
        found = self.axes.coords.get(dim or "")
        return [] if found is None else [str(label) for label in found]


def leaves_of(truth: Distribution, flat: Array) -> dict[str, Array]:
    """Each leaf of `Names.of(truth)` as (draw, ...). For a loaded truth, `flat` must be its whole pool."""
    return {**truth.variables(flat), **truth.stored}
