"""The command `answerkey loo`. Nothing heavy is imported until it runs."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from answerkey.shell import Json, Out, Scheduler, Script, Seed, show, working

_NO_ANSWER = 3


def loo(
    script: Script,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Leave out the groups of a pm.Data, a dimension, a Bambi column, or a variable of effects.",
        ),
    ] = None,
    observed: Annotated[
        str | None, typer.Option("--var", metavar="NAME", help="The observed variable to leave out. By default, all.")
    ] = None,
    likelihood: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A Potential that is likelihood. Repeat it for several.")
    ] = None,
    as_prior: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A Potential that is prior. Repeat it for several.")
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="The most time to spend.")] = 600,
    scheduler: Scheduler = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Local processes. By default, one for each core.")
    ] = None,
    out: Out = None,
    seed: Seed = 1,
    as_json: Json = False,
) -> None:
    """Find the true leave-one-out score, and grade ArviZ's."""
    with working(as_json) as progress:
        from answerkey import scripts
        from answerkey.inference.compare import loo as inference
        from answerkey.reports import folder
        from answerkey.reports import loo as report

        folder.require_writable(out or Path("out"))
        progress("running the script")
        name, model, _ = scripts.load(script)
        with scripts.beside(script):
            result = inference.loo(
                model, by, var_name=observed, likelihood=likelihood or (), as_prior=as_prior or (), seed=seed,
                seconds=seconds, scheduler=scheduler, workers=workers, progress=progress,
            )  # fmt: skip
        progress("writing the report")
        out = out or Path("out", f"{name}-loo")
        results = report.write(replace(result, name=name), out, sys.argv[1:])
    show(results, out, as_json, view=report.in_terminal)
    if result.missing:
        raise typer.Exit(_NO_ANSWER)
