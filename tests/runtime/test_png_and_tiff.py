"""These tests compare the guard's numpy decoders with other libraries, and feed them bad data."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preproc_gen.reference.scene import scene
from preproc_gen.runtime.formats import flatten, tiff_codecs
from preproc_gen.runtime.formats.png import Png
from preproc_gen.runtime.refusals import Refused
from tests.support.images import noise, png_from_chunks

# The samples in a pixel, and the allowed bits, by PNG's colour type.
COLOUR_TYPES = {
    0: (1, [1, 2, 4, 8, 16]),
    2: (3, [8, 16]),
    3: (1, [1, 2, 4, 8]),
    4: (2, [8, 16]),
    6: (4, [8, 16]),
}
# The first row, first column, row step and column step of each pass of an interlaced PNG.
ADAM7 = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]


@settings(max_examples=150)
@given(st.data(), st.integers(1, 12), st.integers(1, 12), st.booleans(), st.integers(0, 999))
def test_any_png_decodes_as_in_libpng(data, height, width, interlaced, seed):
    colour_type = data.draw(st.sampled_from(list(COLOUR_TYPES)))
    channels, allowed_bits = COLOUR_TYPES[colour_type]
    bits, generator = data.draw(st.sampled_from(allowed_bits)), np.random.default_rng(seed)
    # Any bytes are valid differences, so random rows with random filters make a valid file.
    stream = b""
    for top, left, down, across in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        row_bytes = (len(range(left, width, across)) * channels * bits + 7) // 8
        if not row_bytes:
            continue
        for _ in range(top, height, down):
            stream += bytes([generator.integers(5)]) + generator.bytes(row_bytes)
    header = struct.pack(">IIBBHB", width, height, bits, colour_type, 0, interlaced)
    palette = (
        [(b"PLTE", generator.bytes(3 << bits)), (b"tRNS", b"\x07")] if colour_type == 3 else []
    )
    compressed = zlib.compress(stream)
    pixels = [(b"IDAT", compressed[:5]), (b"IDAT", compressed[5:])]
    file = png_from_chunks((b"IHDR", header), *palette, *pixels, (b"IEND", b""))
    png = Png(memoryview(file))
    assert png.is_certain_to_decode()
    assert np.array_equal(png.read_samples(), np.atleast_3d(imagecodecs.png_decode(file)))


@pytest.mark.parametrize("predictor", ["NONE", "SUB", "UP", "AVG", "PAETH"])
def test_the_quick_checks_of_a_png_agree_with_its_decoded_pixels(predictor):
    # At this size a file has several bands, and the odd pixel is in the last one.
    flat = np.full((260, 200, 4), 255, np.uint8)
    flat[..., :3] = 180 + noise(260, 200) // 16
    with_spot, with_hole = flat.copy(), flat.copy()
    with_spot[250, 100, 1], with_hole[250, 100, 3] = 60, 254
    for rgba in (flat, with_spot, with_hole):
        file = imagecodecs.png_encode(rgba, level=1, filter=imagecodecs.PNG.FILTER[predictor])
        png = Png(memoryview(file))
        assert png.has_colour_edge() == flatten.colours_vary(rgba[..., :3]) == (rgba is with_spot)
        assert png.is_certainly_opaque() == (rgba is not with_hole)
        assert np.array_equal(png.read_first_row(), rgba[:1])


@pytest.mark.parametrize(
    ("stream", "problem"),
    [
        (zlib.compress(bytes(19)), "ends before its last row"),
        (zlib.compress(bytes(20))[:-4], "does not end"),
        (zlib.compress(bytes(20))[:-1] + b"?", "is damaged"),
        (zlib.compress(bytes(1 << 20)), "does not end"),
        (zlib.compress(b"\5" * 20), "filter that does not exist"),
    ],
    ids=["short", "no checksum", "wrong checksum", "bomb", "filter"],
)
def test_broken_compressed_data_is_refused(stream, problem):
    header = struct.pack(">IIBB3x", 4, 4, 8, 0)
    file = png_from_chunks((b"IHDR", header), (b"IDAT", stream), (b"IEND", b""))
    with pytest.raises(Refused, match=f"corrupt PNG: .*{problem}"):
        Png(memoryview(file)).is_certain_to_decode()


@pytest.mark.parametrize("name", ["lzw", "packbits"])
def test_tiff_decompression_undoes_another_librarys_compression(name):
    # Noise fills LZW's table several times, and zeros give its longest entries.
    for plain in (b"a", noise(90, 90).tobytes(), scene(90, 90).tobytes(), bytes(300_000)):
        compressed = getattr(imagecodecs, f"{name}_encode")(plain)
        compression = {"lzw": 5, "packbits": 32773}[name]
        segment = tiff_codecs.Segment(compression, compressed, len(plain), 1, 1)
        assert tiff_codecs.decompress(segment) == plain
        assert tiff_codecs.is_complete(segment)
        assert not tiff_codecs.is_complete(segment._replace(row_bytes=len(plain) + 1))
