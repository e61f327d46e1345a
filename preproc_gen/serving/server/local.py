"""The lifetime of a local tritonserver."""

import http.client
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from model_repo_templates.triton_watchdog import PREFIX
from preproc_gen.build.repository.container import ALLOCATOR, MODEL_CONTROL, QUANTILES
from preproc_gen.build.repository.manifest import pipeline_names
from preproc_gen.protocol.errors import ServerError
from preproc_gen.protocol.tensors import LOCAL_SERVER_NAME, NO_DRIVER_VARIABLE
from preproc_gen.serving.server import preflight, supervisor
from preproc_gen.serving.server.installation import STAND_IN_BACKENDS, Installation
from preproc_gen.serving.server.preflight import HOST, Ports
from preproc_gen.spec.targets import installed_dali

_log = logging.getLogger(__name__)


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
        self._notices: list[str] = []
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
            self._check_pipelines()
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
            f"--id={LOCAL_SERVER_NAME}, DALI {installed_dali()}, metrics {self.ports.metrics}",
            f"--model-repository={scratch / 'models'}",
            f"--backend-directory={scratch}",
            "--allow-gpu-metrics=false",
            "--exit-timeout-secs=5",
            *QUANTILES,
            *(MODEL_CONTROL if self._model_control else []),
        ]
        for name, port in zip(self.ports._fields, self.ports, strict=True):
            command += [f"--{name}-address={HOST}", f"--{name}-port={port}"]
        for backend in ("python", *STAND_IN_BACKENDS):
            command.append(f"--backend-config={backend},shm-region-prefix-name={scratch.name}_")
        return command

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + self._start_timeout
        while not self._is_ready("/v2/health/ready"):
            self._relay_output()
            if self.process.poll() is not None:
                raise self.failure("Triton could not load the repository")
            if time.monotonic() > deadline:
                raise self.failure(
                    f"Triton was not ready within {self._start_timeout:g} s; if its models need "
                    "longer, raise --start-timeout"
                )
            time.sleep(0.05)

    def _check_pipelines(self) -> None:
        """Under model control Triton starts although a version fails. The live one may not fail."""
        for name in pipeline_names(self._repository) if self._model_control else ():
            if not self._is_ready(f"/v2/models/{name}/ready"):
                raise self.failure(f"Triton could not load '{name}'")

    def _is_ready(self, path: str) -> bool:
        try:
            with closing(http.client.HTTPConnection(HOST, self.ports.http, timeout=10)) as link:
                link.request("GET", path)
                return link.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False

    def _output_from(self, start: int) -> bytes:
        descriptor = self._output.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size - start, start)

    def _relay_output(self) -> None:
        whole_lines, ending, _ = self._output_from(self._logged).rpartition(b"\n")
        self._logged += len(whole_lines + ending)
        for line in whole_lines.decode(errors="replace").splitlines():
            _log.debug("%s", line)
            if PREFIX in line:
                self._notices.append(line.partition(PREFIX)[2].removesuffix('"'))

    def notices(self) -> list[str]:
        """What the watchdog and the steps have said since the last call."""
        notices, self._notices = self._notices, []
        return notices

    def check_health(self) -> None:
        """Raises ServerError once the server has ended."""
        has_ended = self.process.poll() is not None
        self._relay_output()
        if not has_ended:
            return
        log = self._output_from(0).decode(errors="replace")
        if death := re.search(f"{PREFIX}(A worker of .*)", log):
            raise ServerError(f"{death[1]} Triton does not replace it, so the server was stopped.")
        raise self.failure("Triton stopped by itself; --verbose shows its whole log")

    def failure(self, what: str) -> ServerError:
        lines = self._output_from(0).decode(errors="replace").splitlines()
        errors = [
            re.sub(r"\\n.*", "", found[1]).strip('"')
            for line in lines
            if (found := re.match(r"E\d{4} [^\]]*\] (.*)", line))
        ]
        causes = [error for error in errors if "failed to load" in error] or errors or lines[-5:]
        return ServerError("\n  ".join([f"{what}:", *dict.fromkeys(causes[:10])]))
