"""The model's answers: against the local file, against the spec, and on the reference's pixels."""

from pathlib import Path

import numpy as np

from preproc_gen.checks.agreement.counts import Agreement
from preproc_gen.checks.agreement.results import compare_results
from preproc_gen.checks.verify.executors import answered
from preproc_gen.checks.verify.integrity import Problem
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.uploads import ImageInput
from preproc_gen.models.feeding import network_batch, run_network
from preproc_gen.models.network_file import open_session
from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.models.result_kinds.registry import decode_outputs, kind_of
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.transport import Tensors
from preproc_gen.reference.decode import Decoded
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.runtime.refusals import Refused
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

# How far a grey level of difference may move a score.
PIXEL_TOLERANCE = 0.1
# At which a fused detector is checked, beside its own.
_OTHER_THRESHOLDS = (0.001, 0.7)
# How far two runs on the same pixels may differ, as a share of the values. The second figure is for
# a GPU or half precision, and has not been measured.
_SAME_RUN, _SAME_RUN_ROUGHLY = 1e-3, 5e-2


def same_run_tolerance(spec: Spec, served: ServedPipeline) -> float:
    assert spec.model
    connection, ports = served.connection, (*spec.model.inputs, *spec.model.outputs)
    config = connection.config(tensors.network_model(spec.stem))
    on_gpu = configs.runs_on_gpu(config) and not connection.is_local
    is_rough = on_gpu or any(port.dtype == "float16" for port in ports)
    return _SAME_RUN_ROUGHLY if is_rough else _SAME_RUN


class ResultChecker:
    def __init__(
        self, spec: Spec, network: Network, file: Path | None, served: ServedPipeline
    ) -> None:
        self._spec, self._network, self._served = spec, network, served
        self._kind = kind_of(spec)
        self._file = file
        self._session = open_session(file) if file else None
        self._model = tensors.network_model(spec.stem)
        self._tolerance = same_run_tolerance(spec, served)
        self.problems: dict[str, Problem] = {}
        self.unchecked: set[str] = set()

    def check(self, image: ImageInput, source: Decoded, prepared: Tensors) -> Agreement | None:
        """`prepared` is what the preprocessing made of the image. None without a local answer."""
        local = self._run_locally(prepared) if self._session else None
        differing = self._check_server(image, prepared, local)
        if local is None or not self._spec.decoder:
            return Agreement(0, differing) if differing else None
        lenient = {}
        if self._kind.locates:
            # A lower threshold keeps the boxes whose scores fall by the tolerance.
            threshold = self._network.score_threshold
            lenient[tensors.SCORE_THRESHOLD] = max(threshold - PIXEL_TOLERANCE, threshold / 2)
        on_reference = reference_inputs(self._spec, preprocess(self._spec, source.rgb, source.size))
        wanted = self._decoded(self._run_locally(on_reference), on_reference, lenient)
        actual = self._ask(image, lenient)
        floor = lenient.get(tensors.SCORE_THRESHOLD, 0)
        found = compare_results(self._kind.name, wanted, actual, floor, PIXEL_TOLERANCE)
        return Agreement(found.matched, max(found.unmatched, differing))

    def _check_server(self, image: ImageInput, prepared: Tensors, local: Tensors | None) -> int:
        """Step by step on the same input, where almost nothing may differ."""
        if self._network.fuse:
            return 0 if local is None else self._check_fused(image, prepared, local)
        remote = self._served.connection.infer(
            self._model, network_batch(self._network, [prepared])
        )
        if local is not None and (difference := self._difference(local, remote, prepared)):
            self._report(
                "served_model",
                f"The served model differs from {self._file}: on the same pixels, {difference}. "
                "Serve this repository, or restart the server.",
            )
        if not self._spec.decoder:
            return 0
        wanted, floor = self._decoded(remote, prepared, {}), self._network.score_threshold
        actual = self._ask(image, {})
        unmatched = compare_results(
            self._kind.name, wanted, actual, floor, self._tolerance
        ).unmatched
        if unmatched:
            self._report(
                "postprocessing",
                "The ensemble's answers are not what the spec makes of its model's outputs. Look "
                f"for edits in '{tensors.postprocess_model(self._spec.stem)}', or regenerate it.",
            )
        return unmatched

    def _check_fused(self, image: ImageInput, prepared: Tensors, local: Tensors) -> int:
        """The whole ensemble against the untouched file, since no tensor between is the same."""
        if not self._spec.decoder:
            remote = self._ask(image, {})
            alike = (
                Agreement.of(values.ravel(), remote[name].ravel(), self._tolerance)
                for name, values in local.items()
                if name in remote and self._network.batching.exact < 2
            )
            unmatched = sum(each.unmatched for each in alike)
        else:
            unmatched = 0
            for floor in (
                self._network.score_threshold,
                *(_OTHER_THRESHOLDS if self._kind.locates else ()),
            ):
                options = {tensors.SCORE_THRESHOLD: floor} if self._kind.locates else {}
                wanted, actual = self._decoded(local, prepared, options), self._ask(image, options)
                unmatched += compare_results(
                    self._kind.name, wanted, actual, floor, self._tolerance
                ).unmatched
        if unmatched:
            self._report(
                "fused",
                f"The fused network does not answer as {self._file} does. Regenerate the pipeline, "
                "or generate it without --fuse.",
            )
        return unmatched

    def _report(self, cause: str, message: str) -> None:
        self.problems.setdefault(cause, Problem(cause, message))

    def _difference(self, local: Tensors, remote: Tensors, prepared: Tensors) -> str | None:
        for name in remote:
            ours = local[name]
            if remote[name].shape != ours.shape and (ours.ndim or remote[name].size != 1):
                return f"'{name}' has another shape"
            ours, theirs = (np.nan_to_num(each.astype(np.float64)) for each in (ours, remote[name]))
            errors = np.abs(ours - theirs)
            if (wrong := errors > 1e-6 + self._tolerance * _scale(ours)).any():
                if self._only_reordered(local, remote, prepared):
                    return None
                place = np.unravel_index(np.argmax(errors * wrong), errors.shape)
                return (
                    f"'{name}'{list(map(int, place))} is {theirs[place]:.4g}, not {ours[place]:.4g}"
                )
        return None

    def _only_reordered(self, local: Tensors, remote: Tensors, prepared: Tensors) -> bool:
        """A network that picks its best rows may break near ties otherwise on another machine."""
        if not self._spec.decoder or not decoder_of(self._network).model_selects:
            return False
        everything = {tensors.SCORE_THRESHOLD: 0.0}
        ours, theirs = (self._decoded(each, prepared, everything) for each in (local, remote))
        scores, others = ours[tensors.SCORES], theirs[tensors.SCORES]
        if scores.shape != others.shape or not np.allclose(scores, others, self._tolerance, 1e-6):
            return False
        floor = float(np.median(scores)) if len(scores) else 0
        return not compare_results(self._kind.name, ours, theirs, floor, self._tolerance).unmatched

    def _ask(self, image: ImageInput, options: dict[str, float]) -> Tensors:
        return answered(self._served.outputs(options), [image])[0]

    def _run_locally(self, prepared: Tensors) -> Tensors:
        try:
            return run_network(self._session, self._network, [prepared])
        except RuntimeError as error:
            raise Refused(f"the model fails on it: {error}") from error

    def _decoded(self, outputs: Tensors, prepared: Tensors, options: dict[str, float]) -> Tensors:
        try:
            return decode_outputs(self._spec, outputs, prepared[tensors.GEOMETRY], options)
        except ValueError as error:
            raise Refused(str(error)) from error


def _scale(values: np.ndarray) -> np.ndarray:
    """The size of each value's like: its row's or its column's, whichever holds smaller ones.

    So one class's faint scores are not judged by the boxes beside them.
    """
    sizes = np.abs(values)
    scale = np.full(values.shape, sizes.max(initial=0))
    for axis in np.flatnonzero(np.array(values.shape) > 1):
        scale = np.minimum(scale, sizes.max(axis=axis, keepdims=True))
    return scale
