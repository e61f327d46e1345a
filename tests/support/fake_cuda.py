"""This module opens ONNX Runtime's real CUDA provider on a machine that has no GPU.

ONNX Runtime assigns each node to a device while it opens a session, and computes nothing until the
session runs. So CUDA libraries whose functions do nothing are enough to learn the assignment.

As a program, it prints JSON: `kernels` lists the provider's kernels, and `copies MODEL...` lists
the copies between host and GPU in each model.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

# Any function that is not listed here returns 0, which CUDA uses for success.
_WORKING_FUNCTIONS = {
    "cudaGetDeviceCount": "(int *n) { *n = 1; return 0; }",
    "cudaGetDevice": "(int *id) { *id = 0; return 0; }",
    "cudaMalloc": "(void **p, size_t n) { return posix_memalign(p, 256, n + 1); }",
    "cudaMallocHost": "(void **p, size_t n) { return posix_memalign(p, 256, n + 1); }",
    "cudaMemcpy": "(void *d, void *s, size_t n) { memmove(d, s, n); return 0; }",
    "cudaMemcpyAsync": "(void *d, void *s, size_t n) { memmove(d, s, n); return 0; }",
    "cudnnGetVersion": "() { return 91000; }",
}


def build_libraries(package, folder):
    """Compile a do-nothing version of each NVIDIA library that the GPU providers link to."""
    symbols = defaultdict(set)
    for provider in ("cuda", "tensorrt"):
        path = package / f"onnxruntime/capi/libonnxruntime_providers_{provider}.so"
        listing = subprocess.check_output(["objdump", "-p", "-T", path], text=True)
        libraries = re.findall(r"NEEDED +(lib(?:cu|nv)\S+)", listing)
        for library in libraries:
            version = re.escape(library)
            symbols[library] |= set(re.findall(rf"\*UND\*.*\(?{version}\)? +(\w+)", listing))
        if provider == "tensorrt":
            # TensorRT's symbols carry no version, so any one library may define them.
            unversioned = re.findall(
                r"\*UND\*.* ((?:create|get)\w*(?:Infer|Nv|Plugin)\w*)", listing
            )
            symbols[next(name for name in libraries if "nvinfer" in name)] |= set(unversioned)
    for library, names in symbols.items():
        lines = ["#include <stdlib.h>", "#include <string.h>"]
        lines += [
            f"long {name}{_WORKING_FUNCTIONS.get(name, '() { return 0; }')}" for name in names
        ]
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / library]
        command += [f"-Wl,-soname,{library}", "-Wl,--default-symver"]
        subprocess.run(command, input="\n".join(lines), text=True, check=True)


def ask(package, libraries, *arguments):
    """Run this module as a program, with the GPU build of ONNX Runtime in place of the usual."""
    environment = os.environ | {"PYTHONPATH": str(package), "LD_LIBRARY_PATH": str(libraries)}
    command = [sys.executable, __file__]
    return json.loads(subprocess.check_output([*command, *arguments], env=environment))


def _kernels():
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    return [
        [kernel.op_name, *kernel.version_range]
        for kernel in get_all_opkernel_def()
        if kernel.provider == "CUDAExecutionProvider" and not kernel.domain
    ]


def _copies(model):
    """List each copy as its direction and the operator on the CPU's side of it."""
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(Path(os.environ["LD_LIBRARY_PATH"]) / "placed.onnx")
    session = onnxruntime.InferenceSession(model, options, providers=["CUDAExecutionProvider"])
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    copies = []
    for copy in nodes:
        if copy.op_type == "MemcpyToHost":
            copies += [f"to {node.op_type}" for node in nodes if copy.output[0] in node.input]
        elif copy.op_type == "MemcpyFromHost":
            copies += [f"from {node.op_type}" for node in nodes if copy.input[0] in node.output]
    return sorted(set(copies))


if __name__ == "__main__":
    print(json.dumps(_kernels() if sys.argv[1] == "kernels" else list(map(_copies, sys.argv[2:]))))
