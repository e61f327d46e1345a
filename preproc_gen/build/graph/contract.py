"""This module builds the contract, which tells a client how to call a pipeline's ensemble."""

from collections.abc import Sequence
from dataclasses import replace

from preproc_gen.build.graph.ensemble import batch_size_of
from preproc_gen.build.graph.stages import called_steps
from preproc_gen.build.step import Step
from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.models.result_kinds.registry import kind_of, result_of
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
    if network and spec.decoder:
        options |= kind.options(network, decoder_of(network))
    needs_full_batch = bool(network and network.batching.exact)
    result_names = None
    if network and spec.decoder:
        result_names = [*(tensor.name for tensor in kind.outputs(network)), tensors.GEOMETRY]
    fit = None
    if resize.mode == "not_larger" and spec.has_pictures:
        fit = Fit(resize.height, resize.width, resize.upscale)
    contract = Contract(
        name=spec.name,
        fingerprint=fingerprint,
        input=spec.input,
        limits=upload_limits(spec),
        options=options,
        # A result at the photo's size is padded to the largest in its request, so it goes alone.
        batch_size=1 if kind.bulky and not needs_full_batch else batch_size_of(steps),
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
    """Return the contract of a pipeline with tiles or later stages, whose only job is `step`."""
    later_stages = [
        LaterStage(
            stage.name,
            kind_of(stage).name,
            stage.model.labels if stage.model and kind_of(stage).locates else None,
            sources_of(spec, stage)[0],
        )
        for stage in spec.then
    ]
    return replace(
        contract,
        # The step takes a request's images one after another, and fills a static batch itself.
        batch_size=1,
        exact_batch=False,
        merges_requests=False,
        result=result_of(spec).name,
        answer=[name for name in step.client_outputs if name != tensors.MASK],
        stages=[] if spec.reads_text else later_stages,
        calls=[called.config.name for called in called_steps(spec)],
    )
