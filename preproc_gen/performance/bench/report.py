"""Measurements as a table, JSON and a chart."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from preproc_gen.checks.text_table import table
from preproc_gen.performance.bench.measurement import GENERATED, Measurement

Row = dict[str, Any]

_COLUMNS = {
    "workload": ("images", "{}"),
    "contender": ("contender", "{}"),
    "images_per_second": ("images/s", "{:.1f}"),
    "spread": ("spread", "{:.0%}"),
    "generated_speedup": ("generated is", "{:.2f}x"),
    "p50_ms": ("p50 ms", "{:.1f}"),
    "p99_ms": ("p99 ms", "{:.1f}"),
    "bytes_sent": ("bytes sent", "{:,}"),
    "peak_megabytes": ("peak MB", "{}"),
    "error_levels": ("error", "{}"),
}
_COLOURS = ("#76b900", "#4c78a8", "#9ecae9", "#f58518", "#bab0ac")


def _title(where: str, parallelism: int) -> str:
    unit = "core" if where == "in process" else "request"
    count = f"{parallelism} {unit}{('s' if parallelism > 1 else '')}"
    return f"In process, {count}" if unit == "core" else f"Through Triton, {count} in flight"


@dataclass(frozen=True)
class Benchmark:
    # What ran, and on what.
    setting: dict[str, Any]
    measurements: Sequence[Measurement]
    # For a whole model: the time in each step.
    steps: Sequence[Row] = ()
    # For DALI: the processor time that is left when the pixels cost nothing.
    host_work: Sequence[Row] = ()

    @cached_property
    def _sections(self) -> dict[tuple[str, int], list[Row]]:
        generated = {each.group: each for each in self.measurements if each.contender == GENERATED}
        sections = defaultdict(list)
        for each in self.measurements:
            sections[each.where, each.parallelism].append(each.as_json(generated[each.group]))
        return sections

    @cached_property
    def _summary(self) -> list[Row]:
        """The geometric mean of the speed-up over each rival."""
        speedups = defaultdict(list)
        for (where, parallelism), rows in self._sections.items():
            for row in rows:
                if row["contender"] != GENERATED:
                    speedups[where, parallelism, row["contender"]].append(row["generated_speedup"])
        keys = ("where", "parallelism", "contender", "generated_speedup")
        return [
            dict(zip(keys, (*key, round(statistics.geometric_mean(values), 2)), strict=True))
            for key, values in speedups.items()
        ]

    def as_json(self) -> dict[str, Any]:
        results = [row for rows in self._sections.values() for row in rows]
        return {
            "setting": self.setting,
            "results": results,
            "geometric_means": self._summary,
            "steps": list(self.steps),
            "host_work": list(self.host_work),
        }

    def as_text(self) -> str:
        parts = ["\n".join(f"{key:16} {value}" for key, value in self.setting.items())]
        for section, rows in self._sections.items():
            cells = [
                [
                    "-" if row[key] is None else form.format(row[key])
                    for key, (_, form) in _COLUMNS.items()
                ]
                for row in rows
            ]
            means = [
                f"{row['generated_speedup']}x {row['contender']}"
                for row in self._summary
                if (row["where"], row["parallelism"]) == section
            ]
            lines = [_title(*section), table([name for name, _ in _COLUMNS.values()], cells)]
            parts.append(
                "\n".join(lines + ([f"Geometric mean: {'; '.join(means)}."] if means else []))
            )
        if self.steps:
            keys = ("workload", "parallelism", "step", "queue_ms", "compute_ms")
            header = [
                "images",
                "in flight",
                "step",
                "ms queued",
                "ms running",
            ]
            cells = [
                ["" if row[key] is None else str(row[key]) for key in keys] for row in self.steps
            ]
            return "\n\n".join(
                [*parts, f"Each step, by Triton's statistics\n{table(header, cells)}"]
            )
        parts.append("Error is the worst difference from the reference, in grey levels.")
        if self.host_work:
            header = ["files", "bytes each", "operators", "graph", "guard", "recipe", "times that"]
            cells = [list(map(str, row.values())) for row in self.host_work]
            title = "The host's work beside the pixels, in ms of processor time for a batch"
            parts.append(f"{title}\n{table(header, cells)}")
        return "\n\n".join(parts)

    def save_chart(self, path: Path) -> None:
        """One panel for each place, at its fewest cores or its level nearest to 4 requests."""
        from matplotlib.figure import Figure

        sections, shown = self._sections, {}
        for where, level in sorted(
            sections, key=lambda key: -abs(key[1] - 4 * (key[0] == "server"))
        ):
            shown[where] = level
        figure = Figure(figsize=(6.4 * len(shown), 4.2), layout="constrained")
        panels = figure.subplots(1, len(shown), squeeze=False)[0]
        for axes, section in zip(panels, sorted(shown.items()), strict=True):
            rows = sections[section]
            names, groups = (
                list(dict.fromkeys(row[key] for row in rows)) for key in ("contender", "workload")
            )
            width = 0.86 / len(names)
            for index, name in enumerate(names):
                rates = [row["images_per_second"] for row in rows if row["contender"] == name]
                places = [
                    group + (index - (len(names) - 1) / 2) * width for group in range(len(groups))
                ]
                bars = axes.bar(places, rates, width, label=name, color=_COLOURS[index])
                axes.bar_label(bars, fmt="%.0f", fontsize=7)
            axes.set_xticks(range(len(groups)), groups)
            axes.set(title=_title(*section), ylabel="images a second")
            axes.spines[["top", "right"]].set_visible(False)
            axes.legend(frameon=False, fontsize=9)
        figure.supxlabel(
            f"{self.setting['processor']}; device {self.setting['device']}", fontsize=8
        )
        figure.savefig(path, dpi=110)
