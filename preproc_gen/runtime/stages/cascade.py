"""This module runs a whole pipeline on one decoded photo, one stage after another."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..operation import Host, Run, Tensors
from ..pixels.decode import Decoder
from ..pixels.preprocess import Preprocessor, stack_results
from ..pixels.settings import Settings
from ..postprocess import stack_with_padding, thresholds_for_image
from ..postprocessors.bidirectional import is_right_to_left
from ..postprocessors.boxes import BoxPostprocessor
from ..refusals import reporting_refusal
from .lines import divide_long_lines, merge_lines
from .merging import merge_objects
from .reading_order import reading_order, text_direction
from .regions import Parent, StageResults
from .stage import Stage, StageRunner
from .tiles import Tiling
from .windows import Window, from_top_left

# `verify` can ask for the preprocessed pixels of this many of a later stage's regions.
_REGIONS_WITH_PIXELS = 16
# A line is read again, upside down, if its aspect ratio is over the first of these values and its
# score is under the second.
_DOUBTFUL_ASPECT = 8
_DOUBTFUL_SCORE = 0.9
# A line runs against the page if their directions differ by more than this.
_BACKWARD_RADIANS = 0.75 * np.pi


@dataclass(frozen=True)
class Cascade:
    """Runs all stages of a pipeline, as the operation of the model NAME_stages."""

    # The limits and the decoding of the request's image.
    upload: Settings
    tiling: Tiling | None
    stages: Sequence[Stage]
    # Whether the pipeline's result is the lines of text that its last stage reads.
    reads_text: bool
    # A line that is over this many times as long as it is high is read in pieces.
    max_line_aspect: float | None

    def open(self, host: Host) -> Run:
        """Start one instance, and return the function that handles its requests."""
        if host.owns_process:
            # The model's instances already use all the cores.
            cv2.setNumThreads(1)
        return _CascadeRunner(self, host).run

    def merge(
        self,
        results: Sequence[Tensors],
        windows: Sequence[Window],
        postprocessor: BoxPostprocessor,
        photo: np.ndarray,
    ) -> Tensors:
        """Return the first network's detections for the photo, from its results for the windows."""
        if self.tiling and self.tiling.finds_lines:
            detections = merge_lines(results, windows, postprocessor.max_detections)
        else:
            detections = merge_objects(results, windows, postprocessor)
        if self.max_line_aspect:
            detections = divide_long_lines(detections, photo, self.max_line_aspect)
        return detections


class _CascadeRunner:
    """Handles the requests of one instance, one at a time."""

    def __init__(self, cascade: Cascade, host: Host) -> None:
        self._cascade = cascade
        self._first, *self._later = (StageRunner(stage, host) for stage in cascade.stages)
        self._upload_checker = Preprocessor(cascade.upload)
        self._decoder = Decoder(cascade.upload, only_rgb=True)

    def run(self, inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
        """Return the wanted outputs for each image of a request. Raises BadRequest."""
        # The ensemble NAME_preprocess calls this model too, and needs no network to run.
        runs_networks = not set(wanted) <= set(self._cascade.upload.outputs)
        images, results = inputs["image"], []
        for index, image in enumerate(images):
            with reporting_refusal(index, len(images)):
                photo = self._decode(image, runs_networks)
                outputs = {}
                if runs_networks:
                    outputs = self._run_stages(photo, thresholds_for_image(inputs, index), wanted)
                # Any other wanted output comes from preprocessing the whole photo.
                if missing := [name for name in wanted if name not in outputs]:
                    outputs |= self._first.preprocess(photo, _whole_photo_window(photo), missing)
                results.append({name: outputs[name] for name in wanted})
        if runs_networks:
            return stack_with_padding(results)
        return stack_results(results)

    def _decode(self, image: np.ndarray, checks_tiles: bool) -> np.ndarray:
        """Return the RGB pixels of a file, or the raw image itself. Raises Refused."""
        header = self._upload_checker.check({"image": image})
        if not header:
            return image
        if checks_tiles and self._cascade.tiling:
            self._cascade.tiling.check_count(header.width, header.height)
        photo, _ = self._decoder.decode(image.tobytes(), header, None)
        return photo

    def _run_stages(
        self, photo: np.ndarray, thresholds: Mapping[str, float], wanted: Collection[str]
    ) -> Tensors:
        """Return the outputs of all stages for one photo."""
        detections = self._detect(photo, thresholds)
        outputs = dict(detections)
        truncated = bool(detections["truncated"][0])
        # The results of each stage, by its name. The first stage has no name, and no real parent.
        results: dict[str | None, StageResults] = {None: {(0, 0): detections}}
        for runner in self._later:
            stage = runner.stage
            assert stage.regions
            windows_by_parent, exceeds_max_regions = stage.regions.windows(results, photo)
            windows = list(windows_by_parent.values())
            stage_results = runner.results(photo, windows, stage.postprocessor)
            results[stage.name] = dict(zip(windows_by_parent, stage_results, strict=True))
            truncated |= exceeds_max_regions
            truncated |= any(np.any(result.get("truncated", False)) for result in stage_results)
            outputs |= _stage_outputs(stage, results[stage.name])
            if f"{stage.name}.pixels" in wanted:
                outputs[f"{stage.name}.pixels"] = _pixels_of_first_regions(runner, photo, windows)
        outputs["truncated"] = np.array([truncated])
        if self._cascade.reads_text:
            # The recogniser is the last stage, so `windows_by_parent` still holds its windows.
            recogniser = self._later[-1]
            lines = results[recogniser.stage.name]
            lines = _reread_doubtful_lines(recogniser, photo, windows_by_parent, lines)
            outputs |= _text_outputs(detections, lines)
            outputs["lines.truncated"] = outputs["truncated"]
        return outputs

    def _detect(self, photo: np.ndarray, thresholds: Mapping[str, float]) -> Tensors:
        """Run the first network on the photo or its tiles, and return the merged detections."""
        tiling, whole = self._cascade.tiling, _whole_photo_window(photo)
        postprocessor = self._first.stage.postprocessor.for_request(thresholds)
        assert isinstance(postprocessor, BoxPostprocessor)
        windows = tiling.windows(whole.width, whole.height) if tiling else [whole]
        results = self._first.results(photo, windows, postprocessor)
        detections = dict(self._cascade.merge(results, windows, postprocessor, photo))
        # `geometry` describes the whole photo. If no window is the whole photo, `run` computes it.
        detections.pop("geometry", None)
        if windows[-1].frame == whole.frame:
            detections["geometry"] = results[-1]["geometry"]
        return detections


def _whole_photo_window(photo: np.ndarray) -> Window:
    return Window.of_rectangle(0, 0, photo.shape[1], photo.shape[0])


def _stage_outputs(stage: Stage, results: StageResults) -> Tensors:
    """Return each output of a later stage, with a row for each of its regions."""
    if results:
        rows = stack_with_padding(
            [{name: result[name] for name in stage.outputs} for result in results.values()]
        )
    else:
        # With no regions, each output has no rows. An axis of variable length, -1, is empty too.
        rows = {
            name: np.zeros((0, *np.clip(output.dims, 0, None)), output.dtype)
            for name, output in stage.outputs.items()
        }
    rows["parent"] = np.array(list(results), np.int32).reshape(-1, 2)
    return {f"{stage.name}.{name}": values for name, values in rows.items()}


def _pixels_of_first_regions(
    runner: StageRunner, photo: np.ndarray, windows: Sequence[Window]
) -> np.ndarray:
    """Return the preprocessed pixels of the first few windows, flattened one after another."""
    blocks = [np.zeros(0, runner.stage.pixels.dtype)]
    for window in windows[:_REGIONS_WITH_PIXELS]:
        blocks.append(runner.preprocess(photo, window, ["pixels"])["pixels"].ravel())
    return np.concatenate(blocks)


def _reread_doubtful_lines(
    recogniser: StageRunner,
    photo: np.ndarray,
    windows: Mapping[Parent, Window],
    lines: StageResults,
) -> StageResults:
    """Read each doubtful line again, upside down, and keep the reading with the better score.

    The stage that tells upright text from upside-down text can be confidently wrong, above all
    about a long line, which it sees squeezed. So a line is doubtful if it runs against the rest of
    the page, or is long and scores low.
    """
    stage = recogniser.stage
    if not windows or not stage.regions or stage.regions.upside_down is None:
        return lines
    baselines = {parent: window.baseline for parent, window in windows.items()}
    page_direction = text_direction(np.array(list(baselines.values())))
    scores = {parent: line["scores"].max(initial=0) for parent, line in lines.items()}
    turned = {}
    for parent, window in windows.items():
        width, height = window.crop_size
        runs_backward = abs(np.angle(baselines[parent] / page_direction)) > _BACKWARD_RADIANS
        is_long = width > _DOUBTFUL_ASPECT * height
        if runs_backward or (is_long and scores[parent] < _DOUBTFUL_SCORE):
            turned[parent] = window.upside_down()
    best = dict(lines)
    second_readings = recogniser.results(photo, list(turned.values()), stage.postprocessor)
    for parent, line in zip(turned, second_readings, strict=True):
        if line["scores"].max(initial=0) > scores[parent]:
            best[parent] = line
    return best


def _text_outputs(detections: Tensors, recognised: StageResults) -> Tensors:
    """Return the lines that the recogniser could read, in reading order."""
    lines = {box: result for (_, box), result in recognised.items() if result["count"][0]}
    texts = np.array([line["texts"][0] for line in lines.values()], object)
    scores = np.array([line["scores"][0] for line in lines.values()], np.float32)
    corners = np.array([from_top_left(detections["corners"][box]) for box in lines], np.float32)
    # The recogniser's corners are those of its crop, so they show which way up the line was read.
    crop_corners = np.array([line["corners"][0] for line in lines.values()])
    order = reading_order(crop_corners, is_right_to_left(b"".join(texts).decode()))
    return {
        "lines.corners": corners.reshape(-1, 4, 2)[order],
        "lines.texts": texts[order],
        "lines.scores": scores[order],
        "lines.count": np.array([len(order)], np.int32),
    }
