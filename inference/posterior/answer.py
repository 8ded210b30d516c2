"""A true posterior, as users see it: exact, or with a stated error."""

import contextlib
import html
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from answerkey.inference.common import netcdf, trees
from answerkey.inference.common.arrays import Array, labels
from answerkey.inference.common.thresholds import WHOLE_PRIOR
from answerkey.inference.errors import BadInput, NoExactAnswer, listing
from answerkey.inference.graph.dimensions import require_whole_laws
from answerkey.inference.graph.model import Graph, broadcast_warnings, on_all_data, read_model
from answerkey.inference.graph.program import Program
from answerkey.inference.montecarlo.replicates import levels_of
from answerkey.inference.posterior import storage
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.labels import coordinates_of
from answerkey.inference.posterior.phrases import rescaling
from answerkey.inference.posterior.probes import Fingerprint, Snapshot

_OVERDRAWN = 5  # times a pool's ESS; beyond this, the pool's own error is most of the error of the draws


class Posterior:
    """A truth: a model's posterior, exact or with a stated error. `exact`, `reference` and `load` make one.

    A scalar is named by its variable and its position, counted from 0, as in "mu", "w[0]" or "m[1,2]". All values are
    in the variables' own units, and not those of PyMC's transforms.

    If the model is changed afterwards, as by `pm.set_data`, the moments, draws and grades stay those of the data as
    solved. Predictions, queries, reports and `save` need the model itself, and then raise BadInput.

    Attributes
    ----------
    model : pymc.Model or None
        The model that was solved. One that was loaded without it has none.
    method : str
        "closed form", "quadrature", "importance sampling" or "long run".
    is_exact : bool
        Whether it was found without sampling, to an estimated error of at most 1e-5.
    error : float
        The largest error of a mean or an sd, in posterior sds. For a sampled truth it is a standard error.
    log_normaliser : float or None
        The log of the integral of exp(logp), Potentials included, in nats. None for a long run on which bridge
        sampling fails.
    log_normaliser_error : float or None
        Its error, in nats.
    log_evidence : float or None
        The log marginal likelihood of the data, in nats: `log_normaliser` less `log_prior_mass`. None without a
        normaliser, where the prior's mass could not be found, or where it has no one meaning: under an improper prior,
        with CAR or ICAR, or if what a transform cuts from a prior depends on other unknowns. A Potential counts as
        likelihood, as it is written.
    log_evidence_error : float or None
        Its error, in nats: that of the normaliser together with that of the prior's mass.
    log_prior_mass : float or None
        The log of the prior's mass, in nats: 0 unless a transform, such as an ordering, cuts the prior down.
    derivation : str
        How the answer was found and checked, a step on each line.
    warnings : list of str
        Anything that a user of the answer should know.

    Examples
    --------
    With a N(0, 1) prior and three observations of unit variance that sum to 6, the posterior is N(1.5, 0.5²).

    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 1)
    ...     y = pm.Normal("y", mu, 1, observed=[1.0, 2.0, 3.0])
    >>> truth = ak.exact(model)
    >>> truth.summary().round(2)
        mean   sd  2.5%  median  97.5%
    mu   1.5  0.5  0.52     1.5   2.48
    >>> round(float(truth.cdf("mu", 2.0)), 4)  # Φ(1)
    0.8413
    >>> round(float(truth.cov("mu").loc["mu", "mu"]), 6)
    0.25
    >>> truth.sample(draws=100, chains=2).posterior["mu"].shape
    (2, 100)
    """

    def __init__(
        self,
        model: Any,
        solution: Distribution,
        fingerprint: Fingerprint | None = None,
        *,
        warnings: Sequence[str] = (),
    ) -> None:
        """A loaded truth has a `fingerprint` in place of its model."""
        self.model = model
        self.method = solution.method
        self.is_exact = solution.exact
        self.error = solution.error
        self.log_normaliser = solution.log_normaliser
        self.log_normaliser_error = solution.log_normaliser_error
        self.log_evidence = solution.log_evidence
        self.log_evidence_error = None if self.log_evidence is None else solution.log_evidence_error
        broadcast = broadcast_warnings(solution.natural) if solution.natural else []
        self.warnings = list(dict.fromkeys(filter(None, [*broadcast, *warnings, solution.prior_mass.doubt])))
        self._solution = solution
        self._fingerprint = fingerprint
        self._snapshot = None if model is None else Snapshot(model, filter(None, [solution.natural, solution.graph]))

    @property
    def log_prior_mass(self) -> float | None:
        """The log of the share of the prior that its transforms keep, which the evidence scales up to one.

        It is 0 unless a transform, such as an ordering, cuts the prior down, and None where there is no evidence.
        """
        mass = self._solution.prior_mass.log
        if self.log_evidence is None or mass is None:
            return None
        return float(mass) if abs(mass) > WHOLE_PRIOR else 0.0

    @cached_property
    def derivation(self) -> str:
        """How the answer was found and checked, a step on each line."""
        return self._solution.describe()

    def mean(self) -> xr.Dataset:
        """The posterior means.

        Returns
        -------
        xarray.Dataset
            One array for each free variable, with the model's dimensions. NaN or inf where a mean does not exist.
        """
        return self._solution.labelled(self._solution.mean)

    def std(self) -> xr.Dataset:
        """The posterior standard deviations.

        Returns
        -------
        xarray.Dataset
            One array for each free variable, with the model's dimensions. NaN or inf where a variance does not exist.
        """
        return self._solution.labelled(self._solution.sd)

    def quantile(self, q: float | Sequence[float]) -> xr.Dataset:
        """Quantiles of each scalar's marginal posterior.

        Parameters
        ----------
        q : float or sequence of float
            Probabilities, strictly between 0 and 1.

        Returns
        -------
        xarray.Dataset
            One array for each free variable. A sequence of levels adds a first dimension named "quantile".

        Raises
        ------
        BadInput
            If a level is not strictly between 0 and 1.
        """
        levels = np.atleast_1d(np.asarray(q, float))
        if not ((levels > 0) & (levels < 1)).all():
            raise BadInput(f"A quantile's level must lie strictly between 0 and 1; got {q}.")
        found = self._solution.evaluate("quantile", levels[:, None])
        return self._solution.labelled(found, quantile=levels) if np.ndim(q) else self._solution.labelled(found[0])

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
        """The marginal posterior density of one scalar; for a discrete scalar, its probability.

        Parameters
        ----------
        label : str
            A scalar of a free variable, such as "mu" or "w[0]".
        x : float or array_like
            Where to evaluate it, in the scalar's own units.

        Returns
        -------
        float or numpy.ndarray
            The density, per unit of the scalar, or the probability. It has the shape of `x`.

        Raises
        ------
        BadInput
            If `label` does not name exactly one scalar.
        """
        return self._at("pdf", label, x)

    def cdf(self, label: str, x: Any) -> Any:
        """The posterior probability that one scalar is at most x.

        Parameters
        ----------
        label : str
            A scalar of a free variable, such as "mu" or "w[0]".
        x : float or array_like
            Where to evaluate it, in the scalar's own units.

        Returns
        -------
        float or numpy.ndarray
            The probability, with the shape of `x`.

        Raises
        ------
        BadInput
            If `label` does not name exactly one scalar.
        """
        return self._at("cdf", label, x)

    def cov(self, *names: str) -> pd.DataFrame:
        """The posterior covariance matrix.

        Parameters
        ----------
        *names : str
            Free variables, such as "w", or scalars, such as "w[0]". By default, all.

        Returns
        -------
        pandas.DataFrame
            A row and a column for each scalar, by label.

        Raises
        ------
        BadInput
            If a name is unknown, or there are more than 3,000 scalars.
        """
        scalars = np.concatenate([self._scalars(name) for name in names or self._solution.positions])
        index = np.array(self._solution.labels)[scalars]
        return pd.DataFrame(self._solution.covariance(scalars), index=index, columns=index)

    def modes(self) -> pd.DataFrame:
        """The modes of the variables that have no closed form.

        Returns
        -------
        pandas.DataFrame
            A row for each mode. `part` numbers the independent parts of the model that have such variables, and `mass`
            is the mode's probability within its part. Each other column is a scalar's value at the mode, which is NaN
            for the scalars of other parts. A posterior that is all in closed form has no rows.
        """
        names = np.array(self._solution.labels)
        rows = [
            dict(zip(names[found.scalars].tolist(), place), part=part, mass=mass)
            for part, found in enumerate(self._solution.modes)
            for place, mass in zip(found.places, found.masses)
        ]
        table = pd.DataFrame(rows, columns=None if rows else ["part", "mass"])
        return table[["part", "mass", *table.columns.drop(["part", "mass"])]]

    def sample(
        self, draws: int = 1000, chains: int = 4, seed: int | None = 1, log_likelihood: bool = False
    ) -> xr.DataTree:
        """Draw the free variables and the Deterministics from the posterior, in a random order.

        The draws of an exact truth are independent. A sampled or a loaded truth resamples a finite pool, so its draws
        may repeat, and their effective sample size (ESS) cannot exceed the pool's. `grade` allows for that.

        Parameters
        ----------
        draws : int, default 1000
            The number of draws in each chain.
        chains : int, default 4
            The number of chains. They only arrange the draws as ArviZ expects.
        seed : int or None, default 1
            Seed of the random numbers. With None, each call gives other draws.
        log_likelihood : bool, default False
            Add what `az.loo` and ArviZ's predictive plots need: the group `log_likelihood`, and `posterior_predictive`
            if the data can be simulated.

        Returns
        -------
        xarray.DataTree
            Its `posterior` group has the attribute `independent`, 1 or 0. If that is 0, `pool_ess` is the pool's ESS.
            If the truth has its model, the data are in `observed_data`.

        Raises
        ------
        BadInput
            If `draws` or `chains` is below 1; or if `log_likelihood` is asked of a truth that has no model, or whose
            model has no observed variable or has changed.

        Warns
        -----
        UserWarning
            If the draws number more than five times the pool's ESS.
        """
        if draws < 1 or chains < 1:
            raise BadInput(f"draws and chains must be at least 1; got {draws} and {chains}.")
        if log_likelihood and not (model_of(self) and self.model.observed_RVs):
            raise BadInput("A log likelihood needs a model with an observed variable; a loaded truth has no model.")
        if draws * chains > _OVERDRAWN * (ess := self._solution.ess):
            warnings.warn(
                f"These draws come from a pool that is worth about {ess:,.0f} independent ones.", stacklevel=2
            )
        independent = self.is_exact and draws * chains <= ess
        attrs: dict[str, Any] = {"method": "exact" if self.is_exact else self.method, "independent": int(independent)}
        attrs |= {} if independent else {"pool_ess": float(ess)}
        tree = self._solution.tree(draws, chains, np.random.default_rng(seed), attrs)
        if log_likelihood:
            tree["log_likelihood"] = self._log_likelihood(tree)
            with contextlib.suppress(NotImplementedError, NoExactAnswer):  # new data cannot be drawn
                require_whole_laws(self.model)
                tree = trees.with_predictions(tree, self.model, seed)
        return tree

    def _log_likelihood(self, tree: xr.DataTree) -> xr.Dataset:
        """By the density that was solved, which stays finite where a probability would round to 0 or 1."""
        graph = self._solution.natural
        assert graph is not None  # there is a model
        sizes = tree["posterior"].sizes
        logps = {x.name: x.logp for x in graph.factors if x.role == "observed"}
        draws = {name: trees.pooled(tree, name) for name in graph.latents}
        values = Program(list(logps.values())).over(draws, sizes["chain"] * sizes["draw"])
        return self._solution.axes.in_chains(dict(zip(logps, values)), sizes["chain"])

    def sample_posterior_predictive(self, draws: int = 1000, chains: int = 4, seed: int | None = 1) -> xr.DataTree:
        """Draw from the posterior as `sample` does, and simulate a new data set given each draw.

        Parameters
        ----------
        draws : int, default 1000
            The number of draws in each chain.
        chains : int, default 4
            The number of chains. They only arrange the draws as ArviZ expects.
        seed : int or None, default 1
            Seed of the random numbers. With None, each call gives other draws.

        Returns
        -------
        xarray.DataTree
            That of `sample`, with the groups `posterior_predictive` and `observed_data` if the model has data.

        Raises
        ------
        BadInput
            If the truth has no model, if its model has changed since, or if `draws` or `chains` is below 1.
        NoExactAnswer
            If a Potential is part of an observed variable's law, as in a truncation that is written by hand.
        """
        require_whole_laws(model_for(self, "drawing new data"))
        return trees.with_predictions(self.sample(draws, chains, seed), self.model, seed)

    def summary(
        self,
        var_names: str | Sequence[str] | Mapping[str, str] | int | None = None,
        *,
        scalars: int | None = None,
        ci_prob: float = 0.95,
    ) -> pd.DataFrame:
        """A table of each scalar's moments and equal-tailed interval.

        Parameters
        ----------
        var_names : str, sequence of str, or dict, optional
            Quantities: variables, scalars, Deterministics such as Bambi's "1|group", or expressions of the query
            language such as "exp(b[1])". An LKJCholeskyCov named "chol" also has "chol_corr" and "chol_stds". By
            default, the free variables. A dict names them. A whole number here is taken as `scalars`.
        scalars : int, optional
            Give only this many scalars, from the first. By default, all.
        ci_prob : float, default 0.95
            The probability of the interval. The columns of its ends are named by their levels.

        Returns
        -------
        pandas.DataFrame
            A row for each scalar, with the columns "mean", "sd", "2.5%", "median" and "97.5%". A moment that does not
            exist, or may not, is NaN or inf. Some quantities are known only through draws, so with `var_names` there is
            also "error", the largest standard error in the row, in the quantity's own units. If any scalar has
            coordinates, they come last, as "label".

        Raises
        ------
        BadInput
            If a quantity cannot be read, or is undefined on part of the posterior; or if `ci_prob` is not in (0, 1).
        """
        if isinstance(var_names, (int, np.integer)):
            return self.summary(scalars=int(var_names), ci_prob=ci_prob)
        levels = levels_of(ci_prob)
        columns = ["mean", "sd", f"{100 * levels[0]:.12g}%", "median", f"{100 * levels[2]:.12g}%"]
        if var_names is not None:
            from answerkey.inference.query.summaries import table  # it lies above, since it may solve a model again

            return self._with_labels(table(self._solution, self.model, var_names, ci_prob, columns).iloc[:scalars])
        solution, first = self._solution, np.arange(self._solution.size)[:scalars]
        quantiles = solution.evaluate("quantile", levels[:, None], first)
        figures = np.vstack([solution.mean[first], solution.sd[first], quantiles])
        return self._with_labels(pd.DataFrame(figures.T, solution.labels[:scalars], columns))

    def _with_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        found = [coordinates_of(scalar, self._solution.axes) for scalar in table.index]
        return table.assign(label=found) if any(found) else table

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `answerkey.load` reads. It has the moments and a pool of draws, but no model.

        Parameters
        ----------
        path : str or path-like
            The file. One that is already there is replaced only once the new one is whole.

        Raises
        ------
        BadInput
            If the file cannot be written, if the model has changed since it was solved, or if it has too many scalars.
        """
        model_of(self)
        content = netcdf.to_bytes(storage.to_tree(self._solution, partial(fingerprint_of, self), self.warnings))
        scratch = Path(f"{os.fspath(path)}.partial")  # a failed write must not cost the file that was there
        try:
            scratch.write_bytes(content)
            scratch.replace(path)
        except OSError as error:
            with contextlib.suppress(OSError):  # there may be none, nor any folder to hold one
                scratch.unlink()
            raise BadInput(f"{path} cannot be written: {error.strerror}.") from error

    def _heading(self) -> str:
        if self.log_evidence is None:
            fault = self._solution.evidence_fault
            evidence = f"none ({fault})" if fault else "none"
        else:
            evidence = f"{self.log_evidence:.6f}" if self.is_exact else f"{self.log_evidence:.3f}"
            evidence += "" if self.is_exact else f" ± {self.log_evidence_error:.1g}"
            evidence += rescaling(self.log_prior_mass)
        if self.is_exact:
            return f"Exact posterior by {self.method}; log evidence {evidence}; estimated error {self.error:.0e}"
        return f"Reference by {self.method}; log evidence {evidence}; largest standard error {self.error:.2g} sd"

    def _moments(self) -> pd.DataFrame:
        return pd.DataFrame({"mean": self._solution.mean, "sd": self._solution.sd}, index=self._solution.labels)

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self._moments().to_string(max_rows=20)}"

    def _repr_html_(self) -> str:
        steps = "".join(f"<li>{html.escape(line)}</li>" for line in [*self.derivation.splitlines(), *self.warnings])
        return f"<p><b>{html.escape(self._heading())}</b></p>{self._moments().to_html(max_rows=20)}<ul>{steps}</ul>"


def model_of(given: Any) -> Any:
    """The PyMC model of a truth, or of a model as a user gives it. None for a loaded truth.

    Raises BadInput if a truth's model is no longer the one that was solved.
    """
    if not isinstance(given, Posterior):
        return on_all_data(given)
    if given._snapshot:
        given._snapshot.require_unchanged()
    return given.model


def model_for(given: Any, purpose: str) -> Any:
    """The same, for a purpose that cannot do without one."""
    if (model := model_of(given)) is None:
        raise BadInput(f"A loaded truth has no model, which {purpose} needs. Use load(path, model).")
    return model


def fingerprint_of(posterior: Posterior, draws: Array, others: Sequence[Graph] = ()) -> Fingerprint:
    """That of its file, if it was loaded; or else that of its model, at these draws."""
    return posterior._fingerprint or Fingerprint.of(posterior._solution, read_model(posterior.model), draws, others)


def solution_of(posterior: Posterior) -> Distribution:
    """For the rest of the package; users see only the labelled interface."""
    return posterior._solution
