"""What a case is held to: the reference, or the user's own transform."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from preproc_gen.checks.training.recovery import Inexpressible, recover
from preproc_gen.checks.training.transform import Transform, TransformFailed
from preproc_gen.checks.verify.cases import Case
from preproc_gen.checks.verify.comparison import Comparison, Output, compare
from preproc_gen.checks.verify.report import Verification
from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.decode import Decoded
from preproc_gen.resolve.flags import as_flags, differences, show_differences
from preproc_gen.runtime.refusals import Refused
from preproc_gen.spec.model import Spec


@dataclass(frozen=True)
class Judge:
    spec: Spec
    on_gpu: bool
    against: Transform | None

    def __post_init__(self) -> None:
        if self.against and not self.spec.takes_photos:
            raise InputError("--against needs a pipeline that takes RGB images of 8 bits.")
        if self.against and self.spec.decode.reduced:
            raise InputError(
                "decode.reduced is not exact, so it equals no transform. Check the pipeline "
                "without it."
            )

    def compare(self, case: Case, image: Decoded, output: Output) -> Comparison | None:
        """None for a made-up size that the transform itself cannot take."""
        theirs = None
        # A transform knows nothing of a request's own values.
        if self.against and not case.fill and not case.size:
            try:
                layout, rgba = self.spec.tensor.layout, self._with_alpha(case, image)
                theirs = None if rgba is None else self.against.with_transparency(rgba, layout)
                theirs = self.against.tensor(image.rgb, layout) if theirs is None else theirs
            except TransformFailed as error:
                if case.is_scene:
                    raise Refused(str(error)) from error
                return None
        return compare(case.spec(self.spec), image, output, self.on_gpu, theirs)

    def _with_alpha(self, case: Case, image: Decoded) -> np.ndarray | None:
        """A transparent photo as Image.open gives it to a transform."""
        if not isinstance(case.file, Path) or case.file.suffix == ".npy":
            return None
        with Image.open(case.file) as file:
            if not file.has_transparency_data:
                return None
            upright = ImageOps.exif_transpose(file) if self.spec.decode.exif_orientation else file
            alpha = np.asarray(upright.convert("RGBA"))[..., 3]
        fits = alpha.shape == image.rgb.shape[:2] and alpha.min() < 255
        return np.dstack([image.rgb, alpha]) if fits else None

    def explain(self, report: Verification) -> None:
        assert self.against
        try:
            found = recover(self.against, self.spec)
        except Inexpressible as error:
            report.notes.append(str(error))
            return
        if found.minds_transparency:
            report.notes.append(
                f"{self.against.name} gives another result for a transparent image, and the "
                "pipeline drops transparency. Flatten such images before sending them."
            )
        if changed := differences(self.spec, found.spec):
            report.notes.append(show_differences(changed, "The pipeline", self.against.name))
            report.cure = as_flags({key: values[1] for key, values in changed.items()})
