"""This module moves running servers to another version of a pipeline.

The live version is the one that takes the requests sent to the pipeline's name. A deploy loads the
new version, checks it, switches the traffic, and only then deletes old versions. A failure at any
point leaves the traffic with the version that was live.

The record is the file NAME/versions.json. It names the live version, and those that were live
before it.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from preproc_gen.build.repository.manifest import (
    Manifest,
    Versions,
    all_manifests,
    find_manifest,
    pipeline_names,
    read_versions,
)
from preproc_gen.build.repository.pipeline_lock import pipeline_lock
from preproc_gen.build.repository.removing import remove_while_locked
from preproc_gen.build.repository.swap import locked
from preproc_gen.build.repository.versions import write_live_configs, write_record
from preproc_gen.checks.compare.run import Criteria
from preproc_gen.checks.verify.run import verify_url
from preproc_gen.client.connection import Connection
from preproc_gen.operations.gate import CheckFailed, Gate
from preproc_gen.operations.replicas import Replica, default_load_timeout, replica_addresses
from preproc_gen.protocol import configs
from preproc_gen.protocol.contract import read_contract
from preproc_gen.protocol.errors import InputError, PreprocGenError, ServerError, WarningNote
from preproc_gen.spec.files import real_path


@dataclass(frozen=True)
class DeployOptions:
    """Holds the flags of `preproc-gen deploy`."""

    # None stands for the newest version.
    version: int | None
    rollback: bool
    keep: int
    # None chooses a time that suits the pipeline.
    load_timeout: float | None
    criteria: Criteria


def deploy(
    repository: Path,
    name: str | None,
    url: str,
    connection: Mapping[str, Any],
    options: DeployOptions,
) -> Iterator[str]:
    """Make a version live on every server in `url`, and yield messages for the user."""
    if not name or name not in pipeline_names(repository):
        # This finds the only pipeline or the owner of a name such as NAME_v2, or raises an error.
        name = find_manifest(repository, name).spec.name
    with pipeline_lock(repository, name), ExitStack() as stack:
        rollout = _Rollout(repository, name, connection, options)
        yield from rollout.check_files()
        rollout.connect(url, stack)
        yield from rollout.prepare()
        yield rollout.switch()
        if not options.rollback:
            rollout.prepare_for_rollback()
            yield from rollout.prune()


def _next_record(
    name: str, record: Versions, versions: Sequence[int], options: DeployOptions
) -> Versions:
    """Return the record of versions as it will be after this deploy."""
    if options.rollback:
        if not record.earlier:
            raise InputError(
                f"'{name}' has no earlier version to go back to: only version {record.live} has "
                "been live. `preproc-gen status` lists its versions."
            )
        target = record.earlier[-1]
        # The version that is left does not enter the history, so a second rollback goes further
        # back instead of returning to it.
        history = record.earlier
    else:
        target = options.version or max(versions)
        history = [*record.earlier, record.live]
    if target not in versions:
        raise InputError(
            f"'{name}' has no version {target}. It has {', '.join(map(str, versions))}. Choose one "
            "of those with --version."
        )
    return replace(record, live=target, earlier=[number for number in history if number != target])


class _Rollout:
    """Holds the state of one deploy. `deploy` calls its public methods in order."""

    def __init__(
        self, repository: Path, name: str, connection: Mapping[str, Any], options: DeployOptions
    ) -> None:
        self._repository, self._name = repository, name
        self._connection, self._options = connection, options
        record = read_versions(repository, name)
        if record is None:
            # If preproc-gen 0.1 wrote the pipeline, this raises the advice to regenerate it first.
            read_contract(configs.read_config(repository / name))
            raise InputError(
                f"'{name}' has only one version, so there is nothing to deploy. Add another with "
                "`generate --new-version`."
            )
        self._manifests = {
            manifest.spec.version or 1: manifest
            for manifest in all_manifests(repository)
            if manifest.spec.name == name
        }
        self._old_record = record
        self._new_record = _next_record(name, record, list(self._manifests), options)
        self._old: Manifest = self._manifests[record.live]
        self._new: Manifest = self._manifests[self._new_record.live]
        self._replicas: list[Replica] = []
        self._gate: Gate | None = None

    def check_files(self) -> Iterator[str]:
        """Run the half of the accuracy gate that needs no server. A rollback has no gate."""
        criteria = self._options.criteria
        if self._options.rollback:
            return
        if self._new is self._old:
            if criteria.annotations:
                yield WarningNote(
                    f"--annotations has no effect, because version {self._old_record.live} is "
                    "already live and there is no other version to compare it with."
                )
            return
        self._gate = Gate.between(self._repository, self._old, self._new, criteria)
        yield from self._gate.check_files()

    def connect(self, url: str, stack: ExitStack) -> None:
        """Open a connection to each server. The stack closes them."""
        uses_tls = any(self._connection[key] for key in ("ssl", "root_certificates", "private_key"))
        timeout = self._options.load_timeout or default_load_timeout(
            [self._old.spec, self._new.spec]
        )
        for address in replica_addresses(url, uses_tls):
            connection = stack.enter_context(closing(Connection(address, **self._connection)))
            self._replicas.append(Replica(connection, self._repository, timeout))

    def prepare(self) -> Iterator[str]:
        """Load and check the new version on each server, and unload it again if that fails."""
        live_versions = [replica.live_version(self._name) for replica in self._replicas]
        try:
            for replica in self._replicas:
                if self._options.rollback:
                    yield from self._prepare_rollback(replica)
                else:
                    yield from self._prepare_deploy(replica)
        except BaseException:
            for replica, live_version in zip(self._replicas, live_versions, strict=True):
                # Clients may be pinned to a version that is live, or that has been live.
                in_use = (live_version, self._old_record.live, *self._old_record.earlier)
                if self._new_record.live not in in_use:
                    replica.unload_version(self._new)
            raise

    def _prepare_rollback(self, replica: Replica) -> Iterator[str]:
        """Load the earlier version on one server, and check it only if its files were edited.

        The live version may be broken, so nothing here calls it.
        """
        if not replica.has_version(self._new):
            replica.load_version(self._new)
        # This version has served before, so it has passed its checks.
        if self._new.edited(self._repository):
            yield self._verify(replica, images=())

    def _prepare_deploy(self, replica: Replica) -> Iterator[str]:
        """Load both versions on one server, compare them, and verify the new one."""
        criteria = self._options.criteria
        if self._old_record.live == 1:
            replica.alias_first_version(self._old)
        # The live version must be loaded for the comparison, for a rollback, and for clients that
        # are pinned to it.
        try:
            if not replica.has_version(self._old):
                replica.load_version(self._old)
            has_baseline = True
        except ServerError as error:
            if not criteria.accept_changes or criteria.annotations:
                raise ServerError(
                    f"{error}\nThat model belongs to the live version. To replace a live version "
                    "that does not load, use --accept-changes without --annotations."
                ) from error
            has_baseline = False
            yield WarningNote(f"the live version does not load, so it was not compared. {error}")
        replica.load_version(self._new)
        try:
            # Every server runs the same files, so one comparison stands for all of them.
            is_first_server = replica is self._replicas[0]
            if self._gate and self._gate.photos and has_baseline and is_first_server:
                yield from self._gate.check_results(replica.url, self._connection)
            yield self._verify(replica, criteria.images)
        except CheckFailed as error:
            raise CheckFailed(f"{error}{self._advice_to_remove()}") from error

    def _verify(self, replica: Replica, images: Sequence[Path]) -> str:
        """Check the new version against its reference on one server, and return the verdict."""
        spec = self._new.spec
        report = verify_url(replica.url, spec.ensemble, images, self._repository, self._connection)
        if report.exit_status:
            raise CheckFailed(
                f"Version {spec.version} failed its check on {replica.url}, and version "
                f"{self._old_record.live} is still live.\n\n{report.as_text()}"
            )
        return f"{replica.url}: {report.verdict}"

    def _advice_to_remove(self) -> str:
        if self._new is self._old:
            return ""
        return (
            "\n\nA server loads every version when it starts. If you do not need this one, delete "
            f"it: preproc-gen remove {shlex.quote(str(self._repository))} --name {self._name} "
            f"--version {self._new_record.live}"
        )

    def switch(self) -> str:
        """Move the traffic on all servers, or on none, and return a message for the user."""
        folder = real_path(self._repository)
        with locked(folder):
            # `generate` may have added another version since this deploy began.
            stored_record = read_versions(folder, self._name) or self._old_record
            newest = stored_record.newest
            try:
                write_live_configs(folder, self._new.spec)
                for replica in self._replicas:
                    replica.switch(self._new.spec)
                # The record is written last. If this process is killed before that, the same
                # command chooses the same version again, and finishes the switch.
                write_record(folder, self._name, replace(self._new_record, newest=newest))
            except BaseException:
                write_record(folder, self._name, replace(self._old_record, newest=newest))
                write_live_configs(folder, self._old.spec)
                for replica in self._replicas:
                    with suppress(PreprocGenError):
                        replica.switch(self._old.spec)
                raise
        urls = ", ".join(replica.url for replica in self._replicas)
        return f"Version {self._new_record.live} of '{self._name}' is live on {urls}."

    def prepare_for_rollback(self) -> None:
        """Reload the version that has just lost the traffic, so that a rollback does not have to.

        `generate` changes the time stamps of every file, and Triton reloads a model with new time
        stamps when an ensemble that uses it is loaded. For a large network that takes minutes.
        """
        if self._new is self._old:
            return
        for replica in self._replicas:
            # The deploy has succeeded. If this fails, a rollback will try again and report why.
            with suppress(PreprocGenError):
                replica.load_version(self._old)

    def prune(self) -> Iterator[str]:
        """Delete the oldest versions past --keep. Only a version that has been live is deleted."""
        keep = self._options.keep
        # The last of the earlier versions is always kept, because a rollback would return to it.
        retired = [number for number in self._new_record.earlier[:-1] if number in self._manifests]
        excess_count = max(len(self._manifests) - keep, 0)
        excess = retired[:excess_count]
        if excess:
            # The files go last, because a later run needs them to know what to unload.
            for replica in self._replicas:
                for number in excess:
                    replica.unload_version(self._manifests[number])
            try:
                _, notes = remove_while_locked(self._repository, self._name, excess, force=False)
            except InputError as error:
                yield WarningNote(f"no version was pruned. {error}")
            else:
                yield from notes
                yield from (f"Pruned version {number}." for number in excess)
        if len(self._manifests) - len(excess) > keep:
            yield (
                f"More than --keep {keep} versions remain, because each is live, not yet deployed, "
                "or needed for a rollback. `preproc-gen remove --version N` deletes one."
            )
