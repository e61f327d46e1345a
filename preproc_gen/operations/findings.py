"""What `doctor` reports."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from preproc_gen.protocol.errors import MISMATCH_STATUS, SetupError
from preproc_gen.spec import targets


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "warning", "error"]
    message: str
    fix: str | None = None


def judged(check: str, passes: bool, message: str, fix: str) -> Finding:
    return Finding(check, "ok", message) if passes else Finding(check, "error", message, fix)


@dataclass(frozen=True)
class Checkup:
    tag: str
    repository: Sequence[Finding]
    host: Sequence[Finding]

    @property
    def exit_status(self) -> int:
        if any(each.level == "error" for each in self.repository):
            return MISMATCH_STATUS
        return SetupError.exit_status * any(each.level == "error" for each in self.host)

    def as_json(self) -> dict[str, Any]:
        findings = [asdict(each) for each in (*self.repository, *self.host)]
        return {"ok": not self.exit_status, "triton": self.tag, "findings": findings}

    def as_text(self) -> str:
        lines, findings = [], (*self.repository, *self.host)
        for each in findings:
            lines.append(f"{each.level:8} {each.check:14} {each.message}")
            lines += [f"{'':23} Fix: {each.fix}"] if each.fix else []
        errors = sum(each.level == "error" for each in findings)
        verdict = (
            f"FAIL: fix {errors} before pulling" if errors else "PASS: nothing is known against"
        )
        return "\n".join([*lines, "", f"{verdict} {targets.container_image(self.tag)}."])
