"""This module letterboxes a file in OpenCV and NumPy, by the method that YOLO models train with."""

import cv2
import numpy as np


def letterbox(file: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return the file as a float32 RGB tensor of [3, height, width], with values from 0 to 1."""
    image = cv2.imdecode(file, cv2.IMREAD_COLOR)
    if image is None:
        raise ValueError("OpenCV cannot decode the image")
    rows, columns = image.shape[:2]
    scale = min(height / rows, width / columns)
    size = (max(round(columns * scale), 1), max(round(rows * scale), 1))
    if size != (columns, rows):
        image = cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)
    spare_x, spare_y = width - size[0], height - size[1]
    margins = (spare_y // 2, spare_y - spare_y // 2, spare_x // 2, spare_x - spare_x // 2)
    image = cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, value=(114, 114, 114))
    tensor = np.ascontiguousarray(image[..., ::-1].transpose(2, 0, 1)).astype(np.float32)
    tensor /= 255
    return tensor
