"""This module scores one model under many preprocessing conventions, in this process."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from tqdm import tqdm

from preproc_gen.checks.agreement.boxes import box_overlaps
from preproc_gen.checks.evaluate.coco_format import SCORE_THRESHOLD
from preproc_gen.checks.evaluate.dataset import Dataset, Photo
from preproc_gen.checks.evaluate.resampling import resample_counts
from preproc_gen.checks.evaluate.run import model_classes
from preproc_gen.checks.evaluate.scoring import BoxScorer, ClassScorer
from preproc_gen.client import Classification, Detections, Geometry
from preproc_gen.client.client import run_job
from preproc_gen.client.connection import RequestFailed
from preproc_gen.client.job import Job
from preproc_gen.client.uploads import Uploader
from preproc_gen.models.result_kinds.registry import kind_of
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import ImageError, InputError
from preproc_gen.resolve.resolution import fit_to_inputs, resolve
from preproc_gen.resolve.settings import Layer
from preproc_gen.runtime.operation import ModelFault
from preproc_gen.runtime.refusals import Refused
from preproc_gen.serving.in_process.transport import open_spec
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

# Without labels, weaker detections than this would only add noise to the consistency.
_UNLABELLED_SCORE_THRESHOLD = 0.1


class TrialRunner:
    """Runs a model with different preprocessing settings, and scores each set of settings."""

    def __init__(self, layers: Sequence[Layer], class_map: Mapping[str, str]) -> None:
        # The default letterbox is only a starting point here, so it may be guessed.
        resolved = resolve(layers, allow_guess=True)
        network = resolved.network
        if network is None or network.session is None or not resolved.spec.takes_photos:
            raise InputError(
                "--search needs an ONNX model that takes RGB photos. Give it as --model."
            )
        self._layers, self._network = layers, network
        self.spec = resolved.spec
        self.classes = model_classes(self.spec, class_map)
        self.is_detector = kind_of(self.spec).has_boxes

    def spec_with(self, settings: Mapping[str, Any]) -> Spec | None:
        """Return the model's spec with these settings, or None if the model cannot take them."""
        preset = Layer("the search", {"preset": self.spec.preset}, explicit=False)
        layers = [*self._layers, Layer("the search", settings)]
        try:
            _, spec, _ = fit_to_inputs(self._network, [preset], layers)
        except InputError:
            return None
        return spec.model_copy(update={"model": self.spec.model})

    def score(self, specs: Sequence[Spec], dataset: Dataset) -> list[np.ndarray]:
        """Return each spec's scores: first on the photos themselves, then on each resample.

        The score is mAP for a detector, and top-1 accuracy for a classifier. If the photos have no
        labels, it is the consistency between the results for each photo and for its mirror image.
        """
        is_labelled = bool(dataset.names)
        threshold = SCORE_THRESHOLD if is_labelled else _UNLABELLED_SCORE_THRESHOLD
        jobs = [self._job(spec, threshold) for spec in specs]
        scorer_class = BoxScorer if self.is_detector else ClassScorer
        scorers: list[Any] = [scorer_class(dataset) for _ in specs]
        consistencies = []
        # With two threads, one image is preprocessed while the network runs on another.
        with ThreadPoolExecutor(2) as pool:

            def predict_with_every_spec(rgb: np.ndarray) -> list[Any]:
                return list(pool.map(lambda job: self._predict(job, rgb), jobs))

            # Photos are the outer loop, so that each is decoded once and only one is in memory.
            for index, photo in enumerate(tqdm(dataset.photos, unit="photo", disable=None)):
                rgb = self._decode(index, photo)
                results = predict_with_every_spec(rgb)
                if is_labelled:
                    for scorer, result in zip(scorers, results, strict=True):
                        scorer.add(photo, result)
                else:
                    mirrored_results = predict_with_every_spec(rgb[:, ::-1].copy())
                    consistencies.append(list(map(_consistency, results, mirrored_results)))
        photo_count = len(dataset.photos)
        counts = resample_counts(photo_count)
        # `counts @ values` sums a value per photo over each resample.
        if not is_labelled:
            return list((counts @ consistencies).T / photo_count)
        if self.is_detector:
            return [scorer.matches["bbox"].mean_precision(counts) for scorer in scorers]
        return [counts @ np.less(scorer.ranks, 1) / photo_count for scorer in scorers]

    def _decode(self, index: int, photo: Photo) -> np.ndarray:
        uploader = Uploader(upload_limits(self.spec))
        try:
            return uploader.decode(uploader.read(photo.path))
        except Refused as reason:
            raise ImageError(index, str(photo.path), str(reason)) from reason

    def _job(self, spec: Spec, threshold: float) -> Job:
        """Return a job that runs the spec on photos that are already decoded."""
        raw_spec = spec.model_copy(update={"input": "raw", "engine": "python"})
        raw_spec = raw_spec.changed("serving", guard=False, base64=False, warmup=False)
        options = {tensors.SCORE_THRESHOLD: threshold} if self.is_detector else {}
        return open_spec(raw_spec, self._network).pipeline().job_for(kind_of(spec).name, options)

    def _predict(self, job: Job, rgb: np.ndarray) -> Any:
        """Return the model's result, or an empty one if its outputs cannot be decoded.

        A wrong scaling can make a network overflow. That convention then scores nothing.
        """
        try:
            (result,) = run_job(job, [rgb])
        except RequestFailed as error:
            if not _is_caused_by(error, ModelFault):
                raise InputError(f"The model fails on a photo: {error}") from error
            return self._empty_result(rgb)
        return self._empty_result(rgb) if isinstance(result, ImageError) else result

    def _empty_result(self, rgb: np.ndarray) -> Classification | Detections:
        empty = np.zeros(0)
        if not self.is_detector:
            return Classification(empty, empty, [])
        height, width = rgb.shape[:2]
        geometry = Geometry(height, width, height, width, 0, 0, height, width, (1, 1))
        return Detections(np.zeros((0, 4)), empty, empty, [], geometry)


def _is_caused_by(error: BaseException | None, cause_type: type[Exception]) -> bool:
    """Return whether an error, or any error in its chain of causes, has this type."""
    while error is not None and not isinstance(error, cause_type):
        error = error.__cause__
    return error is not None


def _consistency(result: Any, mirrored: Any) -> float:
    """Return a result's confidence, weighted by how much of it the mirrored photo repeats."""
    same_class = result.classes[:, None] == mirrored.classes
    if not isinstance(result, Detections):
        return float((same_class * np.outer(result.scores, mirrored.scores)).sum())
    width = result.geometry.source_width
    x1, y1, x2, y2 = mirrored.boxes.T
    unmirrored_boxes = np.stack([width - x2, y1, width - x1, y2], axis=1)
    # Two boxes of one class agree by the lower of their scores, times their IoU.
    lower_scores = np.minimum.outer(result.scores, mirrored.scores)
    agreement = lower_scores * same_class * box_overlaps(result.boxes, unmirrored_boxes)
    agreed_score = agreement.max(axis=1, initial=0).sum() + agreement.max(axis=0, initial=0).sum()
    total_score = max(result.scores.sum() + mirrored.scores.sum(), 1e-9)
    # Both sums cover the photo and its mirror image, so one photo's share is half.
    confidence = agreed_score / 2
    return float(confidence * agreed_score / total_score)
