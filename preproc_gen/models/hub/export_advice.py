"""This module tells the user how to export weights that preproc-gen does not load itself.

A .pt or .pth file is a pickle, and loading a pickle can run any code. Such a file is therefore
never unpickled. Its library is recognised from its name, from the files beside it, and by
searching its bytes for the names of modules and tensors.
"""

import re
import shlex
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from preproc_gen.models.hub.files import CONFIG, WEIGHT_FILES, is_bare_weights
from preproc_gen.protocol.errors import InputError, listing
from preproc_gen.spec.files import parse_yaml, read_bytes

_SEARCHED_BYTES = 1 << 20
_ULTRALYTICS_NAME = r"(yolo_?v?(8|9|10|11|12|26)|yolov[35]\w*u|rtdetr-[lx])"
# torchvision's own downloads end in the start of their hash, as resnet50-0676ba61.pth does.
_TORCHVISION_NAME = r"([a-z][a-z0-9_]+)-[0-9a-f]{8}"
_TRANSFORMERS_TENSORS = rb"embeddings\.patch_embeddings\.|embedder\.embedder\.|vision_model\."


def bare_weights_error(path: Path) -> InputError:
    """Return the error for a file of PyTorch weights, with the steps that export it."""
    # Ultralytics downloads its own models by name, so its steps work without the file.
    if not path.is_file() and not re.match(_ULTRALYTICS_NAME, path.name.lower()):
        return InputError(f"Cannot read {path}: there is no such file. Check the path.")
    return InputError(
        f"{path} holds PyTorch weights, but --model needs an ONNX file, a TensorRT plan or a "
        f"checkpoint folder. {_steps_for(path)}"
    )


def folder_without_config_error(folder: Path) -> InputError:
    """Return the error for a folder that has no config.json, naming what it has instead."""
    start = f"{folder} is not a checkpoint folder from transformers or timm: it has no {CONFIG}."
    if (folder / "adapter_config.json").is_file():
        return InputError(
            f"{start} It holds a PEFT adapter. Merge the adapter into its model with "
            "merge_and_unload(), and save the result with save_pretrained."
        )
    files = sorted([*folder.glob("*"), *folder.glob("weights/*")])
    usable = [path for path in files if path.suffix == ".onnx"]
    usable += sorted(config.parent for config in folder.glob(f"*/{CONFIG}"))
    if usable:
        return InputError(f"{start} Give --model one of these instead: {listing(usable)}")
    weights = [path for path in files if is_bare_weights(path)]
    if weights:
        best = next((path for path in weights if "best" in path.name), weights[0])
        return InputError(f"{start} It holds the weights file {best}. {_steps_for(best)}")
    return InputError(
        f"{start} Save the model with save_pretrained or save_for_hf, or give an ONNX file."
    )


def _steps_for(path: Path) -> str:
    """Return the export steps for the library that saved a file, trying the surest signs first."""
    contents = _searchable_bytes(path)
    training_arguments = _training_arguments(path)
    name = path.name.lower()
    if (path.parent / CONFIG).is_file() and path.name.startswith(("model", "pytorch_model")):
        return _checkpoint_folder_steps(path)
    if b"ultralytics." in contents or "imgsz" in training_arguments:
        return _ultralytics_steps(path)
    if b"models.yolo" in contents:
        return _yolov5_steps(path)
    if re.match(_ULTRALYTICS_NAME, name):
        return _ultralytics_steps(path)
    if re.match(r"yolov5[nsmlx]", name):
        return _yolov5_steps(path)
    if b"/constants.pkl" in contents:
        return _torchscript_steps(path)
    if "crop_pct" in training_arguments or name.endswith(".pth.tar"):
        return _timm_steps(path, training_arguments)
    if torchvision_name := re.fullmatch(_TORCHVISION_NAME, path.stem):
        return _torchvision_steps(path, torchvision_name[1])
    if re.search(_TRANSFORMERS_TENSORS, contents):
        return _transformers_steps(path)
    return "\n\n".join(
        [
            "Nothing shows which library saved it, so follow the steps for yours.",
            _ultralytics_steps(path),
            _timm_steps(path, {}),
            _torchvision_steps(path, "ARCHITECTURE"),
            _transformers_steps(path),
        ]
    )


def _searchable_bytes(path: Path) -> bytes:
    """Return the part of a weights file that names its classes and tensors, as plain bytes."""
    with suppress(Exception):  # A damaged archive raises many kinds of error. It only loses hints.
        if not zipfile.is_zipfile(path):
            with path.open("rb") as file:
                return file.read(_SEARCHED_BYTES)
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            contents = "\n".join(names).encode()
            for name in names:
                if name.endswith("/data.pkl"):
                    with archive.open(name) as member:
                        return contents + member.read(_SEARCHED_BYTES)
            return contents
    return b""


def _training_arguments(path: Path) -> Mapping[str, Any]:
    """Return the args.yaml that the training scripts of timm and Ultralytics write, if any."""
    run_folder = path.parent.parent if path.parent.name == "weights" else path.parent
    arguments_path = run_folder / "args.yaml"
    with suppress(InputError):
        arguments = parse_yaml(read_bytes(arguments_path), str(arguments_path))
        if isinstance(arguments, dict):
            return arguments
    return {}


def _steps(title: str, *lines: str) -> str:
    """Return a title with indented commands or lines of code below it."""
    return "\n".join([title, *(f"    {line}" for line in lines)])


def _generate_command(model: Path, *flags: str) -> str:
    return shlex.join(["preproc-gen", "generate", "--model", str(model), *flags])


def _state_dict_expression(path: Path) -> str:
    """Return the Python expression that loads the file's tensors without running its code."""
    if path.suffix.lower() == ".safetensors":
        return f"safetensors.torch.load_file({str(path)!r})"
    return f"torch.load({str(path)!r}, map_location='cpu', weights_only=True)"


def _imports(path: Path, library: str) -> str:
    reader = "safetensors.torch, " if path.suffix.lower() == ".safetensors" else ""
    return f"import {reader}torch, {library}"


def _checkpoint_folder_steps(path: Path) -> str:
    is_shard = re.fullmatch(r"(pytorch_)?model-\d+-of-\d+\.\w+", path.name)
    if path.name in WEIGHT_FILES or is_shard:
        return _steps("It is part of such a folder, so run:", _generate_command(path.parent))
    return _transformers_steps(path)


def _ultralytics_steps(path: Path) -> str:
    return _steps(
        "For Ultralytics, run:",
        shlex.join(["yolo", "export", f"model={path}", "format=onnx"]),
        _generate_command(path.with_suffix(".onnx")),
    )


def _yolov5_steps(path: Path) -> str:
    return _steps(
        "For YOLOv5, run this with the export.py of the repository that trained it:",
        shlex.join(["python", "export.py", "--weights", str(path), "--include", "onnx"]),
        _generate_command(path.with_suffix(".onnx"), "--preset", "ultralytics"),
    )


def _timm_steps(path: Path, training_arguments: Mapping[str, Any]) -> str:
    architecture = str(training_arguments.get("model") or "ARCHITECTURE")
    options = [repr(architecture), f"checkpoint_path={str(path)!r}"]
    class_count = str(training_arguments.get("num_classes"))
    if class_count.isdecimal():
        options.append(f"num_classes={class_count}")
    elif not training_arguments:
        options.append("num_classes=CLASS_COUNT")
    if preprocessing := _timm_preprocessing(training_arguments):
        options.append(f"pretrained_cfg_overlay={preprocessing!r}")
    folder = path.with_name("checkpoint")
    python_steps = _steps(
        "For timm, run this in Python:",
        "import timm",
        "from timm.models._hub import save_for_hf",
        f"model = timm.create_model({', '.join(options)})",
        f"save_for_hf(model, {str(folder)!r}, safe_serialization=True)",
    )
    return python_steps + "\n" + _steps("Then run:", _generate_command(folder))


def _timm_preprocessing(training_arguments: Mapping[str, Any]) -> dict[str, object]:
    """Return the preprocessing settings that timm's training script was told to change."""
    settings: dict[str, object] = {}
    with suppress(TypeError, ValueError):
        if side := training_arguments.get("img_size"):
            settings["input_size"] = (3, int(side), int(side))
        if input_size := training_arguments.get("input_size"):
            settings["input_size"] = tuple(map(int, input_size))
        for key in ("mean", "std"):
            if values := training_arguments.get(key):
                settings[key] = tuple(map(float, values * 3 if len(values) == 1 else values))
        if crop_fraction := training_arguments.get("crop_pct"):
            settings["crop_pct"] = float(crop_fraction)
        if interpolation := training_arguments.get("interpolation"):
            settings["interpolation"] = str(interpolation)
    return settings


def _onnx_export_steps(path: Path, title: str, loading_lines: list[str], options: str) -> str:
    """Return the steps that load a PyTorch model, export it to ONNX and run `generate`."""
    onnx_path = path.with_suffix(".onnx")
    python_steps = _steps(
        title,
        *loading_lines,
        "example = torch.zeros(2, 3, 224, 224)  # The size that it was trained at.",
        f"torch.onnx.export(model.eval(), (example,), {str(onnx_path)!r}, {options})",
    )
    command = _generate_command(onnx_path, "--from", "train.py:transform")
    return python_steps + "\n" + _steps("Then name your evaluation transform:", command)


def _torchvision_steps(path: Path, architecture: str) -> str:
    class_count = ", num_classes=CLASS_COUNT" if architecture == "ARCHITECTURE" else ""
    lines = [
        _imports(path, "torchvision"),
        f"model = torchvision.models.get_model({architecture!r}{class_count})",
        f"model.load_state_dict({_state_dict_expression(path)})",
    ]
    options = "dynamic_shapes=({0: 'batch'},), opset_version=18"
    return _onnx_export_steps(path, "For torchvision, run this in Python:", lines, options)


def _torchscript_steps(path: Path) -> str:
    lines = ["import torch", f"model = torch.jit.load({str(path)!r}, map_location='cpu')"]
    options = "input_names=['images'], dynamic_axes={'images': [0]}, dynamo=False"
    return _onnx_export_steps(path, "It is TorchScript, so run this in Python:", lines, options)


def _transformers_steps(path: Path) -> str:
    folder = str(path.with_name("checkpoint"))
    python_steps = _steps(
        "For transformers, run this in Python, with the model that you fine-tuned as BASE_MODEL:",
        _imports(path, "transformers"),
        "config = transformers.AutoConfig.from_pretrained(BASE_MODEL, num_labels=CLASS_COUNT)",
        "model = transformers.AutoModelForImageClassification.from_config(config)",
        f"model.load_state_dict({_state_dict_expression(path)})",
        f"model.save_pretrained({folder!r})",
        f"transformers.AutoImageProcessor.from_pretrained(BASE_MODEL).save_pretrained({folder!r})",
    )
    return python_steps + "\n" + _steps("Then run:", _generate_command(Path(folder)))
