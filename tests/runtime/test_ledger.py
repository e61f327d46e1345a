"""These tests count requests in flight and measure a queue, with a clock that they move."""

import multiprocessing
import os
import random
import threading
from collections import deque

import pytest

from preproc_gen.runtime.backlog import Backlog
from preproc_gen.runtime.ledger import Ledger, QueueLimits
from preproc_gen.runtime.shared_file import shared_path


class Clock:
    """Stands in for `time.monotonic`. A test moves the time by changing `now`."""

    now = 100.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "preproc_gen_1_a.counts"


def admit_many(ledger, count, max_wait=0):
    """Offer `count` requests, and return the numbers of those that the ledger admits."""
    return [number for _ in range(count) if (number := ledger.admit(max_wait))]


def test_the_first_and_last_steps_share_one_limit(path, clock):
    first, second, last = (Ledger(path, QueueLimits("a", 4, 0, 2), clock) for _ in range(3))
    assert admit_many(first, 3) + admit_many(second, 9) == [1, 2, 3, 4, 5, 6]
    last.finish(1, clock.now)
    assert admit_many(first, 9) == [7]


def test_a_bad_request_frees_only_its_own_place(path, clock):
    ledger = Ledger(path, QueueLimits("a", 4, 0, 1), clock)
    admit_many(ledger, 5)
    for number in (5, 5, 99, 0):
        ledger.drop(number)
    ledger.finish(99, clock.now)
    assert admit_many(ledger, 9) == [6]


def test_the_ledger_recovers_when_every_request_in_flight_is_lost(path, clock):
    ledger = Ledger(path, QueueLimits("a", 4, 0, 1), clock)
    assert len(admit_many(ledger, 9)) == 5
    clock.now += 1
    (probe,) = admit_many(ledger, 9)
    ledger.finish(probe, clock.now)
    assert len(admit_many(ledger, 9)) == 5


def test_one_slow_request_sheds_nothing_but_a_slow_pipeline_does(path, clock):
    ledger = Ledger(path, QueueLimits("a", 32, 4, 1), clock)

    def serve(seconds):
        number, start = ledger.admit(4), clock.now
        clock.now += seconds
        ledger.finish(number, start)

    serve(30)
    burst = admit_many(ledger, 8, max_wait=4)
    assert len(burst) == 8
    ledger.finish(burst[-1], clock.now)
    for _ in range(16):
        serve(1)
    # One runs, and four wait for up to 4 s.
    assert len(admit_many(ledger, 32, max_wait=4)) == 5


def simulate_pipeline(ledger, clock, load, reported_share, seed):
    """Serve 100 requests a second, while `load` times as many arrive.

    Only `reported_share` of the served requests pass the last step. Return the longest queue, the
    number of requests served, and the number shed.
    """
    generator, queue = random.Random(seed), deque()
    longest = served = shed = 0
    for _ in range(2000):
        for _ in range(load):
            if number := ledger.admit(4):
                queue.append((number, clock.now))
            else:
                shed += 1
        longest = max(longest, len(queue))
        clock.now += 0.01
        if queue:
            request = queue.popleft()
            served += 1
            if generator.random() < reported_share:
                ledger.finish(*request)
    return longest, served, shed


@pytest.mark.parametrize("may_skip", [False, True])
@pytest.mark.parametrize("reported_share", [1, 0.7])
def test_a_flood_is_bounded_and_the_pipeline_stays_busy(path, clock, may_skip, reported_share):
    ledger = Ledger(path, QueueLimits("a", 32, 4, 1, may_skip), clock)
    longest, served, shed = simulate_pipeline(ledger, clock, 5, reported_share, seed=1)
    assert longest <= 40 and served == 2000 and shed > 7000


@pytest.mark.parametrize("reported_share", [0, 0.01, 0.5])
def test_clients_that_skip_the_last_step_are_never_shed_at_ordinary_load(
    path, clock, reported_share
):
    ledger = Ledger(path, QueueLimits("a", 32, 4, 1, may_skip_last_step=True), clock)
    assert simulate_pipeline(ledger, clock, 1, reported_share, seed=2) == (1, 2000, 0)


def test_each_server_and_each_pipeline_has_its_own_file(monkeypatch):
    paths = {shared_path("a"), shared_path("a"), shared_path("b")}
    monkeypatch.setattr(os, "getppid", lambda: 1 << 23)
    assert len(paths | {shared_path("a")}) == 3


def _die_while_counting(path):
    ledger = Ledger(path, QueueLimits("a", 4, 0, 1))
    with ledger._file.locked():
        os._exit(0)


def test_a_dead_worker_leaves_neither_a_lock_nor_a_file(path, clock):
    stale = path.with_name("preproc_gen_2_b.counts")
    first, last = (Ledger(path, QueueLimits("a", 4, 0, 1), clock) for _ in range(2))
    for target in (path, stale):
        worker = multiprocessing.get_context("fork").Process(
            None, _die_while_counting, args=[target]
        )
        worker.start()
        worker.join()
    assert first.admit(0) == 1 and stale.exists()
    first.close()
    assert list(path.parent.iterdir()) == [path]
    last.close()
    assert not path.exists()


def simulate_first_step(backlog, clock, arrivals, max_wait, loses_markers=False):
    """Serve 100 requests a second. `arrivals` gives the number of new requests in each 10 ms.

    Return the longest wait, and the numbers of requests served, requests shed and markers sent.
    """
    queue, waits, shed, markers = deque(), [], 0, []

    ended = threading.Event()

    def marker_sender():
        markers.append(clock.now)
        if not loses_markers:
            queue.append("marker")
        return ended.wait

    for count in arrivals:
        queue.extend([clock.now] * count)
        has_run = False
        while queue and not has_run:
            arrival = queue.popleft()
            if arrival == "marker":
                backlog.marker_arrived()
            elif has_run := backlog.admits(max_wait, marker_sender):
                waits.append(clock.now - arrival)
                clock.now += 0.01
            else:
                shed += 1
            backlog.request_ended()
        if not has_run:
            clock.now += 0.01
    if not loses_markers:
        ended.set()
    return max(waits), len(waits), shed, len(markers)


@pytest.mark.parametrize(("max_queue", "max_wait", "longest"), [(32, 4, 0.8), (0, 0.5, 1.0)])
def test_a_slow_first_step_bounds_its_own_queue(path, clock, max_queue, max_wait, longest):
    backlog = Backlog(path, QueueLimits("a", max_queue, max_wait, 1), clock)
    wait, served, shed, _ = simulate_first_step(backlog, clock, [5] * 2000, max_wait)
    assert wait < longest and served == 2000 and shed > 7000


def test_a_short_standing_queue_is_never_shed_and_costs_few_markers(path, clock):
    backlog = Backlog(path, QueueLimits("a", 32, 4, 1), clock)
    _, served, shed, markers = simulate_first_step(backlog, clock, [30] + [1] * 1999, 4)
    assert (served, shed) == (2000, 0) and 0 < markers < 2000 / 30


def test_a_step_that_is_often_idle_sends_no_marker(path, clock):
    backlog = Backlog(path, QueueLimits("a", 32, 4, 1), clock)
    assert simulate_first_step(backlog, clock, [4, *[0] * 39] * 50, 4)[1:] == (200, 0, 0)


def test_a_lost_marker_is_forgotten(path, clock):
    backlog = Backlog(path, QueueLimits("a", 4, 4, 1), clock)
    assert simulate_first_step(backlog, clock, [1] * 50, 4, loses_markers=True)[2] > 0
    clock.now += 1
    assert simulate_first_step(backlog, clock, [1] * 50, 4)[1:3] == (50, 0)


def test_a_marker_that_fails_to_be_sent_sheds_nothing(path, clock):
    backlog = Backlog(path, QueueLimits("a", 4, 4, 1), clock)
    for _ in range(50):
        assert backlog.admits(4, lambda: lambda: None)
        backlog.request_ended()
        if backlog._sender:
            backlog._sender.join()
