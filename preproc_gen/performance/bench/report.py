"""This module presents a benchmark's measurements as text, as JSON and as a chart."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from preproc_gen.checks.text_table import table
from preproc_gen.performance.bench.measurement import GENERATED, Measurement, Row

# For each JSON key, these hold its column's heading and the format of its cells.
Columns = Mapping[str, tuple[str, str]]
_RESULT_COLUMNS = {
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
_STEP_COLUMNS = {
    "workload": ("images", "{}"),
    "parallelism": ("in flight", "{}"),
    "step": ("step", "{}"),
    "queue_ms": ("ms queued", "{}"),
    "compute_ms": ("ms running", "{}"),
}
_HOST_WORK_COLUMNS = {
    "batch_size": ("files", "{}"),
    "file_bytes": ("bytes each", "{:,}"),
    "operators": ("operators", "{}"),
    "graph_ms": ("graph", "{}"),
    "guard_ms": ("guard", "{}"),
    "recipe_ms": ("recipe", "{}"),
    "times_the_recipe": ("graph and guard over recipe", "{}"),
}
_SUMMARY_COLUMNS = {
    "job": ("job", "{}"),
    "baseline": ("baseline", "{}"),
    "images_per_second": ("images/s", "{:.1f}"),
    "baseline_images_per_second": ("baseline's", "{:.1f}"),
    "generated_speedup": ("generated is", "{:.2f}x"),
}
_BURST_COLUMNS = {
    "workload": ("images", "{}"),
    "bursts": ("bursts", "{}"),
    "size": ("requests each", "{}"),
    "stalled": ("stalled", "{}"),
    "p50_ms": ("p50 ms", "{}"),
    "p99_ms": ("p99 ms", "{}"),
}
_OVERLOAD_COLUMNS = {
    "peak_per_second": ("peak/s", "{}"),
    "offered_per_second": ("offered/s", "{}"),
    "timeout_seconds": ("timeout s", "{}"),
    "useful_per_second": ("results in time/s", "{}"),
    "share_of_peak": ("share of the peak", "{}"),
}
_COLOURS = ("#76b900", "#4c78a8", "#9ecae9", "#f58518", "#bab0ac")


def _title(where: str, parallelism: int) -> str:
    plural = "s" if parallelism > 1 else ""
    if where == "in process":
        return f"In process, {parallelism} core{plural}"
    return f"Through Triton, {parallelism} request{plural} in flight"


def _titled_table(title: str, columns: Columns, rows: Sequence[Row]) -> str:
    headings = [heading for heading, _ in columns.values()]
    return f"{title}\n{table(headings, [_cells(columns, row) for row in rows])}"


def _cells(columns: Columns, row: Row) -> list[str]:
    cells = []
    for key, (_, cell_format) in columns.items():
        cells.append("-" if row[key] is None else cell_format.format(row[key]))
    return cells


@dataclass(frozen=True)
class Benchmark:
    """Holds everything that one run of `bench` measured."""

    # This says what ran, and on what.
    setting: Row
    measurements: Sequence[Measurement]
    # For a whole model, this is the time in each step.
    steps: Sequence[Row] = ()
    # For DALI, this is the processor time that remains when the pixels cost nothing.
    host_work: Sequence[Row] = ()
    bursts: Sequence[Row] = ()
    overload: Sequence[Row] = ()
    # This is the speed-up of the default settings over each baseline.
    summary: Sequence[Row] = ()

    @cached_property
    def _sections(self) -> dict[tuple[str, int], list[Row]]:
        """Return the result rows, grouped by where they were measured and with what parallelism."""
        generated = {
            result.group: result for result in self.measurements if result.contender == GENERATED
        }
        sections = defaultdict(list)
        for result in self.measurements:
            row = result.as_json(generated[result.group])
            sections[result.where, result.parallelism].append(row)
        return sections

    @cached_property
    def _geometric_means(self) -> list[Row]:
        """Return the mean speed-up over each baseline in each section."""
        speedups = defaultdict(list)
        for (where, parallelism), rows in self._sections.items():
            for row in rows:
                if row["contender"] != GENERATED:
                    speedups[where, parallelism, row["contender"]].append(row["generated_speedup"])
        return [
            {
                "where": where,
                "parallelism": parallelism,
                "contender": contender,
                "generated_speedup": round(statistics.geometric_mean(values), 2),
            }
            for (where, parallelism, contender), values in speedups.items()
        ]

    def as_json(self) -> dict[str, Any]:
        """Return the report that `bench --json` prints."""
        return {
            "setting": self.setting,
            "results": [row for rows in self._sections.values() for row in rows],
            "geometric_means": self._geometric_means,
            "steps": list(self.steps),
            "host_work": list(self.host_work),
            "bursts": list(self.bursts),
            "overload": list(self.overload),
            "summary": list(self.summary),
        }

    def as_text(self) -> str:
        """Return the report that `bench` prints."""
        parts = ["\n".join(f"{key:16} {value}" for key, value in self.setting.items())]
        for section, rows in self._sections.items():
            text = _titled_table(_title(*section), _RESULT_COLUMNS, rows)
            means = [
                f"{row['generated_speedup']}x {row['contender']}"
                for row in self._geometric_means
                if (row["where"], row["parallelism"]) == section
            ]
            parts.append(f"{text}\nGeometric mean: {'; '.join(means)}." if means else text)
        if any(result.error_levels is not None for result in self.measurements):
            parts.append("Error is the worst difference from the reference, in grey levels.")
        other_tables: list[tuple[str, Columns, Sequence[Row]]] = [
            ("Each step, by Triton's statistics", _STEP_COLUMNS, self.steps),
            (
                "The host's work besides the pixels, in ms of processor time for a batch",
                _HOST_WORK_COLUMNS,
                self.host_work,
            ),
            ("Bursts on an idle server, timed to their last result", _BURST_COLUMNS, self.bursts),
            ("Overload of a slow network, through the SDK", _OVERLOAD_COLUMNS, self.overload),
            ("The default settings, in geometric mean", *self._summary_table()),
        ]
        for title, columns, table_rows in other_tables:
            if table_rows:
                parts.append(_titled_table(title, columns, table_rows))
        return "\n\n".join(parts)

    def _summary_table(self) -> tuple[Columns, list[Row]]:
        """Return the summary with one more column for the speed-up on each workload."""
        workloads = self.summary[0]["speedups"] if self.summary else ()
        columns = _SUMMARY_COLUMNS | {name: (f"at {name}", "{:.2f}x") for name in workloads}
        return columns, [row | row["speedups"] for row in self.summary]

    def save_chart(self, path: Path) -> None:
        """Draw a panel for the fewest cores, and one for the concurrency that is nearest to 4."""
        from matplotlib.figure import Figure

        shown_sections = []
        for where, preferred in (("in process", 1), ("server", 4)):
            measured = [parallelism for place, parallelism in self._sections if place == where]
            if measured:
                distances = [abs(parallelism - preferred) for parallelism in measured]
                nearest = measured[distances.index(min(distances))]
                shown_sections.append((where, nearest))
        figure = Figure(figsize=(6.4 * len(shown_sections), 4.2), layout="constrained")
        panels = figure.subplots(1, len(shown_sections), squeeze=False)[0]
        for axes, section in zip(panels, shown_sections, strict=True):
            _draw_bars(axes, _title(*section), self._sections[section])
        caption = f"{self.setting['processor']}; device {self.setting['device']}"
        figure.supxlabel(caption, fontsize=8)
        figure.savefig(path, dpi=110)


def _draw_bars(axes: Any, title: str, rows: Sequence[Row]) -> None:
    """Draw one group of bars for each workload, with one bar for each contender."""
    contenders = list(dict.fromkeys(row["contender"] for row in rows))
    workloads = list(dict.fromkeys(row["workload"] for row in rows))
    bar_width = 0.86 / len(contenders)
    for index, contender in enumerate(contenders):
        rates = [row["images_per_second"] for row in rows if row["contender"] == contender]
        offset = (index - (len(contenders) - 1) / 2) * bar_width
        positions = [group + offset for group in range(len(workloads))]
        bars = axes.bar(positions, rates, bar_width, label=contender, color=_COLOURS[index])
        axes.bar_label(bars, fmt="%.0f", fontsize=7)
    axes.set_xticks(range(len(workloads)), workloads)
    axes.set(title=title, ylabel="images a second")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9)
