"""A true posterior, as users see it: exact, or with a stated error."""

import html
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from answerkey.inference.common import netcdf, trees
from answerkey.inference.common.arrays import Array, labels
from answerkey.inference.common.errors import BadInput, listing
from answerkey.inference.graph.broadcasting import broadcast_warnings
from answerkey.inference.posterior import storage
from answerkey.inference.posterior.distribution import CLOSED_FORM, QUADRATURE, Distribution

_OVERDRAWN = 5  # times what a pool is worth, from which its own error is most of the error of the draws


class Posterior:
    """The posterior of a model as it was when it was solved. `exact`, `reference` and `load` make one."""

    def __init__(self, model: Any, solution: Distribution) -> None:
        self.model, self._solution, graph = model, solution, solution.natural
        self.log_normaliser, self.log_normaliser_error = solution.log_normaliser, solution.log_normaliser_error
        self.log_evidence = solution.log_evidence
        self.is_exact = solution.method in (CLOSED_FORM, QUADRATURE)
        self.method = solution.method
        self.error: float = solution.error
        self.warnings: list[str] = broadcast_warnings(graph) if graph else []
        self.warnings += filter(None, [solution.prior_mass.doubt])

    @cached_property
    def derivation(self) -> str:
        return self._solution.describe()

    def _dataset(self, flat: Array, **leading: Array) -> xr.Dataset:
        values = {
            name: flat[..., own].reshape((*flat.shape[:-1], *self._solution.shapes[name]))
            for name, own in self._solution.positions.items()
        }
        return self._solution.axes.dataset(values, leading)

    def mean(self) -> xr.Dataset:
        """NaN or inf where the mean does not exist."""
        return self._dataset(self._solution.mean)

    def std(self) -> xr.Dataset:
        """NaN or inf where the variance does not exist."""
        return self._dataset(self._solution.sd)

    def quantile(self, q: float | Sequence[float]) -> xr.Dataset:
        """Several levels add a dimension named `quantile`."""
        levels = np.atleast_1d(np.asarray(q, float))
        if not ((levels > 0) & (levels < 1)).all():
            raise BadInput(f"A quantile's level must lie strictly between 0 and 1; got {q}.")
        found = self._solution.evaluate("quantile", levels[:, None])
        return self._dataset(found, quantile=levels) if np.ndim(q) else self._dataset(found[0])

    def _scalars(self, name: str) -> Array:
        solution = self._solution
        if name in solution.positions:
            return solution.positions[name]
        variable = name.partition("[")[0]
        known = labels(variable, solution.shapes[variable]) if variable in solution.positions else []
        if name.replace(" ", "") not in known:
            raise BadInput(f"{name} is not a free variable or a scalar of one; there are {listing(solution.labels)}.")
        return solution.positions[variable][[known.index(name.replace(" ", ""))]]

    def _at(self, function: str, label: str, x: Any) -> Any:
        scalars, points = self._scalars(label), np.asarray(x, float)
        if len(scalars) > 1:
            raise BadInput(
                f"{label} has {len(scalars)} scalars; name one, such as {self._solution.labels[scalars[0]]}."
            )
        values = self._solution.evaluate(
            function, np.nan_to_num(points.reshape(-1, 1), posinf=np.inf, neginf=-np.inf), scalars
        )
        return np.where(np.isnan(points), np.nan, values.reshape(points.shape))[()]

    def pdf(self, label: str, x: Any) -> Any:
        """The density of one scalar, such as "w[0]", at x; for a discrete scalar, the probability."""
        return self._at("pdf", label, x)

    def cdf(self, label: str, x: Any) -> Any:
        """The probability that one scalar is at most x."""
        return self._at("cdf", label, x)

    def cov(self, *names: str) -> pd.DataFrame:
        """The covariance matrix of the named variables or scalars, or of all."""
        scalars = np.concatenate([self._scalars(name) for name in names or self._solution.positions])
        index = np.array(self._solution.labels)[scalars]
        return pd.DataFrame(self._solution.covariance(scalars), index=index, columns=index)

    def modes(self) -> pd.DataFrame:
        """A row for each mode of the variables with no closed form: its independent part, its mass and where it is."""
        names = np.array(self._solution.labels)
        rows = [
            dict(zip(names[found.scalars].tolist(), place), part=part, mass=mass)
            for part, found in enumerate(self._solution.modes)
            for place, mass in zip(found.places, found.masses)
        ]
        table = pd.DataFrame(rows, columns=None if rows else ["part", "mass"])
        return table[["part", "mass", *table.columns.drop(["part", "mass"])]]

    def sample(self, draws: int = 1000, chains: int = 4, seed: int | None = 1) -> xr.DataTree:
        """Independent draws of the free variables and the Deterministics."""
        if draws < 1 or chains < 1:
            raise BadInput(f"draws and chains must be at least 1; got {draws} and {chains}.")
        if draws * chains > _OVERDRAWN * (worth := self._solution.worth):
            warnings.warn(
                f"These draws come from a pool that is worth about {worth:,.0f} independent ones.", stacklevel=2
            )
        attrs = {"method": "exact" if self.is_exact else self.method, "independent": 1}
        return self._solution.tree(draws, chains, np.random.default_rng(seed), attrs)

    def sample_posterior_predictive(self, draws: int = 1000, chains: int = 4, seed: int | None = 1) -> xr.DataTree:
        """As `sample`, with a `posterior_predictive` group of new data drawn given each draw."""
        if self.model is None:
            raise BadInput("A loaded truth has no model to draw new data from.")
        return trees.with_predictions(self.sample(draws, chains, seed), self.model, seed)

    def summary(self, scalars: int | None = None) -> pd.DataFrame:
        """The mean, sd, median and central 95% interval of every scalar, or of the first few."""
        solution, first = self._solution, np.arange(self._solution.size)[:scalars]
        quantiles = solution.evaluate("quantile", np.array([[0.025], [0.5], [0.975]]), first)
        columns: Mapping[str, Array] = {
            "mean": solution.mean[first],
            "sd": solution.sd[first],
            **dict(zip(["2.5%", "median", "97.5%"], quantiles)),
        }
        return pd.DataFrame(columns, index=solution.labels[:scalars])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `answerkey.load` reads. It has the moments and a pool of draws, but no model."""
        content = netcdf.to_bytes(storage.to_tree(self.model, self._solution, self.log_evidence, self.warnings))
        scratch = Path(f"{os.fspath(path)}.partial")  # a failed write must not cost the file that was there
        try:
            scratch.write_bytes(content)
            scratch.replace(path)
        except OSError as error:
            scratch.unlink(missing_ok=True)
            raise BadInput(f"{path} cannot be written: {error.strerror}.") from error

    def _heading(self) -> str:
        if self.log_evidence is None:
            evidence = "none" if self.log_normaliser is None else "none (improper prior)"
        else:
            evidence = f"{self.log_evidence:.6f}" if self.is_exact else f"{self.log_evidence:.3f}"
            evidence += "" if self.is_exact else f" ± {self.log_normaliser_error:.1g}"
        if self.is_exact:
            return f"Exact posterior by {self.method}; log evidence {evidence}; estimated error {self.error:.0e}"
        return f"Reference by {self.method}; log evidence {evidence}; largest standard error {self.error:.2g} sd"

    def _moments(self) -> pd.DataFrame:
        return pd.DataFrame({"mean": self._solution.mean, "sd": self._solution.sd}, index=self._solution.labels)

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self._moments().to_string(max_rows=20)}"

    def _repr_html_(self) -> str:
        steps = "".join(f"<li>{html.escape(line)}</li>" for line in [*self.derivation.splitlines(), *self.warnings])
        return f"<p><b>{self._heading()}</b></p>{self._moments().to_html(max_rows=20)}<ul>{steps}</ul>"


ExactPosterior = Posterior


def solution_of(posterior: Posterior) -> Distribution:
    """For the rest of the package; users see only the labelled interface."""
    return posterior._solution
