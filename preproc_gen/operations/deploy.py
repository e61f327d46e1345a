"""Moving running servers to another version: load, verify, switch, and only then prune."""

import shlex
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from preproc_gen.build.graph.stages import called_steps
from preproc_gen.build.repository.manifest import (
    Manifest,
    Versions,
    all_manifests,
    find_manifest,
    pipeline_names,
    read_versions,
)
from preproc_gen.build.repository.removing import remove_in_turn
from preproc_gen.build.repository.swap import locked
from preproc_gen.build.repository.turns import turn
from preproc_gen.build.repository.versions import (
    ensembles,
    live_configs,
    write_live_configs,
    write_record,
)
from preproc_gen.checks.verify.run import verify_url
from preproc_gen.client.connection import Connection
from preproc_gen.protocol import tensors
from preproc_gen.protocol.contract import read_contract
from preproc_gen.protocol.errors import (
    MISMATCH_STATUS,
    InputError,
    PreprocGenError,
    ServerError,
    WarningNote,
)
from preproc_gen.protocol.transport import TransportError
from preproc_gen.spec.files import real_path
from preproc_gen.spec.model import Spec


class CheckFailed(PreprocGenError):
    exit_status = MISMATCH_STATUS


@dataclass(frozen=True)
class DeployOptions:
    # None for the newest.
    version: int | None
    rollback: bool
    keep: int
    images: Sequence[Path]
    load_timeout: float


def _replicas(url: str, uses_tls: bool) -> list[str]:
    """Each server by itself, since a name such as a headless Service's stands for several."""
    found = []
    for address in (each.strip() for each in url.split(",")):
        host, _, port = address.rpartition(":")
        numbers = []
        if "/" not in address and not uses_tls:
            with suppress(OSError, UnicodeError):
                numbers = sorted(set(socket.gethostbyname_ex(host)[2]))
        found += [f"{number}:{port}" for number in numbers] if numbers[1:] else [address]
    return found


@dataclass(frozen=True)
class _Server:
    connection: Connection
    patience: float

    def load(self, model: str, config: Any = None) -> None:
        text = config and json_format.MessageToJson(config, preserving_proto_field_name=True)
        try:
            self.connection.server.load(model, text, self.patience)
        except TransportError as error:
            advice = "Check that it has this repository's files, and see its log."
            if "not allowed" in str(error):
                advice = (
                    "It has no model control. Start it with `serve --model-control` or, for a "
                    "container, generate with --model-control."
                )
            raise ServerError(
                f"{self.connection.url} did not load '{model}'. {advice} It says: {error}"
            ) from error

    def unload(self, models: Sequence[str]) -> None:
        for model in models:
            # What stays loaded costs only memory.
            with suppress(TransportError):
                self.connection.server.unload(model, self.patience)

    def unload_version(self, manifest: Manifest) -> None:
        self.unload(list(dict.fromkeys([*ensembles(manifest.spec).values(), *manifest.models])))

    def load_version(self, spec: Spec) -> None:
        # Triton loads an ensemble's steps, but does not know which models those call.
        called = [step.config.name for step in called_steps(spec)]
        for model in (*called, *ensembles(spec).values(), tensors.preprocess_model(spec.stem)):
            self.load(model)

    def live_version(self, name: str) -> int:
        return read_contract(self.connection.config(name)).release or 1

    def switch(self, repository: Path, spec: Spec) -> None:
        live = live_configs(repository, spec)
        for name, config in live.items():
            self.load(name, config)
        text = tensors.base64_ensemble(spec.name)
        self.unload([] if text in live else [text])


def _chosen(
    name: str, record: Versions, known: Mapping[int, Manifest], options: DeployOptions
) -> Versions:
    """The record as it will be."""
    if options.rollback and not record.earlier:
        raise InputError(
            f"'{name}' has no earlier version to go back to. See `preproc-gen status`."
        )
    target = record.earlier[-1] if options.rollback else options.version or max(known)
    if target not in known:
        raise InputError(f"'{name}' has no version {target}. It has {', '.join(map(str, known))}.")
    earlier = [*record.earlier, *([record.live] if not options.rollback else [])]
    return replace(record, live=target, earlier=[each for each in earlier if each != target])


def deploy(
    repository: Path,
    name: str | None,
    url: str,
    connection: Mapping[str, Any],
    options: DeployOptions,
) -> Iterator[str]:
    """Yields what to tell the user."""
    if not name or name not in pipeline_names(repository):
        name = find_manifest(repository, name).spec.name
    with turn(repository, name):
        yield from _deploy(repository, name, url, connection, options)


def _deploy(
    repository: Path, name: str, url: str, connection: Mapping[str, Any], options: DeployOptions
) -> Iterator[str]:
    before = read_versions(repository, name)
    if before is None:
        raise InputError(f"'{name}' has one version. Add another with `generate --new-version`.")
    known = {
        each.spec.version or 1: each for each in all_manifests(repository) if each.spec.name == name
    }
    old, after = known[before.live].spec, _chosen(name, before, known, options)
    new = known[after.live]

    with ExitStack() as stack:
        uses_tls = any(connection[key] for key in ("ssl", "root_certificates", "private_key"))
        servers = [
            _Server(
                stack.enter_context(closing(Connection(each, **connection))), options.load_timeout
            )
            for each in _replicas(url, uses_tls)
        ]
        serving = [server.live_version(name) for server in servers]
        try:
            for server in servers:
                yield from _prepare(server, repository, old, new.spec, connection, options)
        except BaseException:
            for server, version in zip(servers, serving, strict=True):
                if after.live not in (version, before.live, *before.earlier):
                    server.unload_version(new)
            raise
        _switch(servers, repository, (old, before), (new.spec, after))
        urls = ", ".join(server.connection.url for server in servers)
        yield f"Version {after.live} of '{name}' is live on {urls}."

        if not options.rollback:
            yield from _prune(servers, repository, known, after, options.keep)


def _prune(
    servers: Sequence[_Server],
    repository: Path,
    known: Mapping[int, Manifest],
    record: Versions,
    keep: int,
) -> Iterator[str]:
    """Only what has been live goes, and never what a rollback would go back to."""
    retired = [number for number in record.earlier[:-1] if number in known]
    stale, name = retired[: max(len(known) - keep, 0)], known[record.live].spec.name
    if stale:
        # The files last, since they are how a later run knows what to unload.
        for server, number in product(servers, stale):
            server.unload_version(known[number])
        try:
            yield from remove_in_turn(repository, name, stale, force=False)[1]
            yield from (f"Pruned version {number}." for number in stale)
        except InputError as error:
            yield WarningNote(f"no version was pruned. {error}")
    if len(known) - len(stale) > keep:
        yield (
            f"More than --keep {keep} versions stay, as each is live, staged or the rollback's "
            "target. `preproc-gen remove --version N` deletes one."
        )


def _prepare(
    server: _Server,
    repository: Path,
    old: Spec,
    new: Spec,
    connection: Mapping[str, Any],
    options: DeployOptions,
) -> Iterator[str]:
    url = server.connection.url
    if old.ensemble not in server.connection.ready_models():
        # Clients that are pinned to it, and a rollback, need it under its own name.
        server.load_version(old)
    server.load_version(new)
    report = verify_url(url, new.ensemble, options.images, repository, connection)
    if report.exit_status:
        raise CheckFailed(
            f"Version {new.version} failed its check on {url}, and version {old.version} is still "
            f"live.\n\n{report.as_text()}\n\nA server that restarts loads every version, so delete "
            f"this one: preproc-gen remove {shlex.quote(str(repository))} --name {new.name} "
            f"--version {new.version}"
        )
    yield f"{url}: {report.verdict}"


def _switch(
    servers: Sequence[_Server],
    repository: Path,
    old: tuple[Spec, Versions],
    new: tuple[Spec, Versions],
) -> None:
    """All of the servers, or none. The record comes last: until then, a new run does the same."""
    folder, name = real_path(repository), old[0].name
    with locked(folder):
        # `generate` may have staged another version meanwhile.
        newest = (read_versions(folder, name) or old[1]).newest
        try:
            write_live_configs(folder, new[0])
            for server in servers:
                server.switch(folder, new[0])
            write_record(folder, name, replace(new[1], newest=newest))
        except BaseException:
            write_record(folder, name, replace(old[1], newest=newest))
            write_live_configs(folder, old[0])
            for server in servers:
                with suppress(ServerError):
                    server.switch(folder, old[0])
            raise
