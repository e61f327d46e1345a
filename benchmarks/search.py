"""Whether `eval --search` finds YOLOX's convention, and how soon. Usage: search.py DATA_FOLDER"""

import json
import subprocess
import sys
import time
from pathlib import Path

data = Path(sys.argv[1])
command = [sys.executable, "-m", "preproc_gen", "eval", "--search", "--json", "--labels=coco"]
command += ["--model", str(data / "yolox_nano/yolox_nano.onnx")]
command += ["--images", str(data / "coco/images")]
for labels in (["--annotations", str(data / "coco/labels")], []):
    start = time.perf_counter()
    report = json.loads(subprocess.check_output([*command, *labels]))
    best = report["ranking"][0]["choices"]
    print(f"{'With' if labels else 'Without'} labels: {time.perf_counter() - start:.0f} s, {best}")
    print(f"  {report['verdict']}")
    assert not labels or (best["channels"], best["scaling"]) == ("bgr", "0 to 255")
