"""Which engine serves a spec."""

from preproc_gen.build.engines.dali.engine import DaliEngine, open_graph
from preproc_gen.build.engines.engine import Engine
from preproc_gen.build.engines.python.engine import PythonEngine
from preproc_gen.spec.model import Spec

ENGINES: dict[str, Engine] = {"dali": DaliEngine(), "python": PythonEngine()}
# How a stored model of an engine's own backend starts in this process.
BACKENDS = {"dali": open_graph}


def engine_for(spec: Spec) -> Engine:
    return ENGINES[spec.engine]
