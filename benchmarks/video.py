"""This benchmark prints the memory of `infer` while it runs and draws 10,000 frames of video.

Usage: video.py YOLOX_ONNX
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil

from preproc_gen.inference.video.writing import VideoWriter
from preproc_gen.reference.scene import scene
from preproc_gen.serving.server.local import LocalServer

COMMAND = [sys.executable, "-m", "preproc_gen"]

with tempfile.TemporaryDirectory() as scratch:
    models, video, picture = Path(scratch) / "models", Path(scratch) / "a.mp4", scene(240, 320)
    with VideoWriter(video, 25) as writer:
        for number in range(10_100):
            writer.add(np.roll(picture, number, axis=1), number / 25)
    flags = ["-o", models, "--model", sys.argv[1], "--preset=yolox", "--engine=python"]
    subprocess.run([*COMMAND, "generate", *flags], check=True, stdout=subprocess.DEVNULL)
    with LocalServer(models) as server:
        arguments = [video, "--url", server.url, "--json", "--draw", Path(scratch) / "out"]
        process = subprocess.Popen([*COMMAND, "infer", *arguments], stdout=subprocess.PIPE)
        for count, _ in enumerate(process.stdout or (), 1):
            if count in (1000, 5000, 10_000):
                megabytes = psutil.Process(process.pid).memory_info().rss // 1_000_000
                print(f"after {count} frames: {megabytes} MB", flush=True)
        assert process.wait() == 0
