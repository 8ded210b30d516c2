"""One more question for the sweep of idioms: each datum given its past."""

import numpy as np

from random_models.idiom_oracle import Question


def from_the_past(meaning, times, after):
    """The log density of the data at each time from that position on, given the earlier ones. A time for each line."""
    seen = meaning.data.seen.to_numpy()
    asked = np.unique(times[seen])[after:]
    return {t: meaning.log_evidence(seen & (times <= t)) - meaning.log_evidence(seen & (times < t)) for t in asked}


def forwards(case, seed):
    """By position where the rows are in order and each is one datum; otherwise by times that are given.

    It has random numbers of its own, so it changes no other question. Returns it by its kind, if it has one meaning.
    """
    rng = np.random.default_rng([seed, 1])
    data, loo = case.meaning.data, case.questions["loo"].arguments
    arguments = {name: loo[name] for name in ("var_name", "likelihood") if name in loo}
    rows, seen, old = data.row.to_numpy(), data[data.seen], data[~data.new]
    if "earlier" in data.name.tolist() or ("var_name" in loo and "second" in data.name.tolist()):  # these would stay in
        return {}
    if seen.name.nunique() > 1 and not seen.row.duplicated().any():  # the rows were split
        if "site_number" not in case.model.named_vars:
            return {}
        times = case.model["site_number"].get_value()[rows % len(old)]
        return {"after": Question(arguments | {"by": "site_number", "after": 1}, from_the_past(case.meaning, times, 1))}
    is_in_order = not any(x == "row is not sorted" or x == "labels of site: dates" for x in case.idioms)
    if is_in_order and not seen.row.duplicated().any() and rng.random() < 0.6:
        after = int(rng.integers(1, len(seen) - 1))
        expected = {seen.name.iloc[0]: list(from_the_past(case.meaning, rows, after).values())}
        return {"after": Question(arguments | {"after": after}, expected)}
    years = 2000 + rng.permutation(np.arange(rows.max() + 1) // 2)
    by = years[(seen if "dropna" in case.idioms else old).row.unique()]
    return {"after": Question(arguments | {"by": by, "after": 1}, from_the_past(case.meaning, years[rows], 1))}
