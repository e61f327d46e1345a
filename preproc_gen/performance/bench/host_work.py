"""This module measures the processor time that remains when a GPU does a DALI pipeline's pixels.

It needs no GPU. The graph runs on the CPU with a tiny JPEG and a tiny canvas, so that the pixels
cost nothing. The JPEG is padded with zeros to the length of a real file.
"""

import statistics
import time
from collections.abc import Callable
from itertools import product
from typing import Any

import cv2
import numpy as np

from preproc_gen.build.engines.dali import build, recipes, serialized
from preproc_gen.build.engines.dali.inputs import lanes
from preproc_gen.build.engines.dali.runner import DALI_VERSION, Runner
from preproc_gen.protocol import tensors
from preproc_gen.reference.scene import scene
from preproc_gen.resolve.loading import spec_from
from preproc_gen.runtime.screening import screen_request
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

BATCH_SIZES, FILE_BYTES = (1, 8), (100_000, 1_000_000, 4_000_000)
_SIDE, _MAX_MARGIN = 32, 8


def _shrunk(spec: Spec) -> Spec:
    """Return the spec with a tiny canvas, and otherwise the same graph."""
    resize, crop = spec.resize, spec.crop
    if crop is None:
        max_size = 2 * _SIDE if resize.max_size else None
        return spec.changed("resize", height=_SIDE, width=_SIDE, max_size=max_size)
    # A crop that stays clear of the edges has a simpler graph, so some of its margin is kept.
    height = _SIDE + min(resize.height - crop.height, _MAX_MARGIN)
    width = _SIDE + min(resize.width - crop.width, _MAX_MARGIN)
    spec = spec.changed("resize", height=height, width=width)
    return spec.changed("crop", height=_SIDE, width=_SIDE)


def _open_on_cpu(graph: bytes) -> Runner:
    graph = serialized.cpu_twin(serialized.for_dali(graph, DALI_VERSION))
    return Runner(graph, max(BATCH_SIZES), 1)


def _processor_ms(work: Callable[[], object], seconds: float) -> float:
    """Return the processor time of one call to `work`, summed over all threads."""
    # The first call is a warm-up.
    work()
    calls = 0
    start = time.process_time()
    end = time.perf_counter() + seconds
    while not calls or time.perf_counter() < end:
        work()
        calls += 1
    return 1000 * (time.process_time() - start) / calls


def measure_host_work(spec: Spec, rounds: int, seconds: float) -> list[dict[str, Any]]:
    """Return the host's time for the graph, the guard and the usual recipe, at several sizes."""
    # The limits are those of the real canvas, so they are read before the spec is shrunk.
    limits = upload_limits(spec)
    spec = _shrunk(spec)
    model = build.build_model(spec)
    graph = _open_on_cpu(model)
    recipe = _open_on_cpu(recipes.usual_recipe(_shrunk(spec_from({})), antialias=True))
    jpeg = cv2.imencode(".jpg", scene(16, 24))[1].ravel()

    def measure(batch_size: int, length: int) -> dict[str, Any]:
        files = [np.pad(jpeg, (0, length - len(jpeg))) for _ in range(batch_size)]
        # The guard normally makes these inputs. runtime/guard.py explains them.
        lane_inputs = {lane.name: [np.zeros(1, np.uint8)] * batch_size for lane in lanes(spec)}
        parts: dict[str, Callable[[], object]] = {
            "graph_ms": lambda: graph.run_in_place({tensors.IMAGE: files, **lane_inputs}),
            "guard_ms": lambda: screen_request(limits, files, None),
            "recipe_ms": lambda: recipe.run_in_place({tensors.IMAGE: files}),
        }
        timings = [
            {name: _processor_ms(part, seconds / 3) for name, part in parts.items()}
            for _ in range(rounds)
        ]
        ratios = [
            (timing["graph_ms"] + timing["guard_ms"]) / timing["recipe_ms"] for timing in timings
        ]
        return {
            "batch_size": batch_size,
            "file_bytes": length,
            "operators": len(serialized.parse(model).operators),
            **{
                name: round(statistics.median(timing[name] for timing in timings), 3)
                for name in parts
            },
            "times_the_recipe": round(statistics.median(ratios), 2),
        }

    return [measure(size, length) for size, length in product(BATCH_SIZES, FILE_BYTES)]
