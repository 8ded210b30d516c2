"""Annotations for a lesson's arguments. One marked with a Column comes from --data; any other, from --set."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field


@dataclass(frozen=True)
class Column:
    """A column whose default is None is optional."""

    kind: Literal["numbers", "binary", "table"] = "numbers"
    fewest_rows: int = 1
    most_rows: int | None = None
    least: float | None = None
    whole: bool = False


Numbers = Annotated[Any, Column()]
Binary = Annotated[Any, Column("binary")]  # 0/1, H/T, heads/tails, true/false or yes/no
Counts = Annotated[Any, Column("table")]  # the whole file, as a two-way DataFrame of counts

Positive = Annotated[float, Field(gt=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
Shape = Annotated[float, Field(ge=0.01, le=1e5)]  # of a Beta or Gamma; beyond these, 8 digits cannot be kept
Points = tuple[float, ...]  # given as 1,2,3 or as a file with a column x
