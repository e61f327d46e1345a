"""This module defines the errors that blame a request, and not the server or the model.

The SDK and the server share this file.
"""

from collections.abc import Iterator
from contextlib import contextmanager


class BadRequest(ValueError):
    """The client sent something wrong. Only this error counts as "refused" in the metrics."""


class Refused(Exception):
    """One image is bad. The message is the reason, and does not name the image."""


class Unsupported(Refused):
    """The image may be valid, but the server's decoder would fail on it or misread it."""


@contextmanager
def reporting_refusal(index: int = 0, count: int = 1) -> Iterator[None]:
    """Turn a `Refused` that the block raises into a `BadRequest` for the client.

    The block handles image number `index` of a request that has `count` images. If there are
    several, the message says which one was refused.
    """
    try:
        yield
    except Refused as reason:
        position = f" (image {index} of the request)" if count > 1 else ""
        raise BadRequest(f"image refused: {reason}{position}") from None


def is_about_a_limit(reason: BaseException) -> bool:
    """Return whether an image was refused for its size, which sending it again cannot change.

    Only the message crosses the network, and every such message has these words.
    """
    return "over the limit of" in str(reason)
