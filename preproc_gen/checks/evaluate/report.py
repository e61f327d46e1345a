"""This module presents a score, or a ranking of conventions, as a table, as JSON and as a chart."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from preproc_gen.checks.evaluate.scoring import Scores
from preproc_gen.checks.text_table import table
from preproc_gen.protocol.errors import MISMATCH_STATUS, warn

_GREEN, _GREY = "#76b900", "#bab0ac"
_MAX_CLASSES_SHOWN = 40
_MAX_TRIALS_SHOWN = 12


def _bar_chart(
    names: Sequence[str], values: Sequence[float], title: str, axis_label: str, **style: Any
) -> Any:
    """Return matplotlib axes with a horizontal bar for each value, the first at the top."""
    from matplotlib.figure import Figure

    width = 6 + 0.07 * max(map(len, names))
    axes = Figure(figsize=(width, 1.4 + 0.26 * len(names)), layout="constrained").subplots()
    bars = axes.barh(range(len(names)), values, **{"color": _GREEN, **style})
    axes.bar_label(bars, fmt="%.3f", fontsize=8, padding=3)
    axes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    axes.set(xlabel=axis_label, ylim=(len(names) - 0.4, -0.6))
    axes.margins(x=0.1)
    axes.figure.suptitle(title, fontsize=11, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


@dataclass(frozen=True)
class Evaluation:
    """Holds a pipeline's scores on a labelled set."""

    pipeline: str
    photos: int
    scores: Scores
    # From --min: the lowest value of the first metric that passes.
    min_score: float | None
    # The number of photos whose results a limit cut short.
    truncated: int = 0
    # Whether the set's classes could be matched to the model's only by number.
    matched_by_number: bool = False

    @property
    def exit_status(self) -> int:
        """Return 1 if the headline score is under --min, and otherwise 0."""
        return MISMATCH_STATUS if self.scores.headline[1] < (self.min_score or 0) else 0

    @property
    def verdict(self) -> str:
        """Return the report's last line."""
        name, value = self.scores.headline
        result = f"{name} is {value:.4f} on {self.photos} photos"
        if self.matched_by_number:
            result += ", if the set numbers its classes as the model does"
        if self.min_score is None:
            return f"'{self.pipeline}': {result}."
        if self.exit_status:
            return f"FAIL: {result}, under {self.min_score:g}."
        return f"PASS: {result}."

    def _weakest_classes(self) -> list[tuple[str, float, int]]:
        """Return the name, score and label count of the classes to show, the weakest first."""
        classes = [(name, score, count) for name, (score, count) in self.scores.by_class.items()]
        return sorted(classes, key=lambda row: row[1])[:_MAX_CLASSES_SHOWN]

    def as_json(self) -> dict[str, Any]:
        """Return the report for --json. The first kind's metrics are at the top level."""
        (_, main_metrics), *other_kinds = self.scores.kinds.items()
        classes = [
            {"name": name, "score": score, "labels": count}
            for name, (score, count) in self.scores.by_class.items()
        ]
        return {
            "ok": not self.exit_status,
            "verdict": self.verdict,
            "pipeline": self.pipeline,
            "images": self.photos,
            **main_metrics,
            **dict(other_kinds),
            "truncated": self.truncated,
            "matched_by_number": self.matched_by_number,
            "classes": classes,
            "notes": self.scores.notes,
        }

    def as_text(self) -> str:
        """Return the report for the terminal."""
        parts = []
        if weakest := self._weakest_classes():
            rows = [[name, str(count), f"{score:.4f}"] for name, score, count in weakest]
            class_table = table(["class", "labels", self.scores.headline[0]], rows)
            if (total := len(self.scores.by_class)) > len(weakest):
                class_table += f"\nThese are the weakest of {total} classes. --json has them all."
            parts.append(class_table)
        metric_names = next(iter(self.scores.kinds.values()))
        rows = [
            [kind, *("-" if value is None else f"{value:.4f}" for value in metrics.values())]
            for kind, metrics in self.scores.kinds.items()
        ]
        parts.append(table(["", *metric_names], rows))
        return "\n\n".join([*parts, *self.scores.notes, self.verdict])

    def save_chart(self, path: Path) -> None:
        """Save a bar chart of each class's score."""
        if not self.scores.by_class:
            warn("--chart has no effect, because it shows classes and text has none.")
            return
        classes = self._weakest_classes()[::-1]
        metric, overall = self.scores.headline
        shown = "each class"
        if len(classes) < len(self.scores.by_class):
            shown = f"the {len(classes)} weakest classes"
        axes = _bar_chart(
            [f"{name} ({count})" for name, _, count in classes],
            [score for _, score, _ in classes],
            f"'{self.pipeline}': {metric} is {overall:.4f} on {self.photos} photos (dashed line)",
            f"{metric} of {shown}, with the number of labels in brackets",
        )
        axes.axvline(overall, color="black", linewidth=0.8, linestyle="--", zorder=0)
        axes.figure.savefig(path, dpi=110)


@dataclass(frozen=True)
class RankedConvention:
    """Holds the score of one convention. Its fields are the keys of `ranking` in the JSON."""

    # The convention's channels, scaling, padding and filter.
    choices: dict[str, str]
    score: float
    # The 95% bootstrap interval of the score.
    interval: tuple[float, float]
    # Whether it ties with the best convention, which means that it is not significantly worse.
    ties: bool
    # The command that generates a pipeline with this convention.
    command: str


@dataclass(frozen=True)
class Ranking:
    """Holds the result of `eval --search`."""

    # The name of the score: "map", "top1" or, for photos without labels, "consistency".
    measure: str
    photos: int
    labelled: bool
    # The conventions that were tried, the best first.
    trials: Sequence[RankedConvention]
    notes: Sequence[str]
    min_score: float | None

    @property
    def exit_status(self) -> int:
        """Return 1 if the best score is under --min, and otherwise 0."""
        return MISMATCH_STATUS if self.trials[0].score < (self.min_score or 0) else 0

    def _settled(self) -> dict[str, str]:
        """Return the choices that are the same in every convention that ties with the best."""
        tied_choices = [trial.choices for trial in self.trials if trial.ties]
        return {
            aspect: choice
            for aspect, choice in tied_choices[0].items()
            if all(choices[aspect] == choice for choices in tied_choices)
        }

    @property
    def verdict(self) -> str:
        """Return the sentences that say what the search has settled, and what it has not."""
        if not self.trials[0].score:
            return "Nothing scored above 0. Check the decoder, the labels and the photos."
        sentences = []
        if settled := self._settled():
            choices = "; ".join(f"{aspect} {choice}" for aspect, choice in settled.items())
            sentences.append(f"Settled: {choices}.")
        if undecided := [aspect for aspect in self.trials[0].choices if aspect not in settled]:
            tie_count = sum(trial.ties for trial in self.trials)
            sentences.append(
                f"These photos cannot tell the {tie_count} leading conventions apart, which "
                f"differ in {', '.join(undecided)}. More photos may decide."
            )
        if self.exit_status:
            sentences.append(f"The best score is under {self.min_score:g}.")
        return " ".join(sentences)

    def as_json(self) -> dict[str, Any]:
        """Return the report for --json."""
        best = self.trials[0]
        return {
            "ok": not self.exit_status,
            "verdict": self.verdict,
            "measure": self.measure,
            self.measure: best.score,
            "images": self.photos,
            "labelled": self.labelled,
            "settled": self._settled(),
            "command": best.command if best.score else None,
            "ranking": [asdict(trial) for trial in self.trials],
            "notes": list(self.notes),
        }

    def _shown_trials(self) -> list[RankedConvention]:
        """Return the top trials, plus the best trial of each channel order or scaling they lack."""
        shown = list(self.trials[:_MAX_TRIALS_SHOWN])
        for trial in self.trials[_MAX_TRIALS_SHOWN:]:
            for aspect in ("channels", "scaling"):
                if trial.choices[aspect] not in {row.choices[aspect] for row in shown}:
                    shown.append(trial)
        return shown

    def as_text(self) -> str:
        """Return the report for the terminal."""
        rows = []
        for trial in self._shown_trials():
            low, high = trial.interval
            figures = [
                f"{trial.score:.3f}",
                f"{low:.3f} to {high:.3f}",
                "yes" if trial.ties else "",
            ]
            rows.append([*trial.choices.values(), *figures])
        best = self.trials[0]
        parts = [
            f"{len(self.trials)} conventions on {self.photos} photos:",
            table([*best.choices, self.measure, "95% interval", "leads"], rows),
            *self.notes,
            self.verdict,
        ]
        if best.score:
            parts.append(f"To use the convention with the highest score:\n  {best.command}")
        return "\n\n".join(parts)

    def save_chart(self, path: Path) -> None:
        """Save a bar chart of the conventions' scores and intervals."""
        trials = self._shown_trials()
        below = [max(trial.score - trial.interval[0], 0) for trial in trials]
        above = [max(trial.interval[1] - trial.score, 0) for trial in trials]
        axes = _bar_chart(
            [", ".join(trial.choices.values()) for trial in trials],
            [trial.score for trial in trials],
            f"Conventions on {self.photos} photos. The green ones tie with the best",
            f"{self.measure}, with its 95% interval",
            color=[_GREEN if trial.ties else _GREY for trial in trials],
            xerr=[below, above],
            error_kw={"linewidth": 0.8},
        )
        axes.figure.savefig(path, dpi=110)
