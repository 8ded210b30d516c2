"""Put a case's questions to answerkey, and call each answer right, wrong, refused or crashed."""

import traceback
import warnings

import numpy as np

import answerkey as ak

KINDS = ["predict", "forecast", "loo", "after", "prior", "effect", "quantities"]
SIGNIFICANT = 6.0  # stated errors; a sweep compares some twenty thousand figures
LEAST_GAP = 0.02  # in sds, or in nats: a smaller gap is no fault, whatever error is stated
MOST_GAP = 0.07  # a mean, sd or log density further off is a fault, whatever error is stated; so one of 0.1 shows
COUNT_SLACK = 0.004  # of probability: a count's quantile may be the next one if its CDF is this near the level


def allowed(error, scale=1.0):
    return np.clip(SIGNIFICANT * np.nan_to_num(error), LEAST_GAP * scale, MOST_GAP * scale)


def rows_of(table, name):
    """A variable's rows in order, however its elements are labelled."""
    return table[[str(label).partition("[")[0].removesuffix("_observed") == name for label in table.index]]


def law_faults(rows, laws, name):
    if len(rows) != len(laws):
        yield f"{name} has {len(rows)} rows, not {len(laws)}"
        return
    for (label, row), law in zip(rows.iterrows(), laws):
        sd = law.std()
        for column, true in [("mean", law.mean()), ("sd", sd)]:
            if not abs(row[column] - true) <= allowed(row["error"], sd):
                gap = (row[column] - true) / sd
                yield f"the {column} of {label} is {row[column]:.5g}, not {true:.5g}: off by {gap:.2f} sd"
        if hasattr(law, "pmf"):
            slack, gap = COUNT_SLACK, row["error"]
        else:  # with no cap, since the far end of a skewed law is the noisiest figure
            slack, gap = 0, max(SIGNIFICANT * row["error"], LEAST_GAP * sd)
        for column, level in [("lower", 0.025), ("upper", 0.975)]:
            if not law.ppf(level - slack) - gap <= row[column] <= law.ppf(level + slack) + gap:
                yield f"the {column} end of {label} is {row[column]:.5g}, not {law.ppf(level):.5g}, with sd {sd:.3g}"


def prediction_faults(truth, question):
    table = ak.predict(truth, **question.arguments)
    for name, laws in question.expected.items():
        yield from law_faults(rows_of(table, name), laws, name)


def effect_faults(truth, question):
    table = truth.summary(**question.arguments).rename(columns={"2.5%": "lower", "97.5%": "upper"})
    for name, laws in question.expected.items():
        yield from law_faults(rows_of(table, name), laws, name)


def loo_faults(truth, question):
    result = ak.loo(truth, **question.arguments, workers=1)
    table, expected = result.table, question.expected
    if table["elpd"].isna().any():
        raise ak.NoExactAnswer(f"Rows are missing: {result.missing}")
    if "by" in question.arguments:
        parts = [(table[table.index == label], [true]) for label, true in expected.items()]
    else:
        parts = [(rows_of(table, name), values) for name, values in expected.items()]
    if any(len(rows) != len(values) for rows, values in parts) or len(table) != sum(len(x) for _, x in parts):
        yield f"the rows are {table.index.tolist()}, where these were expected: {expected}"
        return
    for rows, values in parts:
        for (label, row), true in zip(rows.iterrows(), values):
            if not abs(row["elpd"] - true) <= allowed(row["error"]):
                yield f"the elpd of {label} is {row['elpd']:.5g} ± {row['error']:.1g}, not {true:.5g}"
    total = sum(sum(values) for _, values in parts)
    if not abs(result.elpd - total) <= max(SIGNIFICANT * result.error, LEAST_GAP):
        yield f"the elpd is {result.elpd:.5g} ± {result.error:.1g}, not {total:.5g}"


def prior_faults(truth, question):
    table = ak.sensitivity(truth, **question.arguments)
    if table.loc["other", "mean"].isna().all():
        raise ak.NoExactAnswer("The other prior has empty rows.")
    for prior in ("as written", "other"):
        faults = law_faults(table.loc[prior], question.expected[prior], question.arguments["var_names"][0])
        yield from (f"{prior}: {fault}" for fault in faults)
    moved = table.loc["other", "log_evidence"].iloc[0] - table.loc["as written", "log_evidence"].iloc[0]
    if abs(moved - question.expected["log_evidence"]) > MOST_GAP:  # it may be withheld, as under a Potential
        yield f"the log evidence moves by {moved:.5g}, not {question.expected['log_evidence']:.5g}"


FAULTS = {"predict": prediction_faults, "forecast": prediction_faults, "loo": loo_faults, "prior": prior_faults}
FAULTS |= {"after": loo_faults, "effect": effect_faults, "quantities": prediction_faults}


def judge(case, kinds=KINDS):
    """Yield the kind, the outcome and the reason, for each question. The model is solved once."""
    truth = None
    for kind in (kind for kind in case.questions if kind in kinds):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                truth = truth or ak.reference(case.model)
                faults = list(FAULTS[kind](truth, case.questions[kind]))
        except (ak.BadInput, ak.NoExactAnswer) as refusal:
            yield kind, "refused", str(refusal)
        except Exception:  # whatever it is, it is counted and shown
            yield kind, "crashed", traceback.format_exc()
        else:
            yield kind, "wrong" if faults else "right", "\n".join(faults)
