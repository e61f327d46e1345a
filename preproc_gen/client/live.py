"""This module reads a live source, of which only the newest frame is worth sending."""

import threading
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Latest(Generic[T]):
    """Wraps a camera or a stream, so that a slow pipeline always gets the newest frame.

    A thread reads the frames, and drops each one that a newer frame overtakes. A client sends the
    next frame only when it has the result of the one before.

    Args:
        frames: The source, such as a generator that reads a camera.

    Attributes:
        current: The frame that was sent last, and so the one that the latest result belongs to.
        dropped: How many frames were never sent.

    Example:
        camera = Latest(read_camera())
        for detections in client.iter_detect(camera):
            show(camera.current, detections)
    """

    def __init__(self, frames: Iterable[T]) -> None:
        self._frames = frames
        self.current: T | None = None
        self.dropped = 0

    def __iter__(self) -> Iterator[T]:
        changed, stopping = threading.Condition(), threading.Event()
        # This holds at most one frame: the newest that has not been yielded.
        waiting_frames: list[T] = []
        source_ended = threading.Event()
        failure: BaseException | None = None

        def read_frames() -> None:
            nonlocal failure
            try:
                for frame in self._frames:
                    # A camera may reuse its buffer while this frame waits.
                    snapshot = frame.copy() if hasattr(frame, "copy") else frame
                    with changed:
                        self.dropped += len(waiting_frames)
                        waiting_frames[:] = [snapshot]
                        changed.notify()
                    if stopping.is_set():
                        break
            except BaseException as error:
                failure = error
            with changed:
                source_ended.set()
                changed.notify()

        thread = threading.Thread(target=read_frames, daemon=True)
        thread.start()
        try:
            while True:
                with changed:
                    changed.wait_for(lambda: waiting_frames or source_ended.is_set())
                    if not waiting_frames:
                        break
                    self.current = frame = waiting_frames.pop()
                yield frame
            if failure:
                raise failure
        finally:
            stopping.set()
            thread.join(timeout=1)
