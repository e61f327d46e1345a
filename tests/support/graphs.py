"""Running generated preprocessing models in this process, on the real engines."""

import numpy as np

from preproc_gen.build.engines.dali.build import build_model
from preproc_gen.build.engines.dali.runner import Runner
from preproc_gen.checks.verify.executors import in_process
from preproc_gen.client.uploads import stack
from preproc_gen.resolve.loading import spec_from
from preproc_gen.resolve.presets import preset_names
from preproc_gen.serving.in_process.transport import of_spec

PLAIN_PIXELS = {"tensor": {"layout": "hwc", "dtype": "uint8"}}
UNRESIZED = PLAIN_PIXELS | {"resize": {"mode": "none"}}
DALI_PRESETS = [name for name in preset_names() if spec_from({"preset": name}).engine == "dali"]


def pipeline(settings, engine=None):
    """The spec, and its model behind the SDK's handling of uploads."""
    spec = spec_from(settings | ({"engine": engine} if engine else {}))
    return spec, in_process(spec)


def bare_graph(settings, engine="dali"):
    """A function from a batch of files or arrays, sent as they are, to each output's samples."""
    spec = spec_from(settings | {"engine": engine})
    runner = of_spec(spec).runner

    def run(*files):
        samples = [np.frombuffer(each, "u1") if isinstance(each, bytes) else each for each in files]
        try:
            outputs = runner.run(spec.ensemble, {"image": stack(samples)})
        except ValueError as refusal:
            raise RuntimeError(str(refusal)) from None
        return [list(rows) for rows in outputs.values()]

    return run


def merged(spec, files):
    """Each output's samples, from one batch of the engine's own."""
    samples = [np.frombuffer(each, "u1") for each in files]
    if spec.engine == "dali":
        return Runner(build_model(spec), len(files), 2).run({"image": samples})
    runner = of_spec(spec).runner
    replies = [runner.run(spec.ensemble, {"image": each[None]}) for each in samples]
    return [[reply[name][0] for reply in replies] for name in replies[0]]
