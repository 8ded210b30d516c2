"""The settings of a fit, and their checks. Nothing heavy is imported, so the command line can read it at once."""

import json
import numbers
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from answerkey.inference.errors import BadInput, listing

type Fitter = Callable[[int], Any]  # from a seed to a DataTree of draws

CHAINS, DRAWS, TUNE, TARGET_ACCEPT = 4, 1000, 1000, 0.8  # the last is PyMC's and nutpie's default too
MOST_DRAWS = 10_000_000  # over all chains, tuning included
STEPS = 10_000  # pm.fit's default


@dataclass(frozen=True)
class Sampling:
    """None leaves a setting to the method. Each method's record says which ones it takes."""

    draws: int | None = None
    tune: int | None = None
    chains: int | None = None
    target_accept: float | None = None
    steps: int | None = None
    non_centred: Sequence[str] | None = None

    def __post_init__(self) -> None:
        names = [self.non_centred] if isinstance(self.non_centred, str) else self.non_centred or ()
        if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
            raise BadInput(f"non_centred is a list of variables' names; got {names!r}.")
        object.__setattr__(self, "non_centred", tuple(dict.fromkeys(names)) or None)
        for name, value in self.given.items():
            if name == "target_accept":
                if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
                    raise BadInput(f"target_accept must lie strictly between 0 and 1; got {value}.")
            elif name != "non_centred" and not (isinstance(value, numbers.Integral) and int(value) >= 1):
                raise BadInput(f"{name} must be a whole number, at least 1; got {value}.")
        if (self.chains or CHAINS) * ((self.draws or DRAWS) + (self.tune or 0)) > MOST_DRAWS:
            raise BadInput(f"A fit takes up to {MOST_DRAWS:,} draws over all its chains, tuning included.")

    @property
    def count(self) -> int:
        """Of the draws in all chains, at the usual defaults."""
        return (self.chains or CHAINS) * (self.draws or DRAWS)

    @property
    def given(self) -> dict[str, Any]:
        return {name: plain(value) for name, value in asdict(self).items() if value is not None}

    def in_words(self) -> str:
        return ", ".join(f"{name} = {listing(x) if isinstance(x, tuple) else x}" for name, x in self.given.items())

    def only(self, names: Collection[str]) -> "Sampling":
        return Sampling(**{name: value for name, value in self.given.items() if name in names})


def plain(value: Any) -> Any:
    """NumPy's numbers as Python's."""
    return value.item() if isinstance(value, numbers.Number) and hasattr(value, "item") else value


def asked_of(tree: Any) -> Sampling | None:
    """The settings that make these draws again, if answerkey made them: those asked for, and any remedy of mcmc's."""
    asked = tree["posterior"].attrs.get("answerkey_settings")
    return None if asked is None else Sampling(**json.loads(asked))


def settings_of(tree: Any) -> dict[str, int | float | str]:
    """What a DataTree tells of how it was made. PyMC records its tuning too."""
    posterior = tree["posterior"]
    attrs = {"tune": posterior.attrs.get("tuning_steps"), **posterior.attrs}
    attrs |= {"chains": posterior.sizes.get("chain", 1), "draws": posterior.sizes.get("draw")}
    found = {x: attrs.get(x) for x in ("sampler", "chains", "draws", "tune", "target_accept", "metric", "steps")}
    found["non_centred"] = listing((asked_of(tree) or Sampling()).non_centred or ()) or None
    found["retuned_after"] = attrs.get("retuned_after")
    return {name: x for name, value in found.items() if isinstance(x := plain(value), int | float | str)}


def require_seed(seed: int) -> None:
    if not (isinstance(seed, numbers.Integral) and 0 <= seed < 2**63):
        raise BadInput(f"The seed must be a whole number from 0 to 2^63 − 1; got {seed}.")
