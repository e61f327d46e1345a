"""Unusual TIFFs, transparency and 16-bit files give the same right pixels on every route."""

import io
import json
import struct
from functools import cache
from itertools import product

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFont

from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.decode import decode_for
from preproc_gen.reference.scene import scene
from preproc_gen.resolve.loading import spec_from
from preproc_gen.runtime.refusals import Refused
from tests.support.graphs import UNRESIZED, bare_graph, pipeline
from tests.support.images import encoded, noise, png_16_bit, tiff

RGB = scene(37, 53)
GREY, ALPHA = RGB[..., :1], noise(37, 53)[..., :1]
RGBA = np.dstack([RGB, ALPHA])
# These are the ways in which a file can reach an engine. A stock client sends it unchanged.
ROUTES = ["stock client to DALI", "stock client to Python", "SDK", "SDK, raw pixels"]


@cache
def _open_route(route, decode):
    settings = UNRESIZED | {"decode": json.loads(decode)}
    if route == "reference":
        return lambda file: decode_for(spec_from(settings), file).rgb
    if route.startswith("SDK"):
        raw = route.endswith("raw pixels")
        executor = pipeline(
            settings | {"input": "raw"} if raw else settings, "python" if raw else "dali"
        )[1]
        return lambda file: executor.run(file).pixels
    run = bare_graph(settings, "dali" if route.endswith("DALI") else "python")
    return lambda file: run(file)[0][0]


def pixels(route, file, **decode):
    """Send a file along a route, with these `decode` settings, and return the decoded pixels."""
    return _open_route(route, json.dumps(decode))(file)


def worst_error(actual, expected):
    assert actual.shape[:2] == expected.shape[:2]
    return np.abs(actual.astype(int) - expected).max()


def to_16_bits(samples):
    """Return 16-bit samples whose low bytes differ from their high bytes."""
    return samples.astype(np.uint16) << 8 | samples[::-1] >> 2


def packed_tiff(samples, bits):
    """Return a TIFF of each sample's highest bits, with no gaps. tifffile only reads these."""
    height, width, _ = samples.shape
    all_bits = np.unpackbits(samples.astype(">u2")[..., None].view(np.uint8), axis=3)
    rows = np.packbits(all_bits[..., :bits].reshape(height, -1), axis=1)
    file = io.BytesIO(tiff(rows[..., None], "minisblack"))
    tags = {"ImageWidth": width, "BitsPerSample": (bits,) * 3, "SamplesPerPixel": 3}
    with tifffile.TiffFile(file) as opened:
        for name, value in tags.items():
            opened.pages.first.tags[name].overwrite(value)
    return file.getvalue()


def tiff_layouts():
    """Yield a name, a file and its pixels for each way of storing the bands."""
    contents = {
        "RGB": (RGB, "rgb", [], RGB),
        "RGBA": (RGBA, "rgb", ["unassalpha"], RGB),
        "RGB and infrared": (RGBA, "rgb", ["unspecified"], RGB),
        "grey": (GREY, "minisblack", [], GREY),
        "inverted grey": (~GREY, "miniswhite", [], GREY),
        "grey and alpha": (np.dstack([GREY, ALPHA]), "minisblack", ["unassalpha"], GREY),
        "three grey bands": (RGB, "minisblack", [0, 0], RGB),
        "three grey bands and alpha": (RGBA, "minisblack", [0, 0, 2], RGB),
    }
    storages = [
        {},
        {"byteorder": ">", "rowsperstrip": 5},
        {"compression": "zlib", "predictor": True, "byteorder": ">"},
        {"compression": "lzw", "predictor": True, "rowsperstrip": 30},
        {"compression": "packbits", "tile": (16, 32)},
        {"bigtiff": True},
    ]
    for name, bits, planar, storage in product(contents, (8, 16), (False, True), storages):
        bands, photometric, extras, expected = contents[name]
        bands = to_16_bits(bands) if bits == 16 else bands
        file = tiff(bands, photometric, planar, extrasamples=extras or None, **storage)
        yield f"{name}, {bits} bits, {planar=}, {storage}", file, expected


@pytest.mark.parametrize("route", [*ROUTES, "reference"])
def test_every_tiff_layout_gives_its_pixels(route):
    wrong = []
    for name, file, expected in tiff_layouts():
        tolerance = 1 if "16 bits" in name else 0
        if worst_error(pixels(route, file), expected) > tolerance:
            wrong.append(name)
    assert wrong == []


@pytest.mark.parametrize("route", [*ROUTES, "reference"])
def test_packed_rotated_and_premultiplied_tiffs_give_their_pixels(route):
    for bits in (10, 12, 14):
        packed = packed_tiff(to_16_bits(RGB), bits)
        assert worst_error(pixels(route, packed), RGB) == 0
        # The header gives the range, so decode.bits does not apply.
        assert worst_error(pixels(route, packed, bits=12), RGB) == 0
    for orientation, stored in {3: np.rot90(RGB, 2), 6: np.rot90(RGB), 8: np.rot90(RGB, 3)}.items():
        file = tiff(to_16_bits(stored), planar=True, extratags=[(274, "H", 1, orientation)])
        assert worst_error(pixels(route, file), RGB) == 0
    half = np.dstack([RGB // 2, np.full_like(GREY, 128)])
    assert worst_error(pixels(route, tiff(half, extrasamples=["assocalpha"])), RGB) <= 2


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("count", [2, 5, 13])
def test_a_tiff_with_2_or_many_bands_is_refused(route, count):
    file = tiff(np.tile(GREY, count), "minisblack", planar=True, extrasamples=[0] * (count - 1))
    with pytest.raises((Refused, RuntimeError), match=f"TIFF of {count} bands.*--channels {count}"):
        pixels(route, file)


def test_a_16_bit_pipeline_keeps_every_bit_of_a_planar_tiff():
    settings = {"input_dtype": "uint16", "resize": {"mode": "none"}}
    spec, executor = pipeline(settings | {"tensor": {"layout": "hwc", "divide_by": 1}})
    dark = to_16_bits(RGB) >> 4
    for file in (tiff(dark, planar=True), tiff(dark, "minisblack", compression="lzw")):
        assert np.array_equal(executor.run(file).pixels, dark)
        assert np.array_equal(decode_for(spec, file).rgb, dark)


def test_a_tiff_that_pillow_has_misread_is_refused():
    image = Image.open(io.BytesIO(tiff(to_16_bits(RGB), planar=True)))
    with pytest.raises(Refused, match="pass the file's path"):
        pixels("SDK", image)


def text(*colours):
    """Return lines of text on a transparent background, as a drawing program saves them."""
    page = Image.new("RGBA", (120, 30 * len(colours)))
    for row, colour in enumerate(colours):
        ImageDraw.Draw(page).text((4, 30 * row), "Gate nine", colour, ImageFont.load_default(24))
    return page


def bmp_with_alpha(image):
    masks = struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000)
    header = struct.pack("<IiiHHI20x", 108, *image.size, 1, 32, 3) + masks + bytes(52)
    body = np.asarray(image)[::-1, :, [2, 1, 0, 3]].tobytes()
    return b"BM" + struct.pack("<I4xI", 122 + len(body), 122) + header + body


def transparent_files(image):
    """Return an RGBA image in each format that holds alpha without loss."""
    samples = np.asarray(image)
    return {
        "PNG": encoded(image),
        "16-bit PNG": png_16_bit(samples.astype(np.uint16) * 257),
        "TIFF": encoded(image, "TIFF", compression="tiff_lzw"),
        "planar TIFF": tiff(samples, planar=True, extrasamples=["unassalpha"]),
        "BMP": bmp_with_alpha(image),
        "WebP": encoded(image, "WEBP", lossless=True, exact=True),
    }


def black_text_files():
    """Return files whose colour is black everywhere, so that all of their content is alpha."""
    page = text("black")
    palette = Image.frombytes("P", page.size, page.getchannel("A").tobytes())
    palette.putpalette(bytes(768))
    return transparent_files(page) | {
        "grey PNG": encoded(page.convert("LA")),
        "palette PNG": encoded(palette, transparency=bytes(range(256))),
        "lossy WebP": encoded(page, "WEBP"),
    }


def on_background(image, colour):
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, colour), image))[..., :3]


def guard_cannot_composite(route, name):
    """Return whether this file reaches DALI's guard, which cannot give a WebP a background."""
    return route == "stock client to DALI" and "WebP" in name


@pytest.mark.parametrize("route", ROUTES)
def test_content_that_is_all_in_alpha_is_refused_and_the_named_setting_shows_it(route):
    expected = on_background(text("black"), "white")
    for name, file in black_text_files().items():
        with pytest.raises((Refused, RuntimeError), match=r"alpha channel.*decode\.alpha="):
            pixels(route, file)
        assert pixels(route, file, alpha="drop").max() <= 1, name
        if not guard_cannot_composite(route, name):
            tolerance = 1 if "lossy" in name else 0
            assert worst_error(pixels(route, file, alpha="white"), expected) <= tolerance, name


@pytest.mark.parametrize("route", [*ROUTES, "reference"])
def test_a_background_equals_pillows_compositing(route):
    image = Image.fromarray(RGBA)
    for name, file in transparent_files(image).items():
        if guard_cannot_composite(route, name):
            with pytest.raises(RuntimeError, match=r"transparent WebP.*--engine python"):
                pixels(route, file, alpha=[10, 200, 90])
        else:
            actual = pixels(route, file, alpha=[10, 200, 90])
            assert worst_error(actual, on_background(image, (10, 200, 90))) == 0, name
    grey, rgb = Image.fromarray(GREY[..., 0] // 64 * 64), Image.fromarray(RGB // 64 * 64)
    for keyed in (encoded(grey, transparency=64), encoded(rgb, transparency=rgb.getpixel((0, 0)))):
        expected = on_background(Image.open(io.BytesIO(keyed)).convert("RGBA"), "white")
        assert (
            expected.max() == 255
            and worst_error(pixels(route, keyed, alpha="white"), expected) == 0
        )
    turned = encoded(image.transpose(Image.Transpose.ROTATE_90), orientation=6)
    assert worst_error(pixels(route, turned, alpha="white"), on_background(image, "white")) == 0


@pytest.mark.parametrize("route", [*ROUTES, "reference"])
@pytest.mark.parametrize(
    ("colours", "level"),
    [(["black"], 255), (["navy"], 255), (["white"], 0), (["silver"], 0), (["black", "white"], 128)],
    ids=str,
)
def test_contrast_keeps_dark_and_light_text_readable(route, colours, level):
    page = text(*colours)
    actual = pixels(route, encoded(page), alpha="contrast")
    assert worst_error(actual, on_background(page, (level,) * 3)) == 0


@pytest.mark.parametrize("route", ROUTES)
def test_the_alpha_setting_refuse_takes_only_opaque_images(route):
    opaque = Image.fromarray(RGB).convert("RGBA")
    for file in transparent_files(opaque).values():
        assert worst_error(pixels(route, file, alpha="refuse"), RGB) == 0
    for file in transparent_files(Image.fromarray(RGBA)).values():
        with pytest.raises((Refused, RuntimeError), match=r"transparent.*decode\.alpha"):
            pixels(route, file, alpha="refuse")


def test_the_sdk_applies_the_same_rules_to_pillow_images_and_gifs():
    page = text("black")
    with pytest.raises(Refused, match="alpha channel"):
        pixels("SDK", page)
    assert worst_error(pixels("SDK", page, alpha="white"), on_background(page, "white")) == 0
    shown = pixels("SDK", encoded(page, "GIF"), alpha="white")
    assert (shown.min(), shown[0, 0, 0]) == (0, 255)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_few_bits_in_16_are_refused_and_the_named_setting_scales_them(route, bits):
    stored = to_16_bits(RGB) >> (16 - bits)
    files = [png_16_bit(stored), tiff(stored, compression="lzw", rowsperstrip=4)]
    for file in [*files, png_16_bit(np.dstack([stored, np.full_like(stored[..., 0], 65535)]))]:
        with pytest.raises((Refused, RuntimeError), match=rf"decode\.bits=N.*probably {bits}\)"):
            pixels(route, file)
        if bits in (8, 12):
            assert worst_error(pixels(route, file, bits=bits), RGB) == 0
            assert worst_error(pixels("reference", file, bits=bits), RGB) == 0
    assert worst_error(pixels(route, files[0], bits=16), stored >> 8) <= 1


@pytest.mark.parametrize("route", ROUTES)
def test_a_cameras_12_bit_ramp_comes_out_mid_grey(route):
    file = encoded(Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64)))
    with pytest.raises((Refused, RuntimeError), match="between 0 and 4095"):
        pixels(route, file)
    assert pixels(route, file, bits=12).mean() == 127.5
    with pytest.raises((Refused, RuntimeError), match=r"decode\.bits=12 allows values up to 4095"):
        pixels(route, png_16_bit(to_16_bits(RGB)), bits=12)


@pytest.mark.parametrize("route", ROUTES)
def test_a_thermal_cameras_narrow_range_is_refused(route):
    file = png_16_bit(29_000 + np.add.outer(np.arange(40), np.arange(50)) * 9)
    with pytest.raises((Refused, RuntimeError), match="--input-dtype uint16"):
        pixels(route, file)


@pytest.mark.parametrize("route", ROUTES)
def test_an_image_that_really_is_blank_or_dark_passes(route):
    black, grain = np.zeros_like(RGB), noise(37, 53).astype(np.uint16)
    dark_with_a_lamp = to_16_bits(RGB) >> 5
    dark_with_a_lamp[20, 20] = 60_000
    eight_bits = [black, RGB // 64, np.dstack([RGB // 8, ALPHA])]
    eight_bits += [np.dstack([black, np.full_like(ALPHA, opacity)]) for opacity in (0, 128, 255)]
    for samples in eight_bits:
        assert worst_error(pixels(route, encoded(samples)), samples[..., :3]) == 0
    sixteen_bits = [grain * 0, grain * 0 + 900, grain // 16, grain + 40_000, dark_with_a_lamp]
    sixteen_bits += [(RGB // 32).astype(np.uint16) * 257, to_16_bits(RGB) // 7]
    for samples, write in product(sixteen_bits, (png_16_bit, tiff)):
        assert worst_error(pixels(route, write(samples)), samples >> 8) <= 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"decode": {"alpha": "pink"}}, "white, black, contrast, drop, refuse, or an RGB colour"),
        ({"decode": {"alpha": [0, 0, 256]}}, "RGB colour"),
        ({"decode": {"bits": 12}, "input_dtype": "uint16"}, "tensor.divide_by"),
    ],
)
def test_a_wrong_decode_setting_is_explained(settings, message):
    with pytest.raises(InputError, match=message):
        spec_from(settings)
