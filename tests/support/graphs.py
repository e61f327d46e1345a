"""Running generated graphs on real DALI, in this process."""

import numpy as np

from preproc_gen.graph.build import build_model
from preproc_gen.graph.runner import DALI_VERSION, Runner
from preproc_gen.graph.serialized import for_dali
from preproc_gen.spec.loading import spec_from
from preproc_gen.verify.executors import InProcess


def pipeline(settings):
    """The spec, and its graph behind the SDK's handling of uploads."""
    spec = spec_from(settings)
    return spec, InProcess(build_model(spec), spec)


def bare_graph(settings):
    """A function from a batch of files, sent as they are, to each output's samples."""
    runner = Runner(for_dali(build_model(spec_from(settings)), DALI_VERSION), 8, 2)
    return lambda *files: runner.run({"image": [np.frombuffer(each, np.uint8) for each in files]})


PLAIN_PIXELS = {"tensor": {"layout": "hwc", "dtype": "uint8"}}
UNRESIZED = PLAIN_PIXELS | {"resize": {"mode": "none"}}
