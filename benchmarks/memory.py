"""Measure whether memory stays flat in the server, `infer` and `eval`. Usage: memory.py YOLOX"""

import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import psutil

from preproc_gen.client.connection import Connection, RequestFailed
from preproc_gen.performance.bench.measurement import peak_megabytes
from preproc_gen.reference.scene import scene
from preproc_gen.serving.server.local import LocalServer

COMMAND = [sys.executable, "-m", "preproc_gen"]
generator = random.Random(0)


def mixed_files() -> list[bytes]:
    """Return JPEG, PNG and WebP files of up to 1920 pixels a side. One in ten is truncated."""
    files = []
    for index in range(100):
        image = scene(generator.randint(16, 1080), generator.randint(16, 1920), index)
        data = cv2.imencode(generator.choice([".jpg", ".jpg", ".png", ".webp"]), image)[1].tobytes()
        files.append(data[: len(data) // 2] if index % 10 == 0 else data)
    return files


def resident_megabytes(server: LocalServer) -> int:
    """Return the memory of the server and all of its workers."""
    processes = psutil.Process(server.process.pid).children(recursive=True)
    return sum(process.memory_info().rss for process in processes) // 1_000_000


def worst_batches(folder: Path) -> None:
    """Print the peak for sixteen huge files: in one request, singly, and in the fullest batches."""
    flags = ["-o", folder / "large", "--set=serving.max_batch_size=16"]
    subprocess.run([*COMMAND, "generate", *flags], check=True, stdout=subprocess.DEVNULL)
    with LocalServer(folder / "large") as server, ThreadPoolExecutor(8) as pool:
        connection = Connection(server.url, timeout=300)

        def send(files: np.ndarray) -> str:
            try:
                connection.infer("letterbox", {"image": files})
            except RequestFailed:
                return "refused"
            return "served"

        for megapixels, count in ((120, 16), (120, 1), (90, 2)):
            black = np.zeros((10_000, 100 * megapixels, 3), np.uint8)
            file = cv2.imencode(".jpg", black)[1].ravel()
            outcomes = set(pool.map(send, [np.stack([file] * count)] * (16 // count)))
            processes = psutil.Process(server.process.pid).children(recursive=True)
            peak = sum(peak_megabytes(process.pid) for process in processes)
            print(
                f"{megapixels} megapixels, {count} a request: {outcomes}, peak {peak} MB",
                flush=True,
            )


def server_memory(server: LocalServer) -> None:
    """Print the server's memory after every thousand mixed requests."""
    files, connection = mixed_files(), Connection(server.url)
    for count in range(1, 5001):
        # This skips the SDK's own checks, so that the bad files reach the server.
        try:
            connection.infer(
                "letterbox", {"image": np.frombuffer(generator.choice(files), "u1")[None]}
            )
        except RequestFailed as failure:
            assert failure.refusal
        if count % 1000 == 0:
            used = resident_megabytes(server)
            print(f"server after {count} requests: {used} MB", flush=True)


def infer_memory(server: LocalServer, folder: Path) -> None:
    """Print the peak memory of `infer` over a small folder and a large one."""
    cv2.imwrite(str(folder / "photo.jpg"), scene(480, 640))
    for count in (500, 5000):
        photos = folder / str(count)
        photos.mkdir()
        for index in range(count):
            os.link(folder / "photo.jpg", photos / f"{index}.jpg")
        arguments = [photos, "--url", server.url, "--json", "--coco", folder / "results.json"]
        process = subprocess.Popen([*COMMAND, "infer", *arguments], stdout=subprocess.PIPE)
        # The peak must be read while the process still has work left.
        lines = enumerate(process.stdout or ())
        peaks = [peak_megabytes(process.pid) for line, _ in lines if line == count - 100]
        assert process.wait() == 0
        print(f"infer over {count} images: peak {peaks[0]} MB", flush=True)


def eval_peak(folder: Path, photo: Path, count: int, *flags: object) -> int:
    """Return the peak megabytes of `eval` over so many labelled copies of a photo."""
    photos = Path(tempfile.mkdtemp(dir=folder))
    for index in range(count):
        os.link(photo, photos / f"{index}.jpg")
        (photos / f"{index}.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    arguments = ["eval", "--images", photos, "--annotations", photos, *flags]
    process, peak = subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(IndexError):  # The process has just ended.
            peak = peak_megabytes(process.pid)
        time.sleep(0.1)
    assert process.returncode == 0
    return peak


def eval_memory(server: LocalServer, folder: Path) -> None:
    """Print the peak memory of `eval` and `eval --search`, over few photos and many."""
    for count in (200, 2000):
        peak = eval_peak(folder, folder / "photo.jpg", count, "--url", server.url)
        print(f"eval over {count} photos: peak {peak} MB", flush=True)
    cv2.imwrite(str(folder / "phone.jpg"), scene(3000, 4000))
    for count in (4, 16):
        peak = eval_peak(folder, folder / "phone.jpg", count, "--search", "--model", sys.argv[1])
        print(f"eval --search over {count} photos of 12 megapixels: peak {peak} MB", flush=True)


with tempfile.TemporaryDirectory() as scratch:
    worst_batches(Path(scratch))
    models = Path(scratch) / "models"
    flags = ["-o", models, "--model", sys.argv[1], "--preset=yolox"]
    subprocess.run([*COMMAND, "generate", *flags], check=True, stdout=subprocess.DEVNULL)
    with LocalServer(models) as running:
        server_memory(running)
        infer_memory(running, Path(scratch))
        eval_memory(running, Path(scratch))
