"""Moving running servers to another version: load, verify, switch, and only then prune."""

import shlex
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from preproc_gen import tensors
from preproc_gen.client.connection import Connection
from preproc_gen.client.contract import read_contract
from preproc_gen.client.transport import TransportError
from preproc_gen.errors import MISMATCH_STATUS, InputError, PreprocGenError, ServerError
from preproc_gen.repository.manifest import (
    Manifest,
    Versions,
    all_manifests,
    find_manifest,
    read_versions,
)
from preproc_gen.repository.removing import remove
from preproc_gen.repository.versions import ensembles, live_configs, make_live
from preproc_gen.repository.writing import changing
from preproc_gen.spec.model import Spec
from preproc_gen.verify.run import verify_url


class CheckFailed(PreprocGenError):
    exit_status = MISMATCH_STATUS


@dataclass(frozen=True)
class Order:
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
            self.connection.transport.load(model, text, self.patience)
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
                self.connection.transport.unload(model, self.patience)

    def unload_version(self, manifest: Manifest) -> None:
        self.unload(list(dict.fromkeys([*ensembles(manifest.spec).values(), *manifest.models])))

    def load_version(self, spec: Spec) -> None:
        for model in (*ensembles(spec).values(), tensors.preprocess_model(spec.stem)):
            self.load(model)

    def live_version(self, name: str) -> int:
        return read_contract(self.connection.config(name)).release or 1

    def switch(self, repository: Path, spec: Spec) -> None:
        live = live_configs(repository, spec)
        for name, config in live.items():
            self.load(name, config)
        text = tensors.base64_ensemble(spec.name)
        self.unload([] if text in live else [text])


def _chosen(name: str, record: Versions, known: Mapping[int, Manifest], order: Order) -> Versions:
    """The record as it will be."""
    if order.rollback and not record.earlier:
        raise InputError(
            f"'{name}' has no earlier version to go back to. See `preproc-gen status`."
        )
    target = record.earlier[-1] if order.rollback else order.version or max(known)
    if target not in known:
        raise InputError(f"'{name}' has no version {target}. It has {', '.join(map(str, known))}.")
    earlier = [*record.earlier, *[record.live] * (not order.rollback)]
    return replace(record, live=target, earlier=[each for each in earlier if each != target])


def deploy(
    repository: Path, name: str | None, url: str, connection: Mapping[str, Any], order: Order
) -> Iterator[str]:
    """Yields what to tell the user."""
    old = find_manifest(repository, name).spec
    name, before = old.name, read_versions(repository, old.name)
    if before is None:
        raise InputError(f"'{name}' has one version. Add another with `generate --new-version`.")
    known = {
        each.spec.version or 1: each for each in all_manifests(repository) if each.spec.name == name
    }
    old, after = known[before.live].spec, _chosen(name, before, known, order)
    new = known[after.live]

    with ExitStack() as stack:
        uses_tls = any(connection[key] for key in ("ssl", "root_certificates", "private_key"))
        servers = [
            _Server(
                stack.enter_context(closing(Connection(each, **connection))), order.load_timeout
            )
            for each in _replicas(url, uses_tls)
        ]
        serving = [server.live_version(name) for server in servers]
        try:
            for server in servers:
                yield from _prepare(server, repository, old, new.spec, connection, order)
        except BaseException:
            for server, version in zip(servers, serving, strict=True):
                if after.live not in (version, before.live, *before.earlier):
                    server.unload_version(new)
            raise
        _switch(servers, repository, (old, before), (new.spec, after))
        urls = ", ".join(server.connection.url for server in servers)
        yield f"Version {after.live} of '{name}' is live on {urls}."

        # A newer version than the live one may be waiting for its own deploy.
        kept = [*after.earlier, after.live][-order.keep :]
        if stale := [number for number in known if number < after.live and number not in kept]:
            try:
                gone, notes = remove(repository, name, stale, force=False)
            except InputError as error:
                gone, notes = [], [f"Warning: no version was pruned. {error}"]
            for manifest in gone:
                for server in servers:
                    server.unload_version(manifest)
                yield f"Pruned version {manifest.spec.version}."
            yield from notes


def _prepare(
    server: _Server,
    repository: Path,
    old: Spec,
    new: Spec,
    connection: Mapping[str, Any],
    order: Order,
) -> Iterator[str]:
    url = server.connection.url
    if old.ensemble not in server.connection.ready_models():
        # Clients that are pinned to it, and a rollback, need it under its own name.
        server.load_version(old)
    server.load_version(new)
    report = verify_url(url, new.ensemble, order.images, repository, connection)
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
    """All of the servers, or none."""
    with changing(repository) as (folder, _):
        if read_versions(folder, old[0].name) != old[1]:
            raise InputError(f"The versions of '{old[0].name}' changed meanwhile. Run it again.")
        try:
            make_live(folder, *new)
            for server in servers:
                server.switch(folder, new[0])
        except BaseException:
            make_live(folder, *old)
            for server in servers:
                with suppress(ServerError):
                    server.switch(folder, old[0])
            raise
