"""This module turns `serving.cores` into the numbers of instances and threads."""

import loky

from preproc_gen.resolve.settings import Settings
from preproc_gen.spec.model import Spec

# Each instance holds its own copy of the network. Without this cap, a large build host would
# write a pipeline that needs more memory than an ordinary server has.
MAX_DEFAULT_CORES = 8
_MAX_INSTANCES = 64


def machine_cores() -> int:
    """Return how many cores this process may use, within its affinity and its cgroup quota."""
    return int(loky.cpu_count())


def settings_for_cores(spec: Spec, cores: int) -> dict[str, int]:
    """Return the values of `serving.instances` and `serving.threads` that keep `cores` busy."""
    instances = min(cores, _MAX_INSTANCES)
    if spec.serving.device == "cpu":
        # The instances fill the cores, so more threads would only compete with one another.
        return {"instances": instances, "threads": 1}
    # NVIDIA advises one DALI instance for each GPU. Its threads do the host's share of the work.
    return {"instances": 1 if spec.preprocesses_on_gpu else instances, "threads": cores}


def with_cores(spec: Spec, settings: Settings) -> Spec:
    """Return the spec with its cores, instances and threads chosen. Explicit values win."""
    serving = spec.serving
    has_instances = serving.instances is not None
    has_threads = settings.is_explicit("serving.threads")
    if has_instances and has_threads:
        # Nothing is left to choose. This also keeps a stored pipeline the same on any machine.
        return spec
    cores = serving.cores or min(machine_cores(), MAX_DEFAULT_CORES)
    values = settings_for_cores(spec, cores)
    if has_instances:
        del values["instances"]
    if has_threads:
        del values["threads"]
    return spec.changed("serving", cores=cores, **values)
