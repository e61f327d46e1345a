"""This module compares what a model was observed to do with a spec, or with every preset."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.checks.audit import pixel_findings
from preproc_gen.checks.audit.comparison_picture import save_comparison
from preproc_gen.checks.audit.finding import CAUSES, Finding
from preproc_gen.checks.audit.fixes import fix_for
from preproc_gen.checks.audit.geometry_findings import closest_rule, geometry_findings
from preproc_gen.checks.audit.observation import Observation
from preproc_gen.checks.audit.subject import size_text
from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.decode import decode
from preproc_gen.reference.pixels import preprocess, to_levels
from preproc_gen.reference.scene import scene
from preproc_gen.resolve.contradictions import complete_spec
from preproc_gen.resolve.loading import over_preset, spec_from
from preproc_gen.resolve.presets import preset_names
from preproc_gen.resolve.settings import NETWORK_HEIGHT, NETWORK_WIDTH, Layer
from preproc_gen.spec.model import Spec

# How much a finding of each severity counts when presets are ranked by closeness.
_SEVERITY_WEIGHTS = {"high": 4, "medium": 2, "low": 1, "unknown": 1}
_CHECKS = (
    geometry_findings,
    pixel_findings.filter_findings,
    pixel_findings.border_findings,
    pixel_findings.value_findings,
    pixel_findings.exif_findings,
)


def diagnose(observation: Observation, expected: Spec, spec_name: str) -> list[Finding]:
    """Return every difference between a model and the expected spec, the most severe first.

    `spec_name` is what the findings call that spec.
    """
    findings: list[Finding] = []
    for check in _CHECKS:
        findings += check(observation, expected, spec_name)
    for unexplained in observation.unexplained:
        height, width = unexplained.image.shape[:2]
        findings.append(
            Finding(
                "unexplained",
                unexplained.summary,
                (height, width),
                "see the picture",
                unexplained.image,
            )
        )
    for finding in findings:
        finding.fix = fix_for(finding.cause, observation, expected)
    return sorted(findings, key=lambda finding: list(CAUSES).index(finding.cause))


def expected_spec(observation: Observation, layers: Sequence[Layer]) -> Spec:
    """Merge `layers` into the spec that the model should follow.

    The spec takes the model's own size and data type, unless the user set those explicitly.
    """
    unadapted = complete_spec(over_preset(layers))
    if not unadapted.takes_photos or unadapted.tensor_channels != 3:
        raise InputError(
            "An audit compares 8-bit photos with three channels, but this spec takes or returns "
            "something else. Use `verify` for such a pipeline."
        )
    observed: dict[str, Any] = {}
    rule = closest_rule(observation, unadapted)
    if rule and rule.resize.mode != "none" and not (rule.pad.margins or unadapted.resize.max_size):
        # A canvas side of -1 varies with the image, so the resize's target gives the size.
        size = (rule.resize.height, rule.resize.width) if -1 in rule.canvas else rule.canvas
        observed |= {NETWORK_HEIGHT: size[0], NETWORK_WIDTH: size[1]}
    if observation.subject.dtype == "uint8":
        # A network that takes uint8 does its own normalising.
        observed |= {"tensor.dtype": "uint8", "tensor.mean": 0, "tensor.std": 1}
    adapted_layers = [
        *(layer for layer in layers if not layer.explicit),
        Layer(observation.subject.name, observed, explicit=False),
        *(layer for layer in layers if layer.explicit),
    ]
    try:
        return complete_spec(over_preset(adapted_layers))
    except InputError:
        # The model's size or type contradicts the user's settings.
        return unadapted


def diagnose_against_presets(observation: Observation) -> dict[str, tuple[Spec, list[Finding]]]:
    """Return each preset's spec and findings by its name, with the closest preset first."""
    results = {}
    # The most widely used preset comes first, so that it wins a tie.
    for name in sorted(preset_names(), key=lambda name: name != "ultralytics"):
        if spec_from({"preset": name}).takes_photos:
            spec = expected_spec(observation, [Layer("the preset", {"preset": name})])
            results[name] = spec, diagnose(observation, spec, name)

    def distance(name: str) -> int:
        _, findings = results[name]
        return sum(_SEVERITY_WEIGHTS[CAUSES[finding.cause].severity] for finding in findings)

    return {name: results[name] for name in sorted(results, key=distance)}


def add_pictures(
    observation: Observation, expected: Spec, findings: Sequence[Finding], folder: Path | None
) -> None:
    """Save a comparison picture for each finding, and note its path in the finding.

    Without a folder, only unexplained findings get a picture, in a temporary folder.
    """
    to_draw = [finding for finding in findings if folder or finding.cause == "unexplained"]
    if not to_draw:
        return
    folder = folder or Path(tempfile.mkdtemp(prefix="preproc-gen-pictures-"))
    folder.mkdir(parents=True, exist_ok=True)
    hwc_tensor = expected.tensor.model_copy(update={"layout": "hwc"})
    for number, finding in enumerate(to_draw, 1):
        if isinstance(finding.image, bytes):
            image = decode(finding.image, expected.decode.exif_orientation).rgb
            output = observation.subject.run_on_file(finding.image)
        else:
            image = scene(*finding.size) if finding.image is None else finding.image
            output = observation.subject.run(image)
        expected_levels = to_levels(preprocess(expected, image).pixels, expected.tensor)
        actual_levels = np.nan_to_num(to_levels(output, hwc_tensor))
        path = folder / f"{number}-{finding.cause}.png"
        title = f"{finding.cause} at {size_text(finding.size)}"
        save_comparison(expected_levels, actual_levels, title, path)
        finding.picture = str(path)
