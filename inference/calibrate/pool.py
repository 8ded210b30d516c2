"""Run calibration's replicates in parallel, on local cores or a Dask cluster, with a checkpoint after each."""

import contextlib
import json
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from answerkey.inference.calibrate.simulate import KEYED, PACKAGES, Replicate, Versions
from answerkey.inference.calibrate.worker import rank_truth
from answerkey.inference.common.tasks import TaskPool
from answerkey.inference.errors import BadInput, WorkersDied


class Store:
    """One small file for each finished replicate. A file cut short by a crash counts as unfinished.

    A replicate outlives an upgrade. It records the versions that fitted it, so that a verdict can say whose it is.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.versions = {name: metadata.version(name) for name in PACKAGES}

    def former_versions(self) -> list[Versions]:
        """Under which the first release may have made keys here: the installed ones, or those of its results.json."""
        if self.folder is None:
            return []
        found = [self.versions]
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            earlier = json.loads((self.folder.parent / "results.json").read_bytes())["versions"]
            found.append({name: str(earlier[name]) for name in PACKAGES})
        return sorted({(KEYED[0], *(x[name] for name in PACKAGES[1:])) for x in found} - {KEYED})

    def load(self, replicate: Replicate) -> dict[str, Any] | None:
        if self.folder is None:
            return None
        for key, versions in [(replicate.key, KEYED), *replicate.former_keys]:
            try:
                stored = json.loads((self.folder / f"{key}.json").read_bytes())
            except (OSError, ValueError):
                continue
            if isinstance(stored, dict) and stored.keys() & {"ranks", "failure"}:
                result = {"versions": dict(zip(PACKAGES, versions))} | stored
                if key != replicate.key:  # results.json, which led to it, is about to be replaced
                    self.save(replicate, result)
                return result
        return None

    def save(self, replicate: Replicate, result: dict[str, Any]) -> None:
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
    resumed = len(results)
    pending = [x for x in replicates if x.index not in results]
    progress(f"{resumed} of {len(replicates)} replicates")
    try:
        with TaskPool(scheduler, processes=min(workers, len(pending))) as pool:
            job = pool.given(partial(rank_truth, pickled_model, method))
            for number, ranks in job.each([(x,) for x in pending], "calibrating"):
                result = results[pending[number].index] = ranks | {"versions": store.versions}
                store.save(pending[number], result)
                progress(f"{len(results)} of {len(replicates)} replicates")
    except WorkersDied as error:
        raise BadInput(
            "Workers keep dying, perhaps for lack of memory. Finished replicates are kept: run again."
        ) from error
    return [results[x.index] for x in replicates], resumed
