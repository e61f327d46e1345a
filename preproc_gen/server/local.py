"""The lifetime of a local tritonserver."""

import http.client
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from preproc_gen.errors import ServerError
from preproc_gen.repository.container import ALLOCATOR, MODEL_CONTROL
from preproc_gen.server import preflight, supervisor
from preproc_gen.server.installation import STAND_IN_BACKENDS, Installation
from preproc_gen.server.preflight import HOST, Ports
from preproc_gen.spec.targets import installed_dali
from preproc_gen.tensors import LOCAL_SERVER_NAME, NO_DRIVER_VARIABLE

_log = logging.getLogger(__name__)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class LocalServer:
    """A context manager that is entered once every model is ready."""

    def __init__(
        self,
        repository: Path,
        ports: Ports | None = None,
        no_driver: bool = False,
        start_timeout: float = 120,
        model_control: bool = False,
    ) -> None:
        preflight.check_servable(repository)
        self._installation = Installation.find()
        self._repository = repository.resolve()
        self._no_driver = no_driver
        self._model_control = model_control
        self._start_timeout = start_timeout
        self.ports = preflight.claim(ports or Ports())
        self.url = f"{HOST}:{self.ports.grpc}"

    def __enter__(self) -> "LocalServer":
        scratch = Path(tempfile.mkdtemp(prefix="preproc-gen-"))
        self._installation.install_backends(scratch)
        self._installation.install_python(scratch / "env")
        # Triton hands a model's path to a shell unquoted, and hangs on a space in it.
        (scratch / "models").symlink_to(self._repository)
        self._output = tempfile.TemporaryFile("ab+")
        self._logged = 0
        environment = ALLOCATOR | self._installation.environment(scratch / "env")
        if self._no_driver:
            environment[NO_DRIVER_VARIABLE] = "1"
        _log.debug("Starting %s", self._command(scratch))
        self.process = subprocess.Popen(
            [sys.executable, "-I", supervisor.__file__, scratch, *self._command(scratch)],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            # Ctrl-C must reach only the owner, which then stops the server in order.
            start_new_session=True,
        )
        try:
            self._wait_until_ready()
            self._relay_output()
            self._workers = self._find_workers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()
        self._output.close()

    def _command(self, scratch: Path) -> list[str]:
        command = [
            str(self._installation.executable),
            f"--id={LOCAL_SERVER_NAME}, DALI {installed_dali()}",
            f"--model-repository={scratch / 'models'}",
            f"--backend-directory={scratch}",
            "--allow-gpu-metrics=false",
            "--exit-timeout-secs=5",
            *MODEL_CONTROL * self._model_control,
        ]
        for name, port in zip(self.ports._fields, self.ports, strict=True):
            command += [f"--{name}-address={HOST}", f"--{name}-port={port}"]
        for backend in ("python", *STAND_IN_BACKENDS):
            command.append(f"--backend-config={backend},shm-region-prefix-name={scratch.name}_")
        return command

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + self._start_timeout
        while not self._is_ready():
            self._relay_output()
            if self.process.poll() is not None:
                raise self.failure("Triton could not load the repository")
            if time.monotonic() > deadline:
                raise self.failure(
                    f"Triton was not ready within {self._start_timeout:g} s; if its models need "
                    "longer, raise --start-timeout"
                )
            time.sleep(0.05)

    def _is_ready(self) -> bool:
        try:
            with closing(http.client.HTTPConnection(HOST, self.ports.http, timeout=2)) as link:
                link.request("GET", "/v2/health/ready")
                return link.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False

    def _output_from(self, start: int) -> bytes:
        descriptor = self._output.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size - start, start)

    def _relay_output(self) -> None:
        if text := self._output_from(self._logged):
            self._logged += len(text)
            _log.debug("%s", text.decode(errors="replace").rstrip())

    def _find_workers(self) -> dict[psutil.Process, str]:
        """The process of each instance of a Python-backend model, and the model's name."""
        workers: dict[psutil.Process, str] = {}
        for triton in psutil.Process(self.process.pid).children():
            for child in triton.children():
                with suppress(psutil.Error):
                    named = re.search(r"/models/([^/]+)/", " ".join(child.cmdline()))
                    # Only a model's own process, once it has started.
                    workers |= {child: named[1]} if named else {}
        return workers

    def check_health(self) -> None:
        """Triton itself goes on reporting that it is ready when a worker has died."""
        self._relay_output()
        dead = [name for worker, name in self._workers.items() if not is_alive(worker)]
        if self._model_control:
            dead = self._abandoned()
        with suppress(subprocess.TimeoutExpired):
            # Workers also go when Triton does, which is then the cause to report.
            self.process.wait(1 if dead else 0)
            raise self.failure("Triton stopped by itself; --verbose shows its whole log")
        if dead:
            raise ServerError(
                f"A worker of '{dead[0]}' died, and Triton does not replace it, so the server was "
                "stopped. Start it again. If memory ran out, lower limits.megapixels or "
                "limits.batch_megapixels."
            )

    def _abandoned(self) -> list[str]:
        """Triton collects the workers of a model that it unloads, but not one that has died."""
        with suppress(psutil.Error):
            self._workers = self._find_workers() | self._workers
        ended = [worker for worker in self._workers if not is_alive(worker)]
        time.sleep(2 if ended else 0)
        names = [self._workers.pop(worker) for worker in ended]
        return [name for name, worker in zip(names, ended, strict=True) if worker.is_running()]

    def failure(self, what: str) -> ServerError:
        lines = self._output_from(0).decode(errors="replace").splitlines()
        errors = [
            re.sub(r"\\n.*", "", found[1]).strip('"')
            for line in lines
            if (found := re.match(r"E\d{4} [^\]]*\] (.*)", line))
        ]
        causes = [error for error in errors if "failed to load" in error] or errors or lines[-5:]
        return ServerError("\n  ".join([f"{what}:", *dict.fromkeys(causes[:10])]))
