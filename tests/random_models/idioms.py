"""Small models composed from the idioms that people use, each with questions and their true answers.

Only what has one meaning is asked. New rows follow the old ones, an old label keeps its element, and a datum is known
by its row in the user's data.
"""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.interpolate import BSpline

from random_models import idiom_estimands
from random_models import idiom_terms as terms
from random_models.idiom_oracle import Case, Conjugate, Effect, Gaussian, Question, left_out, under_another_prior
from random_models.idiom_validation import forwards

ANYWHERE = [terms.matrix, terms.basis, terms.mask, terms.scalar_input, terms.offset, terms.observed_parent]


def generate(seed, whole=False):
    """With `whole`, a Gaussian PyMC model holds the new rows too, and no response is missing."""
    writer = terms.Writer(seed, whole)
    write = writer.rng.choice([gaussian, one_vector, counts, waiting_times, formula], p=[0.52, 0.08, 0.15, 0.05, 0.2])
    writer.idioms.insert(0, write.__name__)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pm.exceptions.ImputationWarning)
        model, meaning, questions = write(writer)
    if not whole:
        questions |= idiom_estimands.questions(writer.rng, model, meaning, questions)
    case = Case(model, writer.idioms, meaning, questions)
    return case if whole else replace(case, questions=questions | forwards(case, seed))


def lines(writer, name, rows=None, **columns):
    """A line for each datum of a variable, by default one in each row."""
    rows = np.arange(writer.num_rows) if rows is None else rows
    return pd.DataFrame(
        {"name": name, "row": rows, "new": rows >= writer.num_old, "seen": rows < writer.num_old} | columns
    )


def prediction(writer, expected):
    data = {name: x.tolist() if isinstance(x, np.ndarray) and x.ndim == 1 else x for name, x in writer.data.items()}
    if writer.maybe("new data as arrays", 0.5):
        data = writer.data
    return Question({"data": data} | ({"coords": writer.coords} if writer.coords else {}), expected)


def leaving_out(writer, meaning, **arguments):
    """By row; by the groups that a pm.Data holds; or, where each row is one datum, by labels given with the call."""
    data, var_name = meaning.data, arguments.get("var_name")
    asked = data[data.seen & (data.name == var_name)] if var_name else data[data.seen]
    styles = ["row", "row"]
    if writer.groups is not None:
        styles += ["pm.Data"] * 3
    if asked.name.nunique() == 1 and asked.row.tolist() == list(range(writer.num_old)):
        styles.append("folds")
    style = writer.pick("leave out by", styles)
    if style == "row":
        return Question(arguments, left_out(meaning, var_name=var_name))
    if style == "pm.Data":
        labels, by = writer.groups, "site_number"
    else:
        labels = np.array(["late", "early", "middle"])[np.arange(writer.num_rows) % 3]
        by = labels[: writer.num_old]
    return Question(arguments | {"by": by}, left_out(meaning, labels[data.row], var_name))


def other_normal(writer, meaning, name, normal=pm.Normal.dist):
    mean, sd = float(writer.rng.choice([-2, 0, 3])), float(writer.rng.choice([0.2, 0.5, 20]))
    return under_another_prior(meaning, meaning.with_prior(name, mean, sd), name, normal(mu=mean, sigma=sd))


def response(writer, values, like):
    """The keywords that make a variable observed, with a value in each row."""
    observed = writer.written(values)
    if writer.maybe("observed as pm.Data", 0.4):
        observed = pm.Data("y_data", observed, dims=writer.row_dim)
        if writer.maybe("a dummy response is given", 0.4):
            writer.data["y_data"] = np.zeros(writer.num_new, values.dtype)
    return {"observed": observed} | extent(writer, like)


def extent(writer, like):
    if writer.row_dim:
        return {"dims": writer.row_dim}
    return {"shape": like.shape} if writer.row_style == "shape=" else {}


def gaussian(writer):
    structures = [None, terms.group_effects, terms.row_effects, terms.running_sum, terms.indexed_sum]
    structure = writer.rng.choice([*structures, *terms.FORECASTS], p=[0.18, 0.36, 0.08, 0.09, 0.05, *[0.04] * 6])
    parts = list(writer.rng.choice(ANYWHERE, writer.rng.integers(3), replace=False))
    styles = terms.ROW_STYLES
    if structure in (terms.running_sum, terms.series_by_row, terms.uneven_walk):
        styles = ["dims with later labels"]
    elif structure in (terms.row_effects, terms.process):
        styles = ["shape=", "dims without labels", "dims with later labels"]
    if structure in (terms.running_sum, terms.series_by_row) and writer.maybe("the old rows are asked for too", 0.3):
        writer.repeats_old_rows = True
        writer.num_new += writer.num_old
    if structure:
        parts.append(structure)
    if structure not in (None, terms.group_effects) and writer.rng.random() < 0.25:
        parts.append(terms.group_effects)
    writer.idioms += [part.__name__ for part in parts]
    with pm.Model() as model:
        writer.name_rows(writer.pick("rows", styles))
        dose, values = writer.scaled("dose", *writer.covariate("dose"))
        mean = writer.weight("intercept", np.ones(writer.num_rows)) + writer.weight("slope", values) * dose
        for part in parts:
            mean = mean + part(writer)
        if is_stored := writer.maybe("Deterministics", 0.4):
            mean = pm.Deterministic("mu", mean, dims=writer.row_dim)
            pm.Deterministic("total", mean.sum())
        meaning = likelihood(writer, mean)
    names = meaning.data.name[meaning.data.new].unique()
    expected = {name: meaning.predictive(name) for name in names}
    if is_stored and len(expected.get("y", [])) == writer.num_new:
        expected |= {"mu": meaning.predictive("y", noisy=False), "total": meaning.total("y")}
    only_y = writer.has_parent or "earlier" in model.named_vars
    varied = writer.pick("other prior of", [x for x in ("intercept", "slope", "w", "curve") if x in writer.effects])
    questions = {
        "forecast" if structure in terms.FORECASTS else "predict": prediction(writer, expected),
        "loo": leaving_out(writer, meaning, **({"var_name": names[0]} if only_y else {})),
        "prior": other_normal(writer, meaning, varied),
    }
    return model, meaning, questions


def likelihood(writer, mean):
    """Add the observed variables, with data simulated from what the model means."""
    styles = ["one"] * 4 + ["known errors", "missing", "two outcomes", "split by a mask", "columns", "earlier study"]
    style = writer.pick("likelihood", styles)
    rows, sigma = np.arange(writer.num_rows), 0.5
    data = lines(writer, "y", noise=sigma)
    if style == "known errors":
        errors, values = writer.covariate("se")
        sigma, data["noise"] = errors / 3, values / 3
    elif style == "missing":
        data.loc[writer.rng.choice(writer.num_old - 1, 2, replace=False), "seen"] = False
    elif style == "two outcomes":
        data = pd.concat([data, lines(writer, "second", noise=0.9)], ignore_index=True)
    elif style == "split by a mask":
        arms = writer.repeated(np.r_[writer.rng.permutation(rows[: writer.num_old] % 2), rows[: writer.num_new] % 2])
        data = lines(writer, np.where(arms, "treated", "control"), noise=np.where(arms, 0.9, 0.5))
    elif style == "columns":
        data = lines(writer, "y", rows.repeat(2), noise=sigma)
    elif style == "earlier study":
        data = pd.concat([data, lines(writer, "earlier", rows[:1], noise=0.7)], ignore_index=True)
    from_rows = (data.name != "earlier").to_numpy()
    data["offset"] = np.broadcast_to(writer.offset, rows.shape)[data.row] * from_rows
    for name, effect in writer.effects.items():
        design = np.where(from_rows[:, None], effect.design[data.row], float(name == "slope"))
        writer.effects[name] = replace(effect, design=design)
    if style == "two outcomes":
        bias = writer.weight("bias", (data.name == "second").to_numpy())
    elif style == "columns":
        bias = writer.weight("bias", np.eye(2)[data.index % 2], shape=2)
    meaning = Gaussian(writer.effects, data).simulated(writer.rng)
    y = meaning.data.y.to_numpy()

    if style == "split by a mask":
        arm = writer.column("arm", arms)
        for number, name, noise in [(0, "control", 0.5), (1, "treated", 0.9)]:
            chosen = mean[pt.eq(arm, number)]
            observed = writer.written(y)[writer.written(arms) == number]
            pm.Normal(name, chosen, noise, observed=observed, shape=chosen.shape)
    elif style == "columns":
        shape = {"dims": ("row", "rater")} if writer.row_dim else {"shape": (mean.shape[0], 2)}
        pm.modelcontext(None).add_coord("rater", ["b", "a"])
        pm.Normal("y", mean[:, None] + bias, sigma, observed=writer.written(y.reshape(-1, 2)), **shape)
    elif style == "missing" and not writer.whole:
        pm.Normal("y", mean, sigma, observed=writer.written(np.where(data.seen, y, np.nan)), dims=writer.row_dim)
    elif style == "missing":
        pm.Normal("y", mean, sigma, observed=y)
    else:
        pm.Normal("y", mean, sigma, **response(writer, y[rows], mean))
    if style == "two outcomes":
        pm.Normal("second", mean + bias, 0.9, observed=writer.written(y[len(rows) :]), **extent(writer, mean))
    elif style == "earlier study":
        pm.Normal("earlier", pm.modelcontext(None)["slope"], 0.7, observed=y[-1])
    return meaning


def one_vector(writer):
    """A series or a process that is observed itself. Its data are simulated after the model is written."""
    is_series, count = writer.maybe("an observed series", 0.5), writer.num_rows
    with pm.Model() as model:
        writer.name_rows(writer.pick("rows", ["dims with later labels"] + ["no shape"] * (not is_series)))
        observed = pm.Data("y_data", writer.written(np.zeros(count)), dims=writer.row_dim)
        if is_series:
            varied, noise, spread = "drift", 0.0, 1.0 if writer.maybe("an unknown sigma", 0.5) else None
            sigma = pm.HalfNormal("sigma", spread) if spread else 0.6
            terms.series(writer, "y", np.eye(count), sigma, spread, observed=observed, dims="row")
        else:
            varied, noise, (places, function, cov) = "intercept", 0.5, terms.covariance(writer)
            writer.effects["path"] = Effect(np.eye(count), cov)
            mean = writer.weight("intercept", np.ones(count))
            if writer.pick("process", ["gp.Marginal", "MvNormal"]) == "gp.Marginal":
                gp = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(mean), cov_func=function)
                gp.marginal_likelihood("y", places, observed, noise, dims=writer.row_dim)
            else:
                dose, values = writer.scaled("dose", *writer.covariate("dose"))
                cov = function(places) + (noise**2 + 1e-6) * pt.eye(places.shape[0])
                mean = mean + writer.weight("slope", values) * dose
                pm.MvNormal("y", mean, cov, observed=observed, dims=writer.row_dim)
    meaning = Gaussian(writer.effects, lines(writer, "y", noise=noise, offset=0.0)).simulated(writer.rng)
    observed.set_value(writer.written(meaning.data.y.to_numpy()))
    questions = {
        "forecast": prediction(writer, {"y": meaning.predictive("y")}),
        "loo": leaving_out(writer, meaning),
        "prior": other_normal(writer, meaning, varied),
    }
    return model, meaning, questions


def other_conjugate(writer, meaning, name):
    a, b = float(writer.rng.choice([1, 4, 20])), float(writer.rng.choice([1.5, 10]))
    family = pm.Beta if meaning.family == "binomial" else pm.Gamma
    return under_another_prior(meaning, replace(meaning, a=a, b=b), name, family.dist(a, b))


def counts(writer):
    family = writer.pick("family", ["poisson", "binomial"])
    a, b = float(writer.rng.integers(2, 7)), float(writer.rng.integers(1, 4))
    prior, draw = (
        (pm.Gamma, writer.rng.gamma(a, 1 / b, 6)) if family == "poisson" else (pm.Beta, writer.rng.beta(a, b, 6))
    )
    with pm.Model() as model:
        writer.name_rows(writer.pick("rows", terms.ROW_STYLES))
        if writer.maybe("groups", 0.7):
            index, _, _ = writer.sites()
            groups, theta = writer.groups, prior("theta", a, b, dims="site")[index]
        else:
            groups, theta = np.zeros(writer.num_rows, int), prior("theta", a, b)
        if family == "poisson":
            amount, amounts = writer.covariate("exposure")
            scaling = terms.SCALINGS[writer.pick("exposure", ["as it is", "over the mean", "over the largest"])]
            amount, amounts = scaling(amount, amount), scaling(amounts, amounts[: writer.num_old])
            y = writer.rng.poisson(draw[groups] * amounts)
            pm.Poisson("y", theta * amount, **response(writer, y, amount))
        else:
            amounts = (8 * writer.numbers()).astype(int)
            amount, y = writer.column("trials", amounts), writer.rng.binomial(amounts, draw[groups])
            pm.Binomial("y", amount, theta, **response(writer, y, amount))
    meaning = Conjugate(family, a, b, lines(writer, "y", y=y, group=groups, amount=amounts))
    questions = {
        "predict": prediction(writer, {"y": meaning.predictive("y")}),
        "loo": leaving_out(writer, meaning),
        "prior": other_conjugate(writer, meaning, "theta"),
    }
    return model, meaning, questions


def waiting_times(writer):
    """Exponential times, of which the longest are censored by a Potential."""
    risks, old = writer.numbers(), slice(writer.num_old)
    times = writer.rng.exponential(1 / risks).round(3) + 0.001
    limit = np.sort(times[old])[-3]
    is_event = (times < limit) | (np.arange(writer.num_rows) >= writer.num_old)
    times, event = times.clip(max=limit), is_event[old]
    data = lines(writer, np.where(is_event, "time", "censored"), y=times, group=0, amount=risks)
    meaning, questions = Conjugate("exponential", 8.0, 6.0, data), {}
    with pm.Model() as model:
        rate = pm.Gamma("theta", meaning.a, meaning.b)
        if writer.pick("rows are split", ["before the model", "in the graph"]) == "in the graph":
            writer.groups = writer.rng.permutation(np.arange(writer.num_rows) % 3)
            pm.Data("site_number", writer.groups[old])
            rates = rate * pm.Data("risk", risks[old])
            seen, unseen = rates[event], rates[~event]
        else:
            seen, unseen = rate * pm.Data("risk", risks[old][event]), rate * risks[old][~event]
            questions["predict"] = Question({"data": {"risk": risks[old.stop :]}}, {"time": meaning.predictive("time")})
        pm.Exponential("time", seen, observed=times[old][event], shape=seen.shape)
        if writer.maybe("by the log CDF", 0.5):
            pm.Potential("censored", pt.log1mexp(pm.logcdf(pm.Exponential.dist(unseen), times[old][~event])))
        else:
            pm.Potential("censored", -unseen * times[old][~event])
    questions["loo"] = leaving_out(writer, meaning, likelihood=["censored"])
    questions["prior"] = other_conjugate(writer, meaning, "theta")
    return model, meaning, questions


def spline(x, old):
    knots = np.r_[[old.min()] * 4, np.median(old), [old.max()] * 4]
    return BSpline.design_matrix(x, knots, 3, extrapolate=True).toarray()[:, 1:]


# The columns of a Bambi term, from x in all rows and in the fitted ones.
TRANSFORMS = {
    "x": lambda x, old: x,
    "scale(x)": lambda x, old: (x - old.mean()) / old.std(),
    "center(x)": lambda x, old: x - old.mean(),
    "np.log(x)": lambda x, old: np.log(x),
    "I(x ** 2)": lambda x, old: x**2,
    "scale(np.log(x))": lambda x, old: (np.log(x) - np.log(old).mean()) / np.log(old).std(),
    "I(x - np.min(x))": lambda x, old: x - old.min(),
    "poly(x, 2, raw=True)": lambda x, old: np.c_[x, x**2],
    "bs(x, df=4)": spline,
}


def formula(writer):
    import bambi as bmb

    rng, rows = writer.rng, np.arange(writer.num_rows)
    data = lines(writer, "y", noise=0.5, offset=0.0)
    if is_dropped := writer.maybe("dropna", 0.35):
        data.loc[rng.integers(writer.num_old - 1), "seen"] = False
    fitted = data.seen.to_numpy()
    x, dose = writer.numbers(), writer.numbers()
    term = writer.pick("term", TRANSFORMS)
    if term.startswith("bs"):  # which has no meaning beyond its knots
        x[~fitted] = rng.uniform(x[fitted].min(), x[fitted].max(), (~fitted).sum())
    columns = {"dose": dose, term: TRANSFORMS[term](x, x[fitted])}
    arms = np.r_[rng.permutation(rows[: writer.num_old] % 3), rng.integers(3, size=writer.num_new)]
    table = pd.DataFrame({"dose": dose, "x": x, "arm": np.array(["a", "b", "c"])[arms], "level": 10 * arms})
    factors = {"none": None, "arm": np.eye(3)[arms, 1:], "C(level)": np.eye(3)[arms, 1:], "dose:x": dose * x}
    if (factor := writer.pick("and", factors)) != "none":
        columns[factor] = factors[factor]
    is_centred = not writer.maybe("center_predictors=False", 0.3)
    effects = {"Intercept": Effect(np.ones((len(rows), 1)), 25.0)}
    for name, values in columns.items():
        design = values.reshape(len(rows), -1)
        effects[name] = Effect(design - design[fitted].mean(0) if is_centred else design, 4.0)
    priors = {
        "Intercept": bmb.Prior("Normal", mu=0, sigma=5),
        "common": bmb.Prior("Normal", mu=0, sigma=2),
        "sigma": 0.5,
    }
    parts = list(columns)
    groups = np.r_[rng.permutation(rows[: writer.num_old] % 3), rng.integers(5, size=writer.num_new)]
    label_type = writer.pick("sites", ["strings", "ints", "ints that come back as floats"])
    labels = np.array(["west", "east", "north", "alps", "south"] if label_type == "strings" else [310, 9, 42, 7, 999])
    table["site"] = labels[groups]
    if (varying := writer.pick("group term", ["none", "none", "(1|site)", "(1|site)", "(0 + dose|site)"])) != "none":
        parts.append(varying)
        design = np.eye(5)[groups] * (1 if varying == "(1|site)" else dose[:, None])
        effects[varying] = Effect(design, 1.0, spread=1.5)
        priors["group_specific"] = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1.5))
    if writer.maybe("offset", 0.15):
        parts.append("offset(baseline)")
        table["baseline"] = data["offset"] = writer.numbers()
    meaning = Gaussian(effects, data).simulated(rng)
    old, new = table[: writer.num_old].assign(y=meaning.data.y), table[writer.num_old :]
    if is_dropped:
        old.loc[~fitted[: writer.num_old], writer.pick("missing", ["y", "dose"])] = np.nan
    if writer.maybe("an index out of order", 0.3):
        old.index = rng.permutation(writer.num_old) + 100
    if label_type == "ints that come back as floats":
        new = new.astype({"site": float})
    options = {"dropna": is_dropped, "center_predictors": is_centred, "noncentered": not writer.maybe("centred", 0.3)}
    model = bmb.Model("y ~ " + " + ".join(parts), old, priors=priors, **options)
    if writer.maybe("leave out by a column", 0.5):
        loo = Question({"by": "site"}, left_out(meaning, labels[groups]))
    else:
        loo = Question({}, left_out(meaning))
    normal = (lambda **x: bmb.Prior("Normal", **x)) if writer.maybe("a bambi.Prior", 0.5) else pm.Normal.dist
    questions = {
        "predict": Question({"data": new}, {"y": meaning.predictive("y"), "mu": meaning.predictive("y", noisy=False)}),
        "loo": loo,
        "prior": other_normal(writer, meaning, "dose", normal),
    }
    return model, meaning, questions
