"""This module builds every decoder from its entry in model_repo_templates/decoders.yaml."""

from importlib import import_module

from preproc_gen.models.recognition.decoder import Decoder
from preproc_gen.models.recognition.output_patterns import OutputPattern
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.spec.decoders import decoder_definitions


def build_decoder(name: str) -> Decoder:
    """Return the decoder that decoders.yaml describes under this name."""
    options = dict(decoder_definitions()[name])
    summary, class_path = options.pop("summary"), options.pop("class", None)
    decoder_class = TableDecoder
    if class_path:
        module_name, class_name = class_path.split(".")
        decoder_class = getattr(import_module(f"{__package__}.{module_name}"), class_name)
    if outputs := options.pop("outputs", None):
        patterns = {role: OutputPattern(**fields) for role, fields in outputs.items()}
        columns = {role: pattern.columns for role, pattern in patterns.items()}
        options["patterns"] = patterns
        options["table"] = decoder_class.table_class(columns, **options["table"])
    decoder = decoder_class(**options)
    decoder.summary = summary
    return decoder


DECODERS = {name: build_decoder(name) for name in decoder_definitions()}
