"""Reading and editing the protobuf inside a model.dali, without loading DALI."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from preproc_gen.protocol.errors import InputError

# DALI ships no Python binding of its schema. These are the fields in use here, by number;
# protobuf carries the others through unchanged. A list marks a repeated field.
_SCHEMA: dict[str, dict[str, tuple[int, Any]]] = {
    "Argument": {"name": (1, "string"), "ints": (4, ["int64"]), "strings": (5, ["string"])},
    "Edge": {
        "name": (1, "string"),
        "device": (2, "string"),
        "dtype": (5, "int32"),
        "ndim": (6, "int32"),
    },
    "Operator": {
        "name": (1, "string"),
        "inputs": (2, ["Edge"]),
        "outputs": (3, ["Edge"]),
        "arguments": (4, ["Argument"]),
        "instance": (5, "string"),
    },
    "Pipeline": {
        "threads": (1, "int32"),
        "batch_size": (2, "int32"),
        "operators": (5, ["Operator"]),
        "outputs": (7, ["Edge"]),
    },
}
# DALI 2.0 put an underscore before these.
_RENAMED = ("ArithmeticGenericOp", "TensorSubscript", "SubscriptDimCheck")
# DALI's numbers for element types.
TYPE_NAMES = dict(
    enumerate(
        [
            *("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
            *("float16", "float32", "float64", "bool"),
        ]
    )
)


@dataclass(frozen=True)
class Declared:
    """What a graph says of one of its tensors; None where it says nothing."""

    name: str
    dtype: str | None
    ndim: int | None


@cache
def _pipeline_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="dali.proto", package="dali")
    kinds = descriptor_pb2.FieldDescriptorProto
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            field = message.field.add(name=name, number=number, label=kinds.LABEL_OPTIONAL)
            if isinstance(kind, list):
                field.label, kind = kinds.LABEL_REPEATED, kind[0]
            if kind in _SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".dali.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("dali.Pipeline"))


def parse(serialized: bytes) -> Any:
    try:
        pipeline = _pipeline_class().FromString(serialized)
    except DecodeError:
        pipeline = None
    if not pipeline or not pipeline.outputs:
        raise InputError("model.dali is not a serialized DALI pipeline. Generate it again.")
    return pipeline


def argument(operator: Any, name: str) -> Any:
    return next((found for found in operator.arguments if found.name == name), None)


def declared_tensors(serialized: bytes) -> tuple[list[Declared], list[Declared]]:
    """The inputs and the outputs."""
    pipeline = parse(serialized)
    inputs = []
    for operator in pipeline.operators:
        if operator.name == "ExternalSource":
            dtype, ndim, layout = (argument(operator, name) for name in ("dtype", "ndim", "layout"))
            axes = len(layout.strings[0]) if layout else 0
            rank = ndim.ints[0] if ndim else axes or None
            inputs.append(Declared(operator.instance, dtype and TYPE_NAMES[dtype.ints[0]], rank))
    outputs = [
        Declared(edge.name, TYPE_NAMES.get(edge.dtype), edge.ndim if edge.ndim >= 0 else None)
        for edge in pipeline.outputs
    ]
    return inputs, outputs


def for_dali(serialized: bytes, version: str) -> bytes:
    """The same graph, with operators under the names that this DALI knows."""
    pipeline = parse(serialized)
    prefix = "" if version.startswith("1.") else "_"
    for operator in pipeline.operators:
        if operator.name.lstrip("_") in _RENAMED:
            operator.name = prefix + operator.name.lstrip("_")
    return pipeline.SerializeToString()


def with_messages(serialized: bytes, messages: Mapping[str, str]) -> bytes:
    """Make operators fail under a sentence instead of their name, at no cost when they pass."""
    pipeline = parse(serialized)
    for operator in pipeline.operators:
        if operator.instance in messages:
            argument(operator, "_module").strings[:] = [""]
            argument(operator, "_display_name").strings[:] = [messages[operator.instance]]
    return pipeline.SerializeToString()


def uses_gpu(serialized: bytes) -> bool:
    operators = parse(serialized).operators
    return any(edge.device == "gpu" for operator in operators for edge in operator.outputs)


def cpu_twin(serialized: bytes) -> bytes:
    """The same operators and arguments, all moved to the CPU."""
    pipeline = parse(serialized)
    edges = list(pipeline.outputs)
    for operator in pipeline.operators:
        edges += [*operator.inputs, *operator.outputs]
        if device := argument(operator, "device"):
            device.strings[:] = ["cpu"]
    for edge in edges:
        edge.device = "cpu"
    return pipeline.SerializeToString()
