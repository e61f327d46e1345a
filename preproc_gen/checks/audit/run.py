"""A whole audit, and its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preproc_gen.checks.audit import description, diagnosis
from preproc_gen.checks.audit.finding import Finding
from preproc_gen.checks.audit.observation import Observation, observe
from preproc_gen.checks.audit.subject import Subject, size_text
from preproc_gen.resolve.settings import Layer
from preproc_gen.spec.model import Spec


@dataclass(frozen=True)
class Audit:
    seen: Observation
    expected: Spec
    expected_name: str
    findings: list[Finding]
    fitting_presets: list[str]
    # Whether the user said what to expect.
    asked: bool

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": not self.findings,
            "model": self.seen.subject.name,
            "compared_with": self.expected_name,
            "observed": description.describe(self.seen, self.expected),
            "fitting_presets": self.fitting_presets,
            "findings": [finding.as_json() for finding in self.findings],
        }

    def as_text(self) -> str:
        facts = description.describe(self.seen, self.expected)
        lines = [f"What '{self.seen.subject.name}' does:"]
        parts = ["\n".join(lines + [f"  {key:8} {fact}" for key, fact in facts.items()])]
        if self.fitting_presets:
            parts.append(f"Presets that fit: {', '.join(self.fitting_presets)}.")
        elif not self.asked:
            parts.append(f"No preset fits. The closest is {self.expected_name}.")
        parts += [finding.as_text() for finding in self.findings]
        size = self.expected.crop or self.expected.resize
        count = len(self.findings)
        verdict = (
            f"{count or 'No'} difference{('s' if count > 1 else '')} from {self.expected_name}"
        )
        return "\n\n".join([*parts, f"{verdict}, at {size_text((size.height, size.width))}."])

    def as_spec_file(self) -> str:
        return description.as_spec_file(self.seen, self.expected)


def audit(subject: Subject, layers: Sequence[Layer], pictures: Path | None = None) -> Audit:
    """With no layers, the expectation is the closest preset."""
    seen = observe(subject)
    by_preset = diagnosis.against_presets(seen)
    if layers:
        expected = diagnosis.expectation(seen, layers)
        name = expected.preset or "the spec"
        findings = diagnosis.diagnose(seen, expected, name)
    else:
        name, (expected, findings) = next(iter(by_preset.items()))
    diagnosis.add_pictures(seen, expected, findings, pictures)
    fitting = [preset for preset, (_, differences) in by_preset.items() if not differences]
    return Audit(seen, expected, name, findings, fitting, bool(layers))
