"""Random models of two to four variables. A parameter is a formula, which NumPy and PyTensor both evaluate."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from random_models.families import CONTINUOUS, DISCRETE, FAMILIES, MULTIVARIATE

PILOT = 4000  # prior draws, which show where each variable lies
LEAST_SHARE = 0.01  # of the prior draws that likelihood weighting must be worth, or the model is drawn again
COSTLY_KEPT = 0.15  # of the models with many dimensions and unbounded counts, which take ten times as long
UNBOUNDED = {"Poisson", "Geometric", "NegativeBinomial", "ZeroInflatedPoisson"}
NUMPY = {"switch": np.where, "exp": np.exp, "sigmoid": special.expit, "minimum": np.minimum, "abs": np.abs}
PYTENSOR = {"switch": pt.switch, "exp": pt.exp, "sigmoid": pt.sigmoid, "minimum": pt.minimum, "abs": pt.abs}


@dataclass
class Variable:
    name: str
    family: str
    params: list[str]
    length: int = 0  # zero for a scalar
    data: np.ndarray | None = None  # NaN where missing

    def law(self, draws):
        """Parents are (draw, 1), or a list of such columns."""
        values = {name: x if x.shape[1] == 1 else list(x.T[:, :, None]) for name, x in draws.items()}
        return FAMILIES[self.family].law(*(eval(text, NUMPY | values) for text in self.params))

    def draw(self, draws, count, rng):
        return np.asarray(self.law(draws).rvs(size=(count, max(self.length, 1)), random_state=rng))


@dataclass
class Case:
    variables: list[Variable] = field(default_factory=list)

    @property
    def heavy(self):
        return any(FAMILIES[x.family].heavy for x in self.variables if x.data is None or np.isnan(x.data).any())

    def __str__(self):
        return "\n".join(
            f"{x.name}{[x.length] if x.length else ''} ~ {x.family}({', '.join(x.params)})"
            + ("" if x.data is None else f" = {x.data.tolist()}")
            for x in self.variables
        )

    def model(self):
        values = {}
        with pm.Model() as model, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the imputation
            for x in self.variables:
                family, options = FAMILIES[x.family], {}
                params = [pt.as_tensor(np.asarray(y) if np.isscalar(y) else y) for y in self._params(x, values)]
                if x.data is not None:
                    data = np.nan_to_num(x.data).astype(int if family.support == "count" else float)
                    options["observed"] = np.ma.array(data, mask=np.isnan(x.data)) if np.isnan(x.data).any() else data
                elif x.length and not family.length:
                    options["shape"] = x.length
                values[x.name] = family.pymc(x.name, *params, **options)
        return model

    @staticmethod
    def _params(variable, values):
        return [eval(text, PYTENSOR | values) for text in variable.params]

    def weigh(self, count, rng):
        """Prior draws of the free variables by PyMC's names, as (draw, scalar), and their log likelihoods."""
        draws, log_weights = {}, np.zeros(count)
        with np.errstate(all="ignore"):
            for x in self.variables:
                if x.data is None:
                    draws[x.name] = x.draw(draws, count, rng)
                    continue
                law, missing = x.law(draws), np.isnan(x.data)
                logs = (law.logpmf if hasattr(law, "logpmf") else law.logpdf)(x.data[~missing])
                log_weights = log_weights + np.broadcast_to(logs, (count, (~missing).sum())).sum(axis=1)
                if missing.any():
                    draws[f"{x.name}_unobserved"] = x.draw(draws, count, rng)[:, missing]
        return draws, np.where(np.isnan(log_weights), -np.inf, log_weights)


def number(x):
    return repr(float(f"{x:.3g}"))


class Writer:
    """Writes parameters in terms of the variables so far."""

    def __init__(self, rng):
        self.rng, self.case, self.pilot = rng, Case(), {}

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def parent(self, *supports):
        """One scalar: its text, its prior draws and its support."""
        found = [x for x in self.case.variables if not supports or FAMILIES[x.family].support in supports]
        if not found:
            return None
        x = found[-1] if self.rng.random() < 0.5 else self.pick(found)
        i = self.rng.integers(max(x.length, 1))
        return f"{x.name}[{i}]" if x.length else x.name, self.pilot[x.name][:, i], FAMILIES[x.family].support

    def standard(self):
        text, draws, support = self.parent()
        if support == "count":
            return text if draws.max() < 12 else f"{text} / {number(draws.std())}"
        return f"({text} - {number(np.median(draws))}) / {number(np.ptp(np.quantile(draws, [0.16, 0.84])) / 2)}"

    def either(self, one, other):
        text, draws, support = self.parent()
        cut = np.quantile(draws, self.rng.uniform(0.15, 0.85), method="lower")
        cut = int(min(cut, draws.max() - 1)) if support == "count" else repr(float(cut))
        return f"switch({text} > {cut}, {one}, {other})"

    def param(self, kind, scale, linked):
        rng, way = self.rng, self.rng.random()
        if kind == "place":
            base, apart = number(scale * self.pick([0, 0, 1, -3, 50])), number(scale * self.pick([1, 1, 3, 10, 100]))
            if not linked:
                return base
            if way < 0.2:
                return self.parent()[0]
            forms = [self.standard(), self.either(1.0, 0.0), f"({self.standard()} + {self.standard()})"]
            return f"{base} + {apart} * {self.pick([*forms, *forms[:2], f'{self.standard()} * {self.standard()}'])}"
        if kind == "prob":
            one, other = (number(x) for x in rng.uniform(0.05, 0.95, 2))
            if linked and way < 0.5 and (found := self.parent("unit")):
                return found[0]
            return self.pick([self.either(one, other), f"sigmoid({self.standard()} / 2)"]) if linked else one
        if kind == "number":
            one, other = rng.integers(1, 9, 2)
            if linked and way < 0.6 and (found := self.parent("count")):
                return f"{found[0]} + {one}"
            return self.either(one, other + 20 * (way > 0.9)) if linked else str(one)
        base = {"scale": scale, "shape": self.pick([0.7, 1, 2, 3, 6]), "mean": self.pick([0.5, 2, 2, 5])}[kind]
        if not linked:
            return number(base)
        if way < 0.45 and kind != "shape" and (found := self.parent("positive", "unit")):
            return f"{found[0]} * {number(base / np.median(found[1]))}"
        if way < 0.65 and (found := self.parent("count")):
            return f"({found[0]} + 1) * {number(base / (1 + np.median(found[1])) if kind == 'mean' else base)}"
        ratio = self.pick({"scale": [2, 10, 100, 0.01], "shape": [2, 5], "mean": [3, 50]}[kind])
        smooth = f"{number(base)} * (0.5 + 2 * sigmoid({self.standard()}))"
        return self.either(number(base * ratio), number(base)) if way < 0.9 else smooth

    def add(self, name, family, length=0, *, linked):
        kinds = [kind for kind in FAMILIES[family].params if kind != "limit"]
        scale, sure = 10 ** self.rng.uniform(-3, 4), self.rng.integers(len(kinds))
        params = [self.param(x, scale, linked and (i == sure or self.rng.random() < 0.2)) for i, x in enumerate(kinds)]
        variable = Variable(name, family, params, length or FAMILIES[family].length)
        if family == "Censored":
            plain = Variable(name, "Normal", params).draw(self.pilot, PILOT, self.rng)
            variable.params = [*params, repr(float(np.quantile(plain, 0.6)))]
        with np.errstate(all="ignore"):
            self.pilot[name] = variable.draw(self.pilot, PILOT, self.rng)
        self.case.variables.append(variable)
        return variable


def _attempt(rng):
    writer, seen = Writer(rng), rng.random() < 0.55
    room = writer.pick([1] * 4 + [2] * 5 + [3])  # continuous scalars
    for name in "abc"[: writer.pick([1, 2, 2, 2, 3] if seen else [2, 2, 3])]:
        way, length = rng.random(), 0
        if way < 0.42 or not room:
            family, length = writer.pick([*DISCRETE, "Bernoulli", "Bernoulli"]), 2 * (rng.random() < 0.08)
        elif way < 0.5 and room > 1:
            family, room = writer.pick(list(MULTIVARIATE)), room - 2
        else:
            family, length = writer.pick([*CONTINUOUS, "Normal", "Normal"]), 2 * (room > 1 and rng.random() < 0.08)
            room -= max(length, 1)
        writer.add(name, family, length, linked=name != "a" and (not seen or rng.random() < 0.8))
    if seen:
        family = writer.pick([*CONTINUOUS, *DISCRETE, *["Normal"] * 4, "Censored", "Censored"])
        y = writer.add("y", family, int(rng.integers(1, 5)), linked=True)
        y.data = writer.pilot["y"][0].astype(float)
        if y.length > 1 and family != "Censored" and (room or family in DISCRETE) and rng.random() < 0.3:
            y.data[-1] = np.nan
    free = [x for x in writer.case.variables if x.data is None or np.isnan(x.data).any()]
    counts = sum(max(x.length * (x.data is None), 1) for x in free if x.family in UNBOUNDED)
    lines = sum(max(x.length * (x.data is None), 1) for x in free if x.family not in DISCRETE)
    costly = 2 * lines + counts > 4 or (lines and counts > 1)
    return _attempt(rng) if costly and rng.random() > COSTLY_KEPT else writer.case


def generate(seed):
    """The first model from this seed that the oracle can judge. The solver has no say in that."""
    rng = np.random.default_rng(seed)
    while True:
        try:
            case = _attempt(rng)
            draws, log_weights = case.weigh(PILOT, rng)
        except (ValueError, ZeroDivisionError):  # a parameter is beyond what NumPy can draw with
            continue
        weights = np.exp(log_weights - log_weights.max()) if np.isfinite(log_weights.max()) else np.zeros(1)
        if weights.sum() ** 2 > LEAST_SHARE * PILOT * (weights**2).sum() and all(
            np.isfinite(x).all() for x in draws.values()
        ):
            return case
