"""This module loads a checkpoint as a PyTorch module that maps pixels to a tuple of tensors.

It needs the `export` extra.
"""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import torch

from preproc_gen.models.hub.files import Checkpoint
from preproc_gen.models.hub.tasks import Task
from preproc_gen.protocol.errors import InputError


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hide the warnings, progress bars and graph dumps of PyTorch and transformers."""
    disabled_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled_level)


class TimmModel(torch.nn.Module):  # type: ignore[misc]
    """Wraps a timm model, which already takes pixels and returns one tensor."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixel_values: Any) -> tuple[Any, ...]:
        """Return the model's only output, in a tuple."""
        return (self.network(pixel_values),)


class ModelWithHead(torch.nn.Module):  # type: ignore[misc]
    """Wraps a transformers model, and returns the named outputs of its head."""

    def __init__(self, network: Any, output_names: tuple[str, ...]) -> None:
        super().__init__()
        self.network = network
        self.output_names = output_names

    def forward(self, pixel_values: Any, pixel_mask: Any = None) -> tuple[Any, ...]:
        """Return the outputs in the order of `output_names`."""
        if pixel_mask is None:
            outputs = self.network(pixel_values=pixel_values)
        else:
            outputs = self.network(pixel_values=pixel_values, pixel_mask=pixel_mask)
        return tuple(outputs[name] for name in self.output_names)


class ImageEncoder(torch.nn.Module):  # type: ignore[misc]
    """Wraps the image side of a CLIP-like model."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixel_values: Any) -> tuple[Any, ...]:
        """Return the image embeddings, in a tuple."""
        return (features_tensor(self.network.get_image_features(pixel_values=pixel_values)),)


class Backbone(torch.nn.Module):  # type: ignore[misc]
    """Wraps a model without a head, and returns its pooled output or else its class token."""

    def __init__(self, network: Any, pooler_is_trained: bool) -> None:
        super().__init__()
        self.network = network
        self.pooler_is_trained = pooler_is_trained
        parameter_names = [name for name, _ in network.named_parameters()]
        self.has_class_token = any(name.endswith("cls_token") for name in parameter_names)
        # A masked autoencoder hides a random three quarters of the image unless this is 0.
        if hasattr(network.config, "mask_ratio"):
            network.config.mask_ratio = 0.0

    def forward(self, pixel_values: Any) -> tuple[Any, ...]:
        """Return one vector for each image, in a tuple. Raises ValueError if there is none."""
        arguments = {"pixel_values": pixel_values}
        if self.network.config.model_type == "vit_mae":
            # The model shuffles its patches by sorting this noise. Fixed values keep their order.
            patch_order = torch.arange(self.network.embeddings.patch_embeddings.num_patches)
            arguments["noise"] = patch_order.float().expand(pixel_values.shape[0], -1)
        outputs = self.network(**arguments)
        if "image_embeds" in outputs:
            return (outputs["image_embeds"],)
        if "pooler_output" in outputs and self.pooler_is_trained:
            return (outputs["pooler_output"].flatten(1),)
        if self.has_class_token:
            return (outputs["last_hidden_state"][:, 0],)
        raise ValueError(
            f"{type(self.network).__name__} has neither a trained pooler nor a class token, so "
            "it does not define one vector for an image"
        )


def features_tensor(features: Any) -> Any:
    """Return the tensor in the result of `get_image_features` or `get_text_features`."""
    return getattr(features, "pooler_output", features)


def load_module(checkpoint: Checkpoint, task: Task) -> Any:
    """Load a checkpoint whose files are all in its folder, ready for inference.

    No code from the checkpoint is run, and a pickled file may contain only tensors.
    """
    if task.architecture is None:
        import timm

        network = timm.create_model(f"local-dir:{checkpoint.folder}", pretrained=True)
        return TimmModel(network).eval()

    import transformers

    model_class = getattr(transformers, task.architecture, None)
    if model_class is None:
        raise InputError(
            f"{checkpoint.name} is a {task.architecture}, which transformers "
            f"{transformers.__version__} does not have. Upgrade transformers."
        )
    network, loading_report = model_class.from_pretrained(
        checkpoint.folder,
        trust_remote_code=False,
        weights_only=True,
        dtype=torch.float32,
        # Plain attention becomes the fewest ONNX operators.
        attn_implementation="eager",
        output_loading_info=True,
    )
    # transformers fills a missing tensor with random numbers. Only an unused pooler may be missing.
    missing = sorted(loading_report["missing_keys"])
    needed = missing
    if task.decoder == "embedding":
        needed = [name for name in missing if not name.startswith("pooler.")]
    if needed:
        raise InputError(
            f"The weights of {checkpoint.name} lack the tensor {needed[0]}, which a "
            f"{task.architecture} needs. Save the whole model again with save_pretrained."
        )
    if task.has_text_encoder:
        return ImageEncoder(network).eval()
    if task.decoder == "embedding":
        return Backbone(network, pooler_is_trained=not missing).eval()
    return ModelWithHead(network, task.outputs).eval()
