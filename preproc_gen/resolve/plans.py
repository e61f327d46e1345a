"""What a TensorRT plan needs, none of which can be read from it without a GPU."""

from preproc_gen.models.network_file import NetworkFile
from preproc_gen.protocol.errors import InputError, WarningNote
from preproc_gen.resolve.settings import Settings
from preproc_gen.spec.model import Spec


def fit_plan(settings: Settings, spec: Spec, file: NetworkFile) -> tuple[Spec, list[str]]:
    assert spec.model
    name, tag, exported = file.path.name, spec.serving.triton, file.ultralytics
    notes = [
        f"A plan loads only under the TensorRT that built it. For Triton {tag}, build {name} in "
        f"nvcr.io/nvidia/tensorrt:{tag}-py3, on the kind of GPU that will serve it."
    ]
    image = spec.model.image_input
    if exported and image.dtype == "float16":
        notes.append(
            WarningNote(
                f"model.inputs gives '{image.name}' as float16, but Ultralytics' "
                "half-precision engines usually take float32. `trtexec --loadEngine` prints the "
                "type."
            )
        )
    if spec.model.batching.exact:
        return spec, notes

    # Triton refuses a max_batch_size over that of the plan's profile.
    cap = int(exported["batch"]) if "batch" in exported else spec.model.max_images
    size = spec.serving.max_batch_size
    if not settings.is_explicit("serving.max_batch_size"):
        size = min(cap or 1, size)
    elif cap and size > cap:
        raise InputError(
            f"{settings.describe('serving.max_batch_size')}: {name} was built for batches of up "
            f"to {cap}, and Triton would not load it. Lower the setting, or build it again."
        )
    if not cap and not settings.is_explicit("serving.max_batch_size"):
        notes.append(
            "Its largest batch is not known, so it gets one image at a time. Give its profile's "
            "with --set serving.max_batch_size=N."
        )
    return spec.changed("serving", max_batch_size=size), notes
