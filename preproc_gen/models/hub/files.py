"""Files of one model on the hub, through the hub's own cache."""

import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from preproc_gen.protocol.errors import InputError, SetupError

PREFIX = "hf:"
WEIGHT_SUFFIXES = (".pt", ".pth", ".safetensors", ".ckpt", ".bin", ".tar")


def is_checkpoint(reference: object) -> bool:
    """Return whether a `model.path` names a hub model, a folder or a file of PyTorch weights."""
    if not reference:
        return False
    text = str(reference)
    return text.startswith(PREFIX) or text.lower().endswith(WEIGHT_SUFFIXES) or os.path.isdir(text)  # noqa: PTH112


@dataclass(frozen=True)
class HubModel:
    name: str
    revision: str | None = None

    @classmethod
    def named(cls, reference: str) -> "HubModel":
        found = re.fullmatch(
            r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(\S+))?", reference.removeprefix(PREFIX)
        )
        if not found:
            raise InputError(f"{reference}: write it as hf:OWNER/NAME, or hf:OWNER/NAME@REVISION.")
        return cls(found[1], found[2])

    def file(self, name: str) -> Path | None:
        """None where the hub does not give it."""
        from huggingface_hub import errors, hf_hub_download

        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        try:
            return Path(hf_hub_download(self.name, name, revision=self.revision))
        except (errors.HfHubHTTPError, errors.EntryNotFoundError, errors.HFValidationError):
            return None
        except Exception as error:  # Each version of the library has another HTTP client's errors.
            raise SetupError(
                f"Cannot reach the Hugging Face hub for {self.name}: {error}"
            ) from error

    def missing(self, what: str) -> InputError:
        return InputError(
            f"The Hugging Face hub gives no {what} for {self.name}. Check the name, any revision "
            "and the network, and for a private model set HF_TOKEN."
        )
