"""The settings that are worth trying, the likeliest first."""

from collections.abc import Mapping

from preproc_gen.spec.model import Spec

# Values by their keys in the spec.
Choice = Mapping[str, int]


def current(spec: Spec) -> dict[str, int]:
    """The keys that make a difference to this pipeline."""
    values = {"serving.instances": spec.serving.instances or 1}
    if spec.engine == "dali":
        values["serving.threads"] = spec.serving.threads
    if spec.model and spec.serving.device == "cpu":
        values["model.threads"] = spec.model.threads or 1
    has_batches = spec.model and spec.model.batching.merges and spec.serving.device == "gpu"
    if spec.serving.dynamic_batching or has_batches or spec.is_staged:
        values["serving.max_batch_size"] = spec.serving.max_batch_size
    return values


def candidates(spec: Spec, cores: int) -> list[Choice]:
    """The present settings come first."""
    now = current(spec)
    if spec.serving.device == "gpu":
        tried = [
            (2, cores // 2, 16),
            (1, cores, 32),
            (3, cores // 3, 8),
            (2, cores // 2, 32),
            (2, 4, 4),
        ]
    else:
        half = max(cores // 2, 1)
        tried = [(cores, 1, 8), (1, cores, 8), (cores, 1, 1), (half, 2, 8), (cores + half, 1, 1)]
    choices: list[Choice] = [now]
    for instances, threads, batch_size in tried:
        values = {
            "serving.instances": min(instances, 64),
            "serving.threads": max(threads, 1),
            "model.threads": threads,
            "serving.max_batch_size": batch_size,
        }
        if (choice := {key: values[key] for key in now}) not in choices:
            choices.append(choice)
    return choices


def with_choice(spec: Spec, choice: Choice) -> Spec:
    for key, value in choice.items():
        section, _, name = key.partition(".")
        spec = spec.changed(section, **{name: value})
    return spec.model_copy(update={"then": tuple(with_choice(each, choice) for each in spec.then)})
