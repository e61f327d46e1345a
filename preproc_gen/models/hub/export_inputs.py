"""This module describes the inputs of an export, and makes example batches for them."""

from dataclasses import dataclass

import numpy as np

from preproc_gen.protocol import tensors
from preproc_gen.reference.geometry import place
from preproc_gen.reference.scene import scene
from preproc_gen.spec.model import Spec

PIXEL_VALUES = "pixel_values"

# Each of these is a photo's height and width.
_LANDSCAPE_PHOTO = (480, 640)
_PORTRAIT_PHOTO = (611, 427)
_SQUARE_PHOTO = (500, 500)


@dataclass(frozen=True)
class ExportInputs:
    """Describes the inputs that an export must accept.

    An export for a fixed canvas takes batches of any length. Otherwise it takes one image of any
    size, because images of different sizes cannot share a batch.
    """

    # The height and the width. A side that varies with the image is -1.
    canvas: tuple[int, int]
    # The size that the model is traced at, and the sizes at which the export is then checked.
    traced_size: tuple[int, int]
    checked_sizes: tuple[tuple[int, int], ...]
    # Whether the export gets a second input, `pixel_mask`.
    has_mask: bool

    @classmethod
    def of(cls, spec: Spec, model_takes_mask: bool) -> "ExportInputs":
        """Return the inputs that a spec's preprocessing produces."""
        other_sizes = {place(spec, *photo).canvas for photo in (_PORTRAIT_PHOTO, _SQUARE_PHOTO)}
        return cls(
            spec.canvas,
            place(spec, *_LANDSCAPE_PHOTO).canvas,
            tuple(sorted(other_sizes)),
            has_mask=model_takes_mask and spec.pads,
        )

    @property
    def is_fixed(self) -> bool:
        """Return whether every image has the same size."""
        return -1 not in self.canvas

    def traced_batch(self) -> dict[str, np.ndarray]:
        """Return the inputs to trace the model with."""
        # PyTorch treats an axis of length 1 as a constant.
        return self._batch(2 if self.is_fixed else 1, self.traced_size, first_seed=0)

    def checked_batches(self) -> list[dict[str, np.ndarray]]:
        """Return inputs whose content, and size or count, differ from the traced batch."""
        count = 3 if self.is_fixed else 1
        return [self._batch(count, size, first_seed=2) for size in self.checked_sizes]

    def _batch(self, count: int, size: tuple[int, int], first_seed: int) -> dict[str, np.ndarray]:
        height, width = size
        seeds = range(first_seed, first_seed + count)
        images = np.stack([scene(height, width, seed) for seed in seeds]).transpose(0, 3, 1, 2)
        # Normalised pixels lie between about -2 and 2.
        batch = {PIXEL_VALUES: np.ascontiguousarray(images, np.float32) / 64 - 2}
        if self.has_mask:
            mask = np.ones((count, height, width), np.int64)
            # The first image is padded at the bottom, and any second one at the right. The amount
            # depends on the seed, so that the check notices a mask that tracing made a constant.
            divisor = 3 + first_seed
            mask[0, height * 2 // divisor :] = 0
            mask[1:2, :, width * 2 // divisor :] = 0
            batch[tensors.PIXEL_MASK] = mask
        return batch
