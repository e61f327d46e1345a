"""Running generated graphs on real DALI, in this process."""

import numpy as np

from preproc_gen.engines.dali.build import build_model
from preproc_gen.engines.dali.runner import DALI_VERSION, Runner
from preproc_gen.engines.dali.serialized import for_dali
from preproc_gen.resolve.loading import spec_from
from preproc_gen.verify.executors import in_process


def pipeline(settings):
    """The spec, and its graph behind the SDK's handling of uploads."""
    spec = spec_from(settings)
    return spec, in_process(spec)


def bare_graph(settings):
    """A function from a batch of files, sent as they are, to each output's samples."""
    runner = Runner(for_dali(build_model(spec_from(settings)), DALI_VERSION), 8, 2)
    return lambda *files: runner.run({"image": [np.frombuffer(each, np.uint8) for each in files]})


PLAIN_PIXELS = {"tensor": {"layout": "hwc", "dtype": "uint8"}}
UNRESIZED = PLAIN_PIXELS | {"resize": {"mode": "none"}}
