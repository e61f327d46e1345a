"""Throughput against latency, and what to choose."""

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

_LEAST_NOISE = 0.03


@dataclass(frozen=True)
class Point:
    settings: Choice
    in_flight: int
    images_per_second: float
    p99_ms: float
    # Between its rounds, as a share of the rate.
    spread: float
    requests: int


def _label(choice: Choice) -> str:
    return ", ".join(f"{key.removeprefix('serving.')} {value}" for key, value in choice.items())


@dataclass(frozen=True)
class Tuning:
    # The present settings come first, and again last.
    points: Sequence[Point]
    untried: Sequence[Choice]
    p99_ms: float | None

    @property
    def present(self) -> Choice:
        return self.points[0].settings

    @cached_property
    def noise(self) -> float:
        """The larger of the usual spread between rounds and the drift of the present settings."""
        own = [each.images_per_second for each in self.points if each.settings == self.present]
        first, last = sum(own[: len(own) // 2]), sum(own[len(own) // 2 :])
        spread = statistics.median(each.spread for each in self.points)
        return max(abs(first - last) / min(first, last), spread, _LEAST_NOISE)

    def _fastest(self, points: Sequence[Point]) -> Point | None:
        allowed = [each for each in points if self.p99_ms is None or each.p99_ms <= self.p99_ms]
        return max(allowed, key=lambda each: each.images_per_second, default=None)

    @cached_property
    def best(self) -> Point | None:
        """Of the present settings, unless others beat them by more than the noise."""
        fastest = self._fastest(self.points)
        own = self._fastest([each for each in self.points if each.settings == self.present])
        if (
            own
            and fastest
            and fastest.images_per_second <= own.images_per_second * (1 + self.noise)
        ):
            return own
        return fastest

    @property
    def exit_status(self) -> int:
        return 0 if self.best else MISMATCH_STATUS

    @property
    def verdict(self) -> str:
        if not self.best:
            least = min(each.p99_ms for each in self.points)
            return f"Nothing has a p99 under {self.p99_ms:g} ms. The lowest is {least:.0f} ms."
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
        notes = [f"No time was left for {_label(each)}. Raise --budget." for each in self.untried]
        if self.best and self.best.requests < 100:
            notes.append(f"That p99 rests on {self.best.requests} requests. Raise --budget.")
        return notes

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": not self.exit_status,
            "verdict": self.verdict,
            "best": self.best and asdict(self.best),
            "noise": self.noise,
            "points": list(map(asdict, self.points)),
            "notes": self.notes,
        }

    def as_text(self) -> str:
        rows = [
            [
                *map(str, (*each.settings.values(), each.in_flight)),
                f"{each.images_per_second:.1f}",
                f"{each.p99_ms:.0f}",
                f"{each.spread:.0%}",
                "best" if each is self.best else "present" if each.settings == self.present else "",
            ]
            for each in self.points
        ]
        header = [*self.present, "in flight", "images/s", "p99 ms", "spread", ""]
        return "\n\n".join([table(header, rows), *self.notes, self.verdict])

    def save_chart(self, path: Path) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 5), layout="constrained")
        axes, length = figure.subplots(), len({each.in_flight for each in self.points})
        for start in range(0, len(self.points), length):
            line = self.points[start : start + length]
            label = _label(line[0].settings)
            if line[0].settings == self.present:
                label += " (present, again)" if start else " (present)"
            rates = [each.images_per_second for each in line]
            axes.plot([each.p99_ms for each in line], rates, "o-", label=label)
        if self.p99_ms:
            axes.axvline(self.p99_ms, color="grey", linestyle=":", label="--p99")
        if self.best:
            place = self.best.p99_ms, self.best.images_per_second
            axes.plot(*place, "ko", markersize=14, fillstyle="none", label="chosen")
        levels = ", ".join(str(each.in_flight) for each in self.points[:length])
        axes.set(xlabel="p99 latency in ms", ylabel="images a second", xlim=0, ylim=0)
        axes.set_title(f"With {levels} requests in flight")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8, loc="lower right")
        figure.savefig(path, dpi=110)
