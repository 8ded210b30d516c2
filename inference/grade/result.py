"""A grade, as users see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pandas as pd

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.notebook import Shown
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.grade.wording import Role, likewise

_ORDER: tuple[Role, ...] = ("lead", "error", "doubt", "limits", "scope", "note")


@dataclass(frozen=True)
class Grade(Shown):
    verdict: str  # "agrees", "differs" or "inconclusive"; "ungraded" where there is no truth
    reasons: list[str] = field(init=False)
    findings: list[Finding] = field(repr=False)
    table: pd.DataFrame = field(repr=False)
    diagnostics: dict[str, float] = field(repr=False)
    draws: Array = field(repr=False)  # (chain, draw, row of the table)
    truth_draws: Array | None = field(default=None, repr=False)  # (draw, row of the table)
    tolerance: float = field(default=0.0, repr=False)
    settings: dict[str, int | float | str] = field(default_factory=dict, repr=False)
    var_names: list[str] | None = field(default=None, repr=False)
    relabelled: "Grade | None" = field(default=None, repr=False)  # where labels swap, with the components sorted

    def __post_init__(self) -> None:
        reasons = [str(x) + likewise(x.kind, x.fields) for role in _ORDER for x in self.findings if x.role == role]
        advice = " ".join(self.said("cause", "remedy"))
        object.__setattr__(self, "reasons", [*reasons, advice] if advice else reasons)

    def said(self, *roles: Role) -> list[str]:
        return [str(finding) for role in roles for finding in self.findings if finding.role == role]

    @property
    def gist(self) -> str:
        """A few sentences for a reader who will go no further."""
        causes = [str(x) for x in self.findings if x.role == "cause" and x.kind != "unknown"]
        return " ".join([*self.said("lead"), *self.said("error", "doubt")[:1], *causes, *self.said("limits", "scope")])

    def beside(self, verdicts: Mapping[str, str]) -> "Grade":
        """Given what became of other fits of the model, with a remedy that names none that failed."""
        findings = []
        for finding in self.findings:
            if finding.role == "remedy":
                action = finding.fields["action"]
                if action == "optimise" and verdicts.get("meanfield") == "differs":  # that is where it would end
                    action = None
                untried = [name for name in finding.fields["untried"] if name not in verdicts]
                worked = [name for name, verdict in verdicts.items() if verdict == "agrees"]
                finding = found("remedy", action=action, untried=untried, worked=worked)
            findings.append(finding)
        return replace(self, findings=findings)

    def __str__(self) -> str:
        return "\n".join([self.verdict, *(f"- {reason}" for reason in self.reasons)])
