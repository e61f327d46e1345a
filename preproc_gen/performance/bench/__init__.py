"""This package measures a generated pipeline against hand-written baselines.

A contender is one of the things that are timed: the generated pipeline, or a baseline. A workload
is a set of JPEG files that every contender processes. A round is one short, timed run of one
contender. The contenders take turns, round by round, so that a busy machine slows them all alike.

A free network is a made-up ONNX model that costs almost nothing to run. Timing a pipeline around it
shows the cost of everything except the network.
"""
