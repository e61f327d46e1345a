"""The time in each step of an ensemble, from Triton's own counters."""

from dataclasses import dataclass
from typing import Any

from preproc_gen.client.connection import Connection
from preproc_gen.protocol.contract import steps_of


@dataclass(frozen=True)
class Counters:
    """Since the model was loaded."""

    requests: int
    failures: int
    queue_ns: int
    compute_ns: int

    def since(self, earlier: "Counters") -> "Counters":
        return Counters(*(now - vars(earlier)[key] for key, now in vars(self).items()))

    def as_json(self) -> dict[str, Any]:
        def mean(total: int) -> float | None:
            return round(total / self.requests / 1e6, 2) if self.requests else None

        times = {"queue_ms": mean(self.queue_ns), "compute_ms": mean(self.compute_ns)}
        return {"requests": self.requests, "failures": self.failures, **times}


def step_counters(connection: Connection, ensemble: Any) -> dict[str, Counters]:
    found = {}
    for step in steps_of(ensemble):
        each = connection.statistics(step).inference_stats
        compute = each.compute_input.ns + each.compute_infer.ns + each.compute_output.ns
        found[step] = Counters(each.success.count, each.fail.count, each.queue.ns, compute)
    return found
