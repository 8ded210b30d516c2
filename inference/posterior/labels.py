"""A scalar is known by its position, as in "effect[6]". People read its labels, as in "effect[Glasgow]"."""

import re

from answerkey.inference.common.arrays import label_text
from answerkey.inference.common.trees import Axes

_POSITIONS = r"\[(\d+(?:,\d+)*)\]"


def _coordinates(scalar: str, axes: Axes) -> list[tuple[str, str]]:
    """Each dimension, with the scalar's label in it. Empty unless they say more than its positions do."""
    match = re.fullmatch(f"(.+){_POSITIONS}", scalar)
    if not match or scalar in axes.dims or len(dims := axes.dims.get(match[1], ())) != match[2].count(",") + 1:
        return []
    places = [int(x) for x in match[2].split(",")]
    own = [str(axes.coords[dim][i] if i < len(axes.coords.get(dim, ())) else i) for dim, i in zip(dims, places)]
    return [] if own == match[2].split(",") else [(dim, label_text(x)) for dim, x in zip(dims, own)]


def coordinates_of(scalar: str, axes: Axes) -> str:
    return ", ".join(label for _, label in _coordinates(scalar, axes))


def with_labels(text: str, axes: Axes) -> str:
    """Labels in place of positions, but not in `code`. A number would read as a position, so it gets its dimension."""

    def labelled(match: re.Match[str]) -> str:
        own = [
            f"{dim.partition('__')[0].removesuffix('_dim')} {x}" if dim and x.isdecimal() else x
            for dim, x in _coordinates(match[0], axes)
        ]
        return f"{match[1]}[{', '.join(own)}]" if own else match[0]

    return re.sub(rf"`[^`]*`|(?<![\w|:.])({'|'.join(map(re.escape, axes.dims))}){_POSITIONS}", labelled, text)
