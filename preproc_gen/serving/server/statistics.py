"""This module reads the time spent in each step of an ensemble from Triton's statistics."""

from dataclasses import dataclass
from typing import Any

from preproc_gen.client.connection import Connection
from preproc_gen.protocol.contract import steps_of


@dataclass(frozen=True)
class Counters:
    """Holds a model's totals. Triton counts them from the moment that it loads the model."""

    requests: int
    failures: int
    queue_ns: int
    compute_ns: int

    def since(self, earlier: "Counters") -> "Counters":
        """Return how much each total has grown since an earlier reading."""
        return Counters(
            requests=self.requests - earlier.requests,
            failures=self.failures - earlier.failures,
            queue_ns=self.queue_ns - earlier.queue_ns,
            compute_ns=self.compute_ns - earlier.compute_ns,
        )

    def as_json(self) -> dict[str, Any]:
        """Return the counts, and the mean milliseconds of a request. With none, those are None."""
        return {
            "requests": self.requests,
            "failures": self.failures,
            "queue_ms": self._mean_ms(self.queue_ns),
            "compute_ms": self._mean_ms(self.compute_ns),
        }

    def _mean_ms(self, total_ns: int) -> float | None:
        return round(total_ns / self.requests / 1e6, 2) if self.requests else None


def model_counters(connection: Connection, model: str) -> Counters:
    """Return the totals of one loaded model."""
    stats = connection.statistics(model).inference_stats
    compute_ns = stats.compute_input.ns + stats.compute_infer.ns + stats.compute_output.ns
    return Counters(stats.success.count, stats.fail.count, stats.queue.ns, compute_ns)


def step_counters(connection: Connection, ensemble: Any) -> dict[str, Counters]:
    """Return the totals of each step in an ensemble's config, by the step's name."""
    return {step: model_counters(connection, step) for step in steps_of(ensemble)}
