"""Results that show themselves in a notebook."""

from collections.abc import Callable
from typing import Any, ClassVar


class Shown:
    """Drawing is not the job of this layer, so the package's front supplies the view."""

    view: ClassVar[Callable[[Any], str] | None] = None

    def _repr_html_(self) -> str | None:
        return Shown.view(self) if Shown.view else None
