"""An observation against expectations: one spec, or every preset."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.checks.audit import pixel_findings
from preproc_gen.checks.audit.comparison_picture import save_comparison
from preproc_gen.checks.audit.finding import CAUSES, Finding
from preproc_gen.checks.audit.geometry_findings import closest_rule, geometry_findings
from preproc_gen.checks.audit.observation import Observation
from preproc_gen.checks.audit.subject import size_text
from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.decode import decode
from preproc_gen.reference.pixels import preprocess, to_levels
from preproc_gen.reference.scene import scene
from preproc_gen.resolve.contradictions import settle
from preproc_gen.resolve.loading import over_preset, spec_from
from preproc_gen.resolve.presets import preset_names
from preproc_gen.resolve.settings import NETWORK_HEIGHT, NETWORK_WIDTH, Layer
from preproc_gen.spec.model import Spec


def diagnose(seen: Observation, expected: Spec, name: str) -> list[Finding]:
    """Every difference, the gravest first. `name` is what the findings call the expectation."""
    checks = (
        geometry_findings,
        pixel_findings.filter_findings,
        pixel_findings.border_findings,
        pixel_findings.value_findings,
        pixel_findings.exif_findings,
    )
    findings = [finding for check in checks for finding in check(seen, expected, name)]
    findings += [
        Finding(
            "unexplained",
            each.what,
            (each.image.shape[0], each.image.shape[1]),
            "see the picture",
            "look for a step beyond decoding, resizing, padding and normalising",
            each.image,
        )
        for each in seen.unexplained
    ]
    return sorted(findings, key=lambda finding: list(CAUSES).index(finding.cause))


def expectation(seen: Observation, layers: Sequence[Layer]) -> Spec:
    """The spec of `layers`, at the model's own size and type unless the user typed those."""
    plain = settle(over_preset(layers))
    if not plain.takes_photos or plain.tensor_channels != 3:
        raise InputError("An audit compares RGB images of 8 bits, and this spec is for others.")
    facts: dict[str, Any] = {}
    if rule := closest_rule(seen, plain):
        canvas = rule.canvas if -1 not in rule.canvas else (rule.resize.height, rule.resize.width)
        if rule.resize.mode != "none" and not rule.pad.margins and not plain.resize.max_size:
            facts |= {NETWORK_HEIGHT: canvas[0], NETWORK_WIDTH: canvas[1]}
    if seen.subject.dtype == "uint8":
        # The network behind it must then normalise for itself.
        facts |= {"tensor.dtype": "uint8", "tensor.mean": 0, "tensor.std": 1}
    untyped = [layer for layer in layers if not layer.explicit]
    explicit = [layer for layer in layers if layer.explicit]
    try:
        return settle(
            over_preset([*untyped, Layer(seen.subject.name, facts, explicit=False), *explicit])
        )
    except InputError:
        return plain


def against_presets(seen: Observation) -> dict[str, tuple[Spec, list[Finding]]]:
    """The closest first."""
    results = {}
    for name in sorted(preset_names(), key=lambda name: name != "ultralytics"):
        if spec_from({"preset": name}).takes_photos:
            spec = expectation(seen, [Layer("the preset", {"preset": name})])
            results[name] = spec, diagnose(seen, spec, name)
    weights = {"high": 4, "medium": 2}

    def badness(name: str) -> int:
        return sum(weights.get(CAUSES[finding.cause][0], 1) for finding in results[name][1])

    return {name: results[name] for name in sorted(results, key=badness)}


def add_pictures(
    seen: Observation, expected: Spec, findings: Sequence[Finding], folder: Path | None
) -> None:
    """Without a folder, only what is unexplained is drawn, into a temporary one."""
    drawn = [finding for finding in findings if folder or finding.cause == "unexplained"]
    if not drawn:
        return
    folder = folder or Path(tempfile.mkdtemp(prefix="preproc-gen-pictures-"))
    folder.mkdir(parents=True, exist_ok=True)
    tensor = expected.tensor.model_copy(update={"layout": "hwc"})
    for number, finding in enumerate(drawn, 1):
        if isinstance(finding.image, bytes):
            image = decode(finding.image, expected.decode.exif_orientation).rgb
            output = seen.subject.show_file(finding.image)
        else:
            image = scene(*finding.size) if finding.image is None else finding.image
            output = seen.subject.show(image)
        wanted = to_levels(preprocess(expected, image).pixels, expected.tensor)
        path = folder / f"{number}-{finding.cause}.png"
        title = f"{finding.cause} at {size_text(finding.size)}"
        save_comparison(wanted, np.nan_to_num(to_levels(output, tensor)), title, path)
        finding.picture = str(path)
