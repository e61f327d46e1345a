"""Runs model.dali files, unchanged, on whichever DALI is importable.

Usage: run_graphs.py FOLDER. Reads FOLDER/*/*_dali and FOLDER/*.image, writes outputs.npz.
"""

import sys
from pathlib import Path

import numpy as np
from nvidia import dali

folder = Path(sys.argv[1])
files = [np.fromfile(path, np.uint8) for path in sorted(folder.glob("*.image"))]
outputs = {}
for path in folder.glob("*/*_dali/1/model.dali"):
    pipeline = dali.Pipeline.deserialize(
        path.read_bytes(), device_id=None, exec_dynamic=False, prefetch_queue_depth=1
    )
    pipeline.build()
    pipeline.feed_input("image", files)
    for position, batch in enumerate(pipeline.run()):
        for index, sample in enumerate(batch):
            outputs[f"{path.parts[-3]} {position} {index}"] = np.array(sample)
np.savez(folder / "outputs.npz", **outputs)
print(dali.__version__)
