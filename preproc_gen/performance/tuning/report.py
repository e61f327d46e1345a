"""This module compares the measured settings, chooses among them, and reports the choice."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from preproc_gen.checks.text_table import table
from preproc_gen.performance.tuning.candidates import Choice
from preproc_gen.protocol.errors import MISMATCH_STATUS
from preproc_gen.resolve.flags import as_flags

# A gain of less than 3% always counts as noise.
_MIN_NOISE = 0.03
# With fewer requests than this, a p99 is little more than the slowest one.
_MIN_REQUESTS_FOR_P99 = 100


@dataclass(frozen=True)
class Point:
    """Holds one measurement: some settings, under one number of requests in flight."""

    settings: Choice
    in_flight: int
    images_per_second: float
    p99_ms: float
    # This is the range of its rounds' rates, as a share of their median.
    spread: float
    requests: int


def _label(choice: Choice) -> str:
    return ", ".join(f"{key.removeprefix('serving.')} {value}" for key, value in choice.items())


@dataclass(frozen=True)
class Tuning:
    """Holds every measurement of one run of `tune`, and the user's limit on latency."""

    # The present settings come first, and again last.
    points: Sequence[Point]
    untried: Sequence[Choice]
    p99_ms: float | None

    @property
    def present(self) -> Choice:
        """Return the settings that the pipeline has now."""
        return self.points[0].settings

    @property
    def _present_points(self) -> list[Point]:
        return [point for point in self.points if point.settings == self.present]

    @cached_property
    def noise(self) -> float:
        """Return the relative gain in speed that could be due to chance.

        It is the larger of the spread between rounds and the drift. The drift is the difference
        between the first and the last measurement of the present settings.
        """
        rates = [point.images_per_second for point in self._present_points]
        middle = len(rates) // 2
        first, last = sum(rates[:middle]), sum(rates[middle:])
        drift = abs(first - last) / min(first, last)
        spread = statistics.median(point.spread for point in self.points)
        return max(drift, spread, _MIN_NOISE)

    def _fastest(self, points: Sequence[Point]) -> Point | None:
        """Return the point with the highest throughput within the limit on latency, if any."""
        allowed = [point for point in points if self.p99_ms is None or point.p99_ms <= self.p99_ms]
        return max(allowed, key=lambda point: point.images_per_second, default=None)

    @cached_property
    def best(self) -> Point | None:
        """Return the fastest point. The present settings win if they are within the noise."""
        fastest = self._fastest(self.points)
        present = self._fastest(self._present_points)
        if fastest is None or present is None:
            return fastest
        gain = fastest.images_per_second / present.images_per_second - 1
        return fastest if gain > self.noise else present

    @property
    def exit_status(self) -> int:
        """Return the command's exit status, which is 1 if nothing meets the limit on latency."""
        return 0 if self.best else MISMATCH_STATUS

    @property
    def verdict(self) -> str:
        """Return the sentence that says which settings to choose."""
        if not self.best:
            lowest = min(point.p99_ms for point in self.points)
            return f"Nothing has a p99 under {self.p99_ms:g} ms. The lowest is {lowest:.0f} ms."
        best = self.best
        figures = (
            f"{best.images_per_second:.1f} images a second with {best.in_flight} in flight, at a "
            f"p99 of {best.p99_ms:.0f} ms"
        )
        if best.settings == self.present:
            return (
                f"Keep the present settings: {figures}. No other is faster by more than the "
                f"noise, which is {self.noise:.0%}."
            )
        return f"Choose {as_flags(best.settings)}: {figures}. The noise is {self.noise:.0%}."

    @property
    def notes(self) -> list[str]:
        """Return the sentences that say where the time budget was too short."""
        notes = [
            f"No time was left for {_label(choice)}. Raise --budget." for choice in self.untried
        ]
        if self.best and self.best.requests < _MIN_REQUESTS_FOR_P99:
            notes.append(f"That p99 rests on {self.best.requests} requests. Raise --budget.")
        return notes

    def as_json(self) -> dict[str, Any]:
        """Return the report that `tune --json` prints."""
        return {
            "ok": not self.exit_status,
            "verdict": self.verdict,
            "best": self.best and asdict(self.best),
            "noise": self.noise,
            "points": list(map(asdict, self.points)),
            "notes": self.notes,
        }

    def as_text(self) -> str:
        """Return the report that `tune` prints."""
        rows = [
            [
                *map(str, (*point.settings.values(), point.in_flight)),
                f"{point.images_per_second:.1f}",
                f"{point.p99_ms:.0f}",
                f"{point.spread:.0%}",
                self._remark(point),
            ]
            for point in self.points
        ]
        header = [*self.present, "in flight", "images/s", "p99 ms", "spread", ""]
        return "\n\n".join([table(header, rows), *self.notes, self.verdict])

    def _remark(self, point: Point) -> str:
        if point is self.best:
            return "best"
        return "present" if point.settings == self.present else ""

    def save_chart(self, path: Path) -> None:
        """Draw throughput against p99 latency, with one line for each choice of settings."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 5), layout="constrained")
        axes = figure.subplots()
        points_per_line = len({point.in_flight for point in self.points})
        for start in range(0, len(self.points), points_per_line):
            line = self.points[start : start + points_per_line]
            label = _label(line[0].settings)
            if line[0].settings == self.present:
                label += " (present, again)" if start else " (present)"
            rates = [point.images_per_second for point in line]
            axes.plot([point.p99_ms for point in line], rates, "o-", label=label)
        if self.p99_ms:
            axes.axvline(self.p99_ms, color="grey", linestyle=":", label="--p99")
        if self.best:
            position = self.best.p99_ms, self.best.images_per_second
            axes.plot(*position, "ko", markersize=14, fillstyle="none", label="chosen")
        concurrencies = ", ".join(str(point.in_flight) for point in self.points[:points_per_line])
        axes.set(xlabel="p99 latency in ms", ylabel="images a second", xlim=0, ylim=0)
        axes.set_title(f"With {concurrencies} requests in flight")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8, loc="lower right")
        figure.savefig(path, dpi=110)
