"""`sensitivity` and `predict` on random models, against likelihood weighting of many prior draws."""

import copy
import itertools
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

import answerkey as ak
from answerkey.inference.query.estimates import FIGURES
from answerkey.inference.solve.reference import IMPORTANCE_SAMPLING, find
from random_models import generate, hierarchies, nested_grids
from random_models.families import FAMILIES

BATCHES, LEAST_WORTH = 20, 20_000  # of the oracle's draws, and the effective number without which it is no judge
ERROR = 0.02  # of a sampled truth: several times the oracle's own, so that the oracle does not hide a dishonest one


def weighted(values, logs):
    """The five figures of each column, and the log of the mean weight."""
    weights = special.softmax(logs)
    mean = weights @ values
    levels = np.quantile(values, [0.025, 0.5, 0.975], axis=0, weights=weights, method="inverted_cdf")
    return np.vstack([mean, np.sqrt(weights @ (values - mean) ** 2), levels]), special.logsumexp(logs) - np.log(
        len(logs)
    )


def held(found, labels, values, logs, method, evidence=None):
    """A row for each figure: its gap from the oracle, in their joint errors. `evidence` is a value and its error."""
    if 1 / np.square(special.softmax(logs)).sum() < LEAST_WORTH:
        raise ak.NoExactAnswer("beyond the oracle")
    values = np.where(np.isfinite(logs)[:, None], values, 0)
    (right, level), places = weighted(values, logs), [found.labels.index(x) for x in labels]
    parts = [weighted(*x) for x in zip(np.array_split(values, BATCHES), np.array_split(logs, BATCHES))]
    noise, level_noise = (np.std(x, axis=0, ddof=1) / np.sqrt(BATCHES) for x in zip(*parts))
    errors = found.errors[:, places]
    rounding = 1e-6 * (right[4] - right[2]) + 1e-9 * np.abs(right).max(axis=0) + 1e-300
    z = (found.values[:, places] - right) / np.sqrt(errors**2 + noise**2 + rounding**2)
    rows = [
        (label, figure, z[i, j], errors[i, j] > 2 * noise[i, j] + rounding[j])
        for i, figure in enumerate(FIGURES)
        for j, label in enumerate(labels)
    ]
    if evidence and evidence[0] is not None:
        gap = (evidence[0] - level) / np.sqrt(evidence[1] ** 2 + level_noise**2 + 1e-12)
        rows.append(("", "log evidence", gap, evidence[1] > 2 * level_noise))
    return pd.DataFrame(rows, columns=["label", "figure", "z", "sharp"]).assign(method=method)


def truth_of(model, seed, seconds):
    """Every other truth is sampled, even where it could be exact."""
    return find(model, seed, rungs=[IMPORTANCE_SAMPLING] if seed % 2 else (), error=ERROR, seconds=seconds).truth()


def small(seed, draws, seconds):
    """The first variable gets other parameters, and the observed one is predicted as it stands."""
    cases, rng = map(generate.generate, itertools.count(seed * 100)), np.random.default_rng([seed, 5])
    case = next(x for x in cases if x.variables[-1].data is not None and not np.isnan(x.variables[-1].data).any())
    other = copy.deepcopy(case)
    first, seen = other.variables[0], case.variables[-1]
    truth = truth_of(case.model(), seed, seconds)
    kinds = FAMILIES[first.family].params
    for i, kind in enumerate(kinds):
        if kind in ("scale", "shape", "mean", "prob"):
            first.params[i] = str(float(first.params[i]) * rng.choice([0.5, 0.8] + [1.3, 3] * (kind != "prob")))
    rv = other.model()[first.name]
    try:
        under = ak.sensitivity(truth, priors={"other": {first.name: rv}}, seed=seed, seconds=seconds).about.priors[
            "other"
        ]
    except ak.BadInput as refusal:
        assert "another support" in str(refusal)  # the family's bounds are its parameters
    else:
        if not under.refusal:
            free, logs = other.weigh(draws, rng)
            evidence = under.log_evidence, under.log_evidence_error
            values = np.hstack(list(free.values()), dtype=float)
            yield held(under.found, under.found.labels, values, logs, f"prior, {under.method}", evidence)
    found = ak.predict(truth, {}, seed=seed, seconds=seconds).about.found
    free, logs = case.weigh(draws, rng)
    yield held(found, found.labels, seen.draw(free, draws, rng) * 1.0, logs, f"prediction, {truth.method}")


def grouped(seed, draws, seconds):
    """Four groups with weak data. The location and the scale get other priors, and a fifth group is predicted."""
    case, rng = hierarchies.generate(seed), np.random.default_rng([seed, 6])
    law = hierarchies.pick(rng, hierarchies.LAWS[:5])  # a mixture is slow to draw from
    case = replace(case, law=law, shape=hierarchies.draw_shape(law, rng))
    case = replace(case, layout="groups", sigma=1.0, size=2, y=np.zeros((1, 4)))
    case = hierarchies.simulate(replace(case, location=("Normal", 0.5, 0.7), scale=("HalfNormal", 0.4)), rng)
    with pm.Model(coords={"group": range(4)}) as model:
        mu, tau = pm.Normal("mu", *case.location[1:]), case._scale()
        family, params = case._law(*((mu, tau) if case.centred else (0.0, 1.0)))
        b = family("b", **params, dims="group") if case.centred else mu + tau * family("z", **params, dims="group")
        replace(case, y=case.y[0])._observe(pm.Deterministic("effect", b[pm.Data("index", np.arange(4))]))
    truth = find(model, seed, rungs=[IMPORTANCE_SAMPLING], error=ERROR, seconds=seconds).truth()
    centre, width, spread = rng.choice([0.5, 0.8, 1.5]), rng.choice([0.5, 0.7, 1.4]), rng.choice([0.3, 0.5, 0.8])
    priors = {"other": {"mu": pm.Normal.dist(centre, width), "tau": pm.HalfNormal.dist(spread)}}
    names = ["mu", "tau", "effect[0]", "mu * tau"]
    under = ak.sensitivity(truth, names, priors=priors, seed=seed, seconds=seconds).about.priors["other"]
    if not under.refusal:
        other = replace(case, location=("Normal", centre, width), scale=("HalfNormal", spread))
        mu, tau, _, b = hierarchies.draw_prior(other, draws, rng)
        logs, evidence = (
            nested_grids.log_likelihood(case, b.T).sum(axis=0),
            (under.log_evidence, under.log_evidence_error),
        )
        yield held(under.found, names, np.c_[mu, tau, b[:, 0], mu * tau], logs, f"prior, {under.method}", evidence)
    found = ak.predict(truth, {"index": [4, 1]}, coords={"group": range(5)}, seed=seed, seconds=seconds).about.found
    b = hierarchies.draw_prior(replace(case, y=np.zeros((1, 5))), draws, rng)[-1]
    values, labels = b[:, [4, 1]], ["effect[0]", "effect[1]"]
    if case.likelihood in ("normal", "square", "abs", "periodic", "bending"):
        noisy = rng.normal(hierarchies.response(case.likelihood, values, np, special.expit), case.sigma)
        values, labels = np.c_[values, noisy], [*labels, "y[0]", "y[1]"]
    logs = nested_grids.log_likelihood(case, b[:, :4].T).sum(axis=0)
    yield held(found, labels, values, logs, f"new group, {truth.method}")


def judge(kind, seed, draws=500_000, seconds=60):
    """The rows of all that was answered, and could be judged."""
    tables = []
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            tables.extend(kind(seed, draws, seconds))
        except ak.NoExactAnswer as refusal:
            print(f"  {kind.__name__} {seed} stopped: {str(refusal)[:100]}")
    return tables
