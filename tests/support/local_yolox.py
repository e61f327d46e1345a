"""This module runs and scores YOLOX-nano with other libraries, and none of the product's code."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def detector(model):
    """Load the ONNX file, and return a function that detects the objects in an image file."""
    session = onnxruntime.InferenceSession(model)
    cells = np.array([(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex(416 // s, 416 // s)])

    def detect(path, threshold, stretch=False):
        """Return rows of x1, y1, x2, y2, score and class, with the best first."""
        image = cv2.imread(str(path))
        source = np.array(image.shape[1::-1])
        size = np.array([416, 416]) if stretch else (source * (416 / source).min()).astype(int)
        canvas = np.full((416, 416, 3), 114, np.float32)
        canvas[: size[1], : size[0]] = cv2.resize(image, size)
        rows = session.run(None, {"images": canvas.transpose(2, 0, 1)[None]})[0][0]
        sides = np.exp(rows[:, 2:4]) * cells[:, 2:]
        corners = (rows[:, :2] + cells[:, :2]) * cells[:, 2:] - sides / 2
        probabilities = rows[:, 4:5] * rows[:, 5:]
        scores, classes = probabilities.max(axis=1), probabilities.argmax(axis=1)
        kept = cv2.dnn.NMSBoxesBatched(
            np.hstack([corners, sides]), scores, classes, threshold, 0.45
        )
        boxes = np.hstack([corners, corners + sides]) * np.tile(source / size, 2)
        detections = np.column_stack([boxes.clip(0, np.tile(source, 2)), scores, classes])
        return detections[list(kept)][:300]

    return detect


def ground_truth(folder, names):
    """Return a folder's YOLO text labels as COCO annotations."""
    images, boxes = [], []
    for path in sorted((folder / "images").iterdir()):
        size = np.array(cv2.imread(str(path)).shape[1::-1])
        images.append({"id": int(path.stem), "file_name": path.name})
        for number, *box in np.loadtxt(folder / "labels" / f"{path.stem}.txt", ndmin=2):
            centre, sides = np.reshape(box, (2, 2)) * size
            boxes.append(
                {"id": len(boxes) + 1, "image_id": int(path.stem), "category_id": int(number) + 500}
                | {"bbox": [*(centre - sides / 2), *sides], "area": sides.prod(), "iscrowd": 0}
            )
    categories = [{"id": number + 500, "name": name} for number, name in enumerate(names)]
    return {"info": {}, "images": images, "annotations": boxes, "categories": categories}


def evaluated(truth, results):
    """Score COCO results with pycocotools, and return its finished evaluation."""
    coco = COCO()
    coco.dataset = truth
    coco.createIndex()
    evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


def mean_ap(truth_file, results):
    """Return the mAP of COCO results, from 0 to 100."""
    return 100 * evaluated(json.loads(Path(truth_file).read_text()), results).stats[0]
