"""This module builds the contract: JSON in an ensemble's config that says how to call it."""

from collections.abc import Sequence
from dataclasses import replace

from preproc_gen.build.graph.ensemble import batch_size_of
from preproc_gen.build.graph.stages import called_steps
from preproc_gen.build.step import Step
from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.models.result_kinds.registry import kind_of, pipeline_result_kind
from preproc_gen.models.stage_sources import sources_of
from preproc_gen.protocol import tensors
from preproc_gen.protocol.contract import Contract, Fit, LaterStage, Option
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec


def contract_of(spec: Spec, steps: Sequence[Step], fingerprint: str = "") -> Contract:
    """Return the contract of the ensemble that runs these steps."""
    kind, network, resize = kind_of(spec), spec.model, spec.resize
    options = {}
    if "fill" in spec.per_request:
        options[tensors.FILL] = Option.fill(
            spec.fill, "float32" if spec.pad.after_normalize else spec.input_dtype
        )
    if "size" in spec.per_request:
        options[tensors.SIZE] = Option.size(resize.height, resize.width, spec.limits.request_size)
    result_names = None
    if network and spec.decoder:
        options |= kind.options(network, decoder_of(network))
        result_names = [*(tensor.name for tensor in kind.outputs(network)), tensors.GEOMETRY]
    needs_full_batch = bool(network and network.batching.static_size)
    batch_size = batch_size_of(steps)
    if kind.has_large_results and not needs_full_batch:
        # A result as large as the photo, such as a depth map, would be padded to the largest one
        # in its request. So each image is sent alone.
        batch_size = 1
    fit = None
    if resize.mode == "not_larger" and spec.has_pictures:
        fit = Fit(resize.height, resize.width, resize.upscale)
    contract = Contract(
        name=spec.name,
        fingerprint=fingerprint,
        input=spec.input,
        limits=upload_limits(spec),
        options=options,
        batch_size=batch_size,
        exact_batch=needs_full_batch,
        batched_outputs=steps[-1].batched,
        merges_requests=bool(spec.serving.dynamic_batching),
        layout=spec.tensor.layout,
        fit=fit,
        result=kind.name,
        input_dtype=spec.input_dtype,
        channels=spec.source_channels,
        tensor_channels=spec.tensor_channels,
        frames=spec.clip.frames,
        release=spec.version,
        labels=network.labels if network and kind.name in ("boxes", "segments") else None,
        answer=result_names,
    )
    return _with_stages(contract, spec, steps[-1]) if spec.is_staged else contract


def _with_stages(contract: Contract, spec: Spec, step: Step) -> Contract:
    """Adapt a contract to a pipeline with tiles or later stages, all of which `step` runs."""
    later_stages = []
    for stage in spec.then:
        kind = kind_of(stage)
        labels = stage.model.labels if stage.model and kind.has_boxes else None
        detector, _classifier = sources_of(spec, stage)
        later_stages.append(LaterStage(stage.name, kind.name, labels, detector))
    return replace(
        contract,
        # The step takes a request's images one after another, and fills a static batch itself.
        batch_size=1,
        exact_batch=False,
        merges_requests=False,
        result=pipeline_result_kind(spec).name,
        answer=[name for name in step.client_outputs if name != tensors.MASK],
        stages=[] if spec.reads_text else later_stages,
        calls=[called.config.name for called in called_steps(spec)],
    )
