"""What commands share: their options, and the runner that loads a script, and writes and shows what comes of it.

Heavy imports wait until a command runs, so that --help is quick.
"""

import contextlib
import inspect
import json
import re
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from answerkey.course import COURSE
from answerkey.inference.common.progress import News, Say, shown
from answerkey.inference.errors import BadInput, NoExactAnswer, listing
from answerkey.inference.fit.options import require_seed
from answerkey.inference.fit.registry import METHODS

if TYPE_CHECKING:
    from answerkey.inference.posterior.answer import Posterior
    from answerkey.reports.report import Report
    from answerkey.scripts import Loaded

SAVED = "reference.nc"
_OUT = Path("out")  # each model has its index here; nothing is written outside any other --out
_NAMING = ("--var", "--method")  # options that take several values in most commands, and so seem to in all

Script = Annotated[
    str,
    typer.Argument(
        metavar="SCRIPT", help="FILE.py, FILE.py:NAME for one model or function in it, or a lecture's name."
    ),
]
Out = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Where to write. By default, a folder under out/.")]
Seed = Annotated[
    int, typer.Option(metavar="N", help="The same seed gives the same numbers, once compiled code is cached.")
]
Json = Annotated[bool, typer.Option("--json", help="Print results.json, and nothing else.")]
Methods = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help=f"One of {', '.join(METHODS)}; or your own, as FILE.py:FUNCTION. Takes several."),
]
Quantities = Annotated[
    list[str] | None,
    typer.Option(metavar="[NAME=]QUANTITY", help='A variable, or an expression as in "odds=exp(b[1])". Takes several.'),
]
Tolerances = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[QUANTITY=]VALUE",
        help="The error to forgive: in posterior sds; or in one quantity's own units, for its mean and its 95% "
        "interval. Repeat it for several quantities.",
    ),
]
Reference = Annotated[Path | None, typer.Option(metavar="FILE.nc", help="Use this saved truth, and solve no more.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, in place of local cores.")]
Seconds = Annotated[float, typer.Option(metavar="S", help="The most time to spend on the truth, and on what follows.")]
Workers = Annotated[int | None, typer.Option(metavar="N", help="Local processes. By default, one for each core.")]
Columns = Annotated[
    list[str] | None, typer.Option(metavar="NAME=HEADER", help="Take a column from another header. Takes several.")
]
By = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Leave out the groups of a pm.Data, a dimension, a Bambi column, or a variable of effects."
    ),
]
After = Annotated[int | None, typer.Option(metavar="K", help="Predict each datum from position K on, from its past.")]
Likelihood = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Potentials that are likelihood.")]
AsPrior = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Potentials that are prior.")]
CiProb = Annotated[float, typer.Option(metavar="P", help="The probability of the intervals.")]


def quantities_of(words: Sequence[str] | None) -> Any:
    from answerkey.inference.query.quantities import from_words

    return from_words(words)


def tolerance_of(words: Sequence[str] | None) -> float | dict[str, float] | None:
    """From each --tolerance. A quantity may itself hold a sign such as >=, so the value follows the last one."""
    found = dict[str, float]()
    for word in words or ():
        name, _, value = (x.strip() for x in word.rpartition("="))
        try:
            number = float(value)
        except ValueError:
            raise BadInput(f'--tolerance takes a number, or QUANTITY=NUMBER as in "b[1]=0.02"; got {word}.') from None
        if name in found:
            raise BadInput(f"--tolerance gives two values{f' for {name}' if name else ''}.")
        found[name] = number
    if "" in found and len(found) > 1:
        raise BadInput("Give --tolerance one number, in posterior sds, or one for each quantity; not both.")
    return found.get("", found or None)


@contextlib.contextmanager
def working(silent: bool) -> Iterator[Say]:
    """Progress on standard error: a spinner on a terminal, and otherwise a line for each step. Results stay."""
    console = Console(stderr=True, highlight=False)

    def say(step: str) -> None:
        if silent:
            return
        if console.is_terminal and not isinstance(step, News):
            status.update(Text(step))
        elif isinstance(step, News) or not re.match(r"\d*[1-9] of", step):  # in a log, a count by tens is enough
            console.print(Text(step), soft_wrap=True)

    with console.status("starting") as status, warnings.catch_warnings(action="ignore"), shown(say):
        yield say


@dataclass
class Job:
    """What a command is given. The script runs when it is first needed, so that a faulty option is met before that."""

    script: str
    seed: int
    out: Path | None
    suffix: str
    writes: bool  # a report
    progress: Say
    given: list["Posterior"] = field(default_factory=list)  # the saved truths that it was given
    saved: list[Path] = field(default_factory=list)  # the truths that it had to sample

    @cached_property
    def loaded(self) -> "Loaded":
        from answerkey.scripts import load

        self.progress("running the script")
        return load(self.script)

    @property
    def folder(self) -> Path:
        return self.out or _OUT / f"{self.loaded.name}{self.suffix}"

    def subject(self, reference: Path | None) -> Any:
        """The saved truth, once it is shown to be of the script's model; or without one, that model."""
        from answerkey.inference.posterior.stored import attach, load

        if reference is None:
            return self.loaded.model
        truth, model = load(reference), self.loaded.model
        self.progress("holding the reference to the model")
        self.given.append(attach(truth, model))
        return self.given[-1]

    def subjects(self, models: Mapping[str, Any], files: Sequence[Path]) -> dict[str, Any]:
        """Each saved truth takes the place of the model that it belongs to. Raises BadInput if there is none."""
        from answerkey.inference.posterior.stored import attach, load

        subjects = dict(models)
        for file, truth in [(file, load(file)) for file in files]:
            for name in (name for name, model in models.items() if subjects[name] is model):
                with contextlib.suppress(BadInput):
                    subjects[name] = attach(truth, models[name])
                    self.given.append(subjects[name])
                    break
            else:
                raise BadInput(f"{file} belongs to none of these models and their data, or repeats another reference.")
        return subjects

    def keep(self, truth: "Posterior") -> None:
        """Save a sampled truth with no report. Its answer is not lost for want of a place for it."""
        from answerkey.reports.folder import replace_files

        try:
            replace_files(self.folder, {SAVED: truth})
        except BadInput as fault:
            self.progress(News(f"The truth was not saved. {fault}"))
        else:
            self.saved.append(self.folder / SAVED)


@dataclass(frozen=True)
class Done:
    """What a command returns."""

    result: Any  # or a Report of it, if that is not the usual one
    status: int = 0
    refusal: str | None = None  # why there is no truth, which is said once the report is out
    truths: Sequence["Posterior | None"] = ()  # of its models, in order. Any that it had to sample is saved
    others: Sequence[str] = ()  # further models that it is about

    @cached_property
    def report(self) -> "Report[Any]":
        from answerkey.reports.dispatch import report_of
        from answerkey.reports.report import Report

        return self.result if isinstance(self.result, Report) else report_of(self.result)


def command(
    app: typer.Typer, suffix: str, *, writes: bool = True, **settings: Any
) -> Callable[[Callable[..., Done]], None]:
    """Make a command of a function that takes a `Job`, and then its own options.

    The report goes to out/SCRIPT with the `suffix`; but unless it `writes`, only where --out says.
    """

    def register(work: Callable[..., Done]) -> None:
        def run(script: Script, *, out: Out = None, seed: Seed = 1, as_json: Json = False, **options: Any) -> None:
            with working(as_json) as progress:
                from answerkey.reports import terminal

                job = Job(script, seed, out, suffix, writes or out is not None, progress)
                done, stored = _carry_out(job, work, options)
            if as_json:
                print(json.dumps(stored, indent=1))
            else:
                done.report.in_terminal(stored)
            is_read = writes and not as_json  # otherwise the output is the answer alone
            if is_read:
                terminal.paths(job.folder, **done.report.beside)
            if job.saved:
                flag = shlex.join(["--reference", *map(str, job.saved)])
                print(f"To ask more without solving again, add: {flag}", file=sys.stdout if is_read else sys.stderr)
            if done.refusal:
                raise NoExactAnswer(done.refusal)
            raise typer.Exit(done.status)

        script, *shared, _ = inspect.signature(run).parameters.values()
        _, *own = inspect.signature(work).parameters.values()
        run.__signature__ = inspect.Signature([script, *own, *shared])  # type: ignore[attr-defined]
        app.command(work.__name__, help=work.__doc__, **settings)(run)

    return register


def _carry_out(job: Job, work: Callable[..., Done], options: Mapping[str, Any]) -> tuple[Done, Mapping[str, Any]]:
    """With what results.json holds."""
    from answerkey import scripts
    from answerkey.reports import folder, index, results

    require_seed(job.seed)
    if job.writes:
        folder.require_writable(job.out or _OUT)
    with scripts.beside(job.script):
        done = work(job, **options)
    if not job.writes:
        return done, results.strict(done.report.results())
    job.progress("writing the report")
    sampled = {
        SAVED if len(done.truths) == 1 else f"reference-{i}.nc": truth
        for i, truth in enumerate(done.truths, 1)
        if truth and not truth.is_exact and not any(truth is x for x in job.given)
    }
    job.saved += [job.folder / name for name in sampled]
    models = [job.loaded.name, *done.others] if job.folder.absolute().parent == _OUT.absolute() else []
    stored = done.report.write(job.folder, sys.argv[1:], sampled, models)
    for name in models:
        index.write_model_index(_OUT, name)
    return done, stored


def spread(app: typer.Typer, words: Sequence[str]) -> list[str]:
    """Repeat an option before each further value that follows it, as in --fit *.nc or --var a b.

    Raises BadInput if an option that takes one value is given several, of which only the last would count.
    """
    words = [x for word in words for x in (word.split("=", 1) if re.match(r"--[\w-]+=", word) else [word])]
    commands = getattr(typer.main.get_command(app), "commands")  # noqa: B009  (its type does not say that it has any)
    if not words or words[0] not in commands:
        return list(words)
    options = {flag: x for x in commands[words[0]].params for flag in x.opts if flag[0] == "-" and not x.is_flag}
    following: dict[int, str] = {}  # the option that each further value follows, by the value's place
    values: dict[int, str] = {}  # the same for each first value
    has_script = False
    for i, word in enumerate(words[1:], 1):
        if words[i - 1] in options and i - 1 not in values:
            values[i] = words[i - 1]
        elif word.startswith("-"):
            continue
        elif (flag := values.get(i - 1) or following.get(i - 1)) and (options[flag].multiple or flag in _NAMING):
            following[i] = flag
        else:
            has_script = True
    scripts = [i for i in following if words[i] in COURSE or re.search(r"\.py(:\w+)?$", words[i])]
    if words[0] == "lectures":
        following = {i: x for i, x in following.items() if words[i] in METHODS or re.search(r"\.py:|=", words[i])}
    elif words[0] == "compare":
        following = {i: x for i, x in following.items() if i not in scripts}
    elif following and not has_script:
        del following[max(scripts or following)]
    for flag in (flag for flag, option in options.items() if not option.multiple):
        if len(given := [words[i] for i, x in (values | following).items() if x == flag]) > 1:
            raise BadInput(f"{words[0]} takes one {flag}; got {listing(given)}.")
    return [x for i, word in enumerate(words) for x in ([following[i], word] if i in following else [word])]
