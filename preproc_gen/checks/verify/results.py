"""This module checks a model's results for one image, in three steps.

1. The served network must equal the user's file, given the same pixels.
2. The pipeline's result must be what the spec's decoder makes of the network's outputs.
3. That result must agree with the one for the reference's pixels.

The first two steps allow almost no difference. The third allows for the effect of pixels that
differ from the reference's by a grey level.
"""

from pathlib import Path

import numpy as np

from preproc_gen.build.graph.fragments import TABLE
from preproc_gen.build.graph.fusing import fusion_of, served_network
from preproc_gen.checks.agreement.counts import Agreement
from preproc_gen.checks.agreement.results import compare_results
from preproc_gen.checks.verify.executors import run_to_end
from preproc_gen.checks.verify.integrity import Problem
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.uploads import ImageInput
from preproc_gen.models.feeding import network_batch, run_network
from preproc_gen.models.network_file import open_session
from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.models.result_kinds.registry import decode_outputs, decoded_outputs, kind_of
from preproc_gen.models.similar_outputs import absolute_errors, finite_magnitudes
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.transport import Tensors
from preproc_gen.reference.decode import Decoded
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.runtime.refusals import Refused
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

# How far a difference of one grey level in the pixels may move a score.
PIXEL_TOLERANCE = 0.1
# The prefilter of a fused detector depends on the threshold, so these are checked as well.
_OTHER_THRESHOLDS = (0.001, 0.7)
# How far two runs on the same pixels may differ, relative to the values. The second figure is for
# a GPU or for float16, and has not been measured.
_SAME_RUN_TOLERANCE, _LOW_PRECISION_TOLERANCE = 1e-3, 5e-2


def same_run_tolerance(spec: Spec, served: ServedPipeline) -> float:
    """Return how far the served network may differ from a local run on the same pixels."""
    assert spec.model
    connection = served.connection
    config = connection.config(tensors.network_model(spec.stem))
    on_gpu = configs.runs_on_gpu(config) and not connection.is_local
    is_float16 = any(port.dtype == "float16" for port in (*spec.model.inputs, *spec.model.outputs))
    return _LOW_PRECISION_TOLERANCE if on_gpu or is_float16 else _SAME_RUN_TOLERANCE


class ResultChecker:
    """Checks the results of a pipeline with one network, and collects its general problems.

    `file` is the user's ONNX file. Without it, as for a TensorRT plan, the served network is run on
    the reference's pixels, and only the first step is left out.
    """

    def __init__(
        self, spec: Spec, network: Network, file: Path | None, served: ServedPipeline
    ) -> None:
        self._spec, self._network, self._served = spec, network, served
        self._kind = kind_of(spec)
        self._file = file
        self._session = open_session(file) if file else None
        self._tolerance = same_run_tolerance(spec, served)
        self.problems: dict[str, Problem] = {}
        # The stages that no image has reached. A single network has none.
        self.unchecked: set[str] = set()

    def check(self, image: ImageInput, source: Decoded, prepared: Tensors) -> Agreement:
        """Check one image. `prepared` is what the pipeline's preprocessing made of it."""
        local_outputs = self._run_file(prepared) if self._session else None
        if not self._network.fuse:
            differing = self._check_steps(image, prepared, local_outputs)
        elif local_outputs is not None:
            differing = self._check_fused(image, prepared, local_outputs)
        else:
            differing = 0
        agreement = self._compare_with_reference(image, source)
        return Agreement(agreement.matched, max(agreement.unmatched, differing))

    def _compare_with_reference(self, image: ImageInput, source: Decoded) -> Agreement:
        """Compare the pipeline's result with the network's result for the reference's pixels."""
        inputs = reference_inputs(self._spec, preprocess(self._spec, source.rgb, source.size))
        if self._session:
            outputs = self._run_file(inputs)
        else:
            outputs = self._run_served_network(inputs, source)
        if not self._spec.decoder:
            return self._compare_raw(
                outputs, self._run_pipeline(image, {}), PIXEL_TOLERANCE, any_order=True
            )
        options = {}
        if self._kind.has_boxes:
            # A lower threshold keeps the boxes whose scores fall by the tolerance.
            threshold = self._network.score_threshold
            options[tensors.SCORE_THRESHOLD] = max(threshold - PIXEL_TOLERANCE, threshold / 2)
        expected, actual = (
            self._decode(outputs, inputs, options),
            self._run_pipeline(image, options),
        )
        threshold = options.get(tensors.SCORE_THRESHOLD, 0)
        return compare_results(self._kind.name, expected, actual, threshold, PIXEL_TOLERANCE)

    def _check_steps(self, image: ImageInput, prepared: Tensors, local: Tensors | None) -> int:
        """Check the network and then the decoder. Return how many results differ."""
        remote = self._call_network(network_batch(self._network, [prepared]))
        if local is not None and (difference := self._describe_difference(local, remote, prepared)):
            self._report(
                "served_model",
                f"The served model differs from {self._file}: on the same pixels, {difference}. "
                "Serve this repository, or restart the server.",
            )
        if not self._spec.decoder:
            return 0
        differing = self._count_differing(image, remote, prepared, {})
        if differing:
            self._report(
                "postprocessing",
                "The pipeline's results are not what the spec's decoder makes of the model's "
                f"outputs. Look for edits in '{tensors.postprocess_model(self._spec.stem)}', or "
                "regenerate the pipeline.",
            )
        return differing

    def _check_fused(self, image: ImageInput, prepared: Tensors, local: Tensors) -> int:
        """Check the whole pipeline against the user's file. Return how many results differ.

        A fused network has other inputs and outputs, so its steps cannot be checked one by one.
        """
        if not self._spec.decoder:
            differing = self._compare_raw(
                local, self._run_pipeline(image, {}), self._tolerance
            ).unmatched
        else:
            differing = self._count_differing(image, local, prepared, {})
            for threshold in _OTHER_THRESHOLDS if self._kind.has_boxes else ():
                options = {tensors.SCORE_THRESHOLD: threshold}
                differing += self._count_differing(image, local, prepared, options)
        if differing:
            self._report(
                "fused",
                f"The pipeline's results differ from those of {self._file} on the same pixels. "
                "Restart the server if it is out of date, regenerate the pipeline, or generate it "
                "with --no-fuse.",
            )
        return differing

    def _count_differing(
        self, image: ImageInput, outputs: Tensors, prepared: Tensors, options: dict[str, float]
    ) -> int:
        """Compare the pipeline's result with what the decoder makes of these outputs."""
        expected, actual = (
            self._decode(outputs, prepared, options),
            self._run_pipeline(image, options),
        )
        threshold = options.get(tensors.SCORE_THRESHOLD, self._network.score_threshold)
        agreement = compare_results(self._kind.name, expected, actual, threshold, self._tolerance)
        return agreement.unmatched

    def _compare_raw(
        self, outputs: Tensors, reply: Tensors, tolerance: float, any_order: bool = False
    ) -> Agreement:
        """Compare a network's outputs with the reply of a pipeline that has no decoder."""
        matched = unmatched = 0
        for name, values in outputs.items():
            # The pipeline prefixes an output whose name it uses itself.
            actual = reply.get(f"model_{name}", reply.get(name))
            if actual is None:
                continue
            expected = values[0] if values.ndim == actual.ndim + 1 else values
            if any_order and expected.size != actual.size:
                # A list of detections may gain or lose one that scores near the threshold.
                continue
            expected, actual = expected.astype(float).ravel(), actual.astype(float).ravel()
            if any_order:
                expected, actual = np.sort(expected), np.sort(actual)
            agreement = Agreement.from_arrays(expected, actual, tolerance)
            matched, unmatched = matched + agreement.matched, unmatched + agreement.unmatched
        return Agreement(matched, unmatched)

    def _report(self, cause: str, message: str) -> None:
        self.problems.setdefault(cause, Problem(cause, message))

    def _describe_difference(
        self, local: Tensors, remote: Tensors, prepared: Tensors
    ) -> str | None:
        """Describe the largest difference between two runs, or return None if they agree."""
        for name, remote_values in remote.items():
            # Triton returns a scalar as an array of one value.
            is_scalar = local[name].ndim == 0 and remote_values.size == 1
            if remote_values.shape != local[name].shape and not is_scalar:
                shapes = f"{list(remote_values.shape)}, not {list(local[name].shape)}"
                return f"'{name}' has the shape {shapes}"
            actual = remote_values.astype(np.float64)
            expected = local[name].astype(np.float64).reshape(actual.shape)
            errors = absolute_errors(expected, actual)
            is_wrong = errors > 1e-6 + self._tolerance * _local_scale(expected)
            if is_wrong.any():
                if self._is_only_reordered(local, remote, prepared):
                    return None
                index = np.unravel_index(np.argmax(np.where(is_wrong, errors, 0)), errors.shape)
                position = list(map(int, index))
                return f"'{name}'{position} is {actual[index]:.4g}, not {expected[index]:.4g}"
        return None

    def _is_only_reordered(self, local: Tensors, remote: Tensors, prepared: Tensors) -> bool:
        """Return whether two runs differ only in the order of rows that have equal scores.

        This happens in a network that selects its best rows itself, with a TopK operator.
        """
        if not self._spec.decoder or not decoder_of(self._network).selects_own_boxes:
            return False
        keep_all = {tensors.SCORE_THRESHOLD: 0.0}
        expected = self._decode(local, prepared, keep_all)
        actual = self._decode(remote, prepared, keep_all)
        scores, actual_scores = expected[tensors.SCORES], actual[tensors.SCORES]
        if scores.shape != actual_scores.shape:
            return False
        if not np.allclose(scores, actual_scores, self._tolerance, 1e-6):
            return False
        median = float(np.median(scores)) if len(scores) else 0
        agreement = compare_results(self._kind.name, expected, actual, median, self._tolerance)
        return not agreement.unmatched

    def _run_pipeline(self, image: ImageInput, options: dict[str, float]) -> Tensors:
        """Return the whole pipeline's outputs for an image."""
        return run_to_end(self._served.outputs_job(options), [image])[0]

    def _call_network(self, inputs: Tensors) -> Tensors:
        """Return the outputs of the served NAME_model."""
        return self._served.connection.infer(tensors.network_model(self._spec.stem), inputs)

    def _run_served_network(self, inputs: Tensors, source: Decoded) -> Tensors:
        """Run NAME_model on the reference's pixels. Return its outputs by their original names."""
        spec, fusion = self._spec, fusion_of(self._spec, self._network)
        # With a threshold of 0, a fused prefilter keeps every row in its order.
        inputs = inputs | {tensors.CUT_THRESHOLD: np.zeros(1, np.float32)}
        if fusion.front:
            inputs[tensors.PIXELS] = preprocess(
                spec.as_uint8_canvas(), source.rgb, source.size
            ).pixels
        outputs = self._call_network(network_batch(served_network(spec, self._network), [inputs]))
        if fusion.back:
            outputs[decoded_outputs(self._network)[TABLE].name] = outputs[TABLE]
        return outputs

    def _run_file(self, inputs: Tensors) -> Tensors:
        """Return the outputs of the user's ONNX file, which runs in this process."""
        try:
            return run_network(self._session, self._network, [inputs])
        except RuntimeError as error:
            raise Refused(f"the model fails on it: {error}") from error

    def _decode(self, outputs: Tensors, inputs: Tensors, options: dict[str, float]) -> Tensors:
        try:
            return decode_outputs(self._spec, outputs, inputs[tensors.GEOMETRY], options)
        except ValueError as error:
            raise Refused(str(error)) from error


def _local_scale(values: np.ndarray) -> np.ndarray:
    """Return, for each value, the largest magnitude in its row or column, whichever is smaller.

    A detector's table holds pixel coordinates beside scores near 0. With one scale for the whole
    table, any error in the scores would pass.
    """
    magnitudes = finite_magnitudes(values)
    scale = np.full(values.shape, magnitudes.max(initial=0))
    for axis in np.flatnonzero(np.array(values.shape) > 1):
        scale = np.minimum(scale, magnitudes.max(axis=axis, keepdims=True))
    return scale
