"""This module runs a whole audit, and presents its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preproc_gen.checks.audit import description, diagnosis
from preproc_gen.checks.audit.finding import Finding
from preproc_gen.checks.audit.libraries import library_of
from preproc_gen.checks.audit.observation import Observation, observe
from preproc_gen.checks.audit.subject import Subject, size_text
from preproc_gen.resolve.settings import Layer
from preproc_gen.spec.model import Spec


@dataclass(frozen=True)
class Audit:
    """Holds what a model does, and how that differs from what was expected."""

    observation: Observation
    expected: Spec
    expected_name: str
    findings: list[Finding]
    # The presets from which the model does not differ at all.
    fitting_presets: list[str]
    # Whether the user chose the expected spec. Otherwise it is the closest preset.
    is_expectation_explicit: bool

    def _steps(self) -> list[dict[str, str]]:
        """Return each examined step's name and backend, and the library that its fixes are for."""
        return [
            {
                "name": step.name,
                "backend": step.backend,
                "library": library_of(self.observation, step),
            }
            for step in self.observation.subject.steps
        ]

    def as_json(self) -> dict[str, Any]:
        """Return the report for --json."""
        return {
            "ok": not self.findings,
            "model": self.observation.subject.name,
            "steps": self._steps(),
            "compared_with": self.expected_name,
            "observed": description.describe(self.observation, self.expected),
            "fitting_presets": self.fitting_presets,
            "findings": [finding.as_json() for finding in self.findings],
        }

    def as_text(self) -> str:
        """Return the report for the terminal."""
        subject = self.observation.subject
        facts = description.describe(self.observation, self.expected)
        if steps := [f"{step.name} ({step.backend})" for step in subject.steps]:
            facts = {"steps": ", then ".join(steps), **facts}
        lines = [f"  {topic:8} {fact}" for topic, fact in facts.items()]
        parts = ["\n".join([f"What '{subject.name}' does:", *lines])]
        if self.fitting_presets:
            parts.append(f"Presets that fit: {', '.join(self.fitting_presets)}.")
        elif not self.is_expectation_explicit:
            parts.append(f"No preset fits. The closest is {self.expected_name}.")
        if self.findings and not subject.library:
            parts += [
                f"'{step['name']}' resizes as {step['library']} does, so its fixes are for that "
                "library. If it uses another, name that with --library."
                for step in self._steps()
                if step["backend"] == "python" and step["library"] != "unknown"
            ]
        parts += [finding.as_text() for finding in self.findings]
        count = len(self.findings)
        noun = "differences" if count > 1 else "difference"
        differences = f"{count or 'No'} {noun}"
        target = self.expected.crop or self.expected.resize
        size = size_text((target.height, target.width))
        return "\n\n".join([*parts, f"{differences} from {self.expected_name}, at {size}."])

    def as_spec_file(self) -> str:
        """Return the YAML for --write-spec."""
        return description.as_spec_file(self.observation, self.expected)


def audit(subject: Subject, layers: Sequence[Layer], pictures: Path | None = None) -> Audit:
    """Probe a model, and compare it with the spec of `layers` or else with the closest preset."""
    observation = observe(subject)
    by_preset = diagnosis.diagnose_against_presets(observation)
    if layers:
        expected = diagnosis.expected_spec(observation, layers)
        name = expected.preset or "the spec"
        findings = diagnosis.diagnose(observation, expected, name)
    else:
        # The closest preset comes first.
        name = next(iter(by_preset))
        expected, findings = by_preset[name]
    diagnosis.add_pictures(observation, expected, findings, pictures)
    fitting = [preset for preset, (_, differences) in by_preset.items() if not differences]
    return Audit(observation, expected, name, findings, fitting, bool(layers))
