"""This module turns the image encoder of a CLIP-like model into a classifier over prompts.

Such a model scores an image against a prompt as `scale * cosine(image, prompt) + bias`. The
prompts are encoded once, here, and become the weights of one last layer. The server therefore
needs neither the text encoder nor the tokenizer. This module needs the `export` extra.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from preproc_gen.models.hub.export_inputs import PIXEL_VALUES, ExportInputs
from preproc_gen.models.hub.exporting import require_close
from preproc_gen.models.hub.files import Checkpoint
from preproc_gen.models.hub.tasks import Task
from preproc_gen.models.hub.torch_models import features_tensor, load_module, quiet_libraries
from preproc_gen.models.network_file import open_session, session_run
from preproc_gen.protocol.errors import InputError

_LOGITS = "logits"
_PROMPTS_PER_BATCH = 64
_CHECKED_PROMPTS = 4


def write_classifier(
    checkpoint: Checkpoint,
    task: Task,
    prompts: Sequence[str],
    inputs: ExportInputs,
    encoder_path: Path,
    path: Path,
) -> None:
    """Write an ONNX classifier with one logit for each prompt, checked against the original."""
    import transformers

    with quiet_libraries(), torch.no_grad():
        network = load_module(checkpoint, task).network
        if not hasattr(network, "logit_scale"):
            raise InputError(
                f"{checkpoint.name} is a {task.architecture}, which does not score prompts as CLIP "
                "and SigLIP do. Remove --labels to serve its image encoder."
            )
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint.folder, trust_remote_code=False
        )
        weights = _encode_prompts(network, tokenizer, prompts) * network.logit_scale.exp()
        bias = float(getattr(network, "logit_bias", 0.0))
        model = onnx.load(encoder_path, load_external_data=False)
        _append_scoring_layer(model, weights.numpy(), bias)
        serialized = model.SerializeToString()

        pixels = inputs.checked_batches()[0][PIXEL_VALUES][:1]
        tokens = _tokenize(network, tokenizer, prompts[:_CHECKED_PROMPTS])
        expected = network(pixel_values=torch.from_numpy(pixels), **tokens).logits_per_image
    run_classifier = session_run(open_session(serialized, folder=encoder_path.parent))
    actual = run_classifier({PIXEL_VALUES: pixels}, [_LOGITS])[_LOGITS]
    require_close(_LOGITS, actual[:, :_CHECKED_PROMPTS], expected.numpy())
    path.write_bytes(serialized)


def _encode_prompts(network: Any, tokenizer: Any, prompts: Sequence[str]) -> Any:
    """Return one vector of length 1 for each prompt."""
    vectors = []
    for start in range(0, len(prompts), _PROMPTS_PER_BATCH):
        tokens = _tokenize(network, tokenizer, prompts[start : start + _PROMPTS_PER_BATCH])
        vectors.append(features_tensor(network.get_text_features(**tokens)))
    return torch.nn.functional.normalize(torch.cat(vectors), dim=1)


def _tokenize(network: Any, tokenizer: Any, prompts: Sequence[str]) -> Any:
    """Tokenize prompts as transformers' zero-shot pipeline does, but never cut one short."""
    max_tokens = network.config.text_config.max_position_embeddings
    for prompt, token_ids in zip(prompts, tokenizer(list(prompts))["input_ids"], strict=True):
        if len(token_ids) > max_tokens:
            raise InputError(
                f"The prompt '{prompt[:60]}...' has {len(token_ids)} tokens, but the model reads "
                f"at most {max_tokens}. Shorten it."
            )
    if "siglip" in network.config.model_type:
        # SigLIP was trained on prompts that are padded to the full length.
        padding = {"padding": "max_length", "max_length": max_tokens}
    else:
        padding = {"padding": True}
    return tokenizer(list(prompts), return_tensors="pt", **padding)


def _append_scoring_layer(model: onnx.ModelProto, weights: np.ndarray, bias: float) -> None:
    """Replace the encoder's output with the logits. `weights` has a row for each prompt."""
    graph = model.graph
    embedding = graph.output.pop()
    constants = {"prompt_weights": weights.T, "prompt_bias": np.array(bias, np.float32)}
    graph.initializer.extend(
        numpy_helper.from_array(values, name) for name, values in constants.items()
    )
    graph.initializer.append(numpy_helper.from_array(np.array([1], np.int64), "embedding_axis"))
    graph.node.extend(
        [
            helper.make_node("ReduceL2", [embedding.name, "embedding_axis"], ["embedding_length"]),
            helper.make_node("Div", [embedding.name, "embedding_length"], ["unit_embedding"]),
            helper.make_node("MatMul", ["unit_embedding", "prompt_weights"], ["similarities"]),
            helper.make_node("Add", ["similarities", "prompt_bias"], [_LOGITS]),
        ]
    )
    batch_axis = embedding.type.tensor_type.shape.dim[0]
    shape = [batch_axis.dim_param or batch_axis.dim_value, len(weights)]
    graph.output.append(helper.make_tensor_value_info(_LOGITS, onnx.TensorProto.FLOAT, shape))
