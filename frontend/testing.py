"""One line for a sampler author's test suite."""

import os
from typing import Any

from answerkey.inference.common.progress import Say
from answerkey.inference.errors import BadInput
from answerkey.inference.grade.scope import Terms, Tolerance
from answerkey.inference.grade.verdict import Grade, grade_on
from answerkey.inference.graph.model import on_all_data
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.posterior.stored import attach, load
from answerkey.inference.query.quantities import VarNames
from answerkey.inference.solve.reference import SECONDS, find

__all__ = ["assert_agrees"]


def assert_agrees(
    draws: Any,
    model: Any,
    tolerance: Tolerance = None,
    *,
    var_names: VarNames | None = None,
    reference: Posterior | str | os.PathLike[str] | None = None,
    seed: int = 1,
    seconds: float = SECONDS,
    progress: Say | None = None,
) -> Grade:
    """Fail a test unless the draws agree with the model's true posterior.

    Parameters
    ----------
    draws : xarray.DataTree, dict of arrays, pandas.DataFrame or path
        The draws, in any form that `answerkey.grade` takes.
    model : pymc.Model, bambi.Model or Posterior
        A truth; or a model, whose truth is then found as `answerkey.check` finds it, exactly if possible.
    tolerance : float or dict of str to float, optional
        The error to forgive, as for `answerkey.grade`: for a mean, it is in posterior sds. By default it is 0.1 for
        answerkey's own approximations, and 0 for all other draws. A dict gives each quantity's in its own units, and
        then covers the mean and the 2.5% and 97.5% points.
    var_names : str, sequence of str, or dict, optional
        Base the verdict on only these quantities, such as "w", "w[0]" or "exp(w[1])". A dict names them.
    reference : Posterior or path, optional
        A saved truth, to use once it is shown to be of this model and of its present data.
    seed : int, default 1
        Seed of a sampled truth.
    seconds : float, default 600
        The most time to spend on finding a truth.
    progress : callable, optional
        Called with each line of progress. By default a terminal or a notebook shows the latest.

    Returns
    -------
    Grade
        The grade, whose verdict is "agrees".

    Raises
    ------
    AssertionError
        If the verdict is "differs" or "inconclusive". The message gives the reasons.
    NoExactAnswer
        If no truth can be found for the model.
    InvalidPosterior
        If the posterior is improper, or the data are impossible under the model.
    BadInput
        If the draws cannot be read, or do not match the model's variables; or if `reference` is the truth of another
        model or of other data.

    Examples
    --------
    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     p = pm.Beta("p", 1, 1)
    ...     y = pm.Bernoulli("y", p, observed=[1, 1, 0])
    >>> import numpy as np
    >>> from answerkey.testing import assert_agrees
    >>> rng = np.random.default_rng(0)
    >>> assert_agrees({"p": rng.beta(3, 2, size=(4, 1000))}, model).verdict
    'agrees'
    >>> assert_agrees({"p": rng.beta(2, 3, size=(4, 1000))}, model)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: The draws are graded: differs...
    """
    __tracebackhide__ = True
    terms = Terms.of(tolerance, var_names)
    if reference is None and isinstance(model, Posterior):
        truth = model
    elif reference is None:
        truth = find(model, seed, seconds=seconds, progress=progress).truth()
    elif isinstance(model, Posterior) or not isinstance(reference, Posterior | str | os.PathLike):
        raise BadInput("reference is a truth, or the path of a saved one, and goes with the model that it is held to.")
    else:
        truth = attach(reference if isinstance(reference, Posterior) else load(reference), on_all_data(model))
    result = grade_on(draws, truth, terms)
    if result.verdict != "agrees":
        raise AssertionError(f"The draws are graded: {result}")
    return result
