"""This module reports results that a limit cut short. Both `infer` and `eval` use it."""

from collections.abc import Mapping
from typing import Any

from preproc_gen.client import Detections, Text


def is_truncated(result: object) -> bool:
    """Return whether a limit cut this result short, or the result of one of its later stages."""
    if isinstance(result, Text):
        return result.truncated
    if not isinstance(result, Detections):
        return False
    stage_results = [item for results in result.stages.values() for item in results]
    return result.truncated or any(map(is_truncated, stage_results))


def describe_limits(spec: Mapping[str, Any]) -> str:
    """Return a sentence that names the limits on a result's length, and says how to raise them.

    `spec` is a pipeline's resolved spec, in the shape of a spec file.
    """
    limit = f"model.max_detections={spec['model']['max_detections']}"
    stage_limits = []
    for stage in spec.get("then") or ():
        if region := stage.get("region"):
            stage_limits.append(f"region.max_regions={region['max_regions']} in '{stage['name']}'")
    if not stage_limits:
        return f"The limit is {limit}. To get more, generate with --set model.max_detections=N."
    return (
        f"The limits are {limit}, {', '.join(stage_limits)}, and the model.max_detections of any "
        "later detector. To get more, raise them in the spec and generate again."
    )
