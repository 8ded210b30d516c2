"""Run replicates on local cores or a Dask cluster, and keep each result as it arrives."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from functools import partial
from pathlib import Path
from typing import Any

from answerkey.inference.calibrate.simulate import Replicate
from answerkey.inference.calibrate.worker import rank_truth
from answerkey.inference.common.errors import BadInput
from answerkey.inference.common.workers import local_pool

_RESTARTS = 3  # of a pool that loses a worker without finishing another replicate


@contextlib.contextmanager
def _dask_pool(address: str) -> Iterator[Any]:
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise BadInput("A scheduler needs Dask: install answerkey with its extra, as answerkey[dask].") from error
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BadInput(
            f"No Dask scheduler answers at {address}. An address looks like tcp://127.0.0.1:8786."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=60)
        except TimeoutError as error:
            raise BadInput(f"The scheduler at {address} has no workers.") from error
        try:
            yield client.get_executor(pure=False)
        except KilledWorker as error:
            raise futures.BrokenExecutor from error
        except futures.CancelledError as error:
            raise BadInput(
                f"The scheduler at {address} dropped the work. Finished replicates are kept: run again."
            ) from error


class Store:
    """One small file for each finished replicate. A file cut short by a crash counts as unfinished."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    def load(self, replicate: Replicate) -> Any:
        with contextlib.suppress(OSError, ValueError):
            return self.folder and json.loads((self.folder / f"{replicate.key}.json").read_bytes())

    def save(self, replicate: Replicate, result: Any) -> None:
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / f"{replicate.key}.json").write_text(json.dumps(result), encoding="utf-8")


def run_all(
    pickled_model: bytes,
    method: str,
    replicates: Sequence[Replicate],
    store: Store,
    scheduler: str | None,
    workers: int,
    progress: Callable[[str], None],
) -> tuple[list[dict[str, Any]], int]:
    """Each replicate's result, in order, and how many were found in the store."""
    results = {x.index: found for x in replicates if (found := store.load(x))}
    resumed, restarts = len(results), 0
    while pending := [x for x in replicates if x.index not in results]:
        progress(f"{len(results)} of {len(replicates)} replicates")
        try:
            with _dask_pool(scheduler) if scheduler else local_pool(min(workers, len(pending))) as pool:
                jobs = {pool.submit(partial(rank_truth, pickled_model, method, x)): x for x in pending}
                for job in futures.as_completed(jobs):
                    result = results[jobs[job].index] = job.result()
                    store.save(jobs[job], result)
                    progress(f"{len(results)} of {len(replicates)} replicates")
                    restarts = 0
        except futures.BrokenExecutor as error:
            restarts += 1
            if restarts > _RESTARTS:
                raise BadInput(
                    "Workers keep dying, perhaps for lack of memory. Finished replicates are kept: run again."
                ) from error
    return [results[x.index] for x in replicates], resumed
