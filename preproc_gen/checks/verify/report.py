"""This module holds the outcome of a verification, and formats it as a table or as JSON."""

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
    """Holds the outcome of one case: its pixels and, if compared, the model's results."""

    name: str
    comparison: Comparison
    detections: Agreement | None = None

    @property
    def ok(self) -> bool:
        """Return whether the pixels match, and no result of the model differs."""
        return self.comparison.ok and not (self.detections and self.detections.unmatched)

    def as_json(self) -> dict[str, Any]:
        """Return this case as it appears in the output of `verify --json`."""
        comparison = self.comparison
        return {
            "name": self.name,
            "ok": self.ok,
            "geometry": {
                "ok": comparison.geometry_ok,
                "expected": comparison.wanted,
                "actual": comparison.actual,
            },
            "padding": {
                "ok": comparison.padding_ok,
                "error": comparison.padding_error,
                "mask_ok": comparison.mask_ok,
            },
            "content": {
                "ok": comparison.content_ok,
                "error": comparison.content_error,
                "tolerance": comparison.tolerance,
                "bias": comparison.bias,
            },
            "detections": self.detections and asdict(self.detections),
        }

    def as_row(self) -> list[str]:
        """Return the cells of this case's row in the table. A fault is in capitals."""
        comparison = self.comparison
        geometry = "exact" if comparison.geometry_ok else "WRONG"
        padding = content = "WRONG SHAPE OR TYPE"
        if comparison.shape_ok:
            padding = "exact" if comparison.padding_ok else f"OFF BY {comparison.padding_error:g}"
            padding = padding if comparison.mask_ok else "WRONG MASK"
            content = f"{comparison.content_error:g} of {comparison.tolerance:g}"
            if (comparison.content_error or 0) > comparison.tolerance:
                content = f"OFF BY {content} allowed"
            elif comparison.bias:
                content = f"SHIFTED BY {comparison.bias:g} on average"
        size = size_text(comparison.expected.source)
        if comparison.depth:
            size += f"x{comparison.depth[0]}"
        row = [self.name, size, geometry, padding, content]
        if self.detections:
            matched, unmatched = self.detections.matched, self.detections.unmatched
            row.append(f"{matched} agree" + (f", {unmatched} DIFFER" if unmatched else ""))
        return row


@dataclass
class Verification:
    """Holds the results, the problems and the notes of one run of `verify`."""

    pipeline: str
    executed: Executed
    results: list[Result] = field(default_factory=list)
    # Why each image could not be checked, by its name.
    failures: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Limits of this check that are important enough to appear in the verdict's line.
    caveats: list[str] = field(default_factory=list)
    # Why the results of a model were not compared at all, if they were not.
    not_compared: str | None = None
    # What the cases were compared with.
    reference: str = "the reference"
    # The flags of `generate` that would make the pipeline equal the user's own transform.
    fix: str | None = None

    def require_compared_results(self) -> None:
        """Fail the verification if a model's results were not compared at all."""
        # A photo that could not be read already makes the verdict INCOMPLETE.
        if self.not_compared and not self.failures:
            message = f"The model's results were not compared: {self.not_compared}."
            self.problems.append(Problem("not_compared", message))

    @property
    def mismatches(self) -> list[Result]:
        """Return the cases that failed."""
        return [result for result in self.results if not result.ok]

    @property
    def exit_status(self) -> int:
        """Return 1 for a mismatch or a problem, 2 if an image could not be checked, or else 0."""
        if self.mismatches or self.problems:
            return MISMATCH_STATUS
        return InputError.exit_status if self.failures else 0

    @property
    def verdict(self) -> str:
        """Return the last line of the report, which begins with PASS, FAIL or INCOMPLETE."""
        count = len(self.results)
        faults = [problem.message for problem in self.problems]
        if self.mismatches:
            faults.append(f"{len(self.mismatches)} of {count} cases differ from {self.reference}.")
        if faults:
            return f"FAIL: {faults[0]}"
        status = "INCOMPLETE" if self.failures else "PASS"
        matching = f"{status}: {count} cases match {self.reference}"
        caveats = list(self.caveats)
        if self.not_compared:
            caveats.append(f"the model's results were not compared: {self.not_compared}")
        return f"{matching}, but {'; and '.join(caveats)}." if caveats else f"{matching}."

    def as_json(self) -> dict[str, Any]:
        """Return the output of `verify --json`."""
        return {
            "ok": self.exit_status == 0,
            "verdict": self.verdict,
            "pipeline": self.pipeline,
            "executed": asdict(self.executed),
            "cases": [result.as_json() for result in self.results],
            "failures": [
                {"image": name, "error": reason} for name, reason in self.failures.items()
            ],
            "problems": [asdict(problem) for problem in self.problems],
            "findings": [finding.as_json() for finding in self.findings],
            "notes": self.notes,
            "cure": self.fix,
        }

    def as_text(self) -> str:
        """Return the report for a terminal."""
        header = ["case", "size", "geometry", "padding", "content (grey levels)"]
        if any(result.detections for result in self.results):
            header.append("detections")
        parts = [self._what_ran(), table(header, [result.as_row() for result in self.results])]
        parts += self._geometry_errors()[:3]
        parts += [finding.as_text() for finding in self.findings]
        parts += self.notes
        if self.failures:
            lines = [f"  {name}: {reason}" for name, reason in self.failures.items()]
            parts.append("\n".join(["Could not be checked:", *lines]))
        parts += [
            problem.message for problem in self.problems if problem.message not in self.verdict
        ]
        advice = f"\nFix: generate it again, adding: {self.fix}" if self.fix else ""
        return "\n\n".join([*parts, self.verdict + advice])

    def _geometry_errors(self) -> list[str]:
        """Describe each case whose `geometry` output is wrong."""
        errors = []
        for result in self.results:
            actual, wanted = list(result.comparison.actual), list(result.comparison.wanted)
            if actual != wanted:
                errors.append(f"{result.name}: geometry is {actual}, not {wanted}.")
        return errors

    def _what_ran(self) -> str:
        """Describe the backend, the versions and the device that ran the cases."""
        executed = self.executed
        lines = [f"Pipeline  {self.pipeline}", f"Backend   {executed.backend}"]
        if executed.server_version:
            lines[-1] += f", Triton {executed.server_version}"
        if executed.target_dali_version:
            version = executed.dali_version or "not reported"
            lines.append(f"DALI      {version} (written for {executed.target_dali_version})")
        lines.append(f"Device    {executed.device.upper()}")
        if executed.cpu_twin:
            lines[-1] += ", as a copy of a GPU repository: its GPU operators did not run"
        return "\n".join(lines)
