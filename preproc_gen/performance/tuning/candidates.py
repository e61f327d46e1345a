"""This module lists the settings that `tune` tries, the most promising first."""

from collections.abc import Mapping

from preproc_gen.models.network_file import is_plan
from preproc_gen.resolve.cores import settings_for_cores
from preproc_gen.spec.model import Spec

# Holds one set of settings to try, by their dotted keys in the spec, such as "serving.instances".
Choice = Mapping[str, int]

_MAX_INSTANCES = 64


def present_settings(spec: Spec) -> dict[str, int]:
    """Return the present value of each key that affects this pipeline's speed."""
    serving, network = spec.serving, spec.model
    values = {"serving.instances": serving.instances or 1}
    if serving.cores:
        values = {"serving.cores": serving.cores, **values}
    if spec.engine == "dali" or (spec.is_staged and serving.device == "gpu"):
        values["serving.threads"] = serving.threads
    network_on_gpu = network and (serving.device == "gpu" or is_plan(network.path))
    if network and network_on_gpu:
        values["model.instances"] = network.instances
    elif network:
        values["model.threads"] = network.threads or 1
    network_batches = network and network_on_gpu and network.batching.is_dynamic
    if serving.dynamic_batching or network_batches or spec.is_staged:
        values["serving.max_batch_size"] = serving.max_batch_size
    return values


def candidates(spec: Spec, cores: int) -> list[Choice]:
    """Return the settings to try on a server with so many cores. The present ones come first."""
    present = present_settings(spec)
    half_cores = max(cores // 2, 1)

    def for_cores(count: int) -> dict[str, int]:
        """Return what `generate --cores` would choose."""
        derived = settings_for_cores(spec, count)
        values = {f"serving.{key}": value for key, value in derived.items()}
        return {**present, **values, "serving.cores": count, "model.threads": 1}

    def instances_and_threads(instances: int, threads: int) -> dict[str, int]:
        return {
            "serving.instances": min(instances, _MAX_INSTANCES),
            "serving.threads": max(threads, 1),
            "model.threads": threads,
        }

    def batches(size: int, network_instances: int) -> dict[str, int]:
        return {"serving.max_batch_size": size, "model.instances": network_instances}

    all_cores = for_cores(cores)
    if spec.serving.device == "gpu":
        # A second DALI instance overlaps the host's work on one batch with the GPU's on another.
        two_engines = instances_and_threads(2, half_cores) if spec.preprocesses_on_gpu else {}
        variations = [
            batches(8, 2),
            two_engines | batches(16, 1),
            two_engines | batches(16, 2),
            batches(32, 1),
            two_engines | batches(4, 4),
        ]
    else:
        variations = [
            instances_and_threads(1, cores),
            batches(1, 2),
            instances_and_threads(half_cores, 2),
            instances_and_threads(cores + half_cores, 1) | batches(1, 1),
        ]
    choices: list[Choice] = [present]
    varied = [all_cores | changes for changes in variations]
    for values in [all_cores, *varied, for_cores(half_cores)]:
        # Only the keys that affect this pipeline are kept, which can make two choices equal.
        choice = {key: values[key] for key in present}
        if choice not in choices:
            choices.append(choice)
    return choices


def with_choice(spec: Spec, choice: Choice) -> Spec:
    """Return the spec with these values, in it and in each of its later stages."""
    for key, value in choice.items():
        section, _, name = key.partition(".")
        spec = spec.changed(section, **{name: value})
    later_stages = tuple(with_choice(stage, choice) for stage in spec.then)
    return spec.model_copy(update={"then": later_stages})


def unfused(spec: Spec) -> Spec:
    """Return the spec with none of its networks fused."""
    if spec.model is None:
        return spec
    later_stages = tuple(unfused(stage) for stage in spec.then)
    return spec.changed("model", fuse=False).model_copy(update={"then": later_stages})
