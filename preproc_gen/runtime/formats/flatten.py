"""This module applies `decode.bits` and `decode.alpha`, which turn a file's samples into RGB.

By default it does what training code does: it keeps the high byte of a 16-bit sample and drops the
alpha channel. It refuses an image whose content would be lost that way. An image that really is
blank or dark loses nothing, so it passes.
"""

from collections.abc import Sequence

import numpy as np

from ..refusals import Refused

# A value of `decode.alpha`: None, "drop", "refuse", "contrast" or an RGB colour.
Alpha = str | Sequence[int] | None

# Colours that stay within this many grey levels of one another look like one colour.
FLAT_LEVELS = 16
# An alpha channel that varies by fewer grey levels than this holds no content.
_FAINT_ALPHA_LEVELS = 32
# White, black and grey, in the order that "contrast" prefers them.
_CONTRAST_BACKGROUNDS = (255, 0, 128)
# The weights of red, green and blue in a pixel's brightness.
_LUMA_THOUSANDTHS = np.array([299, 587, 114], np.int32)

# The constants below are 16-bit values. A span is the highest sample minus the lowest.
# Samples with a smaller span than this hold only a sensor's noise.
_NOISE_SPAN = 32
_14_BIT_LIMIT = 1 << 14
# A 14-bit photo has highlights in the top quarter of its range.
_14_BIT_HIGHLIGHT = _14_BIT_LIMIT * 3 // 4
# These spans become 16 and 8 grey levels in an 8-bit image.
_DARK_SPAN, _NARROW_SPAN = 16 << 8, 8 << 8


def to_rgb(samples: np.ndarray, alpha: Alpha, bits: int | None, deep: bool = False) -> np.ndarray:
    """Return the samples as contiguous RGB: 8-bit, unless `deep` asks to keep 16.

    Raises:
        Refused: The result would be blank although the image is not, or a setting rules it out.
    """
    colours, opacity = split_alpha(samples)
    if samples.dtype == np.uint16 and not deep:
        if bits is None:
            _refuse_if_low_bits_hold_the_content(colours)
        colours = _to_8_bits(colours, bits or 16)
        if opacity is not None:
            # Some writers store alpha in as few bits as the colours, and others use all 16.
            alpha_bits = 16
            if bits and int(opacity.max()) < 1 << bits:
                alpha_bits = bits
            opacity = _to_8_bits(opacity, alpha_bits)
    if opacity is not None and alpha is None:
        _refuse_if_alpha_holds_the_content(colours, opacity)
    if opacity is not None and alpha == "refuse" and opacity.min() < np.iinfo(opacity.dtype).max:
        raise Refused(
            "it has transparent pixels, and this pipeline has decode.alpha=refuse; flatten the "
            "image as training did, or generate the pipeline with --set decode.alpha=drop (or "
            "white, or black)"
        )
    rgb = colours.repeat(3, axis=2) if colours.shape[2] == 1 else colours
    if opacity is None or alpha is None or alpha in ("drop", "refuse"):
        return np.ascontiguousarray(rgb)
    # The only word that is left is "contrast". Any other value is a colour.
    background = _contrasting_background(rgb, opacity) if isinstance(alpha, str) else alpha
    return _composite(rgb, opacity, background)


def uses_alpha(alpha: Alpha) -> bool:
    """Return whether this value of `decode.alpha` needs the alpha channel of every image."""
    return alpha not in (None, "drop")


def split_alpha(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the colour channels, and the alpha plane if there is one."""
    if samples.shape[2] in (2, 4):
        return samples[..., :-1], samples[..., -1]
    return samples, None


def colours_vary(colours: np.ndarray) -> bool:
    """Return whether these pixels show more than one colour."""
    height, width, channels = colours.shape
    # A coarse grid is checked first. It shows several colours in nearly every image, very quickly.
    grid = colours[:: height // 32 + 1, :: width // 32 + 1]
    return any(
        _span_in_grey_levels(pixels[..., channel]) >= FLAT_LEVELS
        for pixels in (grid, colours)
        for channel in range(channels)
    )


def uses_full_16_bit_range(colours: np.ndarray) -> bool:
    """Return True if these 16-bit samples prove that the image's high bytes hold its content.

    The samples may be only a part of the image. False then proves nothing.
    """
    highest = int(colours.max())
    return highest >= _14_BIT_LIMIT and highest - int(colours.min()) >= _NARROW_SPAN


def _span_in_grey_levels(plane: np.ndarray) -> int:
    span = int(plane.max()) - int(plane.min())
    return span >> 8 if plane.dtype == np.uint16 else span


def _refuse_if_alpha_holds_the_content(colours: np.ndarray, opacity: np.ndarray) -> None:
    if not colours_vary(colours) and _span_in_grey_levels(opacity) >= _FAINT_ALPHA_LEVELS:
        raise Refused(
            "all of its content is in the alpha channel, so dropping that channel would leave "
            "the network a blank picture; generate the pipeline with --set decode.alpha=white "
            "(or black, or contrast) to put such an image on a background"
        )


def _refuse_if_low_bits_hold_the_content(colours: np.ndarray) -> None:
    """Refuse 16-bit samples whose high bytes alone would give a nearly blank picture."""
    lowest, highest = int(colours.min()), int(colours.max())
    span = highest - lowest
    if highest < _14_BIT_LIMIT:
        would_be_nearly_black = _NOISE_SPAN <= span < _DARK_SPAN
        is_14_bit_photo = highest >= _14_BIT_HIGHLIGHT and span >= _DARK_SPAN
        is_lost = would_be_nearly_black or is_14_bit_photo
        # Cameras store an even number of bits, so the guess is rounded up.
        used_bits = max(highest.bit_length() + highest.bit_length() % 2, 8)
        fix = f"--set decode.bits=N if its camera stores N bits (probably {used_bits})"
    else:
        # A thermal camera, for example, stores a narrow range of large values.
        is_narrow = _NOISE_SPAN <= span < _NARROW_SPAN
        # The range is content, and not noise, if half of it remains after averaging.
        is_lost = is_narrow and 2 * _span_of_regions(colours) >= span
        fix = "--input-dtype uint16 and a --mean and --std for that range"
    if is_lost and not _was_widened_from_8_bits(colours):
        raise Refused(
            f"its 16-bit values lie between {lowest} and {highest}, so cutting them to 8 bits "
            f"would leave the network a nearly blank picture; generate the pipeline with {fix}, "
            "or with --set decode.bits=16 if the image really looks like that"
        )


def _was_widened_from_8_bits(colours: np.ndarray) -> bool:
    """Return whether the low bytes hold nothing, as after multiplying by 256 or 257."""
    low_bytes = colours & 0xFF
    return not low_bytes.any() or np.array_equal(low_bytes, colours >> 8)


def _span_of_regions(colours: np.ndarray) -> float:
    """Return the span of the means of a 4x4 grid, in which noise cancels and content stays."""
    means = [
        region.mean()
        for band in np.array_split(colours, 4)
        for region in np.array_split(band, 4, axis=1)
        if region.size
    ]
    return float(max(means) - min(means))


def _to_8_bits(values: np.ndarray, bits: int) -> np.ndarray:
    """Return the top 8 bits of values that have `bits` bits, or refuse values that have more."""
    if bits < 16 and (highest := int(values.max())) >= 1 << bits:
        raise Refused(
            f"decode.bits={bits} allows values up to {(1 << bits) - 1}, but it holds {highest}; "
            "raise decode.bits, or send this image to another pipeline"
        )
    return (values >> (bits - 8)).astype(np.uint8)


def _contrasting_background(rgb: np.ndarray, opacity: np.ndarray) -> Sequence[int]:
    """Return white, black or grey, whichever hides the least of the visible content."""
    high_bytes = rgb >> 8 if rgb.dtype == np.uint16 else rgb
    brightness = high_bytes @ _LUMA_THOUSANDTHS // 1000
    opacity_by_brightness = np.bincount(brightness.ravel(), opacity.ravel(), 256)

    def hidden_content(level: int) -> float:
        # A pixel is fully hidden at the background's brightness, and not at all 127 levels away.
        closeness = np.maximum(127 - np.abs(np.arange(256) - level), 0)
        return float(opacity_by_brightness @ closeness)

    return [min(_CONTRAST_BACKGROUNDS, key=hidden_content)] * 3


def _composite(rgb: np.ndarray, opacity: np.ndarray, background: Sequence[int]) -> np.ndarray:
    """Blend the image over an 8-bit background colour, rounding to the nearest value."""
    opaque = np.iinfo(rgb.dtype).max
    # The weights have twice the bits of a sample, so that the products below do not overflow.
    weight: np.ndarray = opacity.astype(np.uint16 if opaque == 255 else np.uint32)
    values_per_level = opaque // 255
    blended = np.empty(rgb.shape, rgb.dtype)
    for channel, level in enumerate(background):
        from_background = (opaque - weight) * (level * values_per_level)
        total = rgb[..., channel] * weight + from_background + opaque // 2
        blended[..., channel] = total // opaque
    return blended
