"""Fit a model by a method's name, or by a user's own function, whose draws must then be read."""

import contextlib
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pymc as pm
import xarray as xr

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.progress import shown
from answerkey.inference.common.trees import quiet
from answerkey.inference.errors import BadInput, CannotFit, listing
from answerkey.inference.fit.methods import fit_with
from answerkey.inference.fit.options import Sampling, require_seed
from answerkey.inference.fit.plain import with_stages
from answerkey.inference.fit.registry import METHODS, require_method
from answerkey.inference.grade.formats import as_tree
from answerkey.inference.grade.layout import Layout
from answerkey.inference.graph.model import on_all_data

type AnyMethod = str | Callable[[Any, int], Any]
type Methods = AnyMethod | Sequence[AnyMethod] | Mapping[str, AnyMethod]

_NOT_IN_FILE_NAMES = frozenset('/\\:*?"<>|\0')


def label_of(method: AnyMethod) -> str:
    name = method if isinstance(method, str) else getattr(method, "__name__", "")
    return name if name.isidentifier() else "function"


def labelled(methods: Methods) -> dict[str, AnyMethod]:
    """By the name under which each is reported, which is also that of its file."""
    several = methods if isinstance(methods, Iterable) and not isinstance(methods, str) else [methods]
    pairs = several.items() if isinstance(several, Mapping) else [(label_of(x), x) for x in several]
    result: dict[str, AnyMethod] = {}
    for label, method in pairs:
        if not callable(method):
            require_method(method)
        if not isinstance(label, str) or label.lower() in ("", "reference") or _NOT_IN_FILE_NAMES & set(label):
            raise BadInput(f"{label!r} cannot name a fit, whose draws are saved as NAME.nc beside reference.nc.")
        if result.setdefault(label, method) != method:
            raise BadInput(f'Two methods are called {label}. Name them in a dict, as {{"first": ..., "second": ...}}.')
    return result


def call_function(function: Callable[[Any, int], Any], model: Any, seed: int) -> Any:
    """What a user's function returns, inside the model's context and with its prints on stderr. Raises CannotFit."""
    context = model if isinstance(model, pm.Model) else contextlib.nullcontext()
    try:
        with context, contextlib.redirect_stdout(sys.stderr):
            return function(model, int(seed))
    except Exception as error:  # the user's own code, which may raise anything
        place = traceback.extract_tb(error.__traceback__)[:2][-1]
        raise CannotFit(
            f"{label_of(function)}(model, seed) failed at {place.filename}, line {place.lineno}: "
            f"{type(error).__name__}: {error}"
        ) from error


def fit_by(model: Any, method: AnyMethod, seed: int, sampling: Sampling) -> xr.DataTree:
    """Each method takes the settings that concern it, and a function none. Raises CannotFit."""
    if isinstance(method, str):
        return fit_with(model, method, seed, sampling)
    own = on_all_data(model)
    start = time.perf_counter()
    draws = call_function(method, own if model is None else model, seed)
    seconds = time.perf_counter() - start
    with quiet(), numerics():
        tree = with_stages(as_tree(draws, Layout.of_model(own)).copy())
    tree["posterior"].attrs["seconds"] = seconds
    return tree


def fit(
    model: Any,
    method: AnyMethod = "mcmc",
    seed: int = 1,
    *,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    target_accept: float | None = None,
    steps: int | None = None,
    non_centred: str | Sequence[str] | None = None,
    progress: Callable[[str], None] | None = None,
) -> xr.DataTree:
    """Fit a model by MCMC or by an approximation.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        It is not changed. Minibatches are replaced by all of the data.
    method : str or callable, default "mcmc"
        A function is called with the model and the seed, and returns draws in any form that `answerkey.grade` takes.
        These are the samplers:

        - "mcmc": nutpie's NUTS, with a low-rank metric up to 100 dimensions. With discrete variables, PyMC's step
          methods. After divergences it runs again, non-centred and with a higher `target_accept`, unless you set those.
        - "nuts": plain ``pm.sample()``, with PyMC's defaults.
        - "numpyro": the same with NumPyro's NUTS, if that is installed. Continuous variables only.
        - "blackjax": the same with BlackJAX's NUTS, if a version below 1.6 is installed. Continuous variables only.
        - "smc": ``pm.sample_smc()``, which tempers from the prior, and so can weigh separate modes.

        These are the approximations, which are Gaussian on PyMC's unconstrained scale:

        - "advi": plain ``pm.fit()``, which takes 10,000 stochastic gradient steps. Continuous variables only.
        - "meanfield": the independent Gaussians with the highest ELBO. Discrete variables get categorical factors.
        - "fullrank": the same with a full covariance, for up to 1,000 dimensions.
        - "laplace": the Gaussian at the mode. Continuous variables only, up to 1,000.
        - "ep": expectation propagation. It needs Gaussian priors on up to 1,000 dimensions, and other factors that
          each depend on one linear combination of the variables.
        - "pathfinder": Pathfinder with importance resampling, if pymc-extras is installed. Continuous variables only.
    seed : int, default 1
        From 0 to 2**63 − 1.
    draws : int, optional
        Draws in each chain: by default 1,000, 2,000 for "smc", and 2,500 for "mcmc" with discrete variables.
    tune : int, optional
        Tuning steps in each chain, for MCMC only: by default 1,000 for "mcmc", and otherwise PyMC's choice.
    chains : int, optional
        By default 4, or the choice of ``pm.sample``. An approximation's independent draws are stored as chains too.
    target_accept : float, optional
        The mean acceptance probability that NUTS tunes its step size for, between 0 and 1; at first 0.8.
    steps : int, optional
        The gradient steps of "advi": by default 10,000.
    non_centred : str or sequence of str, optional
        Variables to fit as (x − location) / scale, which opens a hierarchical model's funnel. The posterior is
        the same, and the draws are of the variables themselves.
    progress : callable, optional
        Called with each line of progress, as a str. By default a terminal or a notebook shows the latest.

    Returns
    -------
    xarray.DataTree
        Draws as ArviZ reads them. The attributes of its ``posterior`` group hold ``method`` and ``seconds``; and for
        a Gaussian approximation ``converged`` and ``elbo``, in nats. An approximation's own parameters are in the group
        ``approximation``.

    Raises
    ------
    BadInput
        If an argument is not valid, or the method cannot serve this model. The message says why.

    Examples
    --------
    >>> import answerkey as ak
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[2.0])
    >>> draws = ak.fit(model, "laplace", draws=500)
    >>> draws["posterior"]["mu"].shape
    (4, 500)
    >>> round(draws["approximation"]["mean"].item(), 3)
    1.0
    """
    sampling = Sampling(draws, tune, chains, target_accept, steps, non_centred)
    takes = () if callable(method) else require_method(method).takes
    if callable(method) and sampling.given:
        raise BadInput(f"A function is given only the model and the seed, so set {listing(sampling.given)} inside it.")
    for group, lack in ((["tune", "target_accept"], "neither"), (["steps"], "none")):
        if group[0] not in takes and sampling.given.keys() & set(group):
            others = listing(name for name, x in METHODS.items() if group[0] in x.takes)
            raise BadInput(f"{listing(group)} are for {others}; {method} has {lack}.")
    require_seed(seed)
    with shown(progress) as say:
        say(f"fitting by {label_of(method)}")
        return fit_by(model, method, seed, sampling)
