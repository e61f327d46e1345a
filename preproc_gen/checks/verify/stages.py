"""This module verifies a pipeline that has tiles or later stages.

It compares each crop with the reference's crop, and each result with what the stage's own ONNX
file returns for that crop.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from preproc_gen.build.graph.stages import cascade_of
from preproc_gen.checks.agreement.counts import Agreement
from preproc_gen.checks.agreement.results import compare_results
from preproc_gen.checks.verify.comparison import Output, compare
from preproc_gen.checks.verify.executors import Executor, run_to_end
from preproc_gen.checks.verify.integrity import Problem
from preproc_gen.checks.verify.results import PIXEL_TOLERANCE, same_run_tolerance
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.uploads import ImageInput
from preproc_gen.models.feeding import run_network
from preproc_gen.models.network_file import open_session, stored_network
from preproc_gen.models.result_kinds.kind import postprocessor_of
from preproc_gen.models.result_kinds.registry import decode_outputs, kind_of
from preproc_gen.models.stage_sources import class_numbers, sources_of
from preproc_gen.protocol import tensors
from preproc_gen.protocol.replies import stage_outputs_by_region
from preproc_gen.reference.decode import Decoded
from preproc_gen.reference.geometry import Placement
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.reference.regions import Cut, cut_region, tiles_of
from preproc_gen.runtime.operation import Tensors
from preproc_gen.runtime.postprocessors.boxes import BoxPostprocessor
from preproc_gen.runtime.refusals import Refused
from preproc_gen.runtime.stages.regions import Parent, StageResults
from preproc_gen.runtime.stages.windows import Window
from preproc_gen.spec.model import Spec

# If nothing is detected in an image, the score threshold is lowered to keep about this many boxes.
_FAINT_BOXES = 4
# OpenCV's warps round positions to 1/32 of a pixel. Two equal matrices that round differently can
# make a sharp edge differ by this many grey levels.
_WARP_TOLERANCE = 8
_BOX_COORDINATES = (tensors.BOXES, tensors.KEYPOINTS, tensors.CORNERS)


class StagedResultChecker:
    """Checks the results of every stage, one image at a time, and collects the problems."""

    def __init__(self, spec: Spec, repository: Path, served: ServedPipeline) -> None:
        self._spec, self._served, self._cascade = spec, served, cascade_of(spec)
        # None stands for the first network, which has no stage name.
        names = [None, *(stage.name for stage in spec.then)]
        self._sessions = {
            name: open_session(stored_network(repository, stage))
            for name, stage in zip(names, spec.stages, strict=True)
        }
        self._tolerance = max(same_run_tolerance(stage, served) for stage in spec.stages)
        self.problems: dict[str, Problem] = {}
        # The names of the later stages that have not had a region yet.
        self.unchecked = {stage.name for stage in spec.then}

    def check(self, image: ImageInput, source: Decoded, prepared: Tensors) -> Agreement:
        """Compare all results for one image. Raises Refused.

        `source` is the reference's decoding, and `prepared` is the served preprocessing's output.
        """
        assert self._spec.model
        threshold, options = self._spec.model.score_threshold, {}
        expected = self._detect(source.rgb, prepared, threshold)
        if not expected[tensors.COUNT][0] and not self._spec.reads_text:
            scores = np.unique(self._detect(source.rgb, prepared, 0)[tensors.SCORES])[::-1]
            # The threshold lies halfway between two scores, so that rounding changes nothing.
            threshold = float(scores[_FAINT_BOXES - 1 : _FAINT_BOXES + 1].sum() / 2)
            options = {tensors.SCORE_THRESHOLD: threshold}
            expected = self._detect(source.rgb, prepared, threshold)

        response = self._call_stages_model(image, options)
        # Tiles are cut from the reference's decoding, which may differ slightly from the server's.
        tolerance = PIXEL_TOLERANCE if source.tolerance and self._spec.tiles else self._tolerance
        agreements = [compare_results("boxes", expected, response, threshold, tolerance)]
        if agreements[0].unmatched:
            self._report("first_stage", "The first network's boxes are not what its file gives")

        # The first network has one result, for the whole photo.
        results: dict[str | None, StageResults] = {None: {(0, 0): _without_padding(response)}}
        for stage in self._spec.then:
            rows = stage_outputs_by_region(stage.name, response)
            results[stage.name] = {parent: _without_padding(row) for parent, row in rows.items()}
            cuts = dict(self._expected_cuts(stage, source.rgb, results))
            pixels = response[f"{stage.name}.{tensors.PIXELS}"]
            agreements += self._check_stage(stage, cuts, results[stage.name], pixels, source)
        return Agreement(
            sum(agreement.matched for agreement in agreements),
            sum(agreement.unmatched for agreement in agreements),
        )

    def _report(self, cause: str, fault: str) -> None:
        step = tensors.stages_model(self._spec.stem)
        message = f"{fault}. Look for edits in '{step}' and the models, or regenerate the pipeline."
        self.problems.setdefault(cause, Problem(cause, message))

    def _call_stages_model(self, image: ImageInput, options: Mapping[str, float]) -> Tensors:
        """Return all outputs of NAME_stages, and check that the ensemble returns the same.

        Unlike the ensemble, that model also returns the pixels that each later network received.
        """
        job, step = self._served.outputs_job(options), tensors.stages_model(self._spec.stem)
        (from_ensemble,) = run_to_end(job, [image])
        direct_job = replace(job, infer=partial(self._served.connection.infer, step))
        (from_step,) = run_to_end(direct_job, [image])
        for name, values in from_ensemble.items():
            step_values = from_step.get(f"lines.{name}", from_step.get(name))
            if step_values is None or not _are_close(values, step_values, self._tolerance):
                self._report("wiring", f"The ensemble's '{name}' differs from that of '{step}'")
        return from_step

    def _run_file(
        self, name: str | None, stage: Spec, inputs: Tensors, options: Mapping[str, float]
    ) -> Tensors:
        """Run a stage's ONNX file on one input, and decode its outputs."""
        assert stage.model
        try:
            outputs = run_network(self._sessions[name], stage.model, [inputs])
            return decode_outputs(stage, outputs, inputs[tensors.GEOMETRY], options)
        except (RuntimeError, ValueError) as error:
            raise Refused(f"{stage.model.path} fails on it: {error}") from error

    def _detect(self, rgb: np.ndarray, prepared: Tensors, threshold: float) -> Tensors:
        """Return the detections that the first network's file gives for the reference's tiles."""
        spec, options = self._spec, {tensors.SCORE_THRESHOLD: float(np.float32(threshold))}
        assert spec.model
        tiles = [Cut(rgb, np.eye(3))]
        if spec.tiles:
            tiles = list(tiles_of(spec.tiles, rgb, pads_strips=spec.decoder == "db"))
        executor, results, windows = Executor(self._served, spec), [], []
        for tile in tiles:
            # The server preprocesses each tile as an image of its own.
            inputs = prepared if tile.rgb.shape == rgb.shape else executor.batch([tile.rgb])[0]
            results.append(_in_photo(self._run_file(None, spec, inputs, options), tile, rgb))
            height, width = tile.rgb.shape[:2]
            windows.append(Window(np.linalg.inv(tile.matrix).round(), width, height))
        postprocessor = postprocessor_of(spec.model).for_request(options)
        assert isinstance(postprocessor, BoxPostprocessor)
        merged = self._cascade.merge(results, windows, postprocessor, rgb)
        return merged | {tensors.GEOMETRY: prepared[tensors.GEOMETRY]}

    def _expected_cuts(
        self, stage: Spec, rgb: np.ndarray, results: Mapping[str | None, StageResults]
    ) -> Iterator[tuple[Parent, Cut]]:
        """Yield the regions that a stage should receive, by the earlier stages' served results."""
        region = stage.region
        assert region
        detector, classifier = sources_of(self._spec, stage)
        accepted_classes = class_numbers(self._spec, stage)
        candidates = []
        for row, detections in enumerate(results[detector].values()):
            for box, score in enumerate(detections["scores"]):
                best_class, is_upside_down = detections["classes"][box], False
                if classifier:
                    classified = results[classifier].get((row, box))
                    if classified is None:
                        continue
                    best_class = classified["classes"][0]
                    # A direction classifier's class 1 means upside down.
                    if region.upside_down is not None and best_class == 1:
                        is_upside_down = classified["scores"][0] > region.upside_down
                if accepted_classes is None or best_class in accepted_classes:
                    names = detections.keys() & _BOX_COORDINATES
                    detection = {name: detections[name][box] for name in names}
                    candidates.append((score, (row, box), detection, is_upside_down))
        candidates.sort(key=lambda candidate: -candidate[0])
        for _, parent, detection, is_upside_down in candidates[: region.max_regions]:
            if cut := cut_region(stage, rgb, detection):
                if is_upside_down:
                    cut = cut.turned().turned()
                yield parent, cut

    def _check_stage(
        self,
        stage: Spec,
        cuts: Mapping[Parent, Cut],
        served: StageResults,
        served_pixels: np.ndarray,
        source: Decoded,
    ) -> Iterator[Agreement]:
        """Yield the agreement of each of a later stage's results."""
        assert stage.model
        if cuts.keys() != served.keys():
            self._report("regions", f"'{stage.name}' ran on other boxes than its region selects")
            yield Agreement(0, len(cuts.keys() ^ served.keys()))
            return
        kind = kind_of(stage)
        for parent, actual in served.items():
            self.unchecked.discard(stage.name)
            cut, tolerance = cuts[parent], PIXEL_TOLERANCE
            inputs = reference_inputs(stage, preprocess(stage, cut.rgb))
            # The response has the pixels of the first regions only, one after another. With no
            # region, it has a single value of padding.
            if served_pixels.size > 1:
                pixels, served_pixels = np.split(served_pixels, [inputs[tensors.PIXELS].size])
                if not _pixels_match(stage, cut, pixels, actual, source.tolerance):
                    self._report("cut", f"'{stage.name}' receives other pixels than its region's")
                    yield Agreement(0, 1)
                    return
                inputs[tensors.PIXELS] = pixels.reshape(inputs[tensors.PIXELS].shape)
                tolerance = self._tolerance
            expected = _in_photo(self._run_file(stage.name, stage, inputs, {}), cut, source.rgb)
            if kind.has_boxes:
                # The boxes are in the photo's pixels, so masks must be expanded at its size.
                height, width = source.rgb.shape[:2]
                geometry = {tensors.GEOMETRY: np.array([height, width, height, width, 0, 0, 1, 1])}
                expected, actual = expected | geometry, actual | geometry
            threshold = stage.model.score_threshold
            agreement = compare_results(kind.name, expected, actual, threshold, tolerance)
            if agreement.unmatched:
                self._report("stage", f"A result of '{stage.name}' does not belong to its box")
            yield agreement


def _are_close(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    """Return whether one output is the same in two runs of the same image."""
    if first.shape != second.shape:
        # The ensemble pads an empty result to one row, and its last step may not.
        return not second.size and first.shape == tuple(np.maximum(second.shape, 1))
    if first.dtype.kind == "f":
        return np.allclose(first, second, tolerance, tolerance)
    # Where scores vary between runs, as on a GPU, classes and texts may vary with them.
    return tolerance > 0.01 or np.array_equal(first, second)


def _without_padding(result: Tensors) -> Tensors:
    """Return a result without the rows that pad it to the longest in its response."""
    if tensors.COUNT not in result:
        return result
    names = (*_BOX_COORDINATES, tensors.SCORES, tensors.CLASSES, tensors.TEXTS)
    count = result[tensors.COUNT][0]
    return result | {name: result[name][:count] for name in names if name in result}


def _pixels_match(
    stage: Spec, cut: Cut, pixels: np.ndarray, result: Tensors, tolerance: int
) -> bool:
    """Return whether the flattened pixels that a network received are those of the cut."""
    assert stage.region
    geometry = result[tensors.GEOMETRY].tolist()
    shape = list(Placement(*geometry[:8]).canvas)
    shape.insert(tensors.channel_axis(stage.tensor.layout, 2), stage.tensor_channels)
    if pixels.size != math.prod(shape):
        return False
    if stage.region.cut != "box":
        tolerance += _WARP_TOLERANCE
    source = Decoded(cut.rgb, tolerance=tolerance)
    output = Output(pixels.reshape(shape), tuple(geometry), None)
    return compare(stage.changed("tensor", mask=False), source, output).ok


def _in_photo(result: Tensors, cut: Cut, rgb: np.ndarray) -> Tensors:
    """Return a result for one cut, with its coordinates in the photo's pixels."""
    mapped = dict(result)
    if tensors.BOXES in result:
        corners = cut.in_photo(result[tensors.BOXES][:, [[0, 1], [2, 1], [2, 3], [0, 3]]])
        boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
        height, width = rgb.shape[:2]
        mapped[tensors.BOXES] = boxes.clip(0, [width, height, width, height]).astype(np.float32)
    for name in {tensors.KEYPOINTS, tensors.CORNERS} & result.keys():
        mapped[name] = result[name].copy()
        mapped[name][..., :2] = cut.in_photo(result[name][..., :2])
    if tensors.MASK_GRID in result:
        view = [*result[tensors.GEOMETRY][:8], *result[tensors.MASK_GRID], *-cut.matrix[:2, 2]]
        mapped[tensors.MASK_VIEWS] = np.tile(np.array(view, np.int32), (len(result["boxes"]), 1))
    return mapped
