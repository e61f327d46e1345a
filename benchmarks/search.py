"""This benchmark checks that `eval --search` finds YOLOX's preprocessing, and times the search.

Usage: search.py DATA_FOLDER
"""

import json
import subprocess
import sys
import time
from pathlib import Path

data = Path(sys.argv[1])
command = [sys.executable, "-m", "preproc_gen", "eval", "--search", "--json", "--labels=coco"]
command += ["--model", str(data / "yolox_nano/yolox_nano.onnx")]
command += ["--images", str(data / "coco/images")]
for label_flags in (["--annotations", str(data / "coco/labels")], []):
    start = time.perf_counter()
    report = json.loads(subprocess.check_output([*command, *label_flags]))
    seconds, best = time.perf_counter() - start, report["ranking"][0]["choices"]
    print(f"{'With' if label_flags else 'Without'} labels: {seconds:.0f} s, {best}")
    print(f"  {report['verdict']}")
    if label_flags:
        assert (best["channels"], best["scaling"]) == ("bgr", "0 to 255")
