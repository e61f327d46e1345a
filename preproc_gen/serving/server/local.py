"""This module starts and stops a local tritonserver, and reads its log."""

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

from model_repo_templates.triton_watchdog import PREFIX, unready_model
from preproc_gen.build.repository.container import ALLOCATOR, MODEL_CONTROL, QUANTILES
from preproc_gen.build.repository.manifest import pipeline_names
from preproc_gen.protocol.errors import ServerError
from preproc_gen.protocol.tensors import LOCAL_SERVER_NAME, NO_DRIVER_VARIABLE
from preproc_gen.serving.server import preflight, supervisor
from preproc_gen.serving.server.installation import STAND_IN_BACKENDS, Installation
from preproc_gen.serving.server.preflight import HOST, Ports
from preproc_gen.spec.targets import installed_dali

_log = logging.getLogger(__name__)
_MAX_CAUSES_SHOWN, _LAST_LINES_SHOWN = 10, 5
_CONNECTION_ERRORS = (OSError, http.client.HTTPException)
# An error in Triton's log looks like: E0102 03:04:05.678 123 file.cc:45] "message"
_ERROR_LINE = re.compile(r"E\d{4} [^\]]*\] (.*)")


class LocalServer:
    """Runs Triton on loopback for the length of a `with` block, which begins once it is ready.

    Args:
        repository: The model repository. It is served unchanged.
        ports: The ports to listen on. By default, free ones are chosen.
        no_driver: Whether the DALI stand-in fails as NVIDIA's backend does without a driver.
        start_timeout: How many seconds the models may take to load.
        model_control: Whether clients may load and unload models.
    """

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
        self.ports = preflight.find_free_ports(ports or Ports())
        self.url = f"{HOST}:{self.ports.grpc}"

    def __enter__(self) -> "LocalServer":
        # The supervisor deletes this folder when the server ends.
        scratch = Path(tempfile.mkdtemp(prefix="preproc-gen-"))
        self._installation.install_backends(scratch)
        self._installation.install_python(scratch / "env")
        # Triton passes a model's path to a shell without quotes, and hangs if it has a space.
        (scratch / "models").symlink_to(self._repository)
        self._log_file = tempfile.TemporaryFile("ab+")
        self._relayed_bytes = 0
        self._notices: list[str] = []
        environment = ALLOCATOR | self._installation.environment(scratch / "env")
        if self._no_driver:
            environment[NO_DRIVER_VARIABLE] = "1"
        command = self._command(scratch)
        _log.debug("Starting %s", command)
        self.process = subprocess.Popen(
            [sys.executable, "-I", supervisor.__file__, scratch, *command],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=self._log_file,
            stderr=self._log_file,
            # Ctrl-C must reach only this process, which then shuts the server down cleanly.
            start_new_session=True,
        )
        try:
            self._wait_until_ready()
            self._relay_log()
            if self._model_control:
                self._check_live_versions()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # This closes the supervisor's standard input, which tells it to stop the server.
        self.process.communicate()
        self._log_file.close()

    def notices(self) -> list[str]:
        """Return the messages that the watchdog and the steps have logged since the last call."""
        notices, self._notices = self._notices, []
        return notices

    def check_health(self) -> None:
        """Read the new lines of the log, and raise `ServerError` if the server has ended."""
        has_ended = self.process.poll() is not None
        self._relay_log()
        if not has_ended:
            return
        log = self._read_log().decode(errors="replace")
        if death := re.search(f"{PREFIX}(A worker of .*)", log):
            raise ServerError(f"{death[1]} Triton does not replace it, so the server was stopped.")
        raise self.failure("Triton stopped unexpectedly. Add --verbose to see its whole log")

    def failure(self, summary: str) -> ServerError:
        """Return an error with this summary, followed by the causes in Triton's log."""
        lines = self._read_log().decode(errors="replace").splitlines()
        errors = []
        for line in lines:
            if match := _ERROR_LINE.match(line):
                # Triton quotes a message and escapes its line breaks. Keep the first line.
                errors.append(match[1].partition("\\n")[0].strip('"'))
        load_errors = [error for error in errors if "failed to load" in error]
        # The most specific lines that the log has are shown, each of them once.
        causes = load_errors or errors or lines[-_LAST_LINES_SHOWN:]
        distinct_causes = dict.fromkeys(causes[:_MAX_CAUSES_SHOWN])
        return ServerError("\n  ".join([f"{summary}:", *distinct_causes]))

    def _command(self, scratch: Path) -> list[str]:
        command = [
            str(self._installation.executable),
            # This is the server's name, from which clients learn its DALI and its metrics port.
            f"--id={LOCAL_SERVER_NAME}, DALI {installed_dali()}, metrics {self.ports.metrics}",
            f"--model-repository={scratch / 'models'}",
            f"--backend-directory={scratch}",
            "--allow-gpu-metrics=false",
            "--exit-timeout-secs=5",
            *QUANTILES,
        ]
        if self._model_control:
            command += MODEL_CONTROL
        elif preflight.has_only_generated_configs(self._repository):
            # These configs are complete, and auto-completion starts one more Python for each model.
            command.append("--disable-auto-complete-config")
        for name, port in self.ports._asdict().items():
            command += [f"--{name}-address={HOST}", f"--{name}-port={port}"]
        # With this prefix, the supervisor can find the server's shared memory and delete it.
        for backend in ("python", *STAND_IN_BACKENDS):
            command.append(f"--backend-config={backend},shm-region-prefix-name={scratch.name}_")
        return command

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + self._start_timeout
        while not self._is_ready():
            self._relay_log()
            if self.process.poll() is not None:
                raise self.failure("Triton could not load the repository")
            if time.monotonic() > deadline:
                raise self.failure(
                    f"Triton was not ready within {self._start_timeout:g} s. If its models need "
                    "longer, raise --start-timeout"
                )
            time.sleep(0.05)

    def _is_ready(self) -> bool:
        connection = http.client.HTTPConnection(HOST, self.ports.http, timeout=10)
        try:
            with closing(connection):
                connection.request("GET", "/v2/health/ready")
                return connection.getresponse().status == 200
        except _CONNECTION_ERRORS:
            return False

    def _check_live_versions(self) -> None:
        """Raise `ServerError` if a live version failed to load.

        Under model control, Triton reports that it is ready even then.
        """
        for name in pipeline_names(self._repository):
            try:
                is_loaded = unready_model(f"{HOST}:{self.ports.http}", name) is None
            except _CONNECTION_ERRORS:
                is_loaded = False
            if not is_loaded:
                raise self.failure(f"Triton could not load '{name}'")

    def _read_log(self, start: int = 0) -> bytes:
        """Return the log from this offset on, without moving the position that Triton writes at."""
        descriptor = self._log_file.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size - start, start)

    def _relay_log(self) -> None:
        """Pass each new, complete line to `logging`, and keep the notices among them."""
        complete_lines, line_break, _ = self._read_log(self._relayed_bytes).rpartition(b"\n")
        self._relayed_bytes += len(complete_lines + line_break)
        for line in complete_lines.decode(errors="replace").splitlines():
            _log.debug("%s", line)
            if PREFIX in line:
                self._notices.append(line.partition(PREFIX)[2].removesuffix('"'))
