"""All that is known of Bambi, by its public names: a model of its as a PyMC one, and that model at new rows."""

from answerkey.inference.graph.from_bambi.conversion import (
    CENTRED,
    ROWS,
    as_distribution,
    as_pymc,
    built_model,
    description,
    fitted_rows,
    is_bambi,
    is_converted,
    made_draws,
    reported_name,
    weights_of,
)
from answerkey.inference.graph.from_bambi.rows import NewRows, columns_of, source_of

__all__ = [
    "CENTRED", "ROWS", "NewRows", "as_distribution", "as_pymc", "built_model", "columns_of", "description",
    "fitted_rows", "is_bambi", "is_converted", "made_draws", "reported_name", "source_of", "weights_of",
]  # fmt: skip
