"""This module runs generated preprocessing models in the test's process, on the real engines."""

import numpy as np

from preproc_gen.build.engines.dali.build import build_model
from preproc_gen.build.engines.dali.runner import Runner
from preproc_gen.checks.verify.executors import in_process
from preproc_gen.client.uploads import stack
from preproc_gen.resolve.loading import spec_from
from preproc_gen.resolve.presets import preset_names
from preproc_gen.serving.in_process.transport import open_spec

PLAIN_PIXELS = {"tensor": {"layout": "hwc", "dtype": "uint8"}}
UNRESIZED = PLAIN_PIXELS | {"resize": {"mode": "none"}}
DALI_PRESETS = [name for name in preset_names() if spec_from({"preset": name}).engine == "dali"]


def pipeline(settings, engine=None):
    """Return the spec, and an executor that sends images to its model as the SDK does."""
    spec = spec_from(settings | ({"engine": engine} if engine else {}))
    return spec, in_process(spec)


def bare_graph(settings, engine="dali"):
    """Return a function that sends files or arrays as they are, and returns every output."""
    spec = spec_from(settings | {"engine": engine})
    runner = open_spec(spec).runner

    def run(*files):
        samples = [np.frombuffer(file, "u1") if isinstance(file, bytes) else file for file in files]
        try:
            outputs = runner.run(spec.ensemble, {"image": stack(samples)})
        except ValueError as refusal:
            raise RuntimeError(str(refusal)) from None
        return [list(rows) for rows in outputs.values()]

    return run


def merged(spec, files):
    """Return each output's samples for files that Triton has merged into one batch."""
    samples = [np.frombuffer(file, "u1") for file in files]
    if spec.engine == "dali":
        return Runner(build_model(spec), len(files), 2).run({"image": samples})
    runner = open_spec(spec).runner
    replies = [runner.run(spec.ensemble, {"image": sample[None]}) for sample in samples]
    return [[reply[name][0] for reply in replies] for name in replies[0]]
