"""A whole job on a photo that is decoded once: the first network, then each later stage."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ..operation import Host, Run, Tensors
from ..pixels.decode import Decoder
from ..pixels.preprocess import Preprocessor, stacked
from ..pixels.settings import Settings
from ..postprocess import as_batch, options_of
from ..postprocessors.boxes import BoxPostprocessor
from ..refusals import blaming
from .lines import lines_of
from .regions import Regions
from .stage import Stage, StageRunner
from .tiles import Tiling, merged
from .windows import Window

# For so many of a stage's regions, `verify` can ask for the pixels that the network got.
SHOWN_REGIONS = 16

# Which of the detector's answers, and which box of that answer. The first network has one answer.
Parent = tuple[int, int]


class Answered(NamedTuple):
    parents: list[Parent]
    answers: list[Tensors]


@dataclass(frozen=True)
class Cascade:
    # Of the request's image.
    upload: Settings
    tiling: Tiling | None
    stages: Sequence[Stage]
    # Whether the job's answer is the lines that its last stage reads.
    reads_text: bool

    def open(self, host: Host) -> Run:
        if host.owns_process:
            # The instances already fill the cores.
            cv2.setNumThreads(1)
        return _Job(self, host).run


class _Job:
    def __init__(self, cascade: Cascade, host: Host) -> None:
        self._cascade = cascade
        self._first, *self._later = (StageRunner(each, host) for each in cascade.stages)
        self._screen = Preprocessor(cascade.upload).screened
        self._decoder = Decoder(cascade.upload, only_rgb=True)

    def run(self, inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
        images, results = inputs["image"], []
        only_pixels = set(wanted) <= set(self._cascade.upload.outputs)
        for index, image in enumerate(images):
            with blaming(index, len(images)):
                header = self._screen({"image": image})
                photo = self._decoder.decode(image.tobytes(), header, None)[0] if header else image
                whole = Window.of_rectangle(0, 0, photo.shape[1], photo.shape[0])
                found = (
                    {}
                    if only_pixels
                    else self._answer(photo, whole, options_of(inputs, index), wanted)
                )
                if missing := [name for name in wanted if name not in found]:
                    found |= self._first.prepared(photo, whole, missing)
                results.append({name: found[name] for name in wanted})
        return stacked(results) if only_pixels else as_batch(results)

    def _answer(
        self,
        photo: np.ndarray,
        whole: Window,
        options: Mapping[str, float],
        wanted: Collection[str],
    ) -> Tensors:
        tiling, postprocessor = (
            self._cascade.tiling,
            self._first.stage.postprocessor.for_request(options),
        )
        assert isinstance(postprocessor, BoxPostprocessor)
        windows = tiling.windows(whole.width, whole.height) if tiling else [whole]
        answers = self._first.answers(photo, windows, postprocessor)
        found = merged(answers, windows, postprocessor)
        if (windows[-1].width, windows[-1].height) == (whole.width, whole.height):
            found["geometry"] = answers[-1]["geometry"]

        done: dict[str | None, Answered] = {None: Answered([], [found])}
        outputs = dict(found)
        for runner in self._later:
            stage = runner.stage
            assert stage.regions
            chosen = dict(_windows(stage.regions, done, photo, outputs))
            shown = SHOWN_REGIONS if f"{stage.name}.pixels" in wanted else 0
            answers = runner.answers(photo, [*chosen.values()], stage.postprocessor, shown)
            done[stage.name] = Answered([*chosen], answers)
            outputs |= _as_tensors(stage, done[stage.name])
            if any(np.any(answer.get("truncated")) for answer in answers):
                outputs["truncated"] = np.array([True])
        if self._cascade.reads_text:
            parents, answers = done[self._later[-1].stage.name]
            outputs |= lines_of(found, [box for _, box in parents], answers)
            outputs["lines.truncated"] = outputs["truncated"]
        return outputs


def _windows(
    regions: Regions, done: Mapping[str | None, Answered], photo: np.ndarray, outputs: Tensors
) -> Iterator[tuple[Parent, Window]]:
    """Of the surest detections, as far as the stage's classes take them."""
    detections = done[regions.detector].answers
    if regions.classifier:
        deciding = dict(zip(*done[regions.classifier], strict=True))
        classes = {parent: each["classes"][0] for parent, each in deciding.items()}
    else:
        classes = {
            (row, box): number
            for row, each in enumerate(detections)
            for box, number in enumerate(each["classes"])
        }
    parents = [
        each for each in classes if regions.classes is None or classes[each] in regions.classes
    ]
    parents.sort(key=lambda each: -detections[each[0]]["scores"][each[1]])
    if len(parents) > regions.max_regions:
        outputs["truncated"] = np.array([True])
    for row, box in parents[: regions.max_regions]:
        if window := regions.window(detections[row], box, photo):
            is_turned = (
                regions.upside_down is not None
                and classes[row, box] == 1
                and deciding[row, box]["scores"][0] > regions.upside_down
            )
            yield (row, box), window.upside_down() if is_turned else window


def _as_tensors(stage: Stage, answered: Answered) -> Tensors:
    """Each of the stage's outputs, with a row for each region."""
    parents, answers = answered
    if answers:
        rows = as_batch([{name: each[name] for name in stage.outputs} for each in answers])
    else:
        rows = {
            name: np.zeros((0, *np.clip(each.dims, 0, None)), each.dtype)
            for name, each in stage.outputs.items()
        }
    none = np.zeros(0, stage.pixels.dtype)
    rows["pixels"] = np.concatenate(
        [none, *(each["pixels"].ravel() for each in answers if "pixels" in each)]
    )
    rows["parent"] = np.array(parents, np.int32).reshape(-1, 2)
    return {f"{stage.name}.{name}": values for name, values in rows.items()}
