"""This module fits a spec to a TensorRT plan, whose limits cannot be read without a GPU."""

from preproc_gen.models.network_file import NetworkFile
from preproc_gen.protocol.errors import InputError, WarningNote
from preproc_gen.resolve.settings import Settings
from preproc_gen.spec.model import Spec


def fit_plan(settings: Settings, spec: Spec, file: NetworkFile) -> tuple[Spec, list[str]]:
    """Return the spec with a batch size that Triton can load the plan with, and notes."""
    assert spec.model
    name = file.path.name
    tag = spec.serving.triton
    metadata = file.ultralytics
    notes = [
        f"A plan loads only under the TensorRT version that built it. For Triton {tag}, build "
        f"{name} in nvcr.io/nvidia/tensorrt:{tag}-py3, on the kind of GPU that will serve it."
    ]
    image = spec.model.image_input
    if metadata and image.dtype == "float16":
        notes.append(
            WarningNote(
                f"model.inputs gives '{image.name}' as float16, but Ultralytics' half-precision "
                "engines usually take float32, and Triton would then not load this one. "
                "`trtexec --loadEngine` prints the type."
            )
        )
    if spec.model.batching.static_size:
        return spec, notes

    # Triton refuses a max_batch_size that is larger than the plan's profile allows.
    largest_batch = int(metadata["batch"]) if "batch" in metadata else spec.model.max_images
    if settings.is_explicit("serving.max_batch_size"):
        if largest_batch and spec.serving.max_batch_size > largest_batch:
            raise InputError(
                f"{settings.describe('serving.max_batch_size')}: {name} was built for batches of "
                f"up to {largest_batch}, and Triton would not load it. Lower the setting, or build "
                "the plan again."
            )
        return spec, notes
    if not largest_batch:
        notes.append(
            "The plan's largest batch is not known, so it gets one image at a time. Give the "
            "largest batch of its profile with --set serving.max_batch_size=N."
        )
    batch_size = min(largest_batch or 1, spec.serving.max_batch_size)
    return spec.changed("serving", max_batch_size=batch_size), notes
