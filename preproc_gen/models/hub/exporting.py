"""A hub model as ONNX, checked against the original. Needs the `export` extra."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from preproc_gen.models.hub.files import HubModel
from preproc_gen.models.hub.tasks import Task
from preproc_gen.models.network_file import open_session, session_run
from preproc_gen.reference.scene import scene

# Every container that --triton names loads it.
_OPSET = 17
# Of the largest value of an output.
_TOLERANCE = 2e-3
# For sides that are open. Each is a multiple of the usual patches, 14 and 16, and of 32.
_TRACED_SIZE, _OTHER_SIZE = (448, 672), (672, 448)


class _OnlyPixels(torch.nn.Module):  # type: ignore[misc]
    """One of transformers' models, from the pixels alone to plain tensors."""

    def __init__(self, network: Any, task: Task, has_pooler: bool) -> None:
        super().__init__()
        self.network, self._task, self._has_pooler = network, task, has_pooler

    def forward(self, pixels: Any) -> tuple[Any, ...]:
        if hasattr(self.network, "get_image_features"):
            features = self.network.get_image_features(pixel_values=pixels)
            return (getattr(features, "pooler_output", features),)
        outputs = self.network(pixel_values=pixels)
        if self._task.decoder != "embedding" or "image_embeds" in outputs:
            return tuple(outputs[name] for name in self._task.outputs)
        if self._has_pooler:
            return (outputs["pooler_output"].flatten(1),)
        return (outputs["last_hidden_state"][:, 0],)


def _loaded(model: HubModel, task: Task) -> Any:
    if task.architecture is None:
        import timm

        return timm.create_model(f"hf-hub:{model.name}@{model.revision}", pretrained=True)
    import transformers

    transformers.logging.set_verbosity_error()
    if not (kind := getattr(transformers, task.architecture, None)):
        raise ValueError(f"this version of transformers has no {task.architecture}.")
    network, loading = kind.from_pretrained(
        model.name,
        revision=model.revision,
        trust_remote_code=False,
        weights_only=True,
        dtype=torch.float32,
        output_loading_info=True,
    )
    # What the file lacks is filled with random numbers.
    missing = sorted(loading["missing_keys"])
    if lacking := [name for name in missing if not name.startswith("pooler.")]:
        raise ValueError(f"its weights lack {lacking[0]}.")
    return _OnlyPixels(network, task, has_pooler=not missing)


def _pictures(count: int, canvas: tuple[int, int], where_open: tuple[int, int]) -> np.ndarray:
    height, width = (
        usual if side == -1 else side for side, usual in zip(canvas, where_open, strict=True)
    )
    batch = np.stack([scene(height, width, seed) for seed in range(count)])
    return np.ascontiguousarray(batch.transpose(0, 3, 1, 2), np.float32) / 64 - 2


def _check(network: Any, path: Path, task: Task, pixels: np.ndarray) -> None:
    """On other pictures than those it was traced with, since tracing may freeze a size."""
    exported = session_run(open_session(path))({"pixel_values": pixels}, task.outputs)
    original = network(torch.from_numpy(pixels))
    for name, tensor in zip(
        task.outputs, original if task.architecture else [original], strict=True
    ):
        ours, theirs = exported[name], tensor.numpy()
        if task.decoder == "rtdetr":
            # It ranks its queries itself, and may break a near tie the other way.
            ours, theirs = np.sort(ours, axis=1), np.sort(theirs, axis=1)
        if (
            ours.shape != theirs.shape
            or np.abs(ours - theirs).max() > _TOLERANCE * np.abs(theirs).max()
        ):
            raise ValueError(f"the export's '{name}' differs from the original's.")


def export(model: HubModel, task: Task, canvas: tuple[int, int], path: Path) -> None:
    """Raises OSError, RuntimeError or ValueError."""
    network, is_fixed = _loaded(model, task).eval(), -1 not in canvas
    # Images of different sizes go one at a time.
    axes = {0: "batch"} if is_fixed else {2: "height", 3: "width"}
    with (
        tempfile.TemporaryDirectory(dir=path.parent) as folder,
        torch.no_grad(),
        warnings.catch_warnings(),
        tqdm(desc="Exporting and checking", total=2, disable=None, leave=False) as bar,
    ):
        warnings.simplefilter("ignore")
        partial = Path(folder) / path.name
        torch.onnx.export(
            network,
            (torch.from_numpy(_pictures(2 if is_fixed else 1, canvas, _TRACED_SIZE)),),
            partial,
            input_names=["pixel_values"],
            output_names=list(task.outputs),
            dynamic_axes={
                "pixel_values": axes,
                **dict.fromkeys(task.outputs if is_fixed else (), axes),
            },
            opset_version=_OPSET,
            dynamo=False,
        )
        bar.update()
        _check(network, partial, task, _pictures(3 if is_fixed else 1, canvas, _OTHER_SIZE))
        # Any external weights first, so that the model is there only once it is whole.
        for file in sorted(Path(folder).iterdir(), key=lambda each: each == partial):
            file.replace(path.with_name(file.name))
