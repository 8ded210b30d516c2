"""The rows of `make bench` that time `ak.reference`."""

import runpy
import sys
import time

import arviz as az
import numpy as np
import pymc as pm
from scipy import special, stats
from timing import SHARED, megabytes, nutpie, row, seconds

import answerkey as ak

ERROR = 0.01  # the default of ak.reference
LONGEST = 3000  # draws in a chain that are really made; the time for more is extrapolated
LONG_RUNS = {"accel_gp"}  # cases that take minutes to show that importance sampling does not serve them
EVIDENCES = ("wells_logistic", "dugong_growth", "seeds_binomial_mixed")
RUNS = 8  # of each method, whose spread is the error of its evidence


def models(folder, wanted=lambda name: name != "score"):
    if not (paths := sorted((SHARED / folder).glob("*.py"))):
        print(f"Skipping rows: there is no {SHARED / folder}.", file=sys.stderr)
    return ((x.stem, runpy.run_path(x)["model"]) for x in paths if wanted(x.stem))


def timed(work, *arguments, **options):
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def error_of(model, fit):
    """As a reference states its own: the largest standard error of a mean or an sd, in sds."""
    draws = fit["posterior"].to_dataset()[[rv.name for rv in model.free_RVs]]
    errors = (az.mcse(draws, method=x) / draws.std(("chain", "draw")) for x in ("mean", "sd"))
    return max(float(x.where(np.isfinite(x)).max()) for error in errors for x in error.values())


def nutpie_to_the_error(model):
    nutpie(model, draws=1, tune=1)  # fills the compile cache
    (_, short), (fit, long) = timed(nutpie, model, 100), timed(nutpie, model, LONGEST)
    needed = LONGEST * (error_of(model, fit) / ERROR) ** 2
    return short + max(long - short, 0) * (needed - 100) / (LONGEST - 100)


def beyond():
    times, _ = [], ak.reference(logistic(5, 5))  # imports are not timed, any more than PyMC's are
    for name, model in models("beyond", lambda name: name not in {"score", *LONG_RUNS}):
        truth, ours = timed(ak.reference, model)
        if truth.method == "importance sampling" and not model.discrete_value_vars:
            times.append([ours, nutpie_to_the_error(model)])
            print(name, np.round(times[-1], 2), file=sys.stderr)
    if times:
        row(f"Importance sampling, {len(times)} models", "nutpie, to the same error", *stats.gmean(times), faster=6)


def summarise(model):
    truth = ak.reference(model)
    return truth.mean(), truth.std(), truth.quantile(0.5), truth.sample(1000, 4)


def slow():
    for name, model in models("slow"):
        ours, theirs = seconds(summarise, model, repeats=2), seconds(nutpie, model, repeats=2)
        row(f"`{name}`, with summaries and draws", "nutpie", ours, theirs, faster=1)


def smc(model, draws, chains):
    fit = pm.sample_smc(draws, chains=chains, model=model, random_seed=1, progressbar=False)
    stages = np.array(fit["sample_stats"]["log_marginal_likelihood"].values.tolist(), object).reshape(chains, -1)
    return [x[np.isfinite(x)][-1] for x in (np.hstack(own).astype(float) for own in stages)]


def evidence():
    for name, model in models("beyond", EVIDENCES.__contains__):
        truths, times = zip(*(timed(ak.reference, model, seed) for seed in range(RUNS)))
        smc(model, 200, 2)  # fills the compile cache
        logs, spent = timed(smc, model, 2000, RUNS)
        # Given longer than one chain takes, SMC averages more chains. Given less, it is still allowed one.
        theirs = np.std(logs, ddof=1) / np.sqrt(max(np.mean(times) / (spent / RUNS), 1))
        ours = np.std([x.log_normaliser for x in truths], ddof=1)
        row(f"Error of the log evidence, `{name}`", "`pm.sample_smc`", ours, theirs, within=0.1, unit="nats")


def logistic(groups, each):
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(groups), each), rng.normal(size=groups * each)
    y = rng.random(len(x)) < special.expit(rng.normal(0.3, 0.8, groups)[group] + 0.5 * x)
    with pm.Model() as model:
        start = pm.Normal("start", pm.Normal("typical", 0, 2), pm.HalfNormal("spread", 1), shape=groups)
        pm.Bernoulli("y", logit_p=start[group] + pm.Normal("slope", 0, 2) * x, observed=y)
    return model


def mixed():
    def cost(model):
        return seconds(ak.reference, model, repeats=1), megabytes(ak.reference, model)

    time, memory = cost(logistic(100, 10))
    for what, model in (("1,000 groups of 10", logistic(1000, 10)), ("100 groups of 100", logistic(100, 100))):
        found = cost(model)
        row(f"Logistic mixed model, {what}", "itself, 100 of 10", found[0], time, within=12)
        row("… its memory", "itself, 100 of 10", found[1], memory, within=12, unit="MB")
