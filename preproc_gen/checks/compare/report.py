"""This module holds the outcome of a comparison, judges it, and formats it as text and JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any

from preproc_gen.checks.compare.changes import Changes
from preproc_gen.checks.compare.sides import Side
from preproc_gen.checks.compare.tally import Part
from preproc_gen.checks.text_table import table
from preproc_gen.protocol.errors import MISMATCH_STATUS


@dataclass(frozen=True)
class Accuracy:
    """Holds both sides' score on the annotations, each from 0 to 1."""

    # What was scored, such as "boxes", and by which measure, such as "map".
    part: str
    measure: str
    baseline: float
    candidate: float

    @property
    def drop(self) -> float:
        """Return how much lower the candidate scores, in percentage points."""
        return round(100 * (self.baseline - self.candidate), 6)


@dataclass(frozen=True)
class Problem:
    """Holds one reason why the candidate should not replace the baseline."""

    # "breaking", "disagreement", "not_compared", "failed_images" or "accuracy".
    cause: str
    message: str

    @property
    def can_be_accepted(self) -> bool:
        """Return whether --accept-changes lets this problem pass. Lost accuracy never passes."""
        return self.cause != "accuracy"


@dataclass
class Comparison:
    """Holds the changes, agreement, accuracy and problems that a comparison found."""

    baseline: Side
    candidate: Side
    changes: Changes
    accepts_changes: bool
    # The number of photos for which both sides gave a result.
    images: int = 0
    parts: list[Part] = field(default_factory=list)
    accuracy: list[Accuracy] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def refusals(self) -> list[Problem]:
        """Return the problems that the user has not accepted."""
        return [
            problem
            for problem in self.problems
            if not (self.accepts_changes and problem.can_be_accepted)
        ]

    @property
    def exit_status(self) -> int:
        """Return 0 if the candidate may replace the baseline, and otherwise 1."""
        return MISMATCH_STATUS if self.refusals else 0

    @property
    def verdict(self) -> str:
        """Return the outcome, with each problem."""
        if self.refusals:
            return "FAIL: " + " ".join(problem.message for problem in self.refusals)
        if self.problems:
            messages = " ".join(problem.message for problem in self.problems)
            return f"ACCEPTED with --accept-changes: {messages}"
        lowest = min(part.agreement for part in self.parts)
        return f"PASS: on {self.images} images, the lowest agreement is {lowest:.1%}."

    def as_json(self) -> dict[str, Any]:
        """Return the report that --json prints."""
        return {
            "ok": not self.exit_status,
            "verdict": self.verdict,
            "baseline": _side_as_json(self.baseline),
            "candidate": _side_as_json(self.candidate),
            "changes": asdict(self.changes),
            "images": self.images,
            "agreement": {
                part.title: {
                    "fraction": part.agreement,
                    "agreeing": part.agreeing,
                    "compared": part.compared,
                }
                for part in self.parts
            },
            "accuracy": [asdict(score) | {"drop": score.drop} for score in self.accuracy],
            "problems": [asdict(problem) for problem in self.problems],
            "notes": self.notes,
        }

    def as_text(self) -> str:
        """Return the report for a person to read."""
        sections = [
            f"Baseline:   {self.baseline.title}, run on {self.baseline.ran_on}\n"
            f"Candidate:  {self.candidate.title}, run on {self.candidate.ran_on}"
        ]
        if self.changes.lines():
            sections.append("\n  ".join(["Changes:", *self.changes.lines()]))
        if self.parts:
            rows = [
                [part.title, str(part.agreeing), str(part.compared), f"{part.agreement:.1%}"]
                for part in self.parts
            ]
            sections.append(table(["part", "agreeing", "compared", "agreement"], rows))
        if self.accuracy:
            rows = [
                [
                    f"{score.part} {score.measure}",
                    f"{score.baseline:.4f}",
                    f"{score.candidate:.4f}",
                    f"{score.drop:.2f}",
                ]
                for score in self.accuracy
            ]
            sections.append(table(["score", "baseline", "candidate", "drop in points"], rows))
        sections += [*self.notes, self.verdict]
        if self.refusals and all(problem.can_be_accepted for problem in self.refusals):
            sections.append("If you intend these differences, add --accept-changes.")
        return "\n\n".join(sections)


def _side_as_json(side: Side) -> dict[str, Any]:
    return {
        "name": side.description.spec.name,
        "version": side.client.version,
        "place": side.place,
        "ran_on": side.ran_on,
    }
