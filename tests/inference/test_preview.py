"""These tests cover the picture that `preview` saves."""

import numpy as np
from PIL import Image

from tests.support.commands import cli, refusal
from tests.support.images import encoded


def test_the_picture_shows_the_content_and_the_fill_in_their_true_colours(here):
    (here / "red.png").write_bytes(encoded(np.full((427, 640, 3), (200, 0, 0), np.uint8)))
    flags = ["--fill=0,0,250", "--set=tensor={color: bgr, mean: 0.5}"]
    assert "top 106 on 640x640" in cli("preview", "red.png", *flags).stdout
    picture = np.asarray(Image.open("preview.png").convert("RGB"))
    red, blue = ((picture == colour).all(axis=2).sum() for colour in ((200, 0, 0), (0, 0, 250)))
    assert abs(red / (red + blue) - 427 / 640) < 0.02


def test_bad_input_is_explained(here):
    (here / "a.png").write_text("not a picture")
    assert "text, not an image" in refusal("preview", "a.png")
    assert "would replace the image" in refusal("preview", "a.png", "-o", "a.png")
    assert not (here / "preview.png").exists()
