"""What a grade found, as a kind and fields. Code branches on those; the words come last, from `wording`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from answerkey.inference.grade.wording import ROLES, Role, sentence


@dataclass(frozen=True)
class Finding:
    kind: str
    fields: Mapping[str, Any]

    @property
    def role(self) -> Role:
        return ROLES[self.kind]

    def __str__(self) -> str:
        return sentence(self.kind, self.fields)


def found(kind: str, /, **fields: Any) -> Finding:
    return Finding(kind, fields)
