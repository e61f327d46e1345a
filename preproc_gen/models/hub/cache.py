"""This module provides a checkpoint as an ONNX file: its published file, or a cached export."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from preproc_gen.models.hub.export_inputs import ExportInputs
from preproc_gen.models.hub.files import Checkpoint, HubCheckpoint
from preproc_gen.models.hub.tasks import Task
from preproc_gen.models.network_file import external_locations
from preproc_gen.protocol.errors import InputError, PreprocGenError, SetupError

EXPORT_EXTRA_ADVICE = (
    "Install the `export` extra. With PyTorch's default CUDA build it takes 7.4 GB, and only the "
    "CPU build is needed, so run these in preproc-gen's folder:\n"
    "  pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu\n"
    "  pip install '.[export]'"
)
# Increase this number when a change to the exporter makes earlier exports unusable.
_EXPORT_FORMAT = 2
_TOKENIZER_FILES = (
    "tokenizer_config.json",
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "spiece.model",
    "tokenizer.model",
    "sentencepiece.bpe.model",
)


def published_onnx(checkpoint: Checkpoint, task: Task) -> Path | None:
    """Return the ONNX file that comes with a checkpoint, or None if it has none."""
    # The model.onnx of a CLIP-like model needs text as well as an image.
    base_name = "vision_model.onnx" if task.has_text_encoder else "model.onnx"
    for name in (f"onnx/{base_name}", base_name):
        path = checkpoint.file(name)
        if path is None:
            continue
        if isinstance(checkpoint, HubCheckpoint):
            return _copy_out_of_hub_cache(checkpoint, name, path)
        return path
    return None


def _copy_out_of_hub_cache(checkpoint: HubCheckpoint, name: str, path: Path) -> Path:
    """Copy an ONNX file and its external weights, and return the copy's path.

    The hub's cache holds symbolic links, and ONNX Runtime follows no link to external weights.
    """
    model_copy = _cache_folder(checkpoint, checkpoint.commit) / f"{checkpoint.short_name}.onnx"
    sources = {model_copy: path}
    for location in external_locations(path):
        file_name = Path(location).name
        if weights := checkpoint.file(Path(name).with_name(file_name).as_posix()):
            sources[model_copy.with_name(file_name)] = weights
    for target, source in sources.items():
        if not target.exists():
            partial = target.with_name(f"{target.name}.{os.getpid()}")
            shutil.copyfile(source, partial)
            partial.replace(target)
    return model_copy


def exported_onnx(
    checkpoint: Checkpoint, task: Task, inputs: ExportInputs, prompts: Sequence[str] = ()
) -> Path:
    """Return the checkpoint's ONNX export, and create it unless it is in the cache.

    With prompts, the result is a zero-shot classifier. It is built on the export of the image
    encoder, so changing the prompts does not need another export.
    """
    version = checkpoint.version()
    folder = _cache_folder(checkpoint, _digest(_EXPORT_FORMAT, version, inputs))
    size = "x".join("any" if side == -1 else str(side) for side in inputs.canvas)
    path = folder / f"{checkpoint.short_name}-{size}.onnx"
    if not path.exists():
        with _creating_in_cache(path, checkpoint, version) as partial:
            # The import is inside the block, so that a missing PyTorch gets the advice too.
            from preproc_gen.models.hub.exporting import export

            _fetch_weights(checkpoint)
            export(checkpoint, task, inputs, partial)
    if not prompts:
        return path

    digest = _digest(checkpoint.version(_TOKENIZER_FILES), list(prompts))
    classifier_path = path.with_name(f"{path.stem}-prompts-{digest[:12]}.onnx")
    if not classifier_path.exists():
        with _creating_in_cache(classifier_path, checkpoint, version) as partial:
            from preproc_gen.models.hub.zero_shot import write_classifier

            _fetch_weights(checkpoint)
            _fetch_tokenizer(checkpoint)
            write_classifier(checkpoint, task, prompts, inputs, path, partial)
    return classifier_path


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _cache_folder(checkpoint: Checkpoint, key: str) -> Path:
    """Return the folder for one version of a checkpoint's ONNX files, and create it if needed."""
    from huggingface_hub import cached_assets_path

    namespace = checkpoint.name if isinstance(checkpoint, HubCheckpoint) else "local"
    try:
        return Path(cached_assets_path("preproc-gen", namespace, key))
    except OSError as error:
        raise SetupError(
            f"Cannot create the cache folder {error.filename}: {error.strerror}. "
            "Set HF_HOME to a folder that you can write to."
        ) from error


def _fetch_weights(checkpoint: Checkpoint) -> None:
    """Download the checkpoint's weights if they are on the hub. Refuse it if it has none."""
    if not checkpoint.weight_files():
        raise InputError(
            f"{checkpoint.name} has no weights to export. Expected model.safetensors or "
            "pytorch_model.bin beside its config.json. Save the whole model again."
        )


def _fetch_tokenizer(checkpoint: Checkpoint) -> None:
    """Download the checkpoint's tokenizer if it is on the hub. Refuse it if it has none."""
    present = [name for name in _TOKENIZER_FILES if checkpoint.file(name)]
    vocabularies = [name for name in present if name.endswith(".model") or name.startswith("vocab")]
    # Without a vocabulary, transformers builds an empty tokenizer and all prompts look the same.
    if not vocabularies and "tokenizer.json" not in present:
        raise InputError(
            f"{checkpoint.name} has no tokenizer, so its prompts cannot be encoded. Add one with "
            "the processor's save_pretrained, or remove --labels to serve the image encoder."
        )


@contextmanager
def _creating_in_cache(path: Path, checkpoint: Checkpoint, version: str) -> Iterator[Path]:
    """Yield a temporary path, and move what was written there into the cache on success.

    Errors of PyTorch, transformers and timm become errors that say what the user can do.
    """
    with tempfile.TemporaryDirectory(dir=path.parent) as temporary_folder:
        partial = Path(temporary_folder) / path.name
        try:
            yield partial
        except PreprocGenError:
            raise
        except ImportError as error:
            missing = error.name or _first_line(error)
            raise SetupError(
                f"Exporting {checkpoint.name} to ONNX needs a package that is missing: {missing}. "
                f"{EXPORT_EXTRA_ADVICE}"
            ) from error
        except Exception as error:  # These libraries' errors share no narrower base.
            raise InputError(
                f"Cannot export {checkpoint.name} to ONNX: {_first_line(error)}. Check its files, "
                f"or export it yourself and use --model FILE.onnx --from {checkpoint.name}."
            ) from error
        if checkpoint.version() != version:
            raise InputError(
                f"The files of {checkpoint.name} changed during the export. Wait until they are "
                "completely saved, then run the command again."
            )
        # External weights go first, so that the model's file appears only when it is complete.
        for file in Path(temporary_folder).iterdir():
            if file != partial:
                file.replace(path.with_name(file.name))
        partial.replace(path)


def _first_line(error: BaseException) -> str:
    """Return the start of the message of an error's root cause."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[0][:300].rstrip(". ")
