"""Where the work runs: on threads, since NumPy lets go of the interpreter, or on a Dask cluster.

Every run has its own seed, and results are added in a fixed order, so the answer is the same wherever it runs.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import loky
import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph import expr as ex
from answerkey.inference.solve.budget import Budget
from answerkey.inference.solve.integrate.importance.integrand import Integrand
from answerkey.inference.solve.integrate.importance.tally import Job, Run, Tally

_THREADED = 1e4  # nanoseconds a point; with less, threads mostly queue for the interpreter


def _expressions(integrand: Integrand) -> list[ex.Expr]:
    cluster = integrand.given.cluster
    roots = [*(x.logp for x in cluster.sites), *(x.expr for x in cluster.terms)]
    return ex.walk([*roots, *(x.value for x in cluster.latents.values())])


@contextlib.contextmanager
def threads(
    integrand: Integrand, budget: Budget
) -> Iterator[Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]]:
    """A map that keeps the order. PyTensor's own functions hold state, so a model that needs them gets one thread."""
    if integrand.cost < _THREADED or any(x.op == "opaque" for x in _expressions(integrand)):
        yield lambda function, items: list(map(function, items))
        return
    with ThreadPoolExecutor(loky.cpu_count()) as pool:

        def each(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
            try:
                return list(pool.map(np.errstate(all="ignore")(function), items))
            except KeyboardInterrupt:
                budget.stop.set()
                raise

        yield each


@contextlib.contextmanager
def runner(job: Job, budget: Budget) -> Iterator[Callable[[Sequence[Run]], list[tuple[Tally, Array]]]]:
    with threads(job.adaptations[0].integrand, budget) as each:
        yield partial(each, partial(job, tick=budget.tick))
