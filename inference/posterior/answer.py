"""The exact posterior, as users see it."""

import html
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from answerkey.inference.common import limits, trees
from answerkey.inference.common.arrays import Array, labels, numerics
from answerkey.inference.common.errors import BadInput, NoExactAnswer, Unreadable, listing
from answerkey.inference.graph.model import Graph, on_all_data, read_model
from answerkey.inference.graph.tree import build_tree
from answerkey.inference.posterior.covariance import covariance
from answerkey.inference.posterior.laws import Law
from answerkey.inference.posterior.marginals import Marginals, Mixed, marginals_of
from answerkey.inference.posterior.mixture import Mixture
from answerkey.inference.solve.derivation import broadcast_warnings, describe
from answerkey.inference.solve.exact import solve


@dataclass(frozen=True)
class Modes:
    """Where the modes of one independent part lie, and the mass of each."""

    scalars: Array
    places: Array  # (mode, scalar)
    masses: Array


class Solution:
    """A solved graph, over the flat vector of its scalars. Grades and queries work at this level."""

    natural: Graph  # the same model over the variables themselves; `solve_model` sets it
    axes = trees.Axes({}, {})

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        try:
            with numerics():
                mixtures, constant = solve(graph)
        except Unreadable as error:
            raise NoExactAnswer(f"The density of {listing(graph.latents)} cannot be evaluated: {error}.") from error
        self.log_normaliser = constant + sum(mixture.log_normaliser for mixture in mixtures)
        self.error = max(mixture.error for mixture in mixtures)
        self.mixtures = [mixture for mixture in mixtures if mixture.given.part.scalars]
        ends = np.cumsum([latent.value.size for latent in graph.latents.values()])
        self.positions = dict(zip(graph.latents, np.split(np.arange(ends[-1]), ends[:-1])))
        self.size = int(ends[-1])
        if sum(len(mixture.scalars) for mixture in self.mixtures) != self.size:
            raise NoExactAnswer(f"The parts found for {listing(graph.latents)} do not cover every element once.")
        self.mean, self.sd = np.empty((2, self.size))
        for mixture in self.mixtures:
            self.mean[mixture.scalars], self.sd[mixture.scalars] = mixture.mean, mixture.sd

    @cached_property
    def discrete(self) -> Array:
        return np.concatenate([np.full(x.value.size, x.discrete) for x in self.graph.latents.values()])

    @cached_property
    def _marginals(self) -> tuple[list[Marginals], Array]:
        """The groups of scalars, and each scalar's group and column."""
        groups = [group for mixture in self.mixtures for group in marginals_of(mixture)]
        homes = np.empty((2, self.size), int)
        for i, group in enumerate(groups):
            homes[0, group.scalars], homes[1, group.scalars] = i, np.arange(len(group.scalars))
        return groups, homes

    @cached_property
    def modes(self) -> list[Modes]:
        found = []
        with numerics():
            for mixture in (x for x in self.mixtures if x.quadrature):
                given, (points, masses) = mixture.given, map(np.array, zip(*mixture.modes))
                values = given.values(given.leaves(points, np.zeros(len(points), int)))
                places, scalars = (np.hstack([x[name] for name in given.quadrature]) for x in (values, given.positions))
                found.append(Modes(scalars, places, masses))
        return found

    def evaluate(self, function: str, x: Array, scalars: Array | None = None) -> Array:
        """The "cdf", "pdf" or "quantile" of the scalars, all by default, at (count, scalar) arguments."""
        groups, homes = self._marginals
        group, column = homes if scalars is None else homes[:, scalars]
        x = np.broadcast_to(np.asarray(x, float), (len(x), len(group)))
        result = np.empty(x.shape)
        with numerics():
            for i in np.unique(group):
                result[:, group == i] = getattr(groups[i], function)(x[:, group == i], column[group == i])
        return result

    def covariance(self, scalars: Array) -> Array:
        if len(scalars) > limits.COVARIANCE:
            raise BadInput(f"A covariance matrix takes up to {limits.COVARIANCE:,} scalars, not {len(scalars):,}.")
        wanted, back = np.unique(scalars, return_inverse=True)
        result = np.zeros((len(wanted), len(wanted)))
        with numerics():
            for mixture in self.mixtures:
                own = np.flatnonzero(np.isin(wanted, mixture.scalars))
                if len(own):
                    result[np.ix_(own, own)] = covariance(mixture, wanted[own])
        return result[np.ix_(back, back)]

    def combinations(self, scalars: Array, matrix: Array) -> tuple[Mixture, Mixed, Callable[[Any], Law]] | None:
        """The distributions of matrix @ scalars, if those all lie in one Gaussian block."""
        for mixture in self.mixtures:
            given = mixture.given
            names = [name for name in given.readouts if given.latents[name].link != "log"] if given.gaussian else []
            places = {int(p): i for i, p in enumerate(p for name in names for p in given.positions[name])}
            if all(int(scalar) in places for scalar in scalars):
                rows = sparse.vstack([given.readouts[name] for name in names], format="csr")
                readout = sparse.csr_array(matrix) @ rows[[places[int(scalar)] for scalar in scalars]]
                columns = np.arange(len(matrix))

                def law(solved: Any, readout: Array = readout, columns: Array = columns) -> Law:
                    return Law("normal", columns, solved.gaussian.mean(readout), solved.gaussian.variance(readout))

                return mixture, Mixed(mixture, "normal", columns, law), law
        return None

    def project(self, scalars: Array, matrix: Array) -> tuple[Array, Array]:
        """The means and sds of matrix @ scalars. A Gaussian block keeps their digits where covariances cancel."""
        found = self.combinations(scalars, matrix) if np.isfinite(self.sd[scalars]).all() else None
        if found is None:
            return matrix @ self.mean[scalars], np.sqrt(((matrix @ self.covariance(scalars)) * matrix).sum(axis=1))
        with numerics():
            weights, (means, variances) = found[0].nodes.weights, found[1].at_nodes()
        mean = weights @ means
        return mean, np.sqrt(weights @ (variances + (means - mean) ** 2))

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Independent draws of every leaf."""
        latents = self.graph.latents
        leaves = {name: np.empty((count, x.leaf.size), x.leaf.dtype) for name, x in latents.items()}
        with numerics():
            for mixture in self.mixtures:
                for name, values in mixture.draw(count, rng).items():
                    leaves[name][:, mixture.given.part.scalars[name]] = values
        return {name: x.reshape(count, *latents[name].leaf.shape) for name, x in leaves.items()}


class ExactPosterior:
    """The posterior of a model as it was when it was solved. `answerkey.exact` makes one."""

    def __init__(self, model: Any, solution: Solution) -> None:
        self.model, self._solution = model, solution
        self.log_normaliser: float = solution.log_normaliser
        self.log_evidence: float | None = None if solution.graph.improper_priors else solution.log_normaliser
        self.method = "quadrature" if any(mixture.quadrature for mixture in solution.mixtures) else "closed form"
        self.error: float = solution.error
        self.warnings: list[str] = broadcast_warnings(solution.graph)

    @cached_property
    def derivation(self) -> str:
        with numerics():
            return describe(self._solution.mixtures)

    def _dataset(self, flat: Array, **leading: Array) -> xr.Dataset:
        latents = self._solution.graph.latents
        values = {
            name: flat[..., own].reshape((*flat.shape[:-1], *latents[name].value.shape))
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
        known = labels(variable, solution.graph.latents[variable].value.shape) if variable in solution.positions else []
        if name.replace(" ", "") not in known:
            raise BadInput(
                f"{name} is not a free variable or a scalar of one; there are {listing(solution.graph.labels)}."
            )
        return solution.positions[variable][[known.index(name.replace(" ", ""))]]

    def _at(self, function: str, label: str, x: Any) -> Any:
        scalars, points = self._scalars(label), np.asarray(x, float)
        if len(scalars) > 1:
            raise BadInput(
                f"{label} has {len(scalars)} scalars; name one, such as {self._solution.graph.labels[scalars[0]]}."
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
        index = np.array(self._solution.graph.labels)[scalars]
        return pd.DataFrame(self._solution.covariance(scalars), index=index, columns=index)

    def modes(self) -> pd.DataFrame:
        """A row for each mode of the variables under quadrature: its independent part, its mass and where it is."""
        rows, names = [], self._solution.graph.labels
        with numerics():
            for part, mixture in enumerate(x for x in self._solution.mixtures if x.quadrature):
                given = mixture.given
                for point, mass in mixture.modes:
                    values = given.values(given.leaves(point[None], np.zeros(1, int)))
                    place = {names[i]: x for n in given.quadrature for i, x in zip(given.positions[n], values[n][0])}
                    rows.append(place | {"part": part, "mass": mass})
        table = pd.DataFrame(rows, columns=None if rows else ["part", "mass"])
        return table[["part", "mass", *table.columns.drop(["part", "mass"])]]

    def sample(self, draws: int = 1000, chains: int = 4, seed: int | None = 1) -> xr.DataTree:
        """Independent draws of the free variables and the Deterministics."""
        if draws < 1 or chains < 1:
            raise BadInput(f"draws and chains must be at least 1; got {draws} and {chains}.")
        leaves = self._solution.draw(draws * chains, np.random.default_rng(seed))
        return build_tree(
            self._solution.axes, self._solution.graph, leaves, chains, attrs={"method": "exact", "independent": 1}
        )

    def sample_posterior_predictive(self, draws: int = 1000, chains: int = 4, seed: int | None = 1) -> xr.DataTree:
        """As `sample`, with a `posterior_predictive` group of new data drawn given each draw."""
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
        return pd.DataFrame(columns, index=solution.graph.labels[:scalars])

    def _heading(self) -> str:
        evidence = "none (improper prior)" if self.log_evidence is None else f"{self.log_evidence:.6f}"
        return f"Exact posterior by {self.method}; log evidence {evidence}; estimated error {self.error:.0e}"

    def _moments(self) -> pd.DataFrame:
        return pd.DataFrame({"mean": self._solution.mean, "sd": self._solution.sd}, index=self._solution.graph.labels)

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self._moments().to_string(max_rows=20)}"

    def _repr_html_(self) -> str:
        steps = "".join(f"<li>{html.escape(line)}</li>" for line in [*self.derivation.splitlines(), *self.warnings])
        return f"<p><b>{self._heading()}</b></p>{self._moments().to_html(max_rows=20)}<ul>{steps}</ul>"


def solution_of(posterior: ExactPosterior) -> Solution:
    """For the rest of the package; users see only the labelled interface."""
    return posterior._solution


def read_graph(model: Any, **options: Any) -> Graph:
    try:
        return read_model(model, **options)
    except Unreadable as error:
        raise NoExactAnswer(f"{error}.") from error


def solve_model(model: Any, release: Collection[str] = ()) -> Solution:
    """With the observed variables named in `release` taken as unknown."""
    solution = Solution(read_graph(model, release=release))
    transformed = any(latent.link != "identity" for latent in solution.graph.latents.values())
    solution.natural = read_graph(model, release=release, unconstrained=False) if transformed else solution.graph
    solution.axes = trees.Axes.of(model)
    return solution


def exact(model: Any) -> ExactPosterior:
    """Derive a PyMC model's posterior. Raises NoExactAnswer or InvalidPosterior, naming the cause."""
    model = on_all_data(model)
    posterior = ExactPosterior(model, solve_model(model))
    for message in posterior.warnings:
        warnings.warn(message, stacklevel=2)
    return posterior
