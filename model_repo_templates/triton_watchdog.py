"""This program runs tritonserver and watches it. It is also the readiness probe.

    triton_watchdog.py tritonserver ARGUMENT...
        Run Triton. Stop it when a Python worker dies, so that the container is restarted.
    triton_watchdog.py --ready http://localhost:8000/v2/models/NAME/ready ...
        Exit with status 0 if these pipelines, and all models that they call, are ready.
    triton_watchdog.py --all-ready http://localhost:8000 REPOSITORY
        Do the same for every generated pipeline in a repository folder.

A worker is a process of Triton's Python backend, which Triton calls a stub. A region is the file
of shared memory through which Triton talks to one worker. This file uses only the standard
library, because it runs in NVIDIA's image.
"""

import argparse
import fcntl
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
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

PREFIX = "preproc-gen: "
OUTCOME_METRIC = "preproc_gen_requests_total"
# The steps that NVIDIA's C++ backends run. Triton counts their failures, but not a Python step's.
NATIVE_STEPS = ".*_(dali|model|candidates|normalize)"

_LARGEST_STACK_BYTES = 4 << 30
_LONGEST_PAUSE_SECONDS = 30
_REPORT_SECONDS = 10
_SHARED_MEMORY = Path("/dev/shm")
# The positions of the region's name and the instance's name on a worker's command line.
_REGION_ARGUMENT = 2
_INSTANCE_ARGUMENT = 8
# Process states, as /proc/PID/stat spells them.
_PAUSED_STATES = ("T", "t")
_ENDED_STATES = ("Z", "X")
# These bits of a wait status hold the signal that killed the process.
_SIGNAL_BITS = 0x7F
_CONNECTION_ERRORS = (OSError, http.client.HTTPException)

# One line of Triton's metrics: its name, labels and value.
Sample = tuple[str, dict[str, str], float]


def log(text: str) -> None:
    """Write one line to standard error, with a prefix that sets it apart from Triton's log."""
    print(PREFIX + text, file=sys.stderr, flush=True)


def _request(server: str, path: str, body: str | None = None) -> bytes | None:
    """Return the body of the response from `server` (host:port), or None for an error status."""
    with closing(http.client.HTTPConnection(server, timeout=5)) as connection:
        connection.request("GET" if body is None else "POST", path, body)
        response = connection.getresponse()
        return response.read() if response.status == 200 else None


def _model_config(server: str, model: str) -> dict[str, Any]:
    """Return the config of a model. It is empty if the model is not loaded."""
    return json.loads(_request(server, f"/v2/models/{model}/config") or "{}")


def called_models(settings: Any) -> Iterator[str]:
    """Yield the models that a Python step calls, given its parsed `settings` parameter.

    The settings name each such model under a key that ends in `_model`, at any depth.
    """
    if isinstance(settings, list):
        for item in settings:
            yield from called_models(item)
    elif isinstance(settings, dict):
        for key, value in settings.items():
            if key.endswith("_model") and isinstance(value, str):
                yield value
            else:
                yield from called_models(value)


def unready_model(server: str, model: str) -> str | None:
    """Return the first model that is not ready, among `model` and all that it depends on.

    Triton does not know which models a Python step calls, so it reports a pipeline as ready while
    one of its networks is unloaded. The names are read from the server on every call, because
    `preproc-gen deploy` changes them.
    """
    if _request(server, f"/v2/models/{model}/ready") is None:
        return model
    config = _model_config(server, model)
    steps = config.get("ensemble_scheduling", {}).get("step", [])
    dependencies = [step["model_name"] for step in steps]
    settings = config.get("parameters", {}).get("settings", {}).get("string_value", "{}")
    # A hand-written step may have a parameter of this name that is not JSON.
    with suppress(ValueError):
        dependencies.extend(called_models(json.loads(settings)))
    for dependency in dependencies:
        if unready := unready_model(server, dependency):
            return unready
    return None


def probe(urls: Iterable[str]) -> int:
    """Return exit status 0 if the pipeline at every readiness URL can serve a request, else 1."""
    for url in urls:
        address = urlsplit(url)
        pipeline = address.path.removeprefix("/v2/models/").removesuffix("/ready")
        try:
            unready = unready_model(address.netloc, pipeline)
        except _CONNECTION_ERRORS as error:
            log(f"Triton at {address.netloc} does not respond ({error}). It may still be starting.")
            return 1
        if unready:
            log(f"The pipeline '{pipeline}' needs the model '{unready}', which is not loaded.")
            return 1
    return 0


def probe_repository(server_url: str, repository: Path) -> int:
    """Probe every generated pipeline in a repository folder, and return the exit status."""
    records = [*repository.glob("*/manifest.json"), *repository.glob("*/versions.json")]
    names = {path.parent.name for path in records if b"preproc-gen" in path.read_bytes()}
    if not names:
        log(f"{repository} holds no generated pipeline. Run `preproc-gen generate` first.")
        return 1
    # A pipeline with versions is probed as NAME, which stands for the live version. Its versions
    # NAME_v1, NAME_v2 and so on are left out, because they need not all be loaded.
    versioned = {path.parent.name for path in records if path.name == "versions.json"}
    for name in sorted(names - versioned):
        if re.sub(r"_v\d+$", "", name) in versioned:
            names.remove(name)
    return probe(f"{server_url}/v2/models/{name}/ready" for name in sorted(names))


def samples_in(text: str) -> list[Sample]:
    """Parse the lines of a Prometheus metrics page that have labels."""
    return [
        (name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
        for name, labels, value in re.findall(r"^(\w+)\{(.*)\} (\S+)$", text, re.MULTILINE)
    ]


def unanswered(samples: Iterable[Sample]) -> dict[str, int]:
    """Count the requests that got no result, as refused, shed or failed.

    Each request counts once. A request that no step accounts for was dropped by Triton itself,
    because its client gave up or a queue policy rejected it. It counts as shed.
    """
    counts = {"refused": 0.0, "shed": 0.0, "failed": 0.0}
    ensemble_failures = 0.0
    for name, labels, value in samples:
        if name == OUTCOME_METRIC:
            counts[labels["outcome"]] += value
        elif name == "nv_inference_request_failure":
            if labels.get("reason") == "OTHER":
                # Triton counts each failure of an ensemble twice.
                ensemble_failures += value / 2
            elif labels.get("reason") == "BACKEND" and re.fullmatch(NATIVE_STEPS, labels["model"]):
                counts["failed"] += value
    counts["shed"] += max(ensemble_failures - sum(counts.values()), 0)
    return {outcome: int(count) for outcome, count in counts.items()}


def raise_stack_limit() -> None:
    """Give the threads of every child process a stack that can hold a large HTTP form.

    Triton's HTTP library puts two copies of a form's body on the stack, and plain `curl` labels
    every body as a form. A large stack costs only address space until it is used.
    """
    physical_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    stack_size = min(_LARGEST_STACK_BYTES, physical_memory // 2)
    hard_limit = resource.getrlimit(resource.RLIMIT_STACK)[1]
    stack_is_limited = hard_limit != resource.RLIM_INFINITY and hard_limit < stack_size
    address_space_is_limited = any(
        resource.getrlimit(limit)[0] != resource.RLIM_INFINITY
        for limit in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    )
    policy = Path("/proc/sys/vm/overcommit_memory")
    overcommit_is_off = policy.exists() and policy.read_text().strip() == "2"
    if stack_is_limited or address_space_is_limited or overcommit_is_off:
        log(
            "this host limits address space, so Triton cannot get a large stack. An HTTP body of "
            "over 4 MB will crash it, unless the client sends 'Content-Type: application/json'."
        )
    else:
        resource.setrlimit(resource.RLIMIT_STACK, (stack_size, hard_limit))


class RegionList:
    """Lists the shared-memory regions of one Triton, so that they can be deleted after it ends.

    Triton leaves its workers' regions in /dev/shm when it is killed, and in Kubernetes that volume
    outlives the container. The list is a file in /dev/shm too, so that the next watchdog finds it
    if this one is killed. The file is locked while its watchdog or its Triton lives. A lock also
    works between containers that share /dev/shm, where a process ID would not.
    """

    def __init__(self) -> None:
        self._path = _SHARED_MEMORY / f"preproc-gen-{os.urandom(8).hex()}.regions"
        # The file gets its final name after it is locked, so it never looks abandoned.
        draft = self._path.with_suffix(".new")
        self.descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        draft.rename(self._path)

    def add(self, region: str) -> None:
        """Record the name of a worker's region."""
        # A full /dev/shm must not stop the watchdog.
        with suppress(OSError):
            os.write(self.descriptor, os.fsencode(region) + b"\n")

    def delete(self) -> None:
        """Delete the recorded regions, and the list."""
        with suppress(OSError):
            self._delete_listed(self._path)

    @classmethod
    def delete_abandoned(cls) -> None:
        """Delete the regions of this user's earlier servers whose watchdog was killed."""
        for path in _SHARED_MEMORY.glob("preproc-gen-*.regions"):
            # The lock fails with an OSError while the list's server is alive.
            with suppress(OSError):
                if path.lstat().st_uid == os.getuid():
                    with path.open() as file:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        cls._delete_listed(path)

    @staticmethod
    def _delete_listed(path: Path) -> None:
        for region in os.fsdecode(path.read_bytes()).splitlines():
            (_SHARED_MEMORY / Path(region).name).unlink(missing_ok=True)
        path.unlink(missing_ok=True)


class _ProcessStatus(NamedTuple):
    """Holds what /proc/PID/stat says about a process."""

    state: str
    parent: int
    # The signal that killed the process, or 0. It is known only while the process is a zombie.
    fatal_signal: int


def _process_status(pid: int) -> _ProcessStatus:
    """Read /proc/PID/stat. A process that no longer exists gets the state X."""
    try:
        text = Path(f"/proc/{pid}/stat").read_text(errors="replace")
    except OSError:
        return _ProcessStatus("X", 0, 0)
    # The program's name comes first, in parentheses, and may contain spaces.
    state, parent, *_, wait_status = text.rpartition(")")[2].split()
    fatal_signal = int(wait_status) & _SIGNAL_BITS if state == "Z" else 0
    return _ProcessStatus(state, int(parent), fatal_signal)


def _group_name(instance: str) -> str:
    """Return the instance group of a model instance, which Triton names GROUP_INDEX."""
    return re.sub(r"_\d+$", "", instance)


def _likely_model(instance: str) -> str:
    """Guess the model of an instance. By default, Triton names a group MODEL or MODEL_INDEX."""
    return re.sub(r"_\d+$", "", _group_name(instance))


class Watchdog:
    """Watches the workers of one Triton process.

    Triton does not replace a worker that dies, and keeps reporting that its model is ready.
    The watchdog sets no deadline for loading, which takes minutes when TensorRT builds an engine.
    """

    def __init__(
        self, server: subprocess.Popen, command: list[str], regions: RegionList | None = None
    ) -> None:
        self._server = server
        self._regions = regions
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--http-port", default="8000")
        parser.add_argument("--metrics-port", default="8002")
        options = parser.parse_known_args(command)[0]
        self._http_address = f"127.0.0.1:{options.http_port}"
        self._metrics_address = f"127.0.0.1:{options.metrics_port}"
        # The instance name of each worker, by process ID. A worker's script path cannot name its
        # model, because Triton copies a model from a bucket into a temporary folder.
        self._workers: dict[int, str] = {}
        self._other_processes: set[int] = set()
        # The fatal signal, or 0, of each worker that has ended, by instance name. An entry stays
        # until Triton has been asked whether that worker's model is still loaded.
        self._ended: dict[str, int] = {}

    def watch(self, is_stopping: Callable[[], bool]) -> bool:
        """Watch until Triton ends or `is_stopping` returns True.

        Returns:
            False if a worker has died or stays paused. The caller must then kill Triton.
        """
        threading.Thread(target=self._log_unanswered_requests, daemon=True).start()
        while self._server.poll() is None and not is_stopping():
            self._find_workers()
            for pid, instance in list(self._workers.items()):
                status = _process_status(pid)
                if status.state in _ENDED_STATES:
                    del self._workers[pid]
                    self._ended[instance] = status.fatal_signal
                elif status.state in _PAUSED_STATES and not self._wait_for_paused_worker(
                    pid, is_stopping
                ):
                    return False
            if self._ended and self._needed_worker_has_died():
                return False
            time.sleep(0.2)
        return True

    def _find_workers(self) -> None:
        """Register the workers that have started since the last call."""
        running = {int(path.name) for path in Path("/proc").iterdir() if path.name.isdecimal()}
        self._other_processes &= running
        for pid in running - self._other_processes - self._workers.keys():
            if _process_status(pid).parent != self._server.pid:
                self._other_processes.add(pid)
                continue
            # A process that is starting or ending has no command line.
            with suppress(OSError, IndexError):
                arguments = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
                if arguments[0].endswith("triton_python_backend_stub"):
                    self._add_worker(pid, arguments)

    def _add_worker(self, pid: int, arguments: list[str]) -> None:
        self._workers[pid] = arguments[_INSTANCE_ARGUMENT]
        if self._regions:
            self._regions.add(arguments[_REGION_ARGUMENT])

    def _wait_for_paused_worker(self, pid: int, is_stopping: Callable[[], bool]) -> bool:
        """Pause Triton until a paused worker continues. Return False if that takes too long.

        If Triton kept running, it would give up on the worker after one second. It would then
        match the worker's late responses to the wrong requests.
        """
        model = _likely_model(self._workers[pid])
        self._server.send_signal(signal.SIGSTOP)
        log(f"a worker of '{model}' is paused. Requests wait until it continues.")
        deadline = time.monotonic() + _LONGEST_PAUSE_SECONDS
        try:
            while _process_status(pid).state in _PAUSED_STATES and not is_stopping():
                if time.monotonic() > deadline:
                    log(f"A worker of '{model}' has been paused for {_LONGEST_PAUSE_SECONDS} s.")
                    return False
                time.sleep(0.1)
            # Let the worker send its next heartbeat.
            time.sleep(0.5)
        finally:
            self._server.send_signal(signal.SIGCONT)
        return True

    def _needed_worker_has_died(self) -> bool:
        """Return whether a loaded model has fewer workers than its config asks for.

        A worker also ends when its model is unloaded or reloaded, which is not a fault.
        """
        try:
            groups = self._groups_of_ended_workers()
        except _CONNECTION_ERRORS:
            # Triton opens its HTTP port only after it has loaded every model. Ask again later.
            return False
        ended, self._ended = self._ended, {}
        self._find_workers()
        living_groups = [
            _group_name(instance)
            for pid, instance in self._workers.items()
            if _process_status(pid).state not in _ENDED_STATES
        ]
        for instance, fatal_signal in ended.items():
            model, needed = groups.get(_group_name(instance), ("", 0))
            if living_groups.count(_group_name(instance)) < needed:
                _log_death(model, fatal_signal)
                return True
        return False

    def _groups_of_ended_workers(self) -> dict[str, tuple[str, int]]:
        """Return the model and the number of workers of loaded instance groups, by group name."""
        groups = self._instance_groups(set(map(_likely_model, self._ended)))
        if any(_group_name(instance) not in groups for instance in self._ended):
            # A hand-written config may give a group any name, so search every loaded model.
            index = _request(self._http_address, "/v2/repository/index", '{"ready": true}')
            groups |= self._instance_groups({entry["name"] for entry in json.loads(index or "[]")})
        return groups

    def _instance_groups(self, models: Iterable[str]) -> dict[str, tuple[str, int]]:
        """Return the model and the number of workers of these models' groups, by group name."""
        groups = {}
        for model in models:
            for group in _model_config(self._http_address, model).get("instance_group", []):
                # A group on GPUs has `count` workers on each of them.
                devices = len(group.get("gpus", [])) or 1
                groups[group["name"]] = (model, group["count"] * devices)
        return groups

    def _log_unanswered_requests(self) -> None:
        """Log, every few seconds, how many requests were refused, shed or failed."""
        previous = unanswered([])
        while True:
            time.sleep(_REPORT_SECONDS)
            try:
                page = _request(self._metrics_address, "/metrics") or b""
            except _CONNECTION_ERRORS:
                continue
            current = unanswered(samples_in(page.decode(errors="replace")))
            increases = [
                f"{count - previous[outcome]} {outcome}"
                for outcome, count in current.items()
                if count > previous[outcome]
            ]
            previous = current
            if increases:
                log(f"requests in the last {_REPORT_SECONDS} s: {', '.join(increases)}.")


def _log_death(model: str, fatal_signal: int) -> None:
    """Log that a worker has died, and what is known about the cause."""
    message = f"A worker of '{model}' died"
    if fatal_signal:
        message += f" of signal {fatal_signal} ({signal.strsignal(fatal_signal)})"
    if fatal_signal == signal.SIGKILL:
        message += ". If nobody killed it, memory ran out: add memory, or lower limits.megapixels"
    log(f"{message}.")


def run(command: list[str]) -> int:
    """Run Triton until it ends, a worker dies, or a signal arrives. Return the exit status."""
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    raise_stack_limit()
    RegionList.delete_abandoned()
    regions = RegionList()
    # Triton inherits the lock, so its regions stay safe if only the watchdog is killed.
    server = subprocess.Popen(command, pass_fds=[regions.descriptor])
    workers_are_healthy = Watchdog(server, command, regions).watch(stopping.is_set)
    if workers_are_healthy:
        server.terminate()
    else:
        server.kill()
    status = server.wait()
    regions.delete()
    return 0 if status == 0 else 1


def main(arguments: list[str]) -> int:
    """Run the form of the command that the arguments select, and return the exit status."""
    match arguments:
        case ["--ready", first_url, *other_urls]:
            return probe([first_url, *other_urls])
        case ["--all-ready", server_url, repository]:
            return probe_repository(server_url, Path(repository))
        case [program, *_] if not program.startswith("-"):
            return run(arguments)
        case _:
            print(__doc__, file=sys.stderr)
            return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
