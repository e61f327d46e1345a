"""This module exports a checkpoint to ONNX, and checks the export against the original.

It needs the `export` extra.
"""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from tqdm import tqdm

from preproc_gen.models.hub.dynamic_sizes import WithDynamicSizes
from preproc_gen.models.hub.export_inputs import ExportInputs
from preproc_gen.models.hub.files import Checkpoint
from preproc_gen.models.hub.tasks import Task
from preproc_gen.models.hub.torch_models import load_module, quiet_libraries
from preproc_gen.models.network_file import open_session, session_run

# The lowest opset that PyTorch's exporter writes. Every supported Triton container loads it.
_OPSET = 18
# The largest error that an export may have, as a fraction of the output's largest absolute value.
_TOLERANCE = 2e-3

Batch = Mapping[str, np.ndarray]


def export(checkpoint: Checkpoint, task: Task, inputs: ExportInputs, path: Path) -> None:
    """Write the checkpoint to an ONNX file whose outputs equal the original's.

    PyTorch has two ways to capture a graph. The default runs the Python code, so a call such as
    `int(height)` freezes a size without any error. The strict way analyses the code and keeps
    that size dynamic, but it is slower and understands fewer models. The way that is more likely to
    work goes first, and the other is tried if the export fails or differs from the original.

    Raises:
        Exception: Neither way worked. This is the error of the first.
    """
    is_strict_first = task.decoder == "depth" and not inputs.is_fixed
    progress = tqdm(
        desc=f"Exporting {checkpoint.short_name} to ONNX",
        bar_format="{desc}...",
        disable=None,
        leave=False,
    )
    with progress, quiet_libraries(), _garbage_collection_paused(), torch.no_grad():
        module = load_module(checkpoint, task)
        # A model that cannot take these inputs at all fails here, with its own clear message.
        module(**_as_tensors(inputs.traced_batch()))
        errors = []
        for strict in (is_strict_first, not is_strict_first):
            try:
                _write_onnx(module, task, inputs, strict, path)
                _compare_with_original(module, task, inputs, path)
                return
            except ImportError:
                raise
            except Exception as error:  # The exporter's errors share no narrower base.
                errors.append(error)
        raise errors[0]


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Pause the cycle collector, which would scan the exporter's many objects again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _as_tensors(batch: Batch) -> dict[str, Any]:
    return {name: torch.from_numpy(values) for name, values in batch.items()}


def _dynamic_axes(inputs: ExportInputs, rank: int) -> dict[int, Any]:
    """Return the axes of an input whose length may vary. The last two are height and width."""
    if inputs.is_fixed:
        return {0: torch.export.Dim.DYNAMIC}
    sides = enumerate(inputs.canvas, start=rank - 2)
    return {axis: torch.export.Dim.DYNAMIC for axis, length in sides if length == -1}


def _write_onnx(module: Any, task: Task, inputs: ExportInputs, strict: bool, path: Path) -> None:
    """Export the module. `strict` chooses between the two ways that `export` describes."""
    batch = _as_tensors(inputs.traced_batch())
    example = tuple(batch.values())
    dynamic_axes = tuple(_dynamic_axes(inputs, tensor.ndim) for tensor in example)
    if strict:
        module = torch.export.export(module, example, dynamic_shapes=dynamic_axes, strict=True)
    elif not inputs.is_fixed:
        module = WithDynamicSizes(module).eval()
    program = torch.onnx.export(
        module,
        example,
        input_names=list(batch),
        output_names=list(task.outputs),
        dynamic_shapes=dynamic_axes,
        opset_version=_OPSET,
        dynamo=True,
        verbose=False,
    )
    # The metadata has a stack trace for every operator, with the paths of this machine.
    ClearMetadataAndDocStringPass()(program.model)
    program.save(path)


def _compare_with_original(module: Any, task: Task, inputs: ExportInputs, path: Path) -> None:
    """Compare the export with the original on inputs that were not traced."""
    model = onnx.load(path, load_external_data=False)
    rankings = [node.output[1] for node in model.graph.node if node.op_type == "TopK"]
    # A detector's first TopK chooses its queries. `_SameRanking` explains why the choice is needed.
    query_ranking = rankings[:1] if "pred_boxes" in task.outputs else []
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in query_ranking)
    run_export = session_run(open_session(model.SerializeToString(), folder=path.parent))
    for batch in inputs.checked_batches():
        actual = run_export(batch, [*task.outputs, *query_ranking])
        with _SameRanking(actual[query_ranking[0]] if query_ranking else None):
            expected = module(**_as_tensors(batch))
        for name, tensor in zip(task.outputs, expected, strict=True):
            require_close(name, actual[name], tensor.numpy())


def require_close(name: str, actual: np.ndarray, expected: np.ndarray) -> None:
    """Raise ValueError unless an output of the export matches the original model's."""
    if actual.shape != expected.shape:
        raise ValueError(
            f"the export's '{name}' has the shape {list(actual.shape)}, but the original's has "
            f"{list(expected.shape)}"
        )
    if not np.isfinite(expected).all():
        raise ValueError(f"the original model's '{name}' contains NaN or infinity")
    error = np.abs(actual - expected).max()
    # Unlike `>`, this comparison also fails an error of NaN.
    if not error <= _TOLERANCE * np.abs(expected).max():
        raise ValueError(f"the export's '{name}' differs from the original's by {error:.3g}")


class _SameRanking(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Makes the original model choose the same queries as the export did.

    RT-DETR keeps its best queries with `topk`. Where scores tie, the two runtimes may keep
    different ones and both be right. So the first `topk` returns the export's choice, after a
    check that this choice has the best scores.
    """

    def __init__(self, indices: np.ndarray | None) -> None:
        super().__init__()
        self._indices = indices

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if self._indices is None or function not in (torch.topk, torch.Tensor.topk):
            return result
        indices, self._indices = torch.from_numpy(self._indices), None
        scores = args[0].gather(-1, indices)
        require_close("query scores", scores.numpy(), result.values.numpy())
        return torch.return_types.topk((scores, indices))
