"""This module builds NAME_model, the step that runs the user's network."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.graph.fragments import ROWS, TABLE
from preproc_gen.build.graph.fusing import served_network
from preproc_gen.build.graph.served_copy import FUSED_FILE, GPU_FILE, served_copy
from preproc_gen.build.graph.tensorrt import add_tensorrt
from preproc_gen.build.graph.warmup import add_network_warmup, can_receive_unwarmed_shapes
from preproc_gen.build.step import Content, Step, by_name
from preproc_gen.models.network_file import NetworkFile, is_plan, open_session, session_run
from preproc_gen.models.result_kinds.registry import decoded_outputs
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.admission import TICKET
from preproc_gen.runtime.operation import Host, Run
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network, Port

# The request's score threshold, as the first step passes it to the score prefilter.
CUT_THRESHOLD = Signature(tensors.CUT_THRESHOLD, "float32", (1,))


def placement_tensors(spec: Spec) -> Sequence[Signature]:
    """Return the tensors that tell a client where its image lies on the canvas."""
    outputs = signatures.preprocess_outputs(spec)
    return [tensor for tensor in outputs if tensor.name in (tensors.GEOMETRY, tensors.MASK)]


def outputs_for_decoder(spec: Spec, network: Network) -> dict[str, Port]:
    """Return the served outputs that the decoder reads, by their names in NAME_postprocess."""
    ports = {port.name: port for port in served_network(spec, network).outputs}
    prefiltered = {name: ports[name] for name in (TABLE, ROWS) if name in ports}
    return decoded_outputs(network) | prefiltered


def network_step(spec: Spec, network: Network, file: NetworkFile | None) -> Step:
    """Build NAME_model.

    Without `file`, the step has no weights and cannot be opened, but its tensors are complete.
    """
    served = served_network(spec, network)
    returns_raw_outputs = network.keep_outputs or not spec.decoder
    if returns_raw_outputs:
        outputs = {port.name: port for port in served.outputs}
    else:
        outputs = outputs_for_decoder(spec, network)
    config = _declare(spec, served, outputs.values())
    _add_scheduling(config, spec, served)

    input_tensors = _input_tensors(spec, served)
    is_batched = _has_batch_axis(served, outputs.values(), returns_raw_outputs)
    output_tensors = _output_tensors(spec, outputs, is_batched)

    files: dict[str, Content] = {}
    if spec.serving.warmup:
        files |= add_network_warmup(config, spec, served, input_tensors)
    if network.fuse:
        config.default_model_filename = FUSED_FILE
    rewritten = served_copy(spec, network, file).data if file else None
    if rewritten:
        config.default_model_filename = FUSED_FILE if network.fuse else GPU_FILE
        files[f"1/{config.default_model_filename}"] = rewritten
    if file:
        files |= {f"1/{name}": content for name, content in file.files.items()}
        if file.ultralytics and not network.fuse:
            # Ultralytics' own Triton client reads the class names from this parameter.
            config.parameters["metadata"].string_value = repr(file.metadata)
    if network.accelerator:
        stored_files = file.files.values() if file else ()
        chunks = (chunk for content in stored_files for chunk in content.chunks())
        add_tensorrt(config, spec, network, input_tensors, chain([rewritten or b""], chunks))

    def open_in_process(host: Host) -> Run:
        assert file
        if rewritten:
            return session_run(open_session(rewritten, folder=file.path.parent))
        return session_run(file.session)

    return Step(
        config,
        input_tensors,
        output_tensors,
        files=lambda: files,
        open=open_in_process,
        batch_size=served.batching.max_images_per_run(spec.serving.max_batch_size),
        client_outputs=[
            tensor.name for tensor in (*output_tensors.values(), *placement_tensors(spec))
        ],
        batched=is_batched,
    )


def _has_batch_axis(served: Network, outputs: Iterable[Port], returns_raw_outputs: bool) -> bool:
    """Return whether the pipeline treats the first axis of every output as the batch axis."""
    if not served.batch_axis:
        return False
    batch_length = served.batching.static_size or -1
    for port in outputs:
        if len(port.shape) < 2:
            return False
        if returns_raw_outputs and port.shape[0] != batch_length:
            return False
    return True


def _input_tensors(spec: Spec, served: Network) -> dict[str, Signature]:
    """Return the pipeline's tensor that feeds each input of the network."""
    available = by_name([*signatures.preprocess_outputs(spec), CUT_THRESHOLD])
    image = signatures.engine_outputs(spec)[0] if served.fuse else available[tensors.PIXELS]
    return {
        port.name: image if port == served.image_input else available[port.name]
        for port in served.inputs
    }


def _output_tensors(
    spec: Spec, outputs: Mapping[str, Port], is_batched: bool
) -> dict[str, Signature]:
    """Return the pipeline's tensor for each output. A name that is in use gets a prefix."""
    names_in_use = {
        tensors.CHECKED_IMAGE,
        tensors.LANE,
        TICKET,
        tensors.CUT_THRESHOLD,
        *by_name(signatures.preprocess_inputs(spec)),
        *by_name(signatures.preprocess_outputs(spec)),
    }
    output_tensors = {}
    for name, port in outputs.items():
        pipeline_name = f"model_{name}" if name in names_in_use else name
        dims = port.shape[1:] if is_batched else port.shape
        output_tensors[port.name] = Signature(pipeline_name, port.dtype, dims)
    return output_tensors


def _declare(spec: Spec, network: Network, outputs: Iterable[Port]) -> pb.ModelConfig:
    """Return a config with the network's backend, inputs and outputs."""
    batching = network.batching

    def declared(port: Port) -> Signature:
        # Triton adds a dynamic batch axis itself. A static one stays in the shape, because a model
        # that is given more images than it was exported for may silently fold them into one.
        return Signature(
            port.name, port.dtype, port.shape[1:] if batching.is_dynamic else port.shape
        )

    config = configs.declare(
        tensors.network_model(spec.stem),
        batching.max_images_per_run(spec.serving.max_batch_size) if batching.is_dynamic else 0,
        map(declared, network.inputs),
        map(declared, outputs),
    )
    config.backend = "tensorrt" if is_plan(network.path) else "onnxruntime"
    if not batching.has_axis:
        # The preprocessing makes a batch of one, and Triton's reshape removes that axis.
        image_input = config.input[network.inputs.index(network.image_input)]
        image_input.reshape.shape.extend(network.image_input.shape)
        image_input.dims.insert(0, 1)
    return config


def _add_scheduling(config: pb.ModelConfig, spec: Spec, network: Network) -> None:
    """Add the network's instances, its dynamic batching and its threads."""
    serving = spec.serving
    on_gpu = serving.device == "gpu" or is_plan(network.path)
    # On a CPU, a merged batch costs a copy and leaves the other instances idle.
    if network.batching.is_dynamic and (on_gpu or serving.dynamic_batching):
        configs.enable_dynamic_batching(config, serving.queue_delay_microseconds)
    if not on_gpu:
        configs.add_instances(config, "cpu", serving.instances)
        # The backend's waiting threads spin, on cores that the other steps need. With one thread
        # for each instance, no thread waits.
        config.parameters["intra_op_thread_count"].string_value = str(network.threads or 1)
        return
    configs.add_instances(config, "gpu", network.instances)
    if not is_plan(network.path) and can_receive_unwarmed_shapes(config, spec):
        # With "1", cuDNN chooses by its heuristic. It would otherwise time every algorithm for a
        # new shape, while the request waits.
        config.parameters["cudnn_conv_algo_search"].string_value = "1"
