"""This script times `deploy` and `deploy --rollback` with a real detector on a local Triton.

It also puts a quantised copy and a float16 copy of the detector through the accuracy gate.

Usage: python benchmarks/rollback.py DATA, where DATA is the folder of the public test data.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.float16 import convert_float_to_float16

from preproc_gen.serving.server.local import LocalServer

ROUNDS = 3


def run(*arguments: object) -> tuple[subprocess.CompletedProcess, float]:
    """Run preproc-gen as a new process. Return it, and the seconds that it took."""
    command = [sys.executable, "-m", "preproc_gen", *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    return process, time.perf_counter() - start


def report(title: str, *arguments: object, is_verbose: bool = False) -> None:
    """Run preproc-gen, and print its exit status and its time."""
    process, seconds = run(*arguments)
    print(f"{title}: exit status {process.returncode} after {seconds:.1f} s", flush=True)
    if is_verbose or process.returncode:
        print(process.stdout + process.stderr, flush=True)


def main(data: Path, folder: Path) -> None:
    """Serve YOLOX-nano, deploy each copy of it, and then roll back several times."""
    original = data / "yolox_nano/yolox_nano.onnx"
    quantised, half = folder / "quantised.onnx", folder / "float16.onnx"
    quantize_dynamic(original, quantised)
    onnx.save(convert_float_to_float16(onnx.load(original), keep_io_types=True), half)
    repository = folder / "models"
    generate = ["generate", "-o", repository, "--preset=yolox", "--labels=coco", "--new-version"]
    run(*generate, "--model", original)[0].check_returncode()
    with LocalServer(repository, model_control=True) as server:
        deploy = ["deploy", repository, "--url", server.url]
        photos = ["--images", data / "coco/images", "--annotations", data / "coco/labels"]
        for model in (quantised, half):
            run(*generate, "--model", model)[0].check_returncode()
            report(f"Deploy {model.name}", *deploy, *photos, is_verbose=True)
        for round_number in range(ROUNDS):
            if round_number:
                run(*deploy, "--accept-changes")[0].check_returncode()
            report("Roll back", *deploy, "--rollback")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
