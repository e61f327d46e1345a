"""This module decodes base64 as browsers, shells and libraries write it."""

import base64
import binascii
import re

from .refusals import Refused

_DATA_URL_PREFIX = re.compile(rb"data:[^,]{0,256};base64,", re.IGNORECASE)


def decode_base64(text: bytes) -> bytes:
    """Return the file in a base64 string or a data URL.

    Line breaks, missing padding and the URL-safe alphabet are all accepted.
    """
    text = b"".join(text.split())
    if prefix := _DATA_URL_PREFIX.match(text):
        text = text[prefix.end() :]
    text = text.rstrip(b"=")
    padding = b"=" * (-len(text) % 4)
    try:
        return base64.b64decode(text + padding, altchars=b"-_", validate=True)
    except binascii.Error as error:
        raise Refused(
            f"it is not valid base64 ({error}); send the file's bytes in base64, not its name or "
            "its address"
        ) from error
