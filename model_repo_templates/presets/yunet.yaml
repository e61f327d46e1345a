summary: "YuNet, the face detector, as OpenCV feeds it"
source: opencv/opencv, FaceDetectorYN in modules/objdetect/src/face_detect.cpp
decoders: [yunet]
spec:
  resize: {mode: not_larger, height: 640, width: 640, upscale: false, filter: opencv_linear}
  pad: {sides: one-sided, fill: 0}
  tensor: {color: bgr, divide_by: 1}
