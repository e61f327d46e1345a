"""This module finds the files of a checkpoint, on the Hugging Face hub or in a local folder."""

import hashlib
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from preproc_gen.protocol.errors import InputError, PreprocGenError, SetupError
from preproc_gen.spec.files import read_json

PREFIX = "hf:"
CONFIG = "config.json"

_BARE_WEIGHT_ENDINGS = (".pt", ".pth", ".pth.tar", ".safetensors", ".ckpt", "pytorch_model.bin")
# The names under which transformers and timm save weights, in the order that they try them.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def is_bare_weights(path: str | Path) -> bool:
    """Return whether the name is that of a file of PyTorch weights."""
    return str(path).lower().endswith(_BARE_WEIGHT_ENDINGS)


def is_checkpoint(reference: object) -> bool:
    """Return whether a `model.path` names a hub model, a folder or a file of PyTorch weights."""
    if not reference:
        return False
    text = str(reference)
    if text.startswith(PREFIX) or is_bare_weights(text):
        return True
    try:
        return Path(text).is_dir()
    except OSError:
        # The code that opens the file reports a name that is too long, or a missing permission.
        return False


@dataclass(frozen=True)
class Checkpoint(ABC):
    """Gives access to the files that transformers or timm saved for one model."""

    # The hub id, or the folder as the user wrote it. Messages use it.
    name: str
    # The folder that holds the files. For a hub model, it holds only those downloaded so far.
    folder: Path

    @abstractmethod
    def file(self, name: str) -> Path | None:
        """Return the path of a file in `folder`, or None if the checkpoint has no such file."""

    @abstractmethod
    def version(self, other_files: Sequence[str] = ()) -> str:
        """Return a text that changes when the config, the weights or the other files change."""

    @property
    @abstractmethod
    def short_name(self) -> str:
        """Return the model's name, without its owner or its parent folders."""

    def weight_files(self) -> list[Path]:
        """Return the weights file, or an index and its shards. The list is empty without them."""
        for name in WEIGHT_FILES:
            path = self.file(name)
            if path is None:
                continue
            if path.suffix != ".json":
                return [path]
            return [path, *self._shards(path)]
        return []

    def _shards(self, index: Path) -> list[Path]:
        """Return the files of weights that an index lists. Refuse any that is not beside it."""
        shard_by_tensor = read_json(index).get("weight_map")
        if not isinstance(shard_by_tensor, dict):
            raise InputError(
                f"{self.name}: {index.name} should have a 'weight_map', but has none. "
                "Save the model again."
            )
        shards = []
        for name in sorted(set(map(str, shard_by_tensor.values()))):
            shard = self.file(name) if Path(name).name == name else None
            if shard is None:
                raise InputError(
                    f"{self.name}: {index.name} lists the file {name}, which is not beside it. "
                    "Copy or save the whole checkpoint again."
                )
            shards.append(shard)
        return shards


@dataclass(frozen=True)
class LocalCheckpoint(Checkpoint):
    """Reads a checkpoint from a folder on this machine."""

    @classmethod
    def open(cls, folder: Path) -> "LocalCheckpoint":
        """Return the checkpoint in a folder. No file is read yet."""
        return cls(str(folder), folder)

    def file(self, name: str) -> Path | None:
        """Return the path of a file in the folder, or None if there is no such file."""
        path = self.folder / name
        # A broken link counts as a file, so that reading it fails and no other file replaces it.
        return path if path.is_file() or path.is_symlink() else None

    def version(self, other_files: Sequence[str] = ()) -> str:
        """Return a hash of the contents of the config, the weights and the other files."""
        # Sizes and dates are not enough: new weights have the same size, and `cp -p` keeps dates.
        named_files = filter(None, map(self.file, (CONFIG, *other_files)))
        digest = hashlib.sha256()
        for path in (*named_files, *self.weight_files()):
            digest.update(path.name.encode())
            try:
                with path.open("rb") as file:
                    while chunk := file.read(1 << 20):
                        digest.update(chunk)
            except OSError as error:
                raise InputError(f"Cannot read {path}: {error.strerror}. Check it.") from error
        return digest.hexdigest()

    @property
    def short_name(self) -> str:
        """Return the folder's name."""
        return self.folder.resolve().name or "model"


@dataclass(frozen=True)
class HubCheckpoint(Checkpoint):
    """Downloads the files of one commit of a hub model into the hub's cache, as they are needed."""

    @classmethod
    def open(cls, reference: str, entry_files: Sequence[str] = (CONFIG,)) -> "HubCheckpoint":
        """Find the commit that `hf:OWNER/NAME[@REVISION]` stands for.

        Args:
            reference: The model's id, with or without the prefix.
            entry_files: The model must have one of these files.

        Raises:
            InputError: The hub has no such model or revision.
            SetupError: The hub failed or could not be reached.
        """
        parts = re.fullmatch(
            r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(\S+))?", reference.removeprefix(PREFIX)
        )
        if not parts:
            raise InputError(
                f"'{reference}' is not a hub model. Write hf:OWNER/NAME or hf:OWNER/NAME@REVISION."
            )
        name, revision = parts.groups()
        for file_name in entry_files:
            if path := _download(name, revision, file_name):
                # The cache names this folder after the commit.
                return cls(name, path.parent)
        if _is_offline():
            raise SetupError(
                f"{name} is not in the hub's cache, and HF_HUB_OFFLINE forbids downloading it. "
                "Check the name, or unset HF_HUB_OFFLINE."
            )
        raise InputError(
            f"The Hugging Face hub has no {' or '.join(entry_files)} for "
            f"{reference.removeprefix(PREFIX)}. Check the name and the revision. For a private "
            "model, set HF_TOKEN."
        )

    @property
    def commit(self) -> str:
        """Return the commit that every file comes from."""
        return self.folder.name

    @property
    def source(self) -> str:
        """Return the reference that names exactly this version of the model."""
        return f"{PREFIX}{self.name}@{self.commit}"

    def file(self, name: str) -> Path | None:
        """Download a file unless it is cached, and return its path, or None if there is none."""
        return _download(self.name, self.commit, name, model_exists=True)

    def version(self, other_files: Sequence[str] = ()) -> str:
        """Return the commit, which fixes every file."""
        return self.commit

    @property
    def short_name(self) -> str:
        """Return the model's name without its owner."""
        return self.name.rpartition("/")[2]


def _is_offline() -> bool:
    from huggingface_hub import constants

    return bool(constants.HF_HUB_OFFLINE)


def _download(
    model: str, revision: str | None, file_name: str, model_exists: bool = False
) -> Path | None:
    """Return a file's path in the hub's cache, or None if the hub says that it has no such file.

    The library raises the same exception for a missing file and for an outage, so this function
    looks at the HTTP status. In offline mode, the cache stands for the hub.
    """
    import huggingface_hub as hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    is_commit = bool(re.fullmatch(r"[0-9a-f]{40}", revision or ""))
    try:
        cached = hub.try_to_load_from_cache(model, file_name, revision=revision)
        if isinstance(cached, str) and (is_commit or _is_offline()):
            return Path(cached)
        is_known_missing = is_commit and cached is hub._CACHED_NO_EXIST
        if is_known_missing or _is_offline():
            return None
        if isinstance(cached, str):
            # During an outage, the download would silently return the branch's old commit.
            hub.get_hf_file_metadata(hub.hf_hub_url(model, file_name, revision=revision))
        return Path(hub.hf_hub_download(model, file_name, revision=revision))
    except hub.errors.HFValidationError as error:
        raise InputError(f"'{model}' is not a valid hub id: {error}") from error
    except Exception as error:  # Each version of the library uses another HTTP client's errors.
        status = _http_status(error)
        # The hub responds with 401 for a model that does not exist, to hide private models.
        is_unknown_model = status == 401 and not isinstance(error, hub.errors.GatedRepoError)
        if status == 404 or (is_unknown_model and not model_exists):
            return None
        raise _hub_failure(model, file_name, status, error) from error


def _http_status(error: BaseException | None) -> int | None:
    """Return the status of the HTTP response that caused an error, if there was a response."""
    while error is not None:
        response = getattr(error, "response", None)
        if response is not None:
            return int(response.status_code)
        error = error.__cause__
    return None


def _hub_failure(
    model: str, file_name: str, status: int | None, error: Exception
) -> PreprocGenError:
    """Return the error for a failed download, with advice that suits its HTTP status."""
    start = f"Cannot download {file_name} of {model} from the Hugging Face hub"
    if status in (401, 403):
        return SetupError(
            f"{start}: access was denied (HTTP {status}). For a gated or private model, request "
            "access on its page and set HF_TOKEN. Behind a proxy, check that it allows this model."
        )
    cause = error.__cause__ or error
    reason = f"it responded with HTTP {status}" if status else str(cause) or type(cause).__name__
    return SetupError(
        f"{start}: {reason.rstrip('.')}. Try again later, or set HF_HUB_OFFLINE=1 to use a model "
        "that is already in the cache."
    )
