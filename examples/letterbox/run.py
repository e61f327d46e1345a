"""This example calls the letterbox alone with a stock Triton client. Usage: run.py PHOTO"""

import re
import subprocess
import sys

import numpy as np
import tritonclient.grpc as triton

PROGRAM = [sys.executable, "-m", "preproc_gen"]
ANY_PORTS = ["--http-port=0", "--grpc-port=0", "--metrics-port=0"]

subprocess.run([*PROGRAM, "generate", "--preset", "ultralytics"], check=True)
with subprocess.Popen([*PROGRAM, "serve", *ANY_PORTS], stdout=subprocess.PIPE, text=True) as server:
    try:
        url = re.search(r"gRPC ([\d.:]+)", server.stdout.readline())[1]

        # This part is all that a client needs. It sends the file's own bytes.
        file = np.fromfile(sys.argv[1], np.uint8)[None]
        image = triton.InferInput("image", file.shape, "UINT8").set_data_from_numpy(file)
        reply = triton.InferenceServerClient(url).infer("letterbox", [image])

        print("pixels:", reply.as_numpy("pixels").shape)
        _, _, height, width, top, left, _, _ = reply.as_numpy("geometry")[0]
        print(f"The photo is {width}x{height} there, at left {left} and top {top}.")
    finally:
        server.terminate()
