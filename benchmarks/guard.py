"""This script measures the processor time that the guard spends on each kind of file.

    python benchmarks/guard.py

It prints the best of several runs in milliseconds, where requests run alone and where they are
merged. OpenCV's time to decode the same file is shown for scale.
"""

import io
import time
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import tifffile
from PIL import Image, ImageDraw, ImageFont

from preproc_gen.reference.scene import scene
from preproc_gen.resolve.loading import spec_from
from preproc_gen.runtime.screening import screen_request
from preproc_gen.spec.limits import upload_limits


def encode(pixels: np.ndarray, kind: str, **options: object) -> bytes:
    """Return the pixels as a file that Pillow writes."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def files() -> dict[str, tuple[bytes, dict[str, object]]]:
    """Return each file by its description, with the `decode` settings to check it under."""
    photo, planar = scene(1080, 1920), io.BytesIO()
    bands = photo.transpose(2, 0, 1).astype(np.uint16) * 257
    tifffile.imwrite(planar, bands, photometric="rgb", planarconfig="separate")
    page = Image.new("RGBA", (1920, 1080))
    ImageDraw.Draw(page).text((50, 50), "Gate closes\n" * 9, "black", ImageFont.load_default(90))
    return {
        "JPEG 640x427": (encode(scene(427, 640), "JPEG", quality=90), {}),
        "JPEG 1920x1080": (encode(photo, "JPEG", quality=90), {}),
        "Progressive JPEG 1920x1080": (encode(photo, "JPEG", quality=90, progressive=True), {}),
        "PNG 1920x1080": (encode(photo, "PNG"), {}),
        "The same as RGBA": (encode(cv2.cvtColor(photo, cv2.COLOR_RGB2RGBA), "PNG"), {}),
        "LZW TIFF 1920x1080": (encode(photo, "TIFF", compression="tiff_lzw"), {}),
        "Planar 16-bit TIFF, converted": (planar.getvalue(), {}),
        "Transparent PNG, converted": (encode(np.asarray(page), "PNG"), {"alpha": "white"}),
    }


def best_milliseconds(function: Callable[[], object]) -> float:
    """Return the least processor time of up to 200 calls, made within about a second."""
    times: list[float] = []
    while len(times) < 3 or (len(times) < 200 and sum(times) < 1):
        start = time.thread_time()
        function()
        times.append(time.thread_time() - start)
    return 1000 * min(times)


def main() -> None:
    """Print one row of a Markdown table for each file."""
    cv2.setNumThreads(1)
    print("| File | Guard | Guard, merging | OpenCV's decoding |\n|---|---|---|---|")
    for name, (data, decode) in files().items():
        limits = upload_limits(spec_from({"engine": "dali", "decode": decode}))
        file = np.frombuffer(bytearray(data), np.uint8)
        functions = [
            partial(screen_request, limits, [file], None),
            partial(screen_request, limits, [file], None, limits.max_pixels),
            partial(cv2.imdecode, file, cv2.IMREAD_COLOR),
        ]
        cells = [f"{best_milliseconds(function):.3g}" for function in functions]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
