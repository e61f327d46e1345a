"""Tiles and later stages: each cut against the reference's, and each answer against its file's."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from preproc_gen.checks.agreement.counts import Agreement
from preproc_gen.checks.agreement.results import compare_results
from preproc_gen.checks.verify.comparison import Output, compare
from preproc_gen.checks.verify.executors import Executor, answered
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
from preproc_gen.protocol.replies import stage_answers
from preproc_gen.reference.decode import Decoded
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.reference.regions import Cut, region_of, tiles_of
from preproc_gen.runtime.operation import Tensors
from preproc_gen.runtime.postprocessors.boxes import BoxPostprocessor
from preproc_gen.runtime.refusals import Refused
from preproc_gen.runtime.stages.tiles import merged
from preproc_gen.runtime.stages.windows import Window
from preproc_gen.spec.model import Spec

Parent = tuple[int, int]
ResultChecker = Mapping[Parent, Tensors]

# Where a picture shows nothing at the usual threshold, the stages are checked on its faint boxes.
_FAINT_BOXES = 4
# OpenCV's warps place a point to 1/32 of a pixel, so two equal matrices may round it apart.
_WARP_LEVELS = 8
_PER_BOX = (tensors.BOXES, tensors.KEYPOINTS, tensors.CORNERS)


class StagedResultChecker:
    def __init__(self, spec: Spec, repository: Path, served: ServedPipeline) -> None:
        self._spec, self._served = spec, served
        self._sessions = {
            stage.name: open_session(stored_network(repository, named))
            for stage, named in zip(
                (spec.model_copy(update={"name": ""}), *spec.then), spec.stages, strict=True
            )
        }
        self._tolerance = max(same_run_tolerance(stage, served) for stage in spec.stages)
        self.problems: dict[str, Problem] = {}
        # The stages that have had no region yet.
        self.unchecked = {stage.name for stage in spec.then}

    def check(self, image: ImageInput, source: Decoded, prepared: Tensors) -> Agreement:
        assert self._spec.model
        threshold, options = self._spec.model.score_threshold, {}
        wanted = self._first(source.rgb, prepared, threshold)
        if not wanted[tensors.COUNT][0] and not self._spec.reads_text:
            faint = np.unique(self._first(source.rgb, prepared, 0)[tensors.SCORES])[::-1]
            threshold = float(faint[_FAINT_BOXES - 1 : _FAINT_BOXES + 1].sum() / 2)
            options = {tensors.SCORE_THRESHOLD: threshold}
            wanted = self._first(source.rgb, prepared, threshold)
        reply = self._ask_the_step(image, options)
        tolerance = PIXEL_TOLERANCE if source.tolerance and self._spec.tiles else self._tolerance
        found = [compare_results(kind_of(self._spec).name, wanted, reply, threshold, tolerance)]
        if found[0].unmatched:
            self._report("first_stage", "The first network's boxes are not what its file gives")
        done: dict[str | None, ResultChecker] = {None: {(0, 0): _trimmed(reply)}}
        for stage in self._spec.then:
            own = {key: _trimmed(each) for key, each in stage_answers(stage.name, reply).items()}
            shown = reply[f"{stage.name}.{tensors.PIXELS}"]
            found += self._check_stage(
                stage, dict(self._cuts(stage, source.rgb, done)), own, shown, source
            )
            done[stage.name] = own
        return Agreement(sum(each.matched for each in found), sum(each.unmatched for each in found))

    def _report(self, cause: str, fault: str) -> None:
        step = tensors.stages_model(self._spec.stem)
        message = f"{fault}. Look for edits in '{step}' and the models, or regenerate the pipeline."
        self.problems.setdefault(cause, Problem(cause, message))

    def _ask_the_step(self, image: ImageInput, options: Mapping[str, float]) -> Tensors:
        """It gives what the ensemble does, and the pixels that each later network got."""
        job, step = self._served.outputs(options), tensors.stages_model(self._spec.stem)
        (offered,) = answered(job, [image])
        (reply,) = answered(
            replace(job, infer=partial(self._served.connection.infer, step)), [image]
        )
        for name, values in offered.items():
            own = reply.get(f"lines.{name}", reply.get(name, values[:0]))
            if values.shape != own.shape or not _nearly(values, own, self._tolerance):
                self._report("wiring", f"The ensemble's '{name}' is not its step's")
        return reply

    def _answer(
        self, name: str, stage: Spec, inputs: Tensors, options: Mapping[str, float]
    ) -> Tensors:
        assert stage.model
        try:
            outputs = run_network(self._sessions[name], stage.model, [inputs])
            return decode_outputs(stage, outputs, inputs[tensors.GEOMETRY], options)
        except (RuntimeError, ValueError) as error:
            raise Refused(f"{stage.model.path} fails on it: {error}") from error

    def _first(self, rgb: np.ndarray, prepared: Tensors, threshold: float) -> Tensors:
        """With tiles, each of the reference's is preprocessed as an image sent alone."""
        spec, options = self._spec, {tensors.SCORE_THRESHOLD: float(np.float32(threshold))}
        if not spec.tiles or not spec.model:
            return self._answer("", spec, prepared, options)
        executor, answers, windows = Executor(self._served, spec), [], []
        for tile in tiles_of(spec.tiles, rgb):
            (inputs,) = executor.batch([tile.rgb])
            window = Window(
                np.linalg.inv(tile.matrix).round(), tile.rgb.shape[1], tile.rgb.shape[0]
            )
            answers.append(_in_photo(self._answer("", spec, inputs, options), tile, rgb))
            windows.append(window)
        postprocessor = postprocessor_of(spec.model).for_request(options)
        assert isinstance(postprocessor, BoxPostprocessor)
        return merged(answers, windows, postprocessor) | {
            tensors.GEOMETRY: prepared[tensors.GEOMETRY]
        }

    def _cuts(
        self, stage: Spec, rgb: np.ndarray, done: Mapping[str | None, ResultChecker]
    ) -> Iterator[tuple[Parent, Cut]]:
        """The regions that the stage should have had, by the earlier stages' served answers."""
        (detector, classifier), region = sources_of(self._spec, stage), stage.region
        assert region
        taken, chosen = class_numbers(self._spec, stage), []
        for row, found in enumerate(done[detector].values()):
            for box, (score, number) in enumerate(
                zip(found["scores"], found["classes"], strict=True)
            ):
                verdict = done[classifier].get((row, box)) if classifier else None
                best = verdict["classes"][0] if verdict else number
                if (verdict or not classifier) and (taken is None or best in taken):
                    sure = verdict["scores"][0] if verdict and best == 1 else 0
                    own = {name: found[name][box] for name in _PER_BOX if name in found}
                    chosen.append((score, (row, box), own, sure))
        chosen.sort(key=lambda each: -each[0])
        for _, parent, own, sure in chosen[: region.max_regions]:
            if cut := region_of(stage, rgb, own):
                is_turned = region.upside_down is not None and sure > region.upside_down
                yield parent, cut.turned().turned() if is_turned else cut

    def _check_stage(
        self,
        stage: Spec,
        cuts: Mapping[Parent, Cut],
        served: ResultChecker,
        shown: np.ndarray,
        source: Decoded,
    ) -> Iterator[Agreement]:
        if cuts.keys() != served.keys():
            self._report("regions", f"'{stage.name}' answers for other boxes than its region says")
            yield Agreement(0, len(cuts.keys() ^ served.keys()))
            return
        assert stage.region and stage.model
        for parent, actual in served.items():
            self.unchecked.discard(stage.name)
            cut, tolerance = cuts[parent], PIXEL_TOLERANCE
            inputs = reference_inputs(stage, preprocess(stage, cut.rgb))
            # Only the first regions come with their pixels.
            if shown.size > 1:
                pixels, shown = np.split(shown, [inputs[tensors.PIXELS].size])
                if not _is_the_cut(stage, cut, pixels, actual, source.tolerance):
                    self._report("cut", f"The pixels that '{stage.name}' gets are not its region's")
                    yield Agreement(0, 1)
                    return
                inputs[tensors.PIXELS] = pixels.reshape(inputs[tensors.PIXELS].shape)
                tolerance = self._tolerance
            wanted = _in_photo(self._answer(stage.name, stage, inputs, {}), cut, source.rgb)
            if kind_of(stage).locates:
                whole = {tensors.GEOMETRY: np.array(source.rgb.shape[:2] * 2 + (0, 0, 1, 1))}
                wanted, actual = wanted | whole, actual | whole
            found = compare_results(
                kind_of(stage).name, wanted, actual, stage.model.score_threshold, tolerance
            )
            if found.unmatched:
                self._report("stage", f"An answer of '{stage.name}' is not that of its own box")
            yield found


def _nearly(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    if first.dtype.kind == "f":
        return np.allclose(first, second, tolerance, tolerance)
    return tolerance > 0.01 or np.array_equal(first, second)


def _trimmed(answer: Tensors) -> Tensors:
    """Without the rows that pad it to the longest."""
    if tensors.COUNT not in answer:
        return answer
    names = (*_PER_BOX, tensors.SCORES, tensors.CLASSES, tensors.TEXTS)
    count = answer[tensors.COUNT][0]
    return answer | {name: answer[name][:count] for name in names if name in answer}


def _is_the_cut(stage: Spec, cut: Cut, pixels: np.ndarray, actual: Tensors, tolerance: int) -> bool:
    assert stage.region
    geometry = actual[tensors.GEOMETRY].tolist()
    shape = geometry[6:8]
    shape.insert(tensors.channel_axis(stage.tensor.layout, 2), stage.tensor_channels)
    if pixels.size != math.prod(shape):
        return False
    source = Decoded(
        cut.rgb, tolerance=tolerance + (0 if stage.region.cut == "box" else _WARP_LEVELS)
    )
    output = Output(pixels.reshape(shape), tuple(geometry), None)
    return compare(stage.changed("tensor", mask=False), source, output).ok


def _in_photo(answer: Tensors, cut: Cut, rgb: np.ndarray) -> Tensors:
    moved = dict(answer)
    if tensors.BOXES in answer:
        corners = cut.in_photo(answer[tensors.BOXES][:, [[0, 1], [2, 1], [2, 3], [0, 3]]])
        ends = np.hstack([corners.min(axis=1), corners.max(axis=1)])
        moved[tensors.BOXES] = ends.clip(0, rgb.shape[1::-1] * 2).astype(np.float32)
    for name in {tensors.KEYPOINTS, tensors.CORNERS} & answer.keys():
        moved[name] = answer[name].copy()
        moved[name][..., :2] = cut.in_photo(answer[name][..., :2])
    if tensors.MASK_GRID in answer:
        view = [*answer[tensors.GEOMETRY], *answer[tensors.MASK_GRID], *-cut.matrix[:2, 2]]
        moved[tensors.MASK_VIEWS] = np.tile(np.array(view, np.int32), (len(answer["boxes"]), 1))
    return moved
