"""Run lectures side by side. The workers import PyMC; the process that waits for them need not."""

import json
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import loky

from answerkey.course import COURSE, Inputs, name_of
from answerkey.inference.common.errors import BadInput
from answerkey.inference.common.workers import local_pool

MOST_WORKERS = 8


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    methods: Sequence[str]
    seed: int
    out: Path

    def check(self, script: Path) -> None:
        from answerkey import lessons

        lessons.prepare(script, self.inputs)

    def teach(self, script: Path, progress: Callable[[str], None] | None = None) -> None:
        from answerkey import commands

        commands.lecture(script, self.inputs, self.methods, self.seed, self.out, progress)

    def index(self) -> None:
        from answerkey.reports.folder import write_index

        write_index(self.out, COURSE)

    def run(self, scripts: Sequence[Path], progress: Callable[[str], None]) -> list[Any]:
        """What each lecture's results.json holds, in order."""
        if len({name_of(script) for script in scripts}) < len(scripts):
            raise BadInput("Two of these scripts have the same name, so their reports would share a folder.")
        if len(scripts) == 1:
            self.teach(scripts[0], progress)
            self.index()
        else:
            self._share(scripts, progress)
        return [json.loads((self.out / name_of(script) / "results.json").read_bytes()) for script in scripts]

    def _share(self, scripts: Sequence[Path], progress: Callable[[str], None]) -> None:
        progress(f"solving, fitting and grading {len(scripts)} lectures")
        try:
            with local_pool(min(len(scripts), loky.cpu_count(), MOST_WORKERS)) as pool:
                list(pool.map(self.check, scripts))  # a fault in any one's inputs should stop the run before it starts
                # Later lectures tend to take longer, and a long one started last would leave the other cores idle.
                jobs = {pool.submit(self.teach, script): script for script in reversed(scripts)}
                for done, job in enumerate(futures.as_completed(jobs), 1):
                    job.result()
                    progress(f"{name_of(jobs[job])} is done ({done} of {len(jobs)})")
                pool.submit(self.index).result()
        except futures.BrokenExecutor as error:
            raise BadInput(
                "A worker was killed, perhaps for lack of memory. Run the lectures one at a time."
            ) from error
