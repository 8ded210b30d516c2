"""The parts of a model's mean, each written twice: in PyMC as people write it, and as a design matrix.

A design has the old rows and then the new. What the old data fixed, such as a mean or a first element, stays fixed.
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg
from scipy.spatial import distance as distances

from random_models.idiom_oracle import Effect

# Each takes the values, and the old ones among them. They serve arrays and tensors alike.
SCALINGS = {
    "as it is": lambda x, old: x,
    "centred": lambda x, old: x - old.mean(axis=0),
    "standardised": lambda x, old: (x - old.mean(axis=0)) / old.std(axis=0),
    "min-max": lambda x, old: (x - old.min(axis=0)) / (old.max(axis=0) - old.min(axis=0)),
    "less the first": lambda x, old: x - old[0],
    "over the last": lambda x, old: x / old[-1],
    "over the largest": lambda x, old: x / old.max(axis=0),
    "over the mean": lambda x, old: x / (old.sum(axis=0) / old.shape[0]),
}
LABELS = {
    "ints": lambda count: list(range(count)),
    "years": lambda count: list(range(2001, 2001 + count)),
    "floats": lambda count: [0.5 * i for i in range(count)],
    "strings": lambda count: [f"no. {i + 8}" for i in range(count)],
    "dates": lambda count: list(pd.date_range("2024-01-01", periods=count, freq="MS")),
}


class Writer:
    """Makes a user's choices, and keeps the new data and the effects that go with the model being written.

    With `whole`, the same seed writes the new rows into the model too, which is how the oracle is checked.
    """

    def __init__(self, seed, whole=False):
        self.rng, self.whole = np.random.default_rng(seed), whole
        self.idioms, self.data, self.coords, self.effects = [], {}, {}, {}
        self.num_old = int(self.rng.integers(7, 12))
        counts = {"one": 1, "some": int(self.rng.integers(2, 6)), "as many": self.num_old}
        self.num_new = counts[self.pick("new rows", ["one", "some", "some", "as many", "as many"])]
        self.row_style = self.row_dim = None
        self.repeats_old_rows = False  # the new rows start with all the old ones
        self.groups = None  # the group of each row, once there are any
        self.has_parent = False
        self.offset = 0.0

    @property
    def num_rows(self):
        return self.num_old + self.num_new

    def pick(self, topic, options):
        choice = list(options)[self.rng.integers(len(options))]
        self.idioms.append(f"{topic}: {choice}")
        return choice

    def maybe(self, idiom, chance):
        if chosen := self.rng.random() < chance:
            self.idioms.append(idiom)
        return chosen

    def written(self, values, count=None):
        """Those of the old and new values that the model holds."""
        return values if self.whole else values[: count or self.num_old]

    def old(self, tensor, count=None):
        return tensor[: count or self.num_old] if self.whole else tensor

    def numbers(self, *columns):
        """Positive values for every row. The new ones are larger, so that a statistic taken again is far off."""
        values = self.rng.uniform(0.5, 3, (self.num_rows, *columns))
        values[self.num_old :] += self.rng.uniform(0.5, 2)
        return self.repeated(values.round(2))

    def repeated(self, values):
        if self.repeats_old_rows:
            values[self.num_old : 2 * self.num_old] = values[: self.num_old]
        return values

    def column(self, name, values, *dims):
        self.data[name] = values[self.num_old :]
        return pm.Data(name, self.written(values), dims=(self.row_dim, *dims) if self.row_dim else None)

    def covariate(self, name):
        """A tensor and its values. With as many new rows as old, it may be left to repeat."""
        values = self.numbers()
        if self.num_new == self.num_old and self.data and self.maybe(f"{name} is not given", 0.25):
            values[self.num_old :] = values[: self.num_old]
            return pm.Data(name, self.written(values), dims=self.row_dim), values
        return self.column(name, values), values

    def scaled(self, name, tensor, values, count=None):
        scaling = SCALINGS[self.pick(name, ["as it is", *SCALINGS])]
        return scaling(tensor, self.old(tensor, count)), scaling(values, values[: count or self.num_old])

    def weight(self, name, design, **shape):
        """A Normal variable, which that design multiplies."""
        mean, sd = self.rng.choice([0.0, 0.0, 1.0]), self.rng.choice([1.0, 2.0, 5.0])
        self.effects[name] = Effect(np.reshape(design, (len(design), -1)).astype(float), sd**2, mean)
        return pm.Normal(name, mean, sd, **shape)

    def labels(self, dim, count, in_order=False):
        labels = LABELS[self.pick(f"labels of {dim}", LABELS)](count)
        if not in_order and self.maybe(f"{dim} is not sorted", 0.5):
            return [labels[i] for i in self.rng.permutation(count)]
        return labels

    def name_rows(self, style):
        """Give the rows a dimension, and the new rows their labels, in one of the ways that `ROW_STYLES` lists."""
        self.row_style = style
        if style in ("shape=", "no shape"):
            return
        self.row_dim = "row"
        if style == "dims without labels":
            return
        if style == "dims numbered from 0 again":
            labels, self.coords["row"] = range(self.num_rows), range(self.num_new)
        else:
            labels = self.labels("row", self.num_rows, in_order=style == "dims with later labels")
        pm.modelcontext(None).add_coord("row", self.written(labels))
        if style == "dims with later labels":
            self.coords["row"] = labels[: self.num_new] if self.repeats_old_rows else labels[self.num_old :]

    def sites(self, keep_order=False):
        """Put the rows in groups. Returns their index, the number of old groups, and the groups that `coords` lists."""
        num_old = int(self.rng.integers(3, 5))
        styles = ["old", "old then new", "old then new"]
        if not self.repeats_old_rows:
            styles += ["only new"] if keep_order else ["only new", "reordered", "some old", "old and new mixed"]
        listed = {
            "old": np.arange(num_old),
            "old then new": np.arange(num_old + 2),
            "only new": np.arange(num_old, num_old + 2),
            "reordered": np.roll(np.arange(num_old), 1),
            "some old": np.array([num_old - 1, 1]),
            "old and new mixed": self.rng.permutation(num_old + 2),
        }[style := self.pick("sites asked for", styles)]
        labels = self.labels("site", num_old + 2)
        pm.modelcontext(None).add_coord("site", self.written(labels, num_old))
        if style != "old":
            self.coords["site"] = [labels[i] for i in listed]
        old_rows = self.rng.permutation(np.arange(self.num_old) % num_old)
        self.groups = self.repeated(np.r_[old_rows, self.rng.choice(listed, self.num_new)])
        index = self.column("site_number", self.groups)
        self.data["site_number"] = pd.Index(listed).get_indexer(self.groups[self.num_old :])
        return index, num_old, listed


ROW_STYLES = [
    "shape=",
    "shape=",
    "no shape",
    "dims without labels",
    "dims with later labels",
    "dims numbered from 0 again",
    "dims with no new labels",
]


def matrix(writer):
    values = writer.numbers(2)
    if writer.row_dim:
        pm.modelcontext(None).add_coord("feature", writer.labels("feature", 2))
    tensor, values = writer.scaled("X", writer.column("X", values, "feature"), values)
    w = writer.weight("w", values, **({"dims": "feature"} if writer.row_dim else {"shape": 2}))
    products = {"@": lambda: tensor @ w, "dot": lambda: pm.math.dot(w, tensor.T), "sum": lambda: (tensor * w).sum(-1)}
    return products[writer.pick("product", products)]()


def basis(writer):
    x, values = writer.covariate("age")
    if writer.pick("basis", ["powers", "hinges at knots over the range"]) == "powers":
        x, values = writer.scaled("age", x, values)
        return x[:, None] ** np.arange(1, 3) @ writer.weight("curve", np.c_[values, values**2], shape=2)
    shares, old = np.array([0.3, 0.7]), writer.old(x)
    knots = old.min() + shares * (old.max() - old.min())
    design = values[:, None] - values[: writer.num_old].min() - shares * np.ptp(values[: writer.num_old])
    return pt.maximum(x[:, None] - knots, 0) @ writer.weight("curve", design.clip(0), shape=2)


def mask(writer):
    x, values = writer.covariate("score")
    if writer.maybe("split at the mean", 0.5):
        high, is_high = x > writer.old(x).mean(), values > values[: writer.num_old].mean()
    else:
        high, is_high = x > 2, values > 2
    style = writer.pick("mask", ["switch", "product", "index", "set"])
    if style == "index":
        return writer.weight("jump", np.c_[~is_high, is_high], shape=2)[high.astype("int64")]
    jump = writer.weight("jump", is_high)
    if style == "set":
        return pt.zeros_like(x)[high].set(jump)
    return pt.switch(high, jump, 0) if style == "switch" else jump * high


def scalar_input(writer):
    x, values = writer.covariate("load")
    gains = np.full(writer.num_rows, 1.5)
    if not writer.repeats_old_rows and writer.maybe("a scalar input changes", 0.6):
        gains[writer.num_old :] = writer.data["gain"] = 0.5
    return writer.weight("response", gains * values) * pm.Data("gain", gains if writer.whole else 1.5) * x


def offset(writer):
    tensor, writer.offset = writer.scaled("baseline", *writer.covariate("baseline"))
    return tensor


def observed_parent(writer):
    values = writer.numbers()
    writer.has_parent = True
    data = writer.column("height_data", values)
    height = pm.Normal("height", pm.Normal("usual_height", 0, 5), 1, observed=data, dims=writer.row_dim)
    height, values = writer.scaled("height", height, values)
    return writer.weight("per_height", values) * height


def row_effects(writer):
    writer.effects["extra"] = Effect(np.eye(writer.num_rows), 0.8**2)
    shape = {"dims": "row"} if writer.row_dim else {"shape": pm.modelcontext(None)["dose"].shape[0]}
    if writer.maybe("row effects are not centred", 0.5):
        return 0.8 * pm.Normal("extra", **shape)
    return pm.Normal("extra", 0, 0.8, **shape)


def group_effects(writer):
    style = writer.pick("effects", ["plain", "about a mean", "offsets", "less their mean", "less the first", "slopes"])
    covariate = writer.pick("site covariate", ["none", "none", "data", "data", "observed parent"])
    index, num_old, listed = writer.sites(keep_order=style.startswith("less"))
    member = np.eye(num_old + 2)[writer.groups]
    centre = 0
    if style == "about a mean":
        centre = writer.weight("typical", np.ones(writer.num_rows))
    if covariate != "none" and style != "slopes":
        values = writer.rng.uniform(0.5, 3, num_old + 2).round(2)
        tensor = pm.Data("soil_data", writer.written(values, num_old), dims="site")
        if "site" in writer.coords:
            writer.data["soil_data"] = values[listed]
        if covariate == "observed parent":
            writer.has_parent = True
            tensor = pm.Normal("soil", pm.Normal("usual_soil", 0, 5), 1, observed=tensor, dims="site")
        if (np.diff(listed) == 1).all() and listed[0] in (0, num_old):  # scaling mixes the sites, so keep their order
            tensor, values = writer.scaled("soil", tensor, values, num_old)
        centre = centre + writer.weight("per_soil", member @ values) * tensor
    if style in ("plain", "about a mean", "slopes"):
        effect = pm.Normal("effect", centre, 1.5, dims="site")
    else:
        z = 1.5 * pm.Normal("effect", dims="site")
        if style == "less their mean":
            z, member = z - writer.old(z, num_old).mean(), member - (np.arange(num_old + 2) < num_old) / num_old
        elif style == "less the first":
            z, member = z - z[0], member - (np.arange(num_old + 2) == 0)
        effect = pm.Deterministic("site_mean", centre + z, dims="site")
    by_row = pt.take(effect, index) if writer.maybe("take", 0.2) else effect[index]
    if style == "slopes":
        x, values = writer.covariate("visits")
        by_row, member = by_row * x, member * values[:, None]
    writer.effects["effect"] = Effect(member, 1.5**2)
    return by_row


def running_sum(writer):
    """A step for each row."""
    times = np.arange(writer.num_rows)
    if writer.repeats_old_rows:
        times[writer.num_old :] -= writer.num_old
    design = np.tri(writer.num_rows)
    steps = pm.Normal("step", 0, 0.7, dims="row")
    style = writer.pick("sum", ["of steps", "of earlier steps", "with drift"])
    level = steps.cumsum()
    if style == "of earlier steps":
        level, design = pt.concatenate([pt.zeros(1), steps[:-1].cumsum()]), np.tri(writer.num_rows, k=-1)
    elif style == "with drift":
        level = pt.cumsum(steps + writer.weight("drift", times + 1))
    writer.effects["step"] = Effect(design[times], 0.7**2)
    return level[times] if writer.whole else level


def by_period(writer):
    """Several rows in a period. Returns their index, and the periods of the old rows and the new."""
    labels = writer.labels("period", 7, in_order=True)
    pm.modelcontext(None).add_coord("period", writer.written(labels, 4))
    first = 0 if writer.pick("periods asked for", ["old then new", "only new"]) == "old then new" else 4
    periods = np.r_[np.sort(np.arange(writer.num_old) % 4), writer.rng.integers(max(first, 2), 7, writer.num_new)]
    index = writer.column("period_number", periods)
    writer.coords["period"], writer.data["period_number"] = labels[first:], periods[writer.num_old :] - first
    return index, periods


def indexed_sum(writer):
    index, periods = by_period(writer)
    writer.effects["change"] = Effect(np.tri(7)[periods], 1.0)
    return pm.Normal("change", dims="period").cumsum()[index]


def recursion(length, weights=(1.0,)):
    """The matrix that takes a series' first values, and then its shocks, to the series."""
    lags = sum(x * np.eye(length, k=-1 - i) for i, x in enumerate(weights))
    lags[: len(weights)] = 0
    return np.linalg.inv(np.eye(length) - lags)


def series(writer, name, pick, sigma=0.6, spread=None, **extent):
    """A walk or an autoregression. `pick` takes it, at the old times and the new, to the rows."""
    length, start = pick.shape[1], pm.Normal.dist(0, 2)
    style = writer.pick("series", ["GaussianRandomWalk", "RandomWalk", "AR(1)", "AR(2)", "AR(3)"])
    weights = {"AR(1)": [0.7], "AR(2)": [1.1, -0.4], "AR(3)": [0.5, -0.3, 0.4]}.get(style, [1.0])
    design, order = pick @ recursion(length, weights), len(weights)
    has_drift = "observed" in extent or writer.maybe("a drift or a constant", 0.5)
    drift = writer.weight("drift", design[:, order:].sum(axis=1)) if has_drift else 0.0
    writer.effects["first"] = Effect(design[:, :order], 2.0**2)
    writer.effects["shocks"] = Effect(design[:, order:], 1.0 if spread else sigma**2, spread=spread)
    if style == "GaussianRandomWalk":
        return pm.GaussianRandomWalk(name, mu=drift, sigma=sigma, init_dist=start, **extent)
    if style == "RandomWalk":
        return pm.RandomWalk(name, init_dist=start, innovation_dist=pm.Normal.dist(drift, sigma), **extent)
    rho = pt.stack([drift, *np.array(weights)]) if has_drift else weights
    return pm.AR(name, rho, sigma=sigma, constant=has_drift, init_dist=start, **extent)


def series_by_row(writer):
    times = np.arange(writer.num_rows)
    if writer.repeats_old_rows:
        times[writer.num_old :] -= writer.num_old
    level = series(writer, "path", np.eye(writer.num_rows)[times], dims="row")
    return level[times] if writer.whole else level


def indexed_series(writer):
    index, periods = by_period(writer)
    return series(writer, "path", np.eye(7)[periods], dims="period")[index]


def uneven_walk(writer):
    times = writer.numbers().cumsum()
    gaps = pt.diff(time := writer.column("time", times))
    writer.effects["path"] = Effect(np.eye(len(times)), 4 + 0.25 * (np.minimum.outer(times, times) - times[0]))
    steps = {"mu": writer.weight("drift", times - times[0]) * gaps, "sigma": 0.5 * pt.sqrt(gaps)}
    extent = {"dims": "row"} if writer.row_dim else {"shape": time.shape}
    return pm.GaussianRandomWalk("path", **steps, init_dist=pm.Normal.dist(0, 2), **extent)


def several_series(writer):
    """Each row looks up a period and one of two regions."""
    index, periods = by_period(writer)
    regions = writer.rng.integers(2, size=writer.num_rows)
    region, sds = writer.column("region", regions), np.array([0.4, 0.9])
    pm.modelcontext(None).add_coord("area", ["south", "north"])
    style = writer.pick("several", ["GaussianRandomWalk", "AR", "MvGaussianRandomWalk"])
    shocks, weight = np.diag(sds**2), 1.0
    last = {"sigma": sds, "init_dist": pm.Normal.dist(0, 2), "dims": ("area", "period")}
    if style == "MvGaussianRandomWalk":
        shocks, start = shocks + 0.3, pm.MvNormal.dist(np.zeros(2), 4 * np.eye(2))
        path = pm.MvGaussianRandomWalk("path", mu=np.zeros(2), cov=shocks, init_dist=start, dims=("period", "area"))
    elif style == "AR":
        path = pm.AR("path", [weight := 0.6], **last).T
    else:
        path = pm.GaussianRandomWalk("path", **last).T
    design = np.kron(recursion(7, [weight]), np.eye(2))[2 * periods + regions]
    writer.effects["path"] = Effect(design, linalg.block_diag(4 * np.eye(2), *[shocks] * 6))
    return path[index, region]


def covariance(writer):
    """The places of the rows, a covariance function, and its matrix over all the rows."""
    values = writer.numbers(int(writer.pick("axes of the places", [1, 2])))
    tensor, values = writer.scaled("place", writer.column("place", values, "axis"), values)
    distance = distances.cdist(values, values) / (scale := float(np.ptp(values[: writer.num_old])) / 2)
    kernels = {
        "ExpQuad": np.exp(-(distance**2) / 2),
        "Matern32": (1 + np.sqrt(3) * distance) * np.exp(-np.sqrt(3) * distance),
    }
    kernel = writer.pick("kernel", kernels)
    function = 2 * getattr(pm.gp.cov, kernel)(values.shape[1], scale) + pm.gp.cov.WhiteNoise(0.1)
    return tensor, function, 2 * kernels[kernel] + (0.01 + 1e-6) * np.eye(len(values))  # with PyMC's jitter


def process(writer):
    places, function, cov = covariance(writer)
    writer.effects["path"] = Effect(np.eye(len(cov)), cov)
    dims = {"dims": "row"} if writer.row_dim else {}
    style = writer.pick("process", ["gp.Latent", "gp.Latent, not reparameterised", "MvNormal", "Cholesky"])
    if style.startswith("gp"):
        return pm.gp.Latent(cov_func=function).prior("path", places, reparameterize=style == "gp.Latent", **dims)
    count = len(writer.written(cov))
    matrix = function(places) + 1e-6 * np.eye(count)
    if style == "MvNormal":
        return pm.MvNormal("path", np.zeros(count), matrix, **dims)
    return pt.linalg.cholesky(matrix) @ pm.Normal("path", **(dims or {"shape": places.shape[0]}))


FORECASTS = [series_by_row, indexed_series, uneven_walk, several_series, process, process]
