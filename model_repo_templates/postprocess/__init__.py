"""NAME_postprocess: a Python-backend model that needs only numpy."""

from importlib.resources import files


def decoder_names() -> list[str]:
    """Each file in decoding/decoders is one decoder, under its own name."""
    folder = files(__name__) / "decoding" / "decoders"
    names = (file.name for file in folder.iterdir())
    return sorted(name[:-3] for name in names if name.endswith(".py") and name[0] != "_")
