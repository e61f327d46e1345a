"""The result of a verification, as a table or as JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any

from preproc_gen.build.engines.engine import Executed
from preproc_gen.checks.agreement.counts import Agreement
from preproc_gen.checks.audit.finding import Finding
from preproc_gen.checks.audit.subject import size_text
from preproc_gen.checks.text_table import table
from preproc_gen.checks.verify.comparison import Comparison
from preproc_gen.checks.verify.integrity import Problem
from preproc_gen.protocol.errors import MISMATCH_STATUS, InputError


@dataclass(frozen=True)
class Result:
    name: str
    comparison: Comparison
    detections: Agreement | None = None

    @property
    def ok(self) -> bool:
        return self.comparison.ok and not (self.detections and self.detections.unmatched)

    def as_json(self) -> dict[str, Any]:
        found = self.comparison
        return {
            "name": self.name,
            "ok": self.ok,
            "geometry": {
                "ok": found.geometry_ok,
                "expected": found.wanted,
                "actual": found.actual,
            },
            "padding": {
                "ok": found.padding_ok,
                "error": found.padding_error,
                "mask_ok": found.mask_ok,
            },
            "content": {
                "ok": found.content_ok,
                "error": found.content_error,
                "tolerance": found.tolerance,
                "bias": found.bias,
            },
            "detections": self.detections and asdict(self.detections),
        }

    def as_row(self) -> list[str]:
        found = self.comparison
        geometry = "exact" if found.geometry_ok else "WRONG"
        padding = content = "WRONG SHAPE OR TYPE"
        if found.shape_ok:
            padding = "exact" if found.padding_ok else f"OFF BY {found.padding_error:g}"
            padding = padding if found.mask_ok else "WRONG MASK"
            content = f"{found.content_error:g} of {found.tolerance:g}"
            if (found.content_error or 0) > found.tolerance:
                content = f"OFF BY {content} allowed"
            elif found.bias:
                content = f"SHIFTED BY {found.bias:g} on average"
        size = size_text(found.expected.source) + "".join(f"x{each}" for each in found.depth[:1])
        row = [self.name, size, geometry, padding, content]
        if self.detections:
            matched, unmatched = self.detections.matched, self.detections.unmatched
            row.append(f"{matched} agree" + (f", {unmatched} DIFFER" if unmatched else ""))
        return row


@dataclass
class Verification:
    pipeline: str
    executed: Executed
    results: list[Result] = field(default_factory=list)
    # Why each image could not be checked, by its name.
    failures: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # What was not proved of the model's answers, if anything.
    caveat: str | None = None
    # What the cases were compared with.
    reference: str = "the reference"
    # The flags of `generate` that would make the pipeline equal the user's own transform.
    cure: str | None = None

    @property
    def mismatches(self) -> list[Result]:
        return [result for result in self.results if not result.ok]

    @property
    def exit_status(self) -> int:
        if self.mismatches or self.problems:
            return MISMATCH_STATUS
        return InputError.exit_status if self.failures else 0

    @property
    def verdict(self) -> str:
        count = len(self.results)
        faults = [each.message for each in self.problems]
        if self.mismatches:
            faults.append(f"{len(self.mismatches)} of {count} cases differ from {self.reference}.")
        if faults:
            return f"FAIL: {faults[0]}"
        matching = (
            f"{'INCOMPLETE' if self.failures else 'PASS'}: {count} cases match {self.reference}"
        )
        return f"{matching}, but {self.caveat}." if self.caveat else f"{matching}."

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.exit_status == 0,
            "verdict": self.verdict,
            "pipeline": self.pipeline,
            "executed": asdict(self.executed),
            "cases": [result.as_json() for result in self.results],
            "failures": [{"image": name, "error": why} for name, why in self.failures.items()],
            "problems": [asdict(problem) for problem in self.problems],
            "findings": [finding.as_json() for finding in self.findings],
            "notes": self.notes,
            "cure": self.cure,
        }

    def as_text(self) -> str:
        header = ["case", "size", "geometry", "padding", "content (grey levels)"]
        if any(result.detections for result in self.results):
            header.append("detections")
        parts = [self._what_ran(), table(header, [result.as_row() for result in self.results])]
        parts += [
            f"{result.name}: geometry is {list(found.actual)}, not {list(found.wanted)}."
            for result in self.results
            if (found := result.comparison).actual != found.wanted
        ][:3]
        parts += [finding.as_text() for finding in self.findings]
        parts += self.notes
        if self.failures:
            lines = [f"  {name}: {why}" for name, why in self.failures.items()]
            parts.append("\n".join(["Could not be checked:", *lines]))
        parts += [each.message for each in self.problems if each.message not in self.verdict]
        cure = f"\nCure: generate it again, adding: {self.cure}" if self.cure else ""
        return "\n\n".join([*parts, self.verdict + cure])

    def _what_ran(self) -> str:
        ran = self.executed
        lines = [
            f"Pipeline  {self.pipeline}",
            f"Backend   {ran.backend}"
            + (f", Triton {ran.server_version}" if ran.server_version else ""),
            f"DALI      {ran.dali_version or 'not reported'} "
            f"(written for {ran.target_dali_version})"
            if ran.target_dali_version
            else "",
            f"Device    {ran.device.upper()}",
        ]
        if ran.cpu_twin:
            lines[-1] += " twin of a GPU repository: its GPU operators did not run"
        return "\n".join(filter(None, lines))
