"""A live source, of which only the newest frame is worth sending."""

import threading
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Latest(Generic[T]):
    """Reads `frames` on a thread, and drops each one that a newer has overtaken.

    A client sends the next frame only when it has the result of the one before. `current` is the
    frame that was handed out last, and `dropped` counts those that never were.
    """

    def __init__(self, frames: Iterable[T]) -> None:
        self._frames = frames
        self.current: T | None = None
        self.dropped = 0

    def __iter__(self) -> Iterator[T]:
        changed, stopping = threading.Condition(), threading.Event()
        newest: list[T] = []
        ending: list[BaseException | None] = []

        def read() -> None:
            problem = None
            try:
                for frame in self._frames:
                    # A camera may fill one buffer again while this frame waits.
                    held = frame.copy() if hasattr(frame, "copy") else frame
                    with changed:
                        self.dropped += len(newest)
                        newest[:] = [held]
                        changed.notify()
                    if stopping.is_set():
                        break
            except BaseException as error:
                problem = error
            with changed:
                ending.append(problem)
                changed.notify()

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        try:
            while True:
                with changed:
                    changed.wait_for(lambda: newest or ending)
                    if not newest:
                        break
                    self.current = frame = newest.pop()
                yield frame
            if ending[0]:
                raise ending[0]
        finally:
            stopping.set()
            reader.join(1)
