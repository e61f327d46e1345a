"""Measure the accuracy that decode.reduced loses on large photos. Usage: reduced.py DATA_FOLDER"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from preproc_gen.client import Client
from preproc_gen.serving.server.local import LocalServer

COMMAND = [sys.executable, "-m", "preproc_gen"]
data = Path(sys.argv[1])

with tempfile.TemporaryDirectory() as scratch:
    models, images = Path(scratch) / "models", Path(scratch) / "images"
    images.mkdir()
    for path in (data / "coco/images").iterdir():
        photo = Image.open(path)
        # A camera's sides are multiples of 8.
        size = [round(side * 504 / max(photo.size)) * 8 for side in photo.size]
        photo.resize(size, Image.Resampling.LANCZOS).save(images / path.name, quality=90)
    flags = ["--model", data / "yolox_nano/yolox_nano.onnx", "--preset=yolox", "--labels=coco"]
    for name in ("false", "true"):
        variant = ["-o", models, "--engine=python", "--name", name, f"--set=decode.reduced={name}"]
        subprocess.run(
            [*COMMAND, "generate", *flags, *variant], check=True, stdout=subprocess.DEVNULL
        )
    with LocalServer(models) as server:
        pixels = []
        for name in ("false", "true"):
            arguments = ["--images", images, "--annotations", data / "coco/labels", "--json"]
            command = [*COMMAND, "eval", *arguments, "--url", server.url, "--name", name]
            print(f"reduced {name}: mAP {json.loads(subprocess.check_output(command))['map']:.4f}")
            pixels.append([result.pixels for result in Client(server.url, name).preprocess(images)])
errors = np.abs(np.subtract(*pixels))
print(f"grey levels off: mean {errors.mean():.1f}, worst {errors.max():.0f}")
