"""A score or a ranking as a table, JSON and a chart."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from preproc_gen.checks.evaluate.scoring import Scores
from preproc_gen.checks.text_table import table
from preproc_gen.protocol.errors import MISMATCH_STATUS, warn

_GREEN, _GREY = "#76b900", "#bab0ac"
_MOST_CLASSES, _MOST_TRIALS = 40, 12


def _bars(
    names: Sequence[str], values: Sequence[float], title: str, unit: str, **style: Any
) -> Any:
    from matplotlib.figure import Figure

    width = 6 + 0.07 * max(map(len, names))
    axes = Figure(figsize=(width, 1.4 + 0.26 * len(names)), layout="constrained").subplots()
    bars = axes.barh(range(len(names)), values, **{"color": _GREEN, **style})
    axes.bar_label(bars, fmt="%.3f", fontsize=8, padding=3)
    axes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    axes.set(xlabel=unit, ylim=(len(names) - 0.4, -0.6))
    axes.margins(x=0.1)
    axes.figure.suptitle(title, fontsize=11, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


@dataclass(frozen=True)
class Evaluation:
    pipeline: str
    photos: int
    scores: Scores
    least: float | None

    @property
    def exit_status(self) -> int:
        return MISMATCH_STATUS if self.scores.headline[1] < (self.least or 0) else 0

    @property
    def verdict(self) -> str:
        name, value = self.scores.headline
        result = f"{name} is {value:.4f} on {self.photos} photos"
        if self.least is None:
            return f"'{self.pipeline}': {result}."
        return f"FAIL: {result}, under {self.least:g}." if self.exit_status else f"PASS: {result}."

    def _worst_first(self) -> list[tuple[str, tuple[float, int]]]:
        return sorted(self.scores.by_class.items(), key=lambda item: item[1][0])

    def as_json(self) -> dict[str, Any]:
        (_, headline), *others = self.scores.kinds.items()
        classes = [
            {"name": name, "score": score, "labels": count}
            for name, (score, count) in self.scores.by_class.items()
        ]
        return {
            "ok": not self.exit_status,
            "verdict": self.verdict,
            "pipeline": self.pipeline,
            "images": self.photos,
            **headline,
            **dict(others),
            "classes": classes,
            "notes": self.scores.notes,
        }

    def as_text(self) -> str:
        kinds, ranked = self.scores.kinds, self._worst_first()
        by_class = [[name, str(count), f"{score:.4f}"] for name, (score, count) in ranked]
        parts = [table(["class", "labels", self.scores.headline[0]], by_class[:_MOST_CLASSES])]
        parts = parts if by_class else []
        if by_class[_MOST_CLASSES:]:
            parts[0] += f"\nThese are the weakest of {len(by_class)} classes. --json has them all."
        rows = [
            [kind, *("-" if value is None else f"{value:.4f}" for value in figures.values())]
            for kind, figures in kinds.items()
        ]
        parts.append(table(["", *next(iter(kinds.values()))], rows))
        return "\n\n".join([*parts, *self.scores.notes, self.verdict])

    def save_chart(self, path: Path) -> None:
        if not self.scores.by_class:
            warn("--chart has no effect: it shows classes, and text has none.")
            return
        ranked, (name, value) = self._worst_first()[:_MOST_CLASSES][::-1], self.scores.headline
        weakest = f"; the weakest {len(ranked)}" if len(ranked) < len(self.scores.by_class) else ""
        axes = _bars(
            [f"{each} ({count})" for each, (_, count) in ranked],
            [score for _, (score, _) in ranked],
            self.verdict,
            f"{name} of each class (with its number of labels){weakest}. The line is that of all",
        )
        axes.axvline(value, color="black", linewidth=0.8, linestyle="--", zorder=0)
        axes.figure.savefig(path, dpi=110)


@dataclass(frozen=True)
class Ranked:
    # A word for each of the things that are searched.
    choices: dict[str, str]
    score: float
    interval: tuple[float, float]
    # Whether the resamples cannot tell it from the best.
    ties: bool
    command: str


@dataclass(frozen=True)
class Ranking:
    measure: str
    photos: int
    labelled: bool
    trials: Sequence[Ranked]
    notes: Sequence[str]
    least: float | None

    @property
    def exit_status(self) -> int:
        return MISMATCH_STATUS * (self.trials[0].score < (self.least or 0))

    def _leading(self) -> dict[str, list[str]]:
        leaders = [each.choices for each in self.trials if each.ties]
        return {key: list(dict.fromkeys(each[key] for each in leaders)) for key in leaders[0]}

    @property
    def verdict(self) -> str:
        if not self.trials[0].score:
            return "Nothing scored above 0. Check the decoder, the labels and the photos."
        leading = self._leading()
        settled = [f"{key} {values[0]}" for key, values in leading.items() if not values[1:]]
        undecided = [key for key, values in leading.items() if values[1:]]
        lines = [f"Settled: {'; '.join(settled)}."] if settled else []
        if undecided:
            lines.append(
                f"The data cannot tell the {sum(each.ties for each in self.trials)} leaders apart, "
                f"which differ in {', '.join(undecided)}. More photos may."
            )
        lines += [f"The best is under {self.least:g}."] if self.exit_status else []
        return " ".join(lines)

    def as_json(self) -> dict[str, Any]:
        best = self.trials[0]
        leading = self._leading()
        return {
            "ok": not self.exit_status,
            "verdict": self.verdict,
            "measure": self.measure,
            self.measure: best.score,
            "images": self.photos,
            "labelled": self.labelled,
            "settled": {key: values[0] for key, values in leading.items() if not values[1:]},
            "command": best.command if best.score else None,
            "ranking": [asdict(each) for each in self.trials],
            "notes": list(self.notes),
        }

    def _shown(self) -> list[Ranked]:
        """The best, and then the best with each channel order and scaling that those lack."""
        shown = list(self.trials[:_MOST_TRIALS])
        for each in self.trials[_MOST_TRIALS:]:
            if any(
                all(other.choices[key] != each.choices[key] for other in shown)
                for key in ("channels", "scaling")
            ):
                shown.append(each)
        return shown

    def as_text(self) -> str:
        rows = [
            [
                *each.choices.values(),
                f"{each.score:.3f}",
                "{:.3f} to {:.3f}".format(*each.interval),
                "yes" * each.ties,
            ]
            for each in self._shown()
        ]
        best = self.trials[0]
        parts = [
            f"{len(self.trials)} conventions on {self.photos} photos:",
            table([*best.choices, self.measure, "95% interval", "leads"], rows),
            *self.notes,
            self.verdict,
        ]
        return "\n\n".join(
            parts + ([f"The highest score:\n  {best.command}"] if best.score else [])
        )

    def save_chart(self, path: Path) -> None:
        shown = self._shown()
        reach = [
            [max(each.score - each.interval[0], 0), max(each.interval[1] - each.score, 0)]
            for each in shown
        ]
        axes = _bars(
            [", ".join(each.choices.values()) for each in shown],
            [each.score for each in shown],
            f"Conventions on {self.photos} photos. Green ones cannot be told from the best",
            f"{self.measure}, with its 95% interval",
            color=[_GREEN if each.ties else _GREY for each in shown],
            xerr=list(zip(*reach, strict=True)),
            error_kw={"linewidth": 0.8},
        )
        axes.figure.savefig(path, dpi=110)
