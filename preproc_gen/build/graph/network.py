"""The step that runs the user's network."""

from collections.abc import Iterable, Sequence
from functools import cache

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.graph.fragments import ROWS, TABLE
from preproc_gen.build.graph.fusing import FUSED_FILE, fused_file, served_network
from preproc_gen.build.graph.warmup import add_network_warmup, meets_unwarmed_shapes
from preproc_gen.build.step import Content, Step, by_name
from preproc_gen.models.network_file import NetworkFile, is_plan, open_session, session_run
from preproc_gen.models.result_kinds.registry import decoded_outputs
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.operation import Host, Run
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network, Port

CUT_THRESHOLD = Signature(tensors.CUT_THRESHOLD, "float32", (1,))


def placement(spec: Spec) -> Sequence[Signature]:
    """What tells a client where its image lay."""
    outputs = signatures.preprocess_outputs(spec)
    return [tensor for tensor in outputs if tensor.name in (tensors.GEOMETRY, tensors.MASK)]


def read_outputs(spec: Spec, network: Network) -> dict[str, Port]:
    """The served network's outputs that its decoder reads, by their names in NAME_postprocess."""
    ports = {port.name: port for port in served_network(spec, network).outputs}
    cut = {name: ports[name] for name in (TABLE, ROWS) if name in ports}
    return decoded_outputs(network) | cut


def _config(spec: Spec, network: Network, outputs: Iterable[Port]) -> pb.ModelConfig:
    # A static batch axis stays part of the shape: relabelled, a model may fold a batch into one.
    batching, serving = network.batching, spec.serving
    start = 1 if batching.merges else 0
    config = configs.declare(
        tensors.network_model(spec.stem),
        batching.most(serving.max_batch_size) if batching.merges else 0,
        *(
            [Signature(port.name, port.dtype, port.shape[start:]) for port in ports]
            for ports in (network.inputs, outputs)
        ),
    )
    if not batching.has_axis:
        # The preprocessing's batch of one loses its axis.
        entry = config.input[network.inputs.index(network.image_input)]
        entry.reshape.shape.extend(network.image_input.shape)
        entry.dims.insert(0, 1)
    # On a CPU, a merged batch costs a copy and leaves the other instances idle.
    if batching.merges and (
        serving.device == "gpu" or serving.dynamic_batching or is_plan(network.path)
    ):
        configs.merge_requests(config, serving.queue_delay_microseconds)
    config.backend = "tensorrt" if is_plan(network.path) else "onnxruntime"
    if is_plan(network.path) or serving.device == "gpu":
        configs.add_instances(config, "gpu", 1)
    else:
        # The backend's idle threads spin, on the cores that the other steps need. One never idles.
        configs.add_instances(config, "cpu", serving.instances)
        config.parameters["intra_op_thread_count"].string_value = str(network.threads or 1)
    if (
        serving.device == "gpu"
        and not is_plan(network.path)
        and meets_unwarmed_shapes(config, spec)
    ):
        # cuDNN's heuristic, in place of timing every algorithm while a request waits.
        config.parameters["cudnn_conv_algo_search"].string_value = "1"
    if network.fuse:
        config.default_model_filename = FUSED_FILE
    return config


def network_step(spec: Spec, own: Network, file: NetworkFile | None) -> Step:
    network, is_offered = served_network(spec, own), own.keep_outputs or not spec.decoder
    outputs = (
        {port.name: port for port in network.outputs} if is_offered else read_outputs(spec, own)
    )
    config = _config(spec, network, outputs.values())
    if file and file.ultralytics and not own.fuse:
        # Ultralytics' own client reads its class names from here.
        config.parameters["metadata"].string_value = repr(file.metadata)
    prepared = by_name([*signatures.preprocess_outputs(spec), CUT_THRESHOLD])
    image = (signatures.engine_outputs if own.fuse else signatures.preprocess_outputs)(spec)[0]
    input_tensors = {
        port.name: image if port == network.image_input else prepared[port.name]
        for port in network.inputs
    }
    warmup = add_network_warmup(config, spec, network, input_tensors) if spec.serving.warmup else {}
    first_axis = network.batching.exact or -1
    batched = network.batch_axis and all(
        len(port.shape) > 1 and (port.shape[0] == first_axis or not is_offered)
        for port in outputs.values()
    )
    taken = {
        tensors.CHECKED_IMAGE,
        tensors.LANE,
        *prepared,
        *by_name(signatures.preprocess_inputs(spec)),
    }
    output_tensors = {
        port.name: Signature(
            f"model_{name}" if name in taken else name,
            port.dtype,
            port.shape[1:] if batched else port.shape,
        )
        for name, port in outputs.items()
    }

    @cache
    def files() -> dict[str, Content]:
        assert file
        fused = {f"1/{FUSED_FILE}": fused_file(spec, own, file)} if own.fuse else {}
        return {**{f"1/{name}": data for name, data in file.files.items()}, **fused, **warmup}

    def start(host: Host) -> Run:
        assert file
        if not own.fuse:
            return session_run(file.session)
        return session_run(open_session(fused_file(spec, own, file), folder=file.path.parent))

    client_outputs = [tensor.name for tensor in (*output_tensors.values(), *placement(spec))]
    most = network.batching.most(spec.serving.max_batch_size)
    return Step(config, input_tensors, output_tensors, files, start, most, client_outputs, batched)
