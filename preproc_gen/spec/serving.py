"""This module defines the spec's `serving` section: where and how a pipeline is served."""

from typing import Annotated, Literal

from pydantic import Field

from preproc_gen.spec.fields import Section, Word
from preproc_gen.spec.targets import DEFAULT_TAG, Tag


class Serving(Section):
    """Holds the server's settings. A field that is None is chosen when the spec is resolved."""

    device: Word[Literal["cpu", "gpu"]] = "cpu"
    triton: Tag = DEFAULT_TAG
    max_batch_size: Annotated[int, Field(ge=1, le=1024)] = 8
    # The server's CPU cores, from which `threads` and `instances` get their defaults. This stays
    # None if the user has set both of those.
    cores: Annotated[int, Field(ge=1, le=256)] | None = None
    threads: Annotated[int, Field(ge=1, le=256)] = 4
    instances: Annotated[int, Field(ge=1, le=64)] | None = None
    dynamic_batching: bool | None = None
    queue_delay_microseconds: Annotated[int, Field(ge=0, le=10_000_000)] = 100
    guard: bool | None = None
    warmup: bool | None = None
    base64: bool = False
    model_control: bool = False
    # How many requests may wait in the whole pipeline, and for how long. 0 means no limit.
    max_queue: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    queue_seconds: Annotated[float, Field(ge=0, le=86_400)] = 4.0

    def only_unset(self, **values: object) -> dict[str, object]:
        """Return only those of the given values whose fields are unset, which means None."""
        return {key: value for key, value in values.items() if getattr(self, key) is None}

    @property
    def queue_length(self) -> int:
        """Return how many requests may wait: `max_queue`, or the default for the device."""
        if self.max_queue is not None:
            return self.max_queue
        return 256 if self.device == "gpu" else 32

    @property
    def running_requests(self) -> int:
        """Return how many requests the pipeline works on at once. These do not count as waiting."""
        instances = self.instances or 1
        if self.device == "gpu" or self.dynamic_batching:
            return instances * self.max_batch_size
        return instances

    @property
    def max_in_flight(self) -> int:
        """Return how many requests the pipeline holds before it refuses more, or 0 for no limit."""
        return self.queue_length + self.running_requests if self.queue_length else 0
