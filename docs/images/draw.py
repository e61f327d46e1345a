"""Redraws the pictures of the docs with `preview`. Usage: draw.py ROCKET_JPG

The photo is rocket.jpg of scikit-image's data: SpaceX's, in the public domain.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

HERE = Path(__file__).parent
MODES = (
    "--preset ultralytics",
    "--pad one-sided",
    "--stride 32",
    "--stretch",
    "--size 960 --no-upscale",
    "--fill 0,96,160",
    "--border reflect",
    "--border replicate",
    "--border circular",
    "--pad none",
    "--preset imagenet",
    "--preset sam",
)


def preview(flags: str, path: Path) -> Image.Image:
    command = [sys.executable, "-m", "preproc_gen", "preview", sys.argv[1], "-o", path]
    subprocess.run([*command, *flags.split()], check=True)
    return Image.open(path)


preview("", HERE / "letterbox.jpg")
figure = Figure(figsize=(14, 12), layout="constrained")
with tempfile.TemporaryDirectory() as scratch:
    for axes, flags in zip(figure.subplots(3, 4).flat, MODES, strict=True):
        axes.imshow(preview(flags, Path(scratch) / "preview.png"))
        axes.set_title(flags, family="monospace", weight="bold")
        axes.set_anchor("N")
        axes.set_axis_off()
figure.savefig(HERE / "gallery.jpg", dpi=120)
