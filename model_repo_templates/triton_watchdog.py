"""Runs tritonserver, and makes up for what it lacks. Usage: triton_watchdog.py tritonserver ...

It ends Triton when a worker dies, holds it while one is paused, gives it room for large forms, and
logs the requests that got no answer. Standard library only, as it runs in NVIDIA's image.
"""

import http.client
import json
import os
import re
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path

PREFIX = "preproc-gen: "
OUTCOME_METRIC = "preproc_gen_requests_total"
# The steps that NVIDIA's own backends run. Triton counts their failures, but not Python's.
NATIVE_STEPS = ".*_(dali|model|candidates|normalize)"

# With the cores full, requests that are under way go before new ones. Overload is then shed from
# the first queue, before any work was spent on it.
_FIRST_STEPS_NICENESS = 10
_LARGEST_STACK = 4 << 30
_LONGEST_PAUSE_SECONDS, _REPORT_SECONDS = 30, 10

# A metric's name, labels and value.
Sample = tuple[str, dict[str, str], float]


def say(text: str) -> None:
    print(PREFIX + text, file=sys.stderr, flush=True)


def make_room_for_forms() -> None:
    """Triton's HTTP library puts two copies of a form on its stack, and curl calls any body a form.

    A thread's stack is only address space until it is used.
    """
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
    size = min(_LARGEST_STACK, memory // 2)
    limits = [resource.getrlimit(each)[0] for each in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    policy = Path("/proc/sys/vm/overcommit_memory")
    is_strict = policy.exists() and policy.read_text().strip() == "2"
    if is_strict or max(limits) > 0 or 0 < hard < size:
        say(
            "this host limits address space, so an HTTP body of over 4 MB kills Triton unless it "
            "is sent with 'Content-Type: application/json'."
        )
    else:
        resource.setrlimit(resource.RLIMIT_STACK, (size, hard))


def samples_in(text: str) -> list[Sample]:
    return [
        (name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
        for name, labels, value in re.findall(r"^(\w+)\{(.*)\} (\S+)$", text, re.MULTILINE)
    ]


def unanswered(samples: Iterable[Sample]) -> dict[str, int]:
    """Each request counts once. Those that their client gave up on count as shed."""
    totals = {"refused": 0.0, "failed": 0.0, "all": 0.0}
    for name, labels, value in samples:
        if name == OUTCOME_METRIC:
            totals[labels["outcome"]] += value
        elif name == "nv_inference_request_failure" and labels.get("reason") == "OTHER":
            # Triton counts each failure of an ensemble twice.
            totals["all"] += value / 2
        elif name == "nv_inference_request_failure" and labels.get("reason") == "BACKEND":
            totals["failed"] += value if re.fullmatch(NATIVE_STEPS, labels["model"]) else 0
    refused, failed, total = map(int, totals.values())
    return {"refused": refused, "shed": max(total - refused - failed, 0), "failed": failed}


def _status_of(pid: int) -> list[str]:
    """The fields of /proc/PID/stat, from the state on. X is the state of what has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return ["X", "0"]


class Watchdog:
    def __init__(self, server: subprocess.Popen, command: list[str]) -> None:
        self._server = server
        options = dict(word.split("=", 1) for word in command if "=" in word)
        self._http_port = int(options.get("--http-port", 8000))
        self._metrics_port = int(options.get("--metrics-port", 8002))
        # The model of each Python-backend process, by its id.
        self._workers: dict[int, str] = {}
        self._strangers: set[int] = set()

    def watch(self, is_stopping: Callable[[], bool]) -> bool:
        """Until the server ends or is to stop. False if it can no longer answer."""
        threading.Thread(target=self._report, daemon=True).start()
        while self._server.poll() is None and not is_stopping():
            self._find_workers()
            for pid, model in list(self._workers.items()):
                if _status_of(pid)[0] in "Tt" and not self._wait_out(pid, model, is_stopping):
                    return False
                if _status_of(pid)[0] in "ZX" and self._has_died(pid, model):
                    return False
            time.sleep(0.2)
        return True

    def _find_workers(self) -> None:
        present = {int(each.name) for each in Path("/proc").iterdir() if each.name.isdecimal()}
        self._strangers &= present
        for pid in present - self._strangers - self._workers.keys():
            if int(_status_of(pid)[1]) != self._server.pid:
                self._strangers.add(pid)
                continue
            # A process that is starting or ending has no command line.
            with suppress(OSError, ValueError, IndexError):
                program, script, *_ = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
                if program.endswith(b"triton_python_backend_stub"):
                    self._workers[pid] = Path(os.fsdecode(script)).parts[-3]
                    if self._workers[pid].endswith("_preprocess"):
                        os.setpriority(os.PRIO_PROCESS, pid, _FIRST_STEPS_NICENESS)

    def _wait_out(self, pid: int, model: str, is_stopping: Callable[[], bool]) -> bool:
        """After a second Triton would give up on the worker, and then mix up its late replies."""
        self._server.send_signal(signal.SIGSTOP)
        say(f"a worker of '{model}' is paused. Requests wait until it goes on.")
        deadline = time.monotonic() + _LONGEST_PAUSE_SECONDS
        try:
            while _status_of(pid)[0] in "Tt" and not is_stopping():
                if time.monotonic() > deadline:
                    say(f"A worker of '{model}' has been paused for {_LONGEST_PAUSE_SECONDS} s.")
                    return False
                time.sleep(0.1)
            # Time for its next heartbeat.
            time.sleep(0.5)
        finally:
            self._server.send_signal(signal.SIGCONT)
        return True

    def _has_died(self, pid: int, model: str) -> bool:
        """Workers also end when their model is unloaded, but then it has no config to give."""
        ending = _status_of(pid)
        del self._workers[pid]
        try:
            groups = json.loads(self._get(self._http_port, f"/v2/models/{model}/config"))
            needed = sum(group["count"] for group in groups["instance_group"])
        except (OSError, http.client.HTTPException, ValueError, KeyError):
            return False
        self._find_workers()
        alive = [each for each in self._workers if _status_of(each)[0] not in "ZX"]
        if sum(self._workers[each] == model for each in alive) >= needed:
            return False
        number = int(ending[-1]) & 0x7F if ending[0] == "Z" else 0
        cause = f" of signal {number} ({signal.strsignal(number)})" if number else ""
        hint = " If nobody killed it, memory ran out: lower limits.megapixels."
        say(f"A worker of '{model}' died{cause}.{hint if number == signal.SIGKILL else ''}")
        return True

    def _get(self, port: int, path: str) -> str:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()

    def _report(self) -> None:
        before = unanswered([])
        while True:
            time.sleep(_REPORT_SECONDS)
            with suppress(OSError, http.client.HTTPException):
                now = unanswered(samples_in(self._get(self._metrics_port, "/metrics")))
                new = [f"{now[key] - before[key]} {key}" for key in now if now[key] > before[key]]
                before = now
                if new:
                    say(f"requests in the last {_REPORT_SECONDS} s: {', '.join(new)}.")


def main(command: list[str]) -> int:
    make_room_for_forms()
    server = subprocess.Popen(command)
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    if not Watchdog(server, command).watch(stopping.is_set):
        # Triton would go on looking healthy. A container that ends is started again.
        server.kill()
    server.terminate()
    return int(server.wait() != 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
