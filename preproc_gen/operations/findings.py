"""This module holds what `doctor` found, and formats it as text and JSON."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from preproc_gen.protocol.errors import MISMATCH_STATUS, SetupError
from preproc_gen.spec import targets


@dataclass(frozen=True)
class Finding:
    """Holds the outcome of one check. A warning or an error also says how to fix it."""

    check: str
    level: Literal["ok", "warning", "error"]
    message: str
    fix: str | None = None


def ok_or_error(check: str, passes: bool, message: str, fix: str) -> Finding:
    """Return a finding whose message states the facts, whether or not the check passes."""
    if passes:
        return Finding(check, "ok", message)
    return Finding(check, "error", message, fix)


def count_errors(findings: Sequence[Finding]) -> int:
    """Return how many of the findings are errors."""
    return sum(finding.level == "error" for finding in findings)


@dataclass(frozen=True)
class Checkup:
    """Holds every finding about a repository and this host, for one tag of Triton's image."""

    tag: str
    repository: Sequence[Finding]
    host: Sequence[Finding]

    @property
    def exit_status(self) -> int:
        """Return 1 for an error in the repository, 3 for one only in the host, and otherwise 0."""
        if count_errors(self.repository):
            return MISMATCH_STATUS
        if count_errors(self.host):
            return SetupError.exit_status
        return 0

    def as_json(self) -> dict[str, Any]:
        """Return the report that --json prints."""
        findings = [asdict(finding) for finding in (*self.repository, *self.host)]
        return {"ok": not self.exit_status, "triton": self.tag, "findings": findings}

    def as_text(self) -> str:
        """Return the report for a person to read."""
        findings = [*self.repository, *self.host]
        lines = []
        for finding in findings:
            lines.append(f"{finding.level:8} {finding.check:14} {finding.message}")
            if finding.fix:
                # The empty columns put the fix below the message.
                lines.append(f"{'':8} {'':14} Fix: {finding.fix}")
        image = targets.container_image(self.tag)
        if errors := count_errors(findings):
            problems = "the error" if errors == 1 else f"the {errors} errors"
            verdict = f"FAIL: fix {problems} above before you pull {image}."
        else:
            verdict = f"PASS: no check found a reason why this would not run in {image}."
        return "\n".join([*lines, "", verdict])
