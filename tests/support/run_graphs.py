"""This program runs serialised graphs, unchanged, on whichever DALI it can import.

Usage: run_graphs.py FOLDER. It feeds FOLDER/*.image to each of FOLDER/*.dali, and prints DALI's
version and a checksum of every output as JSON.
"""

import json
import sys
import zlib
from pathlib import Path

import numpy as np
from nvidia import dali

folder = Path(sys.argv[1])
files = [np.fromfile(path, np.uint8) for path in sorted(folder.glob("*.image"))]
checksums = {}
for path in folder.glob("*.dali"):
    pipeline = dali.Pipeline.deserialize(
        path.read_bytes(), device_id=None, exec_dynamic=False, prefetch_queue_depth=1
    )
    pipeline.build()
    pipeline.feed_input("image", files)
    for position, batch in enumerate(pipeline.run()):
        for index, sample in enumerate(map(np.asarray, batch)):
            checksums[f"{path.stem} {position} {index}"] = [sample.shape, zlib.crc32(sample)]
print(json.dumps({"version": dali.__version__, "checksums": checksums}))
