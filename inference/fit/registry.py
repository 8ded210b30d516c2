"""One record for each fitting method. To add a method, write its function in this package and its record here.

A `Recipe` is a method with its settings, which can be written as what a user would type to run it.

Nothing heavy is imported, so the command line can list the methods at once.
"""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from answerkey.inference.errors import BadInput, listing
from answerkey.inference.fit.options import CHAINS, STEPS, Sampling

_ANY = ("draws", "chains", "non_centred")
_NUTS = (*_ANY, "tune", "target_accept")
_QUOTED = json.JSONEncoder(ensure_ascii=False).encode  # numbers, text and lists, as Python reads them too


@dataclass(frozen=True)
class Method:
    """What the fitting, the grading and the reports need to know of one method."""

    name: str
    function: str  # "module:name" of prepare(model, sampling), which compiles once and returns seed -> DataTree
    words: str  # its description in a report
    cost: int  # its rank by the time that it usually takes, compiling included
    colour: str
    dashes: tuple[int, ...] = ()  # of its lines, as Matplotlib's on and off lengths; none is a solid line
    approximate: bool = True  # an approximation is graded with a tolerance
    continuous: bool = False  # whether it needs every variable to be continuous
    takes: tuple[str, ...] = _ANY  # of the settings in `Sampling`
    requires: str | None = None  # an optional package, as pip takes it
    compiles: bool = True


_RECORDS = [
    Method("mcmc", "mcmc:Tuned", "MCMC, tuned for this model", 8, "#0072b2", approximate=False, takes=_NUTS),
    Method("nuts", "plain:nuts", "MCMC, as plain pm.sample() runs it", 7, "#7a4a12", (4, 1),
           approximate=False, takes=_NUTS),
    Method("advi", "advi:prepare", "VI, as plain pm.fit() runs it", 5, "#e69f00", (5, 2),
           continuous=True, takes=(*_ANY, "steps")),
    Method("meanfield", "variational:meanfield", "VI, the best fit with independent unknowns", 3, "#c8175d", (2, 1),
           compiles=False),
    Method("fullrank", "variational:fullrank", "VI, the best fit with correlations", 4, "#009e73", (6, 2, 1, 2),
           compiles=False),
    Method("laplace", "laplace:prepare", "a Gaussian at the highest peak", 1, "#8455d6", (3, 3),
           continuous=True, compiles=False),
    Method("ep", "ep:prepare", "expectation propagation", 2, "#56b4e9", (8, 2), continuous=True, compiles=False),
    Method("smc", "plain:smc", "sequential Monte Carlo, as pm.sample_smc() runs it", 11, "#a8322a", (7, 1, 1, 1),
           approximate=False),
    Method("numpyro", "plain:numpyro", "MCMC, by NumPyro's NUTS", 9, "#b0509e", (6, 1),
           approximate=False, continuous=True, takes=_NUTS, requires="numpyro"),
    # PyMC calls blackjax.progress_bar.gen_scan_fn, which BlackJAX 1.6 removed.
    Method("blackjax", "plain:blackjax", "MCMC, by BlackJAX's NUTS", 10, "#5c7080", (9, 3),
           approximate=False, continuous=True, takes=_NUTS, requires="blackjax<1.6"),
    Method("pathfinder", "plain:pathfinder", "VI, by pymc-extras' Pathfinder", 6, "#6f9a00", (2, 1, 5, 1),
           continuous=True, requires="pymc-extras>=0.15"),
]  # fmt: skip
METHODS = {method.name: method for method in _RECORDS}
DEFAULT_METHODS = ("mcmc", "advi", "meanfield", "fullrank")


def require_method(name: object) -> Method:
    if not isinstance(name, str) or name not in METHODS:
        raise BadInput(f"There is no method {name!r}; there are {listing(METHODS, len(METHODS))}.")
    return METHODS[name]


@dataclass(frozen=True)
class Recipe:
    method: str
    sampling: Sampling = field(default_factory=Sampling)

    def changed(self, changes: Mapping[str, Any]) -> "Recipe":
        return replace(self, sampling=replace(self.sampling, **changes))

    def covers(self, other: "Recipe | None") -> bool:
        """Whether it is the other's method, with all of the other's settings."""
        if other is None or other.method != self.method:
            return False
        return other.sampling.given.items() <= self.sampling.given.items()

    @property
    def flags(self) -> str:
        """Those of `answerkey check`."""
        words = ["--method", self.method]
        for name, value in self.sampling.given.items():
            for each in value if isinstance(value, tuple) else [value]:
                words += [f"--{name.replace('_', '-')}", str(each)]
        return shlex.join(words)

    @property
    def call(self) -> str:
        return self.own_call()

    def own_call(self, seed: int | None = None) -> str:
        return _call("ak.fit", "model", _QUOTED(self.method), seed=seed, **self.sampling.given)

    def pymc_call(self, seed: int | None = None) -> str | None:
        """The same fit in plain PyMC, inside `with model:`, if there is such a call."""
        given = self.sampling.given
        if "non_centred" in given:
            return None
        match self.method:
            case "nuts":
                return _call("pm.sample", **given, random_seed=seed)
            case "numpyro" | "blackjax":
                return _call("pm.sample", nuts_sampler=self.method, **given, random_seed=seed)
            case "smc":
                return _call("pm.sample_smc", **{"chains": CHAINS} | given, random_seed=seed)
            case "advi":
                fitted = _call("pm.fit", str(given.get("steps", STEPS)), random_seed=seed)
                return _call(f"{fitted}.sample", str(self.sampling.count), random_seed=seed)
        return None

    @property
    def cost(self) -> int:
        return METHODS[self.method].cost


def _call(function: str, *arguments: str, **keywords: Any) -> str:
    named = [f"{name}={_QUOTED(value)}" for name, value in keywords.items() if value is not None]
    return f"{function}({', '.join([*arguments, *named])})"
