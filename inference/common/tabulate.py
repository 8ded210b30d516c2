"""How `Posterior.summary` reaches the query language, which lies above it and may solve a model again."""

from collections.abc import Callable
from typing import Any, ClassVar


class Tabulated:
    """`inference/__init__.py` sets `table`, as the package's own `__init__` sets a result's view in a notebook."""

    table: ClassVar[Callable[[Any, Any, float, list[str]], Any]]
