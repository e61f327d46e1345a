"""TensorFlow's detectors: corners as fractions with y first, classes, scores and a count."""

from collections.abc import Sequence

from preproc_gen.models.recognition.decoder import Roles
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.table import Table
from preproc_gen.spec.network import Port

_NAMES = {
    "boxes": "detection_boxes",
    "classes": "detection_classes",
    "scores": "detection_scores",
    "count": "num_detections",
}


class TensorFlow(TableDecoder):
    first_class = 1

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        named = {port.name.partition(":")[0]: port for port in outputs}
        if named.keys() >= set(_NAMES.values()):
            return {role: named[name] for role, name in _NAMES.items()}
        return None


DECODER = TensorFlow(
    Table(
        {
            "boxes": ["y1", "x1", "y2", "x2"],
            "classes": ["class"],
            "scores": ["score"],
            "count": ["count"],
        },
        nms=False,
        units="fractions",
    )
)
