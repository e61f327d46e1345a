"""This example tracks the objects of a video. Usage: run.py VIDEO SERVER"""

import sys

import supervision
import trackers

from preproc_gen.client import Client

video, url = sys.argv[1:]
tracker = trackers.ByteTrackTracker()
# These frames are OpenCV's, and so BGR. Their results come back in order.
with Client(url, bgr=True) as client:
    frames = supervision.get_video_frames_generator(video)
    for number, detections in enumerate(client.iter_detect(frames)):
        tracked = tracker.update(detections.to_supervision())
        # A new object has the number -1 until it has been seen again.
        pairs = zip(tracked["class_name"], tracked.tracker_id, strict=True) if tracked else ()
        print(f"frame {number}:", ", ".join(f"{label} {track}" for label, track in pairs))
