"""This module compares each case with its baseline: the reference, or the user's own transform."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from preproc_gen.checks.training.recovery import Inexpressible, recover
from preproc_gen.checks.training.transform import Transform, TransformFailed
from preproc_gen.checks.verify.cases import Case
from preproc_gen.checks.verify.comparison import Comparison, Output, compare
from preproc_gen.checks.verify.report import Verification
from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.decode import Decoded, decode_for
from preproc_gen.resolve.flags import as_flags, differences, show_differences
from preproc_gen.runtime.refusals import Refused
from preproc_gen.spec.model import Spec


@dataclass(frozen=True)
class Judge:
    """Compares a pipeline's outputs with the reference or, if `against` is set, a transform."""

    spec: Spec
    on_gpu: bool
    against: Transform | None

    def __post_init__(self) -> None:
        if self.against and not self.spec.takes_photos:
            raise InputError(
                "--against needs a pipeline that takes RGB images of 8 bits, and this one takes "
                "other input. Run `verify` without --against."
            )
        if self.against and self.spec.decode.reduced:
            raise InputError(
                "decode.reduced is not exact, so the pipeline cannot equal a transform. Generate "
                "it without decode.reduced for this check."
            )

    def compare(self, case: Case, image: Decoded, output: Output) -> Comparison | None:
        """Compare one output. Return None for a synthetic size that the transform cannot take."""
        baseline = None
        # A transform knows nothing of a request's own fill or size.
        if self.against and not case.fill and not case.size:
            try:
                baseline = self._run_transform(self.against, case, image)
            except TransformFailed as error:
                if case.is_scene:
                    raise Refused(str(error)) from error
                return None
        return compare(case.spec(self.spec), image, output, self.on_gpu, baseline)

    def explain(self, report: Verification) -> None:
        """Add to a failed report the settings that differ, and the flags that fix them."""
        assert self.against
        try:
            recovered = recover(self.against, self.spec)
        except Inexpressible as error:
            report.notes.append(str(error))
            return
        if recovered.refuses_transparency:
            report.notes.append(
                "Your transform treats a transparent image in a way that no background colour "
                "expresses. Set decode.alpha=refuse, and flatten such images before sending them."
            )
        spec = recovered.spec
        if spec.decode.alpha is None and not self._sees_transparency(self.against):
            # The transform never sees transparency, so it says nothing about decode.alpha.
            spec = spec.changed("decode", alpha=self.spec.decode.alpha)
        if changed := differences(self.spec, spec):
            report.notes.append(show_differences(changed, "the pipeline", "your transform"))
            report.fix = as_flags({key: new for key, (_, new) in changed.items()})

    def _sees_transparency(self, transform: Transform) -> bool:
        """Return whether the pipeline adds a background, and the transform accepts RGBA."""
        rgba = np.zeros((64, 64, 4), np.uint8)
        has_background = self.spec.decode.alpha not in (None, "drop", "refuse")
        return has_background and transform.output_for_rgba(rgba, "chw") is not None

    def _run_transform(self, transform: Transform, case: Case, image: Decoded) -> np.ndarray:
        """Return the transform's tensor, from RGBA if the file and the transform both have it."""
        layout, rgba = self.spec.tensor.layout, self._transparent_pixels(case)
        output = None if rgba is None else transform.output_for_rgba(rgba, layout)
        return transform.tensor(image.rgb, layout) if output is None else output

    def _transparent_pixels(self, case: Case) -> np.ndarray | None:
        """Return a transparent file's RGBA, as Image.open gives it to a transform, or else None."""
        if not isinstance(case.file, Path):
            return None
        try:
            with Image.open(case.file) as file:
                if not file.has_transparency_data:
                    return None
                image = ImageOps.exif_transpose(file) if self.spec.decode.exif_orientation else file
                alpha = np.asarray(image.convert("RGBA"))[..., 3]
        except UnidentifiedImageError:
            # It is a .npy file, or a TIFF in a layout that Pillow does not know.
            return None
        rgb = decode_for(self.spec.changed("decode", alpha="drop"), case.file.read_bytes()).rgb
        is_transparent = alpha.shape == rgb.shape[:2] and alpha.min() < 255
        return np.dstack([rgb, alpha]) if is_transparent else None
