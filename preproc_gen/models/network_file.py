"""This module reads the tensors and the metadata of an ONNX file or a TensorRT plan."""

import ast
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.runtime.operation import Run, Tensors
from preproc_gen.spec import targets
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import ElementType, Port

# This is what an exporter wrote into the file. Its values are Python literals.
Metadata = Mapping[str, Any]

PLAN_SUFFIXES = (".plan", ".engine", ".trt")
# These operators do not change what a tensor's values mean.
_REARRANGING = (
    *("Identity", "Cast", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Gather", "Dropout"),
    *("Transpose", "Resize", "QuantizeLinear", "DequantizeLinear"),
)
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
# These are the types that ONNX Runtime and NumPy name differently.
_ORT_TYPES = {"float": "float32", "double": "float64"}
# In a serialised ONNX model, this byte starts the field `ir_version`. The value follows it.
_IR_VERSION_FIELD_TAG = 0x08


@dataclass(frozen=True)
class FileTail:
    """Stands for a file's bytes from `start` on, so they can be copied without loading them."""

    path: Path
    start: int = 0
    # These bytes are added after the file's last byte.
    ending: bytes = b""

    def chunks(self) -> Iterator[bytes]:
        """Yield the bytes a megabyte at a time, and then `ending`."""
        with self.path.open("rb") as file:
            file.seek(self.start)
            while chunk := file.read(1 << 20):
                yield chunk
        yield self.ending


@dataclass(frozen=True)
class NetworkFile:
    """Holds what was read from a network's file."""

    path: Path
    # The files that go into the version folder of the Triton model, by their names there.
    files: dict[str, FileTail]
    metadata: dict[str, Any]
    # The next six fields are empty for a plan, which cannot be read without a GPU.
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
    # The type of every operator in the graph, such as "Conv".
    operators: list[str] = field(default_factory=list)
    # The operator that computes each output, not counting reshaping, rounding and constants.
    producers: dict[str, str] = field(default_factory=dict)
    # The inputs that each output is computed from.
    inputs_by_output: dict[str, set[str]] = field(default_factory=dict)
    # An ONNX Runtime session on the CPU.
    session: Any = None
    # The networks of the pipeline's later stages.
    later: tuple["NetworkFile", ...] = ()
    # A cache of this network's rewritten copies, such as the fused one, by their settings.
    served_copies: dict[str, object] = field(default_factory=dict)

    @property
    def ultralytics(self) -> dict[str, Any]:
        """Return the metadata if Ultralytics wrote it, and otherwise an empty dict."""
        return self.metadata if {"task", "imgsz"} <= self.metadata.keys() else {}


def is_plan(path: str | Path) -> bool:
    """Return whether a path has the extension of a TensorRT plan."""
    return Path(path).suffix.lower() in PLAN_SUFFIXES


def read_network(path: Path) -> NetworkFile:
    """Read an ONNX file or a TensorRT plan. Raises InputError if it is neither."""
    try:
        return _read_plan(path) if is_plan(path) else _read_onnx(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _read_plan(path: Path) -> NetworkFile:
    """Read a plan. Ultralytics puts JSON metadata in front of it, which Triton cannot load."""
    with path.open("rb") as file:
        # If there is metadata, the first four bytes give its length.
        length = int.from_bytes(file.read(4), "little")
        prefix = file.read(length) if length < path.stat().st_size else b""
    try:
        metadata, start = dict(json.loads(prefix)), 4 + length
    except (ValueError, TypeError):
        metadata, start = {}, 0
    if start >= path.stat().st_size:
        raise InputError(f"{path} holds no TensorRT plan. Export it again.")
    return NetworkFile(path, {"model.plan": FileTail(path, start)}, metadata)


def _read_onnx(path: Path) -> NetworkFile:
    """Read an ONNX file, and open a session on it."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise InputError(
            f"{path} is not an ONNX model. Export the model to ONNX, or give a TensorRT plan "
            f"({', '.join(PLAN_SUFFIXES)})."
        )
    files = {"model.onnx": FileTail(path)}
    files |= {
        Path(location).as_posix(): _external_file(path, location)
        for location in sorted(_external_locations_in(model))
    }
    # Triton compares a config with the shapes that ONNX Runtime infers, not those in the file.
    session = open_session(path)
    return NetworkFile(
        path,
        files,
        {entry.key: _literal(entry.value) for entry in model.metadata_props},
        tuple(read_port(path, tensor) for tensor in session.get_inputs()),
        tuple(read_port(path, tensor) for tensor in session.get_outputs()),
        [node.op_type for node in model.graph.node],
        _producers(model.graph),
        _inputs_by_output(model.graph),
        session,
    )


def _external_locations_in(model: Any) -> set[str]:
    """Return the names of the files in which a loaded ONNX model keeps its weights."""
    from onnx.external_data_helper import _get_all_tensors

    entries = (entry for tensor in _get_all_tensors(model) for entry in tensor.external_data)
    return {entry.value for entry in entries if entry.key == "location"}


def external_locations(path: Path) -> set[str]:
    """Return the names of the files in which an ONNX model keeps its weights."""
    import onnx

    return _external_locations_in(onnx.load(path, format="protobuf", load_external_data=False))


def onnx_versions(path: Path) -> tuple[int, int]:
    """Return a model's IR version and opset, or zeros if the file is not a model."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        return 0, 0
    standard = [opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
    return model.ir_version, max(standard, default=0)


def container_problem(path: Path, tag: str) -> str | None:
    """Return why the Triton container of this tag cannot load an ONNX file, or None if it can."""
    ir_version, opset = onnx_versions(path)
    runtime = targets.onnx_runtime(tag)
    if ir_version <= runtime.ir_version and opset <= runtime.opset:
        return None
    return (
        f"{path} has IR version {ir_version} and opset {opset}, and the onnxruntime "
        f"{runtime.version} of Triton {tag} loads up to {runtime.ir_version} and {runtime.opset}"
    )


def for_container(file: NetworkFile, tag: str) -> tuple[NetworkFile, list[str]]:
    """Return the file with an IR version that the Triton container can load, and notes.

    Raises InputError if the file's opset is too new for the container.
    """
    if is_plan(file.path) or not targets.is_known(tag):
        return file, []
    problem = container_problem(file.path, tag)
    if not problem:
        return file, []
    runtime = targets.onnx_runtime(tag)
    _, opset = onnx_versions(file.path)
    if opset > runtime.opset:
        raise InputError(f"{problem}. Export it with opset {runtime.opset} or lower.")
    # Lowering the IR version is safe, because later versions add only types that no operator of
    # this opset takes. In protobuf the last value of a field wins, so two more bytes set it.
    copy = FileTail(file.path, ending=bytes([_IR_VERSION_FIELD_TAG, runtime.ir_version]))
    note = f"{problem}. Its opset needs no more than IR version {runtime.ir_version}, "
    note += "so Triton gets a copy with that version."
    return replace(file, files=file.files | {"model.onnx": copy}), [note]


def _producers(graph: Any) -> dict[str, str]:
    """Return the operator that computes each output, not counting rearranging and constants."""
    nodes = {name: node for node in graph.node for name in node.output}
    inputs_by_tensor = _inputs_by_tensor(graph)
    inputs = {tensor.name for tensor in graph.input}
    # Older exporters also list the weights as inputs.
    inputs -= {tensor.name for tensor in graph.initializer}

    def depends_on_input(name: str) -> bool:
        return bool(inputs_by_tensor.get(name, set()) & inputs)

    def producer(name: str) -> str:
        while name in nodes:
            kind, operands = nodes[name].op_type, nodes[name].input
            varying = list(filter(depends_on_input, operands))
            if kind in _REARRANGING:
                name = operands[0]
            elif kind in _ARITHMETIC and len(varying) == 1:
                # Arithmetic with a constant is a temperature, a bias or a change of units.
                name = varying[0]
            else:
                return kind.removeprefix("QLinear")
        return "Constant"

    return {tensor.name: producer(tensor.name) for tensor in graph.output}


def _inputs_by_output(graph: Any) -> dict[str, set[str]]:
    """Return the graph's inputs that each output depends on."""
    inputs_by_tensor = _inputs_by_tensor(graph)
    return {tensor.name: inputs_by_tensor.get(tensor.name, set()) for tensor in graph.output}


def _inputs_by_tensor(graph: Any) -> dict[str, set[str]]:
    """Return the graph's inputs that each tensor depends on."""

    def tensors_read_by(node: Any) -> Iterator[str]:
        yield from node.input
        # The body of an If or a Loop may read any tensor around it.
        for attribute in node.attribute:
            for inner in attribute.g.node:
                yield from tensors_read_by(inner)

    inputs_by_tensor = {tensor.name: {tensor.name} for tensor in graph.input}
    for node in graph.node:
        node_inputs: set[str] = set()
        for name in tensors_read_by(node):
            # An empty name stands for an optional operand that was left out.
            if name:
                node_inputs |= inputs_by_tensor.get(name, set())
        for name in node.output:
            inputs_by_tensor[name] = node_inputs
    return inputs_by_tensor


def _external_file(model: Path, location: str) -> FileTail:
    """Return a model's file of external weights. Refuse one outside the model's folder."""
    if Path(location).is_absolute() or ".." in Path(location).parts or location == "model.onnx":
        raise InputError(
            f"{model} keeps its weights in '{location}', which cannot go into a repository. "
            "Save the model again with its data in a file beside it."
        )
    if not (model.parent / location).is_file():
        raise InputError(
            f"{model} keeps its weights in the external data file '{location}', which is "
            "missing. Put that file beside the model."
        )
    return FileTail(model.parent / location)


def open_session(
    path: Path | bytes, threads: int = 0, spins: bool = False, folder: Path | None = None
) -> Any:
    """Open an ONNX Runtime session on the CPU.

    With `threads` at 0, it uses every core. `spins` lets waiting threads spin, as in Triton's
    backend. `folder` holds the external weights of a model that is given as bytes.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Log only fatal errors.
    options.intra_op_num_threads = threads
    # Waiting threads that spin would starve the preprocessing on the same cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spins)))
    if folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder))
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        name = path if isinstance(path, Path) else "a generated step"
        raise InputError(
            f"ONNX Runtime cannot load {name}: {str(error).strip()} Export it again or, if it "
            "uses TensorRT plugins, build a plan and give that."
        ) from error


def _literal(text: str) -> Any:
    """Parse a metadata value as a Python literal, or return it as text if it is not one."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def read_port(path: Path, tensor: Any) -> Port:
    """Describe an input or an output of a session. Refuse a type that is not a plain number."""
    element = tensor.type.removeprefix("tensor(").removesuffix(")")
    dtype: Any = _ORT_TYPES.get(element, element)
    if dtype not in get_args(ElementType):
        raise InputError(
            f"{path}: '{tensor.name}' is a {tensor.type}, which is not supported. "
            "Export the model with tensors of plain numbers."
        )
    shape = tuple(length if isinstance(length, int) else -1 for length in tensor.shape)
    return Port(name=tensor.name, dtype=dtype, shape=shape)


def describe(ports: Iterable[Port]) -> str:
    """Return the names, types and shapes of tensors, for a message."""
    return ", ".join(f"'{port.name}' {port.dtype} {list(port.shape)}" for port in ports)


def stored_network(repository: Path, spec: Spec) -> Path:
    """Return the path of a repository's copy of the user's model."""
    name = "model.plan" if spec.model and is_plan(spec.model.path) else "model.onnx"
    return repository / tensors.network_model(spec.stem) / "1" / name


def session_run(session: Any) -> Run:
    """Return a function that runs a session, and raises RuntimeError if that fails."""

    def run(inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
        try:
            return dict(zip(wanted, session.run(list(wanted), dict(inputs)), strict=True))
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise RuntimeError(str(error).strip()) from error

    return run
