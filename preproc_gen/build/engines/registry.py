"""This module lists the engines, and finds the one that serves a spec."""

from preproc_gen.build.engines.dali.engine import DaliEngine, open_graph
from preproc_gen.build.engines.engine import Engine
from preproc_gen.build.engines.python.engine import PythonEngine
from preproc_gen.spec.model import Spec

ENGINES: dict[str, Engine] = {"dali": DaliEngine(), "python": PythonEngine()}
# For each Triton backend that an engine uses, the function that runs its models in this process.
BACKENDS = {"dali": open_graph}


def engine_for(spec: Spec) -> Engine:
    """Return the engine that the spec names."""
    return ENGINES[spec.engine]
