"""This module opens the two sides of a comparison, each from a repository or on a server."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from preproc_gen.build.repository.manifest import all_manifests, find_manifest
from preproc_gen.checks.compare.changes import Description
from preproc_gen.client import Client
from preproc_gen.client.client import pipeline_of
from preproc_gen.models.network_file import is_plan
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError


@dataclass(frozen=True)
class Location:
    """Says where to find one version of a pipeline."""

    # A repository's folder, or a server's address.
    place: str
    # None stands for the only pipeline there.
    name: str | None
    # None stands for the live version.
    version: int | None

    @property
    def is_server(self) -> bool:
        """Return whether the place is HOST:PORT or a URL, and no folder has that name."""
        looks_like_address = re.search(r"^https?://|:\d+$", self.place, re.IGNORECASE)
        return bool(looks_like_address) and not Path(self.place).is_dir()


@dataclass(frozen=True)
class Side:
    """Holds one version of a pipeline that is ready to run."""

    client: Client
    description: Description

    @property
    def place(self) -> str:
        """Return the repository's folder, or the server's address."""
        return pipeline_of(self.client).connection.url

    @property
    def is_local(self) -> bool:
        """Return whether this side runs in this process, and therefore on the CPU."""
        return pipeline_of(self.client).connection.is_local

    @property
    def title(self) -> str:
        """Return the words that name this side in a report."""
        return f"version {self.client.version} of '{self.description.spec.name}' at {self.place}"

    @property
    def ran_on(self) -> str:
        """Return the words that say what computed this side's results."""
        connection = pipeline_of(self.client).connection
        if self.is_local:
            return "the CPU, with no server"
        return f"{connection.server_name.partition(',')[0]} {connection.server_version}"

    def check_runs_as_deployed(self) -> None:
        """Refuse a pipeline that is written for TensorRT, where TensorRT would not run it."""
        server_name = pipeline_of(self.client).connection.server_name
        lacks_tensorrt = self.is_local or server_name.startswith(tensors.LOCAL_SERVER_NAME)
        if not lacks_tensorrt:
            return
        for stage in self.description.spec.stages:
            if stage.model and (stage.model.accelerator or is_plan(stage.model.path)):
                raise InputError(
                    f"Cannot compare {self.title}: its network is meant to run under TensorRT, "
                    "which only Triton's container has. Results from ONNX Runtime would prove "
                    "nothing about it. Start the container on a GPU, and give that server's "
                    "address."
                )


@contextmanager
def open_sides(
    baseline: Location, candidate: Location, prefers_newest: bool, connection: Mapping[str, Any]
) -> Iterator[tuple[Side, Side]]:
    """Open the baseline and the candidate, and close both on exit.

    Args:
        baseline: Where the trusted version is.
        candidate: Where the version that should replace it is.
        prefers_newest: Whether a candidate with no version means the newest version of the
            baseline's pipeline. Otherwise it means the live version.
        connection: The keyword arguments of `Client`, for a side that is on a server.
    """
    with ExitStack() as stack:
        baseline_side = _open(baseline, connection, stack)
        if prefers_newest and candidate.version is None:
            name = baseline_side.description.spec.name
            candidate = replace(candidate, name=name, version=_newest_version(baseline_side))
        candidate_side = _open(candidate, connection, stack)
        if baseline_side.title == candidate_side.title:
            raise InputError(
                f"The baseline and the candidate are both {baseline_side.title}. Name a second "
                "repository or server, add a version with `generate --new-version`, or choose "
                "versions with --baseline-version and --candidate-version."
            )
        yield baseline_side, candidate_side


def _open(location: Location, connection: Mapping[str, Any], stack: ExitStack) -> Side:
    if location.is_server:
        client = Client(location.place, location.name, version=location.version, **connection)
        served = pipeline_of(stack.enter_context(client))
        return Side(client, Description.from_server(served.ensemble, location.place))
    repository = Path(location.place)
    # Photos are sent one at a time, so each may use every core.
    client = Client.local(repository, location.name, version=location.version, concurrency=1)
    manifest = find_manifest(repository, pipeline_of(stack.enter_context(client)).name)
    return Side(client, Description.from_repository(repository, manifest))


def _newest_version(side: Side) -> int:
    """Return the highest version of this side's pipeline in its repository or on its server."""
    name = side.description.spec.name
    if side.is_local:
        specs = [manifest.spec for manifest in all_manifests(Path(side.place))]
        return max(spec.version or 1 for spec in specs if spec.name == name)
    models = pipeline_of(side.client).connection.ready_models()
    matches = [re.fullmatch(rf"{re.escape(name)}_v(\d+)", model) for model in models]
    return max((int(match[1]) for match in matches if match), default=1)
