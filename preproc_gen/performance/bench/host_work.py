"""What a DALI pipeline leaves to the host when a GPU does its pixels.

The JPEG is tiny and padded with zeros, and the canvas is tiny too, so no pixel work is left.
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
_SIDE = 32


def _shrunk(spec: Spec) -> Spec:
    cap = spec.resize.max_size and 2 * _SIDE
    spec = spec.changed("resize", height=_SIDE, width=_SIDE, max_size=cap)
    return spec.changed("crop", height=_SIDE, width=_SIDE) if spec.crop else spec


def _on_the_cpu(graph: bytes) -> Runner:
    graph = serialized.cpu_twin(serialized.for_dali(graph, DALI_VERSION))
    return Runner(graph, max(BATCH_SIZES), 1)


def _milliseconds(work: Callable[[], object], seconds: float) -> float:
    """Of processor time, in every thread, for one call."""
    work()
    calls, start, end = 0, time.process_time(), time.perf_counter() + seconds
    while not calls or time.perf_counter() < end:
        work()
        calls += 1
    return 1000 * (time.process_time() - start) / calls


def measure_host_work(spec: Spec, rounds: int, seconds: float) -> list[dict[str, Any]]:
    spec, limits = _shrunk(spec), upload_limits(spec)
    model = build.build_model(spec)
    graph = _on_the_cpu(model)
    recipe = _on_the_cpu(recipes.usual_recipe(_shrunk(spec_from({})), antialias=True))
    jpeg = cv2.imencode(".jpg", scene(16, 24))[1].ravel()

    def measured(batch_size: int, length: int) -> dict[str, Any]:
        files = [np.pad(jpeg, (0, length - len(jpeg))) for _ in range(batch_size)]
        in_lanes = {lane.name: [np.zeros(1, np.uint8)] * batch_size for lane in lanes(spec)}
        ways: dict[str, Callable[[], object]] = {
            "graph_ms": lambda: graph.run_in_place({tensors.IMAGE: files, **in_lanes}),
            "guard_ms": lambda: screen_request(limits, files, None),
            "recipe_ms": lambda: recipe.run_in_place({tensors.IMAGE: files}),
        }
        turns = [
            {name: _milliseconds(way, seconds / 3) for name, way in ways.items()}
            for _ in range(rounds)
        ]
        ratios = [(each["graph_ms"] + each["guard_ms"]) / each["recipe_ms"] for each in turns]
        return {
            "batch_size": batch_size,
            "file_bytes": length,
            "operators": len(serialized.parse(model).operators),
            **{name: round(statistics.median(each[name] for each in turns), 3) for name in ways},
            "times_the_recipe": round(statistics.median(ratios), 2),
        }

    return [measured(*each) for each in product(BATCH_SIZES, FILE_BYTES)]
