"""This module reads and edits the protobuf in a model.dali, without importing DALI."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from preproc_gen.protocol.errors import InputError

# DALI has no Python binding for its schema, so these are the fields that we need, each with its
# number and type. A list marks a repeated field. Protobuf keeps all other fields unchanged.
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
# DALI 2.0 put an underscore before the names of these operators.
_RENAMED = ("ArithmeticGenericOp", "TensorSubscript", "SubscriptDimCheck")
# DALI's numbers for element types.
TYPE_NAMES = {
    0: "uint8",
    1: "uint16",
    2: "uint32",
    3: "uint64",
    4: "int8",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "float16",
    9: "float32",
    10: "float64",
    11: "bool",
}


@dataclass(frozen=True)
class Declared:
    """Holds what a graph declares about an input or output. An undeclared value is None."""

    name: str
    dtype: str | None
    ndim: int | None


@cache
def _pipeline_class() -> Any:
    """Return a protobuf message class for a pipeline, built from _SCHEMA."""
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
    """Return the pipeline message in a model.dali. Raise InputError if it holds none."""
    try:
        pipeline = _pipeline_class().FromString(serialized)
    except DecodeError:
        pipeline = None
    if not pipeline or not pipeline.outputs:
        raise InputError("model.dali is not a serialized DALI pipeline. Generate it again.")
    return pipeline


def argument(operator: Any, name: str) -> Any:
    """Return the operator's argument of this name, or None."""
    return next((entry for entry in operator.arguments if entry.name == name), None)


def declared_tensors(serialized: bytes) -> tuple[list[Declared], list[Declared]]:
    """Return the graph's inputs and its outputs."""
    pipeline = parse(serialized)
    inputs = []
    for operator in pipeline.operators:
        if operator.name == "ExternalSource":
            dtype, ndim, layout = (argument(operator, name) for name in ("dtype", "ndim", "layout"))
            type_name = TYPE_NAMES[dtype.ints[0]] if dtype else None
            rank = None
            if ndim:
                rank = ndim.ints[0]
            elif layout and layout.strings[0]:
                # A layout, such as HWC, has one letter for each axis.
                rank = len(layout.strings[0])
            inputs.append(Declared(operator.instance, type_name, rank))
    outputs = [
        Declared(edge.name, TYPE_NAMES.get(edge.dtype), edge.ndim if edge.ndim >= 0 else None)
        for edge in pipeline.outputs
    ]
    return inputs, outputs


def for_dali(serialized: bytes, version: str) -> bytes:
    """Return the graph with the operator names that this version of DALI knows."""
    pipeline = parse(serialized)
    prefix = "" if version.startswith("1.") else "_"
    for operator in pipeline.operators:
        if operator.name.lstrip("_") in _RENAMED:
            operator.name = prefix + operator.name.lstrip("_")
    return pipeline.SerializeToString()


def with_messages(serialized: bytes, messages: Mapping[str, str]) -> bytes:
    """Return the graph with an error message for each of these operators, by instance name.

    DALI's errors quote an operator's display name, so the message is stored as that name.
    """
    pipeline = parse(serialized)
    for operator in pipeline.operators:
        if operator.instance in messages:
            argument(operator, "_module").strings[:] = [""]
            argument(operator, "_display_name").strings[:] = [messages[operator.instance]]
    return pipeline.SerializeToString()


def uses_gpu(serialized: bytes) -> bool:
    """Return whether any operator of the graph has an output on the GPU."""
    operators = parse(serialized).operators
    return any(edge.device == "gpu" for operator in operators for edge in operator.outputs)


def cpu_twin(serialized: bytes) -> bytes:
    """Return the graph with the same operators and arguments, all moved to the CPU."""
    pipeline = parse(serialized)
    edges = list(pipeline.outputs)
    for operator in pipeline.operators:
        edges += [*operator.inputs, *operator.outputs]
        if device := argument(operator, "device"):
            device.strings[:] = ["cpu"]
    for edge in edges:
        edge.device = "cpu"
    return pipeline.SerializeToString()
