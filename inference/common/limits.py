"""The exact solver's limits, which have moved to `thresholds`."""

from answerkey.inference.common import thresholds

DIMENSIONS, STATES, STRATA, TABLE = thresholds.DIMENSIONS, thresholds.STATES, thresholds.STRATA, thresholds.TABLE
DENSE_BLOCK, SPARSE_WIDTH, NODES = thresholds.DENSE_BLOCK, thresholds.SPARSE_WIDTH, thresholds.NODES
WORK, COVARIANCE, ERROR = thresholds.WORK, thresholds.COVARIANCE, thresholds.EXACT_ERROR
