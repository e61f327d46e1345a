"""This module lets the SDK talk to the in-process runner as if it were a server."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen import __version__
from preproc_gen.build.graph.contents import ensemble_configs
from preproc_gen.build.graph.steps import all_steps, ensembles_of
from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.client.core import ServedPipeline
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.protocol.errors import PreprocGenError
from preproc_gen.protocol.tensors import versioned
from preproc_gen.protocol.transport import Rejected, Tensors
from preproc_gen.serving.in_process.runner import Runner
from preproc_gen.serving.in_process.stored import StoredModels
from preproc_gen.spec.model import Spec


def core_count() -> int:
    """Return how many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class LocalTransport:
    """Implements the SDK's Transport by running the models in this process."""

    runner: Runner
    # The name of the pipeline's ensemble, and where it comes from, for messages.
    ensemble: str
    origin: str

    protocol = "The local runner"

    def __str__(self) -> str:
        return self.origin

    def server(self, timeout: float) -> tuple[str, str]:
        """Return the name and the version of the server, which is this package."""
        return "preproc-gen", __version__

    def models(self, timeout: float) -> list[str]:
        """Return the names of the pipeline's models."""
        return list(self.runner.configs)

    def config(self, model: str, timeout: float) -> pb.ModelConfig:
        """Return a model's config, or raise `Rejected` if there is no such model."""
        if model not in self.runner.configs:
            raise Rejected(f"there is no model '{model}'")
        return self.runner.configs[model]

    def versions(self, model: str, timeout: float) -> list[str]:
        """Return a model's Triton versions. In this process, every model has only one."""
        return ["1"]

    def infer(
        self,
        model: str,
        inputs: Mapping[str, np.ndarray],
        timeout: float,
        outputs: Sequence[str] = (),
        version: str = "",
    ) -> Tensors:
        """Run a model, and raise `Rejected` where a server would return an error."""
        try:
            return self.runner.run(model, inputs, outputs)
        except PreprocGenError:
            raise
        except (ValueError, RuntimeError) as error:
            raise Rejected(str(error)) from error

    def close(self) -> None:
        """Unload the models, which the client's other objects would otherwise keep alive."""
        self.runner.close()

    def reopened(self) -> "LocalTransport":
        """Return a transport with no running instances, for a forked process."""
        return replace(self, runner=self.runner.without_instances())

    def pipeline(self) -> ServedPipeline:
        """Return the SDK's view of the pipeline."""
        return ServedPipeline(lambda: self, self.ensemble)


def open_repository(
    repository: Path, name: str | None, threads: int = 0, version: int | None = None
) -> LocalTransport:
    """Open a pipeline from its files, whichever release wrote them."""
    manifest = find_manifest(repository, name)
    if version is not None and version != (manifest.spec.version or 1):
        manifest = find_manifest(repository, versioned(manifest.spec.name, version or 1))
    models = StoredModels(repository, manifest, threads)
    return LocalTransport(
        Runner(models.configs, models.open, models.unload), manifest.spec.ensemble, str(repository)
    )


def open_for_client(
    repository: Path, name: str | None, version: int | None, concurrency: int | None
) -> tuple[Callable[[], LocalTransport], str, int]:
    """Open a repository for `Client.local`, which finds this function through an entry point.

    Returns a function that gives the transport, the name of the ensemble, and the concurrency.
    """
    concurrency = concurrency or core_count()
    # The requests that run at the same time share the cores.
    threads = max(core_count() // concurrency, 1)
    transport = open_repository(repository, name, threads, version)
    owner_pid = os.getpid()

    def connect() -> LocalTransport:
        # A forked process has none of the threads of its parent's networks, so it opens its own.
        return transport if os.getpid() == owner_pid else transport.reopened()

    return connect, transport.ensemble, concurrency


def open_spec(spec: Spec, file: NetworkFile | None = None) -> LocalTransport:
    """Open the pipeline that `generate` would write for a spec, without writing any file."""
    ensembles, steps = ensembles_of(spec), all_steps(spec, file)
    configs = {name: step.config for name, step in steps.items()}
    runner = Runner(
        configs | ensemble_configs(spec, ensembles, ""), lambda name, host: steps[name].open(host)
    )
    return LocalTransport(runner, spec.ensemble, "the spec")
