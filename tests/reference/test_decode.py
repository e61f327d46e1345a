"""The reference decodes every ordinary file to the pixels that it shows."""

import cv2
import pytest

from preproc_gen.reference.decode import decode
from tests.support import corpus

FILES = corpus.ordinary_files()


@pytest.mark.parametrize("name", FILES)
def test_the_reference_decodes_a_file_to_its_pixels(name):
    data, expected, tolerance = FILES[name]
    rgb = decode(data).rgb
    assert rgb.shape == expected.shape and cv2.absdiff(rgb, expected).max() <= tolerance
