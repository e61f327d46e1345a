"""This module is the accuracy gate, which keeps `deploy` from shipping a broken model.

The gate has two halves. The first reads only the repository, so it runs before anything is loaded.
The second runs the live version and the new one on a server.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preproc_gen.build.repository.manifest import Manifest
from preproc_gen.checks.compare.changes import Description, find_changes
from preproc_gen.checks.compare.run import Criteria, compare, find_photos
from preproc_gen.checks.compare.sides import Side
from preproc_gen.client import Client
from preproc_gen.protocol.errors import MISMATCH_STATUS, PreprocGenError, WarningNote


class CheckFailed(PreprocGenError):
    """The new version did not pass a check, so it was not made live."""

    exit_status = MISMATCH_STATUS


@dataclass(frozen=True)
class Gate:
    """Decides whether a new version may replace the live one."""

    live: Description
    new: Description
    criteria: Criteria
    photos: Sequence[Path]

    @classmethod
    def between(cls, repository: Path, live: Manifest, new: Manifest, criteria: Criteria) -> "Gate":
        """Build the gate, and refuse photos or annotations that cannot be used."""
        new_description = Description.from_repository(repository, new)
        photos = find_photos(new_description, criteria)
        return cls(Description.from_repository(repository, live), new_description, criteria, photos)

    def check_files(self) -> Iterator[str]:
        """Refuse a version that breaks clients, or that has another network and no photos."""
        changes = find_changes(self.live, self.new)
        problems = []
        if changes.breaking:
            problems += [
                "It removes or alters what clients may use. A new version inherits no settings, "
                "so check that you gave `generate` every flag:",
                *(f"  {line}" for line in changes.breaking),
            ]
        if changes.networks and not self.photos:
            problems += [
                "It has another network, and no photos to show that the network works. Add "
                "--images with some typical photos:",
                *(f"  {line}" for line in changes.networks),
            ]
        if problems and not self.criteria.accept_changes:
            advice = "To deploy it as it is, add --accept-changes."
            raise CheckFailed("\n".join([self._refusal(), *problems, advice]))
        if self.photos:
            # `check_results` lists the changes in its report.
            return
        for line in (*changes.breaking, *changes.networks):
            yield f"Accepted: {line}"
        if changes.lines() and self.new.spec.model:
            yield WarningNote(
                "the results were not compared with the live version's. To compare them, add "
                "--images."
            )

    def check_results(self, url: str, connection: Mapping[str, Any]) -> Iterator[str]:
        """Compare both versions on a server that has them loaded, and refuse a worse one."""
        with (
            Client(url, self.live.spec.ensemble, **connection) as live_client,
            Client(url, self.new.spec.ensemble, **connection) as new_client,
        ):
            live_side, new_side = Side(live_client, self.live), Side(new_client, self.new)
            report = compare(live_side, new_side, self.photos, self.criteria)
            if report.exit_status:
                raise CheckFailed(f"{self._refusal()}\n\n{report.as_text()}")
            yield report.as_text()

    def _refusal(self) -> str:
        return (
            f"Version {self.new.spec.version} of '{self.new.spec.name}' was not deployed, and "
            f"version {self.live.spec.version} is still live."
        )
