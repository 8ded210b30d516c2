"""The command line. Heavy imports wait until a command needs them, so that --help and --list are quick."""

import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from answerkey import leaving_out, questions
from answerkey.batch import Batch
from answerkey.course import COURSE, Inputs, script_of, title_of
from answerkey.inference.common.errors import BadInput, FormulaMismatch, InvalidPosterior, NoExactAnswer
from answerkey.inference.common.workers import settle
from answerkey.inference.fit.options import Sampling
from answerkey.inference.fit.registry import METHODS
from answerkey.shell import (
    AnyMethods,
    Json,
    Methods,
    Out,
    Quantities,
    Reference,
    Scheduler,
    Script,
    Seconds,
    Seed,
    Tolerances,
    show,
    tolerance_of,
    working,
)

app = typer.Typer(
    help="Find a PyMC model's true posterior, and grade MCMC and variational fits against it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_FLAGS = ("--json", "--no-reference")  # the options of check that take no value
_NEED_A_REFERENCE = {"reference", "recommend", "loo", "sensitivity", "predict"}
_STATUS: dict[type, int] = {BadInput: 2, InvalidPosterior: 2, NoExactAnswer: 3, FormulaMismatch: 4}


@app.command()
def lectures(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Lectures, or scripts of your own. By default, all 17."),
    ] = None,
    show_list: Annotated[bool, typer.Option("--list", help="Name the lectures, and stop.")] = False,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own data, as CSV, TSV or xlsx.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="ROLE=HEADER", help="Take a column from another header.")
    ] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting.")] = None,
    method: Methods = None,
    out: Out = None,
    seed: Seed = 1,
    as_json: Json = False,
) -> None:
    """Run lecture examples, and write a report on each."""
    if show_list:
        titles = {name: title_of(script_of(name)) for name in COURSE}
        print(
            json.dumps(titles, indent=1)
            if as_json
            else "\n".join(f"{name:25}{title}" for name, title in titles.items())
        )
        return
    if not names and (data or column or settings):
        raise BadInput("--data, --column and --set need the name of a lecture.")
    chosen, folder = list(dict.fromkeys(map(script_of, names or COURSE))), out or Path("out")
    with working(as_json) as progress:
        batch = Batch(Inputs(data, column or (), settings or ()), method or (), seed, folder)
        done = batch.run(chosen, progress)
    if as_json:
        print(json.dumps(done if len(done) > 1 else done[0], indent=1))
    else:
        for results in done:
            show(
                results if len(done) == 1 else results | {"answers": {}}, folder / results["name"], False, reasons=False
            )
            print()
        print(f"Index: {folder / 'index.html'}")
    for results in done:
        if results["refusal"] and not results.get("reference"):
            raise NoExactAnswer(results["refusal"])


@app.command()
def check(
    script: Script,
    method: AnyMethods = None,
    fit: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Grade these draws, as netCDF, zarr or CSV, rather than sample. Takes several."
        ),
    ] = None,
    var: Quantities = None,
    tolerance: Tolerances = None,
    reference: Reference = None,
    no_reference: Annotated[
        bool, typer.Option("--no-reference", help="Without an exact answer, leave the fits ungraded.")
    ] = False,
    draws: Annotated[int | None, typer.Option(metavar="N", help="Draws in each chain.")] = None,
    tune: Annotated[int | None, typer.Option(metavar="N", help="A sampler's tuning steps.")] = None,
    chains: Annotated[int | None, typer.Option(metavar="N", help="Chains.")] = None,
    target_accept: Annotated[float | None, typer.Option(metavar="P", help="NUTS's target acceptance.")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="ADVI's gradient steps.")] = None,
    non_centred: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Fit this variable in non-centred form. Repeat it for several."),
    ] = None,
    seconds: Seconds = 600,
    out: Out = None,
    seed: Seed = 1,
    as_json: Json = False,
) -> None:
    """Find a model's true posterior, fit the model, and grade each fit."""
    if reference and no_reference:
        raise BadInput("Give --reference or --no-reference, not both.")
    sampling = Sampling(draws, tune, chains, target_accept, steps, non_centred)
    with working(as_json) as progress:
        from answerkey import commands

        done = commands.check(
            script, method or (), fit or (), seed, out, progress,
            reference=reference or not no_reference, var_names=var or None, tolerance=tolerance_of(tolerance),
            seconds=seconds, **sampling.given,
        )  # fmt: skip
    show(done.results, done.folder, as_json)
    if done.ungraded:
        raise NoExactAnswer(done.ungraded)
    if any(done.results["fits"].get(name, {}).get("verdict") != "agrees" for name in done.deciding):
        raise typer.Exit(1)


@app.command()
def recommend(
    script: Script,
    var: Quantities = None,
    tolerance: Tolerances = None,
    method: AnyMethods = None,
    reference: Reference = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="The time for the truth and all the tries.")] = 600,
    out: Out = None,
    seed: Seed = 1,
    as_json: Json = False,
) -> None:
    """Find the cheapest fit that is right for what you report. By default, the tolerance is 0.25 sd."""
    allowed = {"tolerance": tolerance_of(tolerance)} if tolerance else {}
    with working(as_json) as progress:
        from answerkey import commands
        from answerkey.reports.recommendation import in_terminal

        results, folder = commands.recommend(
            script, method or (), reference, seed, out, progress, var_names=var or None, seconds=seconds, **allowed
        )
    show(results, folder, as_json, view=in_terminal)
    if results["recommendation"]["code"] is None:
        raise typer.Exit(1)


@app.command("reference")
def make_reference(
    script: Script,
    error: Annotated[float, typer.Option(metavar="E", help="The standard error to reach, in posterior sds.")] = 0.01,
    seconds: Seconds = 600,
    scheduler: Scheduler = None,
    out: Out = None,
    seed: Seed = 1,
    as_json: Json = False,
) -> None:
    """Find a model's posterior, exactly or with a stated error, and save it as reference.nc."""
    with working(as_json) as progress:
        from answerkey import commands

        results, folder = commands.reference(
            script, seed, out, progress, error=error, seconds=seconds, scheduler=scheduler
        )
    show(results, folder, as_json)
    if not as_json:
        print(f"Reference: {folder / 'reference.nc'}")


@app.command()
def exact(script: Script, out: Out = None, seed: Seed = 1, as_json: Json = False) -> None:
    """Derive a model's exact posterior, with no fits."""
    with working(as_json) as progress:
        from answerkey import commands

        results, folder = commands.exact(script, seed, out, progress)
    show(results, folder, as_json)


# Unknown options are let through, because an event may start with a minus.
@app.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
def query(
    script: Script,
    event: Annotated[
        str, typer.Argument(metavar="EVENT", help='Such as "box == red", "0.4 < heads < 0.6" or "E(w[0])".')
    ],
    given: Annotated[str | None, typer.Option(metavar="EVENT", help="A condition.")] = None,
    seconds: Seconds = 600,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write a report here too.")] = None,
    seed: Seed = 1,
    as_json: Json = False,
) -> None:
    """Ask for a probability or an expectation under the posterior."""
    with working(as_json):
        from answerkey import commands

        results, answer = commands.query(script, event, given, seed, out, seconds)
    print(json.dumps(results, indent=1) if as_json else answer)
    for warning in [] if as_json else answer.warnings:
        print(f"Warning: {warning}", file=sys.stderr)


@app.command()
def calibrate(
    script: Script,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="The method to test, or your own as FILE.py:FUNCTION.")
    ] = "mcmc",
    replicates: Annotated[int, typer.Option(metavar="N", help="Simulated data sets.")] = 200,
    scheduler: Scheduler = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Local processes. By default, one for each core.")
    ] = None,
    out: Out = None,
    seed: Seed = 1,
    as_json: Json = False,
) -> None:
    """Test a method by simulation. A rerun resumes."""
    with working(as_json) as progress:
        from answerkey import commands

        results, folder = commands.calibrate(
            script, method, replicates, seed, out, progress, scheduler=scheduler, workers=workers
        )
    show(results, folder, as_json)
    if any(fit["verdict"] != "agrees" for fit in results["fits"].values()):
        raise typer.Exit(1)


app.command()(leaving_out.loo)
app.command()(questions.sensitivity)
app.command()(questions.predict)


def _spread(arguments: list[str]) -> list[str]:
    """Let one --fit take several files, as a shell's *.nc gives it, and one --method or --var several names."""
    script_seen = False
    takes: dict[str, Callable[[str], bool]] = {
        "--fit": lambda word: word.lower().endswith((".nc", ".csv", ".zarr", ".zarr/")),
        "--var": lambda word: script_seen and not word.startswith("-"),
        "--method": lambda word: word in METHODS,
    }
    spread: list[str] = []
    for word in arguments:
        if len(spread) > 1 and spread[-2] in takes and takes[spread[-2]](word):
            spread.append(spread[-2])
        elif (
            spread
            and not word.startswith("-")
            and (not spread[-1].startswith("-") or spread[-1] in _FLAGS or "=" in spread[-1])
        ):
            script_seen = True
        spread.append(word)
    return spread


def main() -> None:
    settle()
    os.environ["MPLBACKEND"] = "agg"  # a script's plt.show() must not wait for a window
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers are stopped too
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", dict)(errors="backslashreplace")
    try:
        app(_spread(sys.argv[1:]), prog_name="answerkey")
    except Exception as error:
        status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), None)
        if status is None:
            traceback.print_exc()
        sought = "reference" if {*sys.argv[1:2]} & _NEED_A_REFERENCE else "exact answer"
        lead = "This is a fault in answerkey" if status is None else f"No {sought}" if status == 3 else "Error"
        print(f"{lead}: {error}", file=sys.stderr)
        sys.exit(status or 4)
