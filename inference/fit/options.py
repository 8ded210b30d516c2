"""What can be asked of a fit. Nothing heavy is imported here, so the command line can read it at once."""

import numbers

from answerkey.inference.common.errors import BadInput, listing

HOMES = {  # each method, and the function in this package that prepares it
    "mcmc": "mcmc:prepare",
    "advi": "advi:prepare",
    "meanfield": "variational:prepare_meanfield",
    "fullrank": "variational:prepare_fullrank",
    "laplace": "laplace:prepare",
    "ep": "ep:prepare",
}
DEFAULT_METHODS = ("mcmc", "advi", "meanfield", "fullrank")


def require_method(method: str) -> None:
    if method not in HOMES:
        raise BadInput(f"There is no method {method!r}; there are {listing(HOMES, len(HOMES))}.")


def require_seed(seed: int) -> None:
    if not (isinstance(seed, numbers.Integral) and 0 <= seed < 2**63):
        raise BadInput(f"The seed must be a whole number from 0 to 2^63 − 1; got {seed}.")
