"""This module holds evaluation transforms from four libraries, for `--from`."""

import albumentations as alb
import cv2
import timm.data
import torch
import transformers
from albumentations.pytorch import ToTensorV2
from torchvision import transforms as v1
from torchvision.transforms import v2

_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def _square_pad(image):
    margins = [(max(image.size) - side) // 2 for side in image.size]
    return v1.functional.pad(image, margins, fill=0)


v1_square = v1.Compose([_square_pad, v1.Resize(110), v1.CenterCrop(96), v1.ToTensor()])
v1_crop = v1.Compose([v1.Resize(146), v1.CenterCrop(128), v1.ToTensor(), v1.Normalize(*_IMAGENET)])
v1_nearest = v1.Compose([v1.Resize((96, 128), v1.InterpolationMode.NEAREST), v1.ToTensor()])
v2_antialias = v2.Compose(
    [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Resize((128, 160), antialias=True)]
)
v2_plain = v2.Compose(
    [
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Resize(128, antialias=False),
        v2.CenterCrop(128),
        v2.Normalize([0.5] * 3, [0.5] * 3),
    ]
)
alb_letterbox = alb.Compose(
    [
        alb.LongestMaxSize(160),
        alb.PadIfNeeded(160, 160, border_mode=cv2.BORDER_CONSTANT, fill=114),
        alb.Normalize(),
        ToTensorV2(),
    ]
)
alb_with_boxes = alb.Compose(
    [alb.Resize(96, 128), alb.Normalize()],
    bbox_params=alb.BboxParams("yolo", label_fields=["class_labels"]),
)
v1_grey = v1.Compose(
    [v1.Grayscale(3), v1.Resize((96, 96)), v1.ToTensor(), v1.Normalize(*_IMAGENET)]
)
v1_grey_later = v1.Compose([v1.Resize(110), v1.CenterCrop(96), v1.Grayscale(3), v1.ToTensor()])
alb_nearest = alb.Compose([alb.Resize(100, 140, cv2.INTER_NEAREST), alb.ToFloat()])
clip = transformers.CLIPImageProcessorPil()
detr = transformers.DetrImageProcessorPil(size={"shortest_edge": 120, "longest_edge": 200})
vit = transformers.ViTImageProcessor()
timm_bicubic = timm.data.create_transform(160, interpolation="bicubic", crop_pct=0.95)

v1_training = v1.Compose([v1.RandomResizedCrop(128), v1.ToTensor()])
alb_training = alb.Compose([alb.Resize(96, 96), alb.HorizontalFlip(p=0.2)])
