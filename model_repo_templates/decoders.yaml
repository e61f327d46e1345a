# This file lists every decoder, under the name that --decoder takes. A decoder turns a network's raw
# outputs into a result. docs/reference/decoders.md is the user's guide.
#
# summary      What the decoder reads. `generate --verbose` prints it.
# class        The class in preproc_gen/models/decoders, for a decoder that needs logic of its own.
#
# A decoder of boxes describes its layout as data:
#
# outputs      The outputs that it reads, by role. A role is the decoder's own name for an output,
#              such as `boxes`, whatever the model calls it. Each output has:
#   columns      The meaning of each column, such as `cx` or `score`. `WORDS` in
#                preproc_gen/runtime/postprocessors/table.py lists the choices.
#   shape        A number must match. A letter matches any length: N counts images, K candidates,
#                M detections, and C stands for a number of columns that depends on the model.
#   type         `float` or `int`, where the type tells two outputs apart.
#   name         The output's name, for a family whose exporter fixes it.
# table        The other fields of the class `Table` in that module, such as `nms` and `units`.
# anchors      The possible numbers of candidates for each grid cell. [1, 3] means one or three.
# max_rows     The most rows that the family returns, if it selects its own boxes.
# first_class  The number of the first real class, where it is not 0.
# task         The `task` that Ultralytics writes into the metadata of such a model.

# YOLO heads with an objectness score.

yolov5:
  summary: YOLOv5, v6 and v7. Each row has a centre, a size, objectness and class scores.
  class: yolo.Yolov5
  outputs: &objectness_outputs
    predictions: {shape: [N, K, C], columns: [cx, cy, w, h, score, classes]}
  table: {nms: true}
  anchors: [1, 3]

yolox:
  summary: YOLOX's raw head. Centres are relative to a grid cell, and sizes are logarithms.
  class: yolo.RawYolox
  outputs: *objectness_outputs
  table: {nms: true}

yolox_decoded:
  summary: YOLOX with decode_in_inference. It has one row like YOLOv5's for each grid cell.
  class: yolo.DecodedYolox
  outputs: *objectness_outputs
  table: {nms: true}

yolov5_face:
  summary: yolov5-face. Each row has a box, objectness, five landmarks and the score of the face.
  class: yolo.Yolov5Face
  outputs:
    predictions: {shape: [N, K, 16], columns: [cx, cy, w, h, score, keypoints, score]}
  table: {nms: true, keypoints: [5, 2]}
  anchors: [1, 3]

# Ultralytics' heads, before NMS.

yolov8:
  summary: YOLOv8 and later. Each candidate has a centre, a size and class scores.
  class: ultralytics.UltralyticsYolo
  task: detect
  outputs: &yolov8_outputs
    predictions: {shape: [N, C, K], columns: [cx, cy, w, h, classes]}
  table: &yolov8_table {nms: true, transposed: true}
  anchors: [1]

yolov8_seg:
  summary: YOLOv8 with mask coefficients for each candidate, and the mask prototypes.
  class: ultralytics.UltralyticsYolo
  task: segment
  outputs:
    predictions: {shape: [N, C, K], columns: [cx, cy, w, h, classes, coefficients]}
    prototypes: &prototypes {shape: [N, C, H, W], columns: [prototypes]}
  table: *yolov8_table
  anchors: [1]

yolov8_pose:
  summary: YOLOv8 with keypoints for each candidate.
  class: ultralytics.UltralyticsYolo
  task: pose
  outputs:
    predictions: {shape: [N, C, K], columns: [cx, cy, w, h, classes, keypoints]}
  table: *yolov8_table
  anchors: [1]

yolov8_obb:
  summary: YOLOv8 with an angle for each candidate.
  class: ultralytics.UltralyticsYolo
  task: obb
  outputs:
    predictions: {shape: [N, C, K], columns: [cx, cy, w, h, classes, angle]}
  table: *yolov8_table
  anchors: [1]

yolov9_dual:
  summary: YOLOv9 before conversion. It has two outputs like YOLOv8's, and the second is read.
  class: ultralytics.DualYolov9
  task: detect
  outputs: *yolov8_outputs
  table: *yolov8_table
  anchors: [1]

# Ultralytics' heads that select their own boxes, so that no NMS follows.

end2end:
  summary: A YOLO that selects its own boxes. Each row has corners, a score and a class.
  class: ultralytics.UltralyticsYolo
  task: detect
  outputs:
    predictions: {shape: [N, M, 6], columns: [x1, y1, x2, y2, score, class]}
  table: {nms: false}
  max_rows: 1000

end2end_seg:
  summary: A YOLO that selects its own boxes, with mask coefficients and the mask prototypes.
  class: ultralytics.UltralyticsYolo
  task: segment
  outputs:
    predictions: {shape: [N, M, C], columns: [x1, y1, x2, y2, score, class, coefficients]}
    prototypes: *prototypes
  table: {nms: false}
  max_rows: 1000

end2end_pose:
  summary: A YOLO that selects its own boxes, with keypoints.
  class: ultralytics.UltralyticsYolo
  task: pose
  outputs:
    predictions: {shape: [N, M, C], columns: [x1, y1, x2, y2, score, class, keypoints]}
  table: {nms: false}
  max_rows: 1000

end2end_obb:
  summary: A YOLO that selects its own boxes. Each row has a centre, size, score, class and angle.
  class: ultralytics.UltralyticsYolo
  task: obb
  outputs:
    predictions: {shape: [N, M, 7], columns: [cx, cy, w, h, score, class, angle]}
  table: {nms: false}
  max_rows: 1000

rtdetr_ultralytics:
  summary: Ultralytics' RT-DETR. Each row has a centre and size as fractions, a score and a class.
  class: ultralytics.UltralyticsRtDetr
  task: detect
  outputs:
    predictions: {shape: [N, M, 6], columns: [cx, cy, w, h, score, class]}
  table: {nms: false, units: fractions}
  max_rows: 1000

rtdetr_scores:
  summary: RT-DETR from Ultralytics 8.3. Each row has a box as fractions, and class scores.
  class: ultralytics.UltralyticsRtDetrWithScores
  task: detect
  outputs:
    predictions: {shape: [N, M, C], columns: [cx, cy, w, h, classes]}
  table: {nms: false, units: fractions}

# Other detectors.

deepstream:
  summary: DeepStream-Yolo. Each row has corners, a score and a class, and still needs NMS.
  class: yolo.DeepStream
  outputs:
    predictions: {shape: [N, K, 6], columns: [x1, y1, x2, y2, score, class]}
  table: {nms: true}
  anchors: [1, 3]

yolo_nas:
  summary: YOLO-NAS. One output has the corners, and another the class scores.
  outputs:
    boxes: {shape: [N, K, 4], columns: [x1, y1, x2, y2]}
    scores: {shape: [N, K, C], columns: [classes]}
  table: {nms: true}
  anchors: [1]

yolov7_end2end:
  summary: YOLOv7 with --end2end. One list has the image, corners, class and score of every box.
  class: yolo.Yolov7EndToEnd
  outputs:
    predictions: {shape: [M, 7], type: float, columns: [image, x1, y1, x2, y2, class, score]}
  table: {nms: false, batch_axis: false}

efficient_nms:
  summary: TensorRT's EfficientNMS plugin. Its outputs are a count, corners, scores and classes.
  outputs:
    count: {shape: [N, 1], type: int, columns: [count]}
    boxes: {shape: [N, M, 4], columns: [x1, y1, x2, y2]}
    scores: {shape: [N, M], type: float, columns: [score]}
    classes: {shape: [N, M], type: int, columns: [class]}
  table: {nms: false}

mmdeploy:
  summary: MMDeploy. One output has corners and a score, and another the classes.
  outputs:
    predictions: {shape: [N, M, 5], columns: [x1, y1, x2, y2, score]}
    classes: {shape: [N, M], type: int, columns: [class]}
  table: {nms: false}

paddle:
  summary: PaddleDetection. One list has the class, score and corners, and another the counts.
  outputs:
    predictions: {shape: [M, 6], type: float, columns: [class, score, x1, y1, x2, y2]}
    count: {shape: [N], type: int, columns: [count]}
  table: {nms: false, batch_axis: false}

torchvision:
  summary: torchvision's detectors. The outputs are corners, labels and scores, for one image.
  outputs:
    boxes: {shape: [M, 4], type: float, columns: [x1, y1, x2, y2]}
    classes: {shape: [M], type: int, columns: [class]}
    scores: {shape: [M], type: float, columns: [score]}
  table: {nms: false, batch_axis: false}
  first_class: 1

tf_ssd:
  summary: TensorFlow's detectors. Corners are fractions with y first, beside classes and scores.
  outputs:
    boxes: {name: detection_boxes, columns: [y1, x1, y2, x2]}
    classes: {name: detection_classes, columns: [class]}
    scores: {name: detection_scores, columns: [score]}
    count: {name: num_detections, columns: [count]}
  table: {nms: false, units: fractions}
  first_class: 1

detr:
  summary: DETR. Each query has a box, and logits of which the last means "no object".
  class: detr.Detr

rtdetr:
  summary: RT-DETR and D-FINE. The outputs are labels, boxes and scores, or logits and boxes.
  class: detr.RtDetr

rf_detr:
  summary: RF-DETR. Each query has a box as fractions, and logits for a sigmoid.
  class: detr.RfDetr
  outputs:
    boxes: {name: dets, columns: [cx, cy, w, h]}
    logits: {name: labels, columns: [classes]}
  table: {nms: false, units: fractions, activation: sigmoid, every_class: true}

yunet:
  summary: YuNet. Each cell of three grids has the score, box and five landmarks of a face.
  class: yunet.Yunet

db:
  summary: PaddleOCR's text detector. A map of text probabilities becomes one box for each line.
  class: db.Db

table:
  summary: The layout of boxes that the spec describes as model.table.
  class: custom_table.CustomTable

# Results other than boxes.

classifier:
  summary: One row of logits or probabilities, which becomes the best classes.
  class: classifier.Classifier

embedding:
  summary: A vector of features, from a pooled output or from a transformer's class token.
  class: embedding.Embedding

semantic:
  summary: A class for each pixel, from logits, probabilities or class numbers.
  class: semantic.Semantic

depth:
  summary: One value for each pixel, such as depth.
  class: depth.Depth

ctc:
  summary: A text recogniser's scores for each character at each step along a line.
  class: ctc.Ctc

heatmap:
  summary: One map for each keypoint of a single object. The peak of a map is the point.
  class: keypoints.Heatmap

simcc:
  summary: RTMPose. Each keypoint of a single object has scores along x and scores along y.
  class: keypoints.Simcc
