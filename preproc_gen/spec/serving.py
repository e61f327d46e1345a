"""Where and how a pipeline is served."""

from typing import Annotated, Literal

from pydantic import Field

from preproc_gen.spec.fields import (
    Section,
    Word,
)
from preproc_gen.spec.targets import DEFAULT_TAG, Tag


class Serving(Section):
    """A field left at None is chosen by the device when the spec is resolved."""

    device: Word[Literal["cpu", "gpu"]] = "cpu"
    triton: Tag = DEFAULT_TAG
    max_batch_size: Annotated[int, Field(ge=1, le=1024)] = 8
    cores: Annotated[int, Field(ge=1, le=256)] | None = None
    threads: Annotated[int, Field(ge=1, le=256)] = 4
    instances: Annotated[int, Field(ge=1, le=64)] | None = None
    dynamic_batching: bool | None = None
    queue_delay_microseconds: Annotated[int, Field(ge=0, le=10_000_000)] = 100
    guard: bool | None = None
    warmup: bool | None = None
    base64: bool = False
    model_control: bool = False
    # How many requests may wait for each step, and for how long. 0 is without limit.
    max_queue: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    queue_seconds: Annotated[float, Field(ge=0, le=86_400)] = 4

    def where_open(self, **values: object) -> dict[str, object]:
        return {key: value for key, value in values.items() if getattr(self, key) is None}

    @property
    def queue_length(self) -> int:
        by_device = 256 if self.device == "gpu" else 32
        return by_device if self.max_queue is None else self.max_queue
