"""This module tells which operators of a network ONNX Runtime would run on the CPU, not the GPU.

Each such operator costs a copy to the host and a copy back, for every request.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto

# The newest opset for which the CUDA provider has kernels for all the usual operators.
BEST_OPSET = 18

# ONNX Runtime 1.24.4, which Triton 26.06 holds, has no CUDA kernel for these operators from the
# given opset on. An operator that ONNX defines as a function of others is not listed, because it
# is replaced by those. A test compares this table with the CUDA provider's own list of kernels.
_UNSUPPORTED_FROM_OPSET = {
    7: "Acos Asin Atan GlobalLpPool Hardmax LpNormalization LpPool MaxRoiPool Mean Multinomial Tan",
    9: "Acosh Asinh Atanh Cosh MaxUnpool Sinh TfIdfVectorizer",
    10: "ConvInteger QLinearConv QLinearMatMul StringNormalizer Upsample",
    11: "BitShift Det Scatter SplitToSequence Unique",
    15: "Optional OptionalGetElement OptionalHasElement",
    16: "RoiAlign",
    17: "DFT MelWeightMatrix STFT",
    18: "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Col2Im",
    19: "DeformConv Equal Pad Resize Size",
    20: "ConstantOfShape GridSample ImageDecoder ReduceMax ReduceMin RegexFullMatch StringConcat "
    "StringSplit",
    21: "Flatten Identity If Loop Scan",
    22: "ConvTranspose Cos Dropout EyeLike GRU GlobalAveragePool GlobalMaxPool LSTM MaxPool RNN "
    "InstanceNormalization RandomNormal RandomNormalLike RandomUniform RandomUniformLike Round Sin",
    23: "DequantizeLinear QuantizeLinear",
    24: "Cast Reshape Shape Squeeze TensorScatter TopK Transpose Unsqueeze",
}


def opset_of(model: "ModelProto") -> int:
    """Return the version of the standard ONNX operators that the model uses."""
    versions = [opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
    return max(versions, default=0)


def operators_without_cuda_kernel(opset: int) -> set[str]:
    """Return the standard operators that have no CUDA kernel at this opset."""
    operators: set[str] = set()
    for first_opset, names in _UNSUPPORTED_FROM_OPSET.items():
        if opset >= first_opset:
            operators.update(names.split())
    return operators


def cpu_operators(model: "ModelProto") -> list[str]:
    """Return the names of the model's operators that would fall back to the CPU."""
    return sorted(set(_operators_in(model.graph)) & operators_without_cuda_kernel(opset_of(model)))


def _operators_in(graph: "GraphProto") -> Iterator[str]:
    """Yield the standard operators of a graph, and of the bodies of its If and Loop nodes."""
    for node in graph.node:
        if node.domain in ("", "ai.onnx"):
            yield node.op_type
        for attribute in node.attribute:
            yield from _operators_in(attribute.g)
