"""The commands. Heavy imports wait until one needs them, so that --help and --list are quick."""

import contextlib
import json
import os
import signal
import sys
import time
import traceback
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import answerkey as ak
from answerkey import shell
from answerkey.course import COURSE, Doubt, Inputs, script_of, title_of
from answerkey.inference.common.workers import settle
from answerkey.inference.errors import BadInput, FormulaMismatch, InvalidPosterior, NoExactAnswer
from answerkey.inference.fit.options import Sampling
from answerkey.inference.fit.registry import DEFAULT_METHODS
from answerkey.shell import Done, Job, command, spread, tolerance_of

app = typer.Typer(
    help="Find a PyMC model's true posterior, and grade MCMC and variational fits against it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_NEED_A_REFERENCE = {"reference", "recommend", "loo", "compare", "sensitivity", "predict"}
_LAST_STEP = 0.1  # of --seconds, which a query may still take after its truth has used them all
_STATUS: dict[type, int] = {BadInput: 2, InvalidPosterior: 2, NoExactAnswer: 3, FormulaMismatch: 4}


@app.command()
def lectures(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Lectures, or scripts of your own. By default, all 17."),
    ] = None,
    show_list: Annotated[bool, typer.Option("--list", help="Name the lectures, and stop.")] = False,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own data, as CSV, TSV or xlsx.")] = None,
    column: shell.Columns = None,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting.")] = None,
    method: shell.Methods = None,
    out: shell.Out = None,
    seed: shell.Seed = 1,
    as_json: shell.Json = False,
) -> None:
    """Run lecture examples, and write a report on each."""
    if show_list:
        titles = {name: title_of(script_of(name)) for name in COURSE}
        lines = (f"{name:25}{title}" for name, title in titles.items())
        print(json.dumps(titles, indent=1) if as_json else "\n".join(lines))
        return
    if not names and (data or column or settings):
        raise BadInput("--data, --column and --set need the name of a lecture.")
    chosen, folder = list(dict.fromkeys(map(script_of, names or COURSE))), out or Path("out")
    with shell.working(as_json) as progress:
        from answerkey.lessons import Batch
        from answerkey.reports import terminal

        done = Batch(Inputs(data, column or (), settings or ()), method or (), seed, folder).run(chosen, progress)
    if as_json:
        print(json.dumps(done if len(done) > 1 else done[0], indent=1))
    else:
        for stored in done:
            brief = stored if len(done) == 1 else stored | {"answers": {}}
            terminal.show(brief, reasons=False)
            terminal.paths(folder / stored["name"])
            print()
        print(f"Index: {folder / 'index.html'}")
    for stored in done:
        if stored["refusal"] and not stored["reference"]:
            raise NoExactAnswer(stored["refusal"])


@command(app, suffix="")
def check(
    job: Job,
    method: shell.Methods = None,
    fit: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Grade these draws, as netCDF, zarr or a table, rather than sample. Takes several."
        ),
    ] = None,
    var: shell.Quantities = None,
    tolerance: shell.Tolerances = None,
    reference: shell.Reference = None,
    no_reference: Annotated[
        bool, typer.Option("--no-reference", help="Without an exact answer, leave the fits ungraded.")
    ] = False,
    draws: Annotated[int | None, typer.Option(metavar="N", help="Draws in each chain.")] = None,
    tune: Annotated[int | None, typer.Option(metavar="N", help="A sampler's tuning steps.")] = None,
    chains: Annotated[int | None, typer.Option(metavar="N", help="Chains.")] = None,
    target_accept: Annotated[float | None, typer.Option(metavar="P", help="NUTS's target acceptance.")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="ADVI's gradient steps.")] = None,
    non_centred: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Fit these in non-centred form.")
    ] = None,
    seconds: shell.Seconds = 600,
) -> Done:
    """Find a model's true posterior, fit the model, and grade each fit."""
    from answerkey import scripts
    from answerkey.inference.checking import given_label
    from answerkey.inference.grade.frames import fits_in
    from answerkey.inference.grade.scope import Terms

    if reference and no_reference:
        raise BadInput("Give --reference or --no-reference, not both.")
    options = Sampling(draws, tune, chains, target_accept, steps, non_centred).given
    options |= {"var_names": shell.quantities_of(var), "tolerance": tolerance_of(tolerance), "seconds": seconds}
    Terms.of(options["tolerance"], options["var_names"])  # a fault in them is reported before the script runs
    options["reference"] = ak.load(reference) if reference else not no_reference
    asked = scripts.methods(method)
    name, model, own = job.loaded
    given = fits_in(fit or (), own)
    chosen = asked or ([] if fit else DEFAULT_METHODS)
    options |= {"name": name, "progress": job.progress, "skip_unreadable": len(given) > 1}
    result = ak.check(model, job.seed, methods=chosen, fits=own | given, **options)
    if not result.reference:
        return Done(result, refusal=" ".join(filter(None, [result.refusal, result.no_reference])))
    deciding = {*asked, *(given_label(label, chosen) for label in given)} or {"mcmc"}
    agreed = {label for label, grade in result.grades.items() if grade.verdict == "agrees"}
    status = _STATUS[BadInput] if result.skipped.keys() - {*chosen} else 0 if deciding <= agreed else 1
    return Done(result, status, truths=[] if reference else [result.reference])


@command(app, suffix="-recommendation")
def recommend(
    job: Job,
    var: shell.Quantities = None,
    tolerance: shell.Tolerances = None,
    method: shell.Methods = None,
    reference: shell.Reference = None,
    seconds: shell.Seconds = 600,
) -> Done:
    """Find the cheapest fit that is right for what you report. By default, the tolerance is 0.25 sd."""
    from answerkey import scripts

    options: dict[str, Any] = {"tolerance": tolerance_of(tolerance)} if tolerance else {}
    options |= {"methods": scripts.methods(method) or None, "reference": ak.load(reference) if reference else True}
    name, model, _ = job.loaded
    result = ak.recommend(
        model,
        var_names=shell.quantities_of(var),
        seed=job.seed,
        seconds=seconds,
        name=name,
        progress=job.progress,
        **options,
    )
    return Done(result, 0 if result.code else 1, truths=[] if reference else [result.reference])


@command(app, suffix="-reference")
def reference(
    job: Job,
    error: Annotated[float, typer.Option(metavar="E", help="The standard error to reach, in posterior sds.")] = 0.01,
    seconds: shell.Seconds = 600,
    scheduler: shell.Scheduler = None,
) -> Done:
    """Find a model's posterior, exactly or with a stated error, and save it as reference.nc."""
    from answerkey.reports.comparison import TruthReport

    name, model, _ = job.loaded
    truth = ak.reference(model, job.seed, error=error, seconds=seconds, scheduler=scheduler, progress=job.progress)
    return Done(TruthReport(truth, name, job.seed), truths=[truth])


@command(app, suffix="-exact")
def exact(job: Job, seconds: shell.Seconds = 600) -> Done:
    """Derive a model's exact posterior, with no fits, and show its working."""
    from answerkey.reports.comparison import ExactReport

    name, model, _ = job.loaded
    result = ak.check(model, job.seed, methods=(), name=name, progress=job.progress, reference=False, seconds=seconds)
    if result.refusal:
        raise NoExactAnswer(result.refusal)
    return Done(ExactReport(result))


# Unknown options are let through, because an event may start with a minus.
@command(
    app, "-query", writes=False, context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
def query(
    job: Job,
    event: Annotated[
        str, typer.Argument(metavar="EVENT", help='Such as "box == red", "0.4 < heads < 0.6" or "E(w[0])".')
    ],
    given: Annotated[str | None, typer.Option(metavar="EVENT", help="A condition.")] = None,
    reference: shell.Reference = None,
    seconds: shell.Seconds = 600,
) -> Done:
    """Ask for a probability or an expectation under the posterior. A report is written only with --out."""
    from answerkey.inference.query.answer import needs_truth
    from answerkey.inference.query.language import parse
    from answerkey.inference.solve.reference import find
    from answerkey.reports.comparison import AnswerReport, ComparisonReport

    parse(event)
    subject, name, deadline = job.subject(reference), job.loaded.name, time.monotonic() + seconds
    within, truths = None, []
    if job.writes:
        model, truth = (subject.model, subject) if reference else (subject, True)
        within = ComparisonReport(ak.check(model, job.seed, methods=(), name=name, reference=truth, seconds=seconds))
        subject = within.result.reference or subject
        truths = [] if reference else [within.result.reference]
    elif not reference and needs_truth(subject, event, given):
        subject = find(subject, job.seed, seconds=seconds).truth()
        if not subject.is_exact:
            job.keep(subject)
    answer = ak.query(
        subject, event, given, seed=job.seed, seconds=max(deadline - time.monotonic(), _LAST_STEP * seconds)
    )
    return Done(AnswerReport(answer, name, job.seed, within), truths=truths)


@command(app, suffix="-calibration")
def calibrate(
    job: Job,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="The method to test, or your own as FILE.py:FUNCTION.")
    ] = "mcmc",
    replicates: Annotated[int, typer.Option(metavar="N", help="Simulated data sets.")] = 200,
    scheduler: shell.Scheduler = None,
    workers: shell.Workers = None,
) -> Done:
    """Test a method by simulation. A rerun resumes."""
    from answerkey import scripts

    (fitter,) = scripts.methods([method]).values()
    name, model, _ = job.loaded
    options: dict[str, Any] = {"scheduler": scheduler, "workers": workers, "progress": job.progress}
    with scripts.beside(method):
        result = ak.calibrate(model, fitter, replicates, job.seed, folder=job.folder, name=name, **options)
    return Done(result, 0 if result.verdict == "agrees" else 1)


@command(app, suffix="-loo")
def loo(
    job: Job,
    by: shell.By = None,
    after: shell.After = None,
    observed: Annotated[
        str | None, typer.Option("--var", metavar="NAME", help="The observed variable to leave out. By default, all.")
    ] = None,
    likelihood: shell.Likelihood = None,
    as_prior: shell.AsPrior = None,
    reference: shell.Reference = None,
    seconds: shell.Seconds = 600,
    scheduler: shell.Scheduler = None,
    workers: shell.Workers = None,
) -> Done:
    """Find the true leave-one-out score, and grade ArviZ's."""
    subject = job.subject(reference)
    options: dict[str, Any] = {"likelihood": likelihood or (), "as_prior": as_prior or (), "progress": job.progress}
    options |= {"seed": job.seed, "seconds": seconds, "scheduler": scheduler, "workers": workers}
    result = replace(ak.loo(subject, by, var_name=observed, after=after, **options), name=job.loaded.name)
    return Done(result, _STATUS[NoExactAnswer] if result.missing else 0, truths=[result.truth])


@command(app, suffix="-comparison")
def compare(
    job: Job,
    others: Annotated[list[str], typer.Argument(metavar="SCRIPT...", help="The other models of the same data.")],
    by: shell.By = None,
    after: shell.After = None,
    no_loo: Annotated[bool, typer.Option("--no-loo", help="Rank by the evidence alone.")] = False,
    likelihood: shell.Likelihood = None,
    as_prior: shell.AsPrior = None,
    reference: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.nc", help="Saved truths of any of the models. Takes several.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="S", help="The most time for all. By default, 600 each.")
    ] = None,
) -> Done:
    """Rank models of the same data by their true leave-one-out scores and their evidence."""
    from answerkey import scripts

    if len({job.script, *others}) <= len(others):
        raise BadInput("Give each model once.")
    if no_loo and (by or after is not None):
        raise BadInput("--by and --after say what to leave out, so they cannot go with --no-loo.")
    loaded = [job.loaded, *map(scripts.load, others)]
    stems = [x.name for x in loaded]
    names = stems if len({*stems}) == len(stems) else [job.script, *others]
    subjects = job.subjects({name: x.model for name, x in zip(names, loaded)}, reference or ())
    options: dict[str, Any] = {"likelihood": likelihood or (), "as_prior": as_prior or (), "progress": job.progress}
    with contextlib.ExitStack() as stack:
        for script in others:
            stack.enter_context(scripts.beside(script))
        table = ak.compare(subjects, loo=not no_loo, by=by, after=after, seed=job.seed, seconds=seconds, **options)
    truths = [table.about.truths.get(name) for name in names]
    status = _STATUS[NoExactAnswer] if not no_loo and table["loo"].isna().any() else 0
    return Done(table, status, truths=truths, others=[x for x in stems if x != stems[0]])


@command(app, suffix="-sensitivity")
def sensitivity(
    job: Job,
    var: shell.Quantities = None,
    ci_prob: shell.CiProb = 0.95,
    reference: shell.Reference = None,
    seconds: shell.Seconds = 600,
) -> Done:
    """See which conclusions move when each prior is wider or narrower."""
    subject = job.subject(reference)
    result = ak.sensitivity(subject, shell.quantities_of(var), ci_prob=ci_prob, seed=job.seed, seconds=seconds).about
    return Done(replace(result, name=job.loaded.name), truths=[result.truth])


@command(app, suffix="-prediction")
def predict(
    job: Job,
    data: Annotated[Path, typer.Option(metavar="FILE", help="The new rows, with a column for each of the inputs.")],
    column: shell.Columns = None,
    var: shell.Quantities = None,
    method: shell.Methods = None,
    ci_prob: shell.CiProb = 0.95,
    reference: shell.Reference = None,
    seconds: shell.Seconds = 600,
) -> Done:
    """Predict at new data, and grade the predictions of any fits."""
    from answerkey import new_rows, scripts
    from answerkey.reports.prediction import TABLE

    asked, names = scripts.methods(method), shell.quantities_of(var)
    name, model, own = job.loaded
    with warnings.catch_warnings(record=True, action="always", category=Doubt) as caught:
        rows = new_rows.read(data, model, column or [], names)
    if os.path.exists(table := job.folder / TABLE) and table.samefile(data):
        raise BadInput(f"{data} would be replaced by the predictions. Choose another --out.")
    subject = job.subject(reference)
    # `predict` runs a named method itself, once it has found the truth.
    fits = own | {label: ak.fit(model, x, job.seed) if callable(x) else None for label, x in asked.items()}
    result = ak.predict(
        subject, rows, var_names=names, fits=fits, ci_prob=ci_prob, seed=job.seed, seconds=seconds
    ).about
    notes = [*(str(x.message) for x in caught if x.category is Doubt), *result.notes]
    agreed = all(result.fits[label].verdict == "agrees" for label in asked)
    return Done(replace(result, name=name, notes=notes), 0 if agreed else 1, truths=[result.truth])


def main() -> None:
    settle()
    os.environ["MPLBACKEND"] = "agg"  # a script's plt.show() must not wait for a window
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers are stopped too
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", dict)(errors="backslashreplace")
    try:
        app(spread(app, sys.argv[1:]), prog_name="answerkey")
    except Exception as error:
        status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), None)
        if status is None:
            traceback.print_exc()
        sought = "reference" if {*sys.argv[1:2]} & _NEED_A_REFERENCE else "exact answer"
        lead = "This is a fault in answerkey" if status is None else f"No {sought}" if status == 3 else "Error"
        print(f"{lead}: {error}", file=sys.stderr)
        sys.exit(status or 4)
