"""The reference decodes every ordinary file to the pixels that it shows."""

import cv2
import pytest

from preproc_gen.reference.decode import decode
from tests.support import corpus

FILES = corpus.ordinary_files()


@pytest.mark.parametrize("name", FILES)
def test_the_reference_sees_what_a_file_shows(name):
    data, wanted, tolerance = FILES[name]
    rgb = decode(data).rgb
    assert rgb.shape == wanted.shape and cv2.absdiff(rgb, wanted).max() <= tolerance
