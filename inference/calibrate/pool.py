"""Run replicates on local cores or a Dask cluster, and keep each result as it arrives."""

import contextlib
import json
from collections.abc import Callable, Sequence
from concurrent import futures
from functools import partial
from pathlib import Path
from typing import Any

from answerkey.inference.calibrate.simulate import Replicate
from answerkey.inference.calibrate.worker import rank_truth
from answerkey.inference.common.cluster import executor
from answerkey.inference.common.errors import BadInput

_RESTARTS = 3  # of a pool that loses a worker without finishing another replicate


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
    method: str | bytes,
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
            with executor(scheduler or None, min(workers, len(pending))) as pool:
                jobs = {pool.submit(partial(rank_truth, pickled_model, method, x)): x for x in pending}
                for job in pool.completed(jobs):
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
