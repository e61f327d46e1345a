"""This module builds very small models of common architectures, with random weights."""

import string

import torch
import transformers as hf

LABELS = {"id2label": {0: "ant", 1: "bee", 2: "cat"}}
SQUARE = {"height": 32, "width": 32}
DETR_SIZE = {"shortest_edge": 96, "longest_edge": 160}
FIXED_CANVAS = {
    "size": {"max_height": 128, "max_width": 128},
    "do_pad": True,
    "pad_size": {"height": 128, "width": 128},
}

_ENCODER = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
_VIT = _ENCODER | {"image_size": 32, "patch_size": 8}
_RESNET = {"embedding_size": 8, "hidden_sizes": [8, 8], "depths": [1, 1], "layer_type": "basic"}
_DETR = LABELS | {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_ffn_dim": 16,
    "decoder_ffn_dim": 16,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "num_queries": 4,
}


def _resnet_backbone():
    return hf.ResNetConfig(**_RESNET, out_indices=[2])


def vit():
    model = hf.ViTForImageClassification(hf.ViTConfig(**_VIT, **LABELS))
    return model, hf.ViTImageProcessor(size=SQUARE)


def resnet():
    model = hf.ResNetForImageClassification(hf.ResNetConfig(**_RESNET, **LABELS))
    return model, hf.ConvNextImageProcessor(size={"shortest_edge": 32})


def swin():
    config = hf.SwinConfig(
        image_size=32, embed_dim=8, depths=[2], num_heads=[2], window_size=4, **LABELS
    )
    return hf.SwinForImageClassification(config), hf.ViTImageProcessor(size=SQUARE)


def efficientnet():
    one_block = {
        "kernel_sizes": [3],
        "in_channels": [32],
        "out_channels": [16],
        "strides": [1],
        "num_block_repeats": [1],
        "expand_ratios": [1],
    }
    config = hf.EfficientNetConfig(
        width_coefficient=0.25, depth_coefficient=1.0, hidden_dim=320, **one_block, **LABELS
    )
    processor = hf.EfficientNetImageProcessor(size=SQUARE, resample=0)
    return hf.EfficientNetForImageClassification(config), processor


def detr():
    config = hf.DetrConfig(backbone_config=_resnet_backbone(), **_DETR)
    return hf.DetrForObjectDetection(config), hf.DetrImageProcessor(size=DETR_SIZE)


def conditional_detr_on_a_fixed_canvas():
    config = hf.ConditionalDetrConfig(backbone_config=_resnet_backbone(), **_DETR)
    processor = hf.ConditionalDetrImageProcessor(**FIXED_CANVAS)
    return hf.ConditionalDetrForObjectDetection(config), processor


def deformable_detr():
    # The library cannot build this model with one decoder layer.
    two_layers = {"decoder_layers": 2}
    config = hf.DeformableDetrConfig(
        backbone_config=_resnet_backbone(), num_feature_levels=1, **_DETR | two_layers
    )
    processor = hf.DeformableDetrImageProcessor(size=DETR_SIZE)
    return hf.DeformableDetrForObjectDetection(config), processor


def yolos():
    config = hf.YolosConfig(**_ENCODER, image_size=[64, 96], num_detection_tokens=4, **LABELS)
    return hf.YolosForObjectDetection(config), hf.YolosImageProcessor(size=DETR_SIZE)


def rt_detr():
    config = hf.RTDetrConfig(
        backbone_config=hf.RTDetrResNetConfig(**_RESNET, out_indices=[2]),
        encoder_in_channels=[8],
        feat_strides=[8],
        encode_proj_layers=[0],
        encoder_hidden_dim=32,
        decoder_in_channels=[32],
        num_feature_levels=1,
        **_DETR,
    )
    processor = hf.RTDetrImageProcessor(size={"height": 64, "width": 64})
    return hf.RTDetrForObjectDetection(config), processor


def segformer():
    one_stage = {
        "num_encoder_blocks": 1,
        "depths": [1],
        "sr_ratios": [2],
        "hidden_sizes": [16],
        "patch_sizes": [7],
        "strides": [4],
        "num_attention_heads": [1],
        "mlp_ratios": [1],
    }
    config = hf.SegformerConfig(decoder_hidden_size=16, **one_stage, **LABELS)
    processor = hf.SegformerImageProcessor(size={"height": 64, "width": 64})
    return hf.SegformerForSemanticSegmentation(config), processor


def depth_anything():
    backbone = hf.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        image_size=56,
        out_indices=[1],
        reshape_hidden_states=False,
    )
    config = hf.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=16,
        neck_hidden_sizes=[8],
        reassemble_factors=[1],
        fusion_hidden_size=8,
        head_hidden_size=8,
        depth_estimation_type="metric",
    )
    processor = hf.DPTImageProcessor(
        size={"height": 112, "width": 112}, keep_aspect_ratio=True, ensure_multiple_of=14
    )
    return hf.DepthAnythingForDepthEstimation(config), processor


def dinov2():
    config = hf.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    processor = hf.BitImageProcessor(size={"shortest_edge": 32}, crop_size=28)
    return hf.Dinov2Model(config), processor


def vit_mae():
    return hf.ViTMAEModel(hf.ViTMAEConfig(**_VIT)), hf.ViTImageProcessor(size=SQUARE)


def clip():
    tokens = [letter + ending for letter in string.ascii_lowercase for ending in ("", "</w>")]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    tokenizer = hf.CLIPTokenizer(vocab={token: i for i, token in enumerate(tokens)}, merges=[])
    text = _ENCODER | {
        "vocab_size": len(tokens),
        "bos_token_id": len(tokens) - 2,
        "eos_token_id": len(tokens) - 1,
    }
    config = hf.CLIPConfig(text_config=text, vision_config=_VIT, projection_dim=8)
    image_processor = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    return hf.CLIPModel(config), hf.CLIPProcessor(image_processor, tokenizer)


def save(build, folder, seed=0):
    """Save a model and its processor, with weights that make the outputs depend on the image."""
    torch.manual_seed(seed)
    model, processor = build()
    # The library's own initial weights are so small that every image gives the same output.
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim > 1 and parameter.numel():
                parameter.normal_(0, parameter[0].numel() ** -0.5)
            elif name.endswith("weight"):
                parameter.fill_(1)
            elif name.endswith("bias"):
                parameter.zero_()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
