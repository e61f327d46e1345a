"""A file from base64, as browsers, shells and libraries write it."""

import base64
import binascii
import re

from .refusals import Refused

_DATA_URL = re.compile(rb"data:[^,]{0,256};base64,", re.IGNORECASE)


def decoded(text: bytes) -> bytes:
    text = b"".join(text.split())
    if prefix := _DATA_URL.match(text):
        text = text[prefix.end() :]
    text = text.rstrip(b"=")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), b"-_", validate=True)
    except binascii.Error as error:
        raise Refused(
            f"it is not valid base64 ({error}); send the file's bytes in base64, not its name or "
            "its address"
        ) from error
