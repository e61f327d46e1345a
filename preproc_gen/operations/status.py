"""This module lists the pipelines of a repository or of servers, for `preproc-gen status`.

Each version of each pipeline becomes one row, which is a dictionary as `--json` prints it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from model_repo_templates.triton_watchdog import Sample
from preproc_gen.build.repository.manifest import (
    Manifest,
    all_manifests,
    find_manifest,
    read_versions,
)
from preproc_gen.client.connection import Connection
from preproc_gen.client.core import spec_in
from preproc_gen.operations.traffic import COUNTS, LATENCIES, read_metrics, traffic
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.contract import read_contract, steps_of
from preproc_gen.protocol.errors import InputError, ServerError, suggest
from preproc_gen.protocol.transport import TransportError
from preproc_gen.serving.server.statistics import model_counters
from preproc_gen.spec import signatures
from preproc_gen.spec.migrations import stored_spec
from preproc_gen.spec.model import Spec

Row = dict[str, Any]


def repository_rows(repository: Path, name: str | None) -> list[Row]:
    """Return a row for each version in a repository, with the files that were edited."""
    # With no pipeline there, `find_manifest` raises the error that says so.
    manifests = all_manifests(repository) or [find_manifest(repository, name)]
    rows = []
    for manifest in manifests:
        spec = manifest.spec
        record = read_versions(repository, spec.name)
        is_live = record is None or record.live == spec.version
        edited = manifest.edited(repository)
        notes = []
        # Reading the contract fails, with advice, if a much older or a newer release wrote it.
        if f"{spec.ensemble}/{configs.CONFIG}" not in edited:
            try:
                read_contract(configs.read_config(repository / spec.ensemble))
            except InputError as error:
                notes.append(str(error))
        summary = _summary(spec.name, spec.version or 1, is_live, spec)
        rows.append(summary | {"edited": edited, "notes": notes})
    return _filter_by_name(rows, name)


def server_rows(
    url: str, name: str | None, options: Mapping[str, Any], metrics_url: str | None = None
) -> list[Row]:
    """Return a row for each version on each server, with its readiness, traffic and steps."""
    addresses = url.split(",")
    metrics_urls = metrics_url.split(",") if metrics_url else [None] * len(addresses)
    if len(metrics_urls) != len(addresses):
        raise InputError(
            f"--url names {len(addresses)} servers, but --metrics-url names {len(metrics_urls)}. "
            "Give one address for each server, separated by commas."
        )
    rows = []
    for address, metrics in zip(addresses, metrics_urls, strict=True):
        with closing(Connection(address, **options)) as connection:
            snapshot = _ServerSnapshot(connection, metrics)
            rows += [row | {"server": address} for row in snapshot.rows()]
    return _filter_by_name(rows, name)


def _summary(name: str, version: int | None, is_live: bool, spec: Spec | None) -> Row:
    """Return the columns that every row has. Without a spec, most of them are unknown."""
    row: Row = {"name": name, "version": version, "live": is_live}
    if spec is None:
        return row | dict.fromkeys(["engine", "device", "tensor", "model", "decoder"])
    pixels = signatures.preprocess_outputs(spec)[0]
    return row | {
        "engine": spec.engine,
        "device": spec.serving.device,
        "tensor": f"{pixels.dtype} {list(pixels.dims)}",
        "model": spec.model.path if spec.model else None,
        "decoder": spec.decoder,
    }


def _filter_by_name(rows: list[Row], name: str | None) -> list[Row]:
    """Return the rows of the named pipeline, or all rows if there is no name."""
    if name is None:
        return rows
    names = sorted({row["name"] for row in rows})
    if name not in names:
        advice = suggest(name, names) if names else "preproc-gen wrote none of the models there."
        raise InputError(f"There is no pipeline '{name}'. {advice}")
    return [row for row in rows if row["name"] == name]


class _ServerSnapshot:
    """Holds one reading of a server's models and metrics, and turns it into rows."""

    def __init__(self, connection: Connection, metrics_url: str | None) -> None:
        self._connection = connection
        self._configs = {}
        for model in sorted(set(connection.ready_models())):
            # A deploy may unload a model between the listing and this call.
            with suppress(ServerError):
                self._configs[model] = connection.config(model)
        # Triton's reason for each model that is not ready.
        self._unready: dict[str, str] = {}
        with suppress(TransportError):
            self._unready = connection.server.unready_models(connection.timeout)
        self._samples: list[Sample] | None = None
        self._notes = []
        try:
            self._samples = read_metrics(connection, metrics_url)
        except ServerError as error:
            self._notes.append(
                f"The counts of requests and their latency are unknown, because {error}. Give the "
                "address of Triton's metrics with --metrics-url."
            )

    def rows(self) -> list[Row]:
        """Return a row for each version, and for each pipeline that should serve but cannot."""
        rows = []
        # The configs are sorted, so NAME comes before NAME_base64 and NAME_v2.
        ensembles_by_version: dict[tuple[str, int], list[Any]] = defaultdict(list)
        for model, config in self._configs.items():
            if not configs.parameter(config, tensors.SPEC_PARAMETER):
                continue
            try:
                contract = read_contract(config)
                # The spec is read here only to learn whether this release understands it.
                self._spec_of(config)
            except InputError as error:
                # One pipeline that is too old or too new must not hide the others.
                rows.append(self._row_without_details(model, 1, ready=True, note=str(error)))
            else:
                ensembles_by_version[contract.name, contract.release or 1].append(config)
        for (name, version), ensembles in ensembles_by_version.items():
            rows.append(self._version_row(name, version, ensembles))
        rows += self._unready_pipelines()
        return sorted(rows, key=lambda row: (row["name"], row["version"] or 0))

    def _spec_of(self, ensemble: Any) -> Spec:
        return stored_spec(spec_in(ensemble), f"'{ensemble.name}' at {self._connection.url}")

    def _version_row(self, name: str, version: int, ensembles: Sequence[Any]) -> Row:
        """Return one version's row. The first ensemble is NAME if that version is live."""
        main = ensembles[0]
        spec = self._spec_of(main)
        steps = {step for ensemble in ensembles for step in steps_of(ensemble)}
        entry_points = {ensemble.name for ensemble in ensembles}
        # NAME_preprocess is either a step, or an ensemble that clients call.
        preprocess_model = tensors.preprocess_model(spec.stem)
        if preprocess_model not in steps:
            entry_points.add(preprocess_model)
        # Triton reports an ensemble as ready even when a model that its steps call is gone.
        missing = sorted(steps - self._configs.keys())
        notes = list(self._notes)
        if missing:
            notes.append(self._unready_note(f"Version {version} of '{name}'", missing))
        counts = None
        if self._samples is not None:
            counts = traffic(self._samples, entry_points, steps)
        is_live = main.name == name
        return _summary(name, version, is_live, spec) | {
            "ready": not missing,
            "fingerprint": read_contract(main).fingerprint,
            "traffic": counts,
            "steps": [self._step_row(step) for step in steps_of(main) if step not in missing],
            "notes": notes,
        }

    def _step_row(self, step: str) -> Row:
        row = {"model": step, **model_counters(self._connection, step).as_json(), "refused": None}
        if self._samples is not None:
            # Triton's statistics count a request as a success even if a Python step returns an
            # error for it. So the failures come from the metrics that the steps keep themselves.
            counts = traffic(self._samples, [], [step])
            row |= {"failures": counts["failed"], "refused": counts["refused"]}
        return row

    def _unready_pipelines(self) -> Iterator[Row]:
        """Yield a row for each pipeline whose ensemble is not ready.

        Such an ensemble has no config to read, so it is recognised by the names of its models.
        """
        every_model = {*self._configs, *self._unready}
        for name in self._unready:
            version_name = re.compile(rf"{re.escape(name)}_v\d+")
            has_versions = any(version_name.fullmatch(model) for model in every_model)
            is_pipeline = has_versions or tensors.preprocess_model(name) in every_model
            # NAME_v2 gets no row, because a version that is not live need not be loaded.
            base_name = re.sub(r"_v\d+$", "", name)
            is_version = base_name != name and base_name in every_model
            if is_pipeline and not is_version:
                models = sorted(model for model in self._unready if model.startswith(f"{name}_"))
                note = self._unready_note(f"'{name}'", [*models, name])
                yield self._row_without_details(name, None, ready=False, note=note)

    def _unready_note(self, subject: str, models: Sequence[str]) -> str:
        reasons = "; ".join(
            f"'{model}' ({self._unready.get(model) or 'not loaded'})" for model in models
        )
        return (
            f"{subject} on {self._connection.url} is NOT READY, so its requests fail. These models "
            f"are not ready: {reasons}. Read the server's log. Then load them through Triton's "
            "model control, or restart the server."
        )

    def _row_without_details(self, name: str, version: int | None, ready: bool, note: str) -> Row:
        details: Row = {"ready": ready, "fingerprint": None, "traffic": None, "steps": []}
        return _summary(name, version, is_live=True, spec=None) | details | {"notes": [note]}


def disagreements(repository: Path, rows: Sequence[Row]) -> list[str]:
    """Return each way in which the servers differ from one another, or from the repository."""
    stored: dict[str, dict[int, Manifest]] = defaultdict(dict)
    for manifest in all_manifests(repository):
        stored[manifest.spec.name][manifest.spec.version or 1] = manifest
    messages = []
    for name in sorted({row["name"] for row in rows}):
        # A row with no version is a pipeline that is not ready, which has a note of its own.
        version_rows = [row for row in rows if row["name"] == name and row["version"]]
        # A place is a server or the repository. A server with no live version keeps None.
        live_by_place = dict.fromkeys(row["server"] for row in rows)
        for row in version_rows:
            if row["live"]:
                live_by_place[row["server"]] = row["version"]
        if name in stored:
            record = read_versions(repository, name)
            live_by_place[str(repository)] = record.live if record else 1
        if len(set(live_by_place.values())) > 1:
            places = "; ".join(
                f"{version or 'none'} in {place}" for place, version in live_by_place.items()
            )
            messages.append(f"The live version of '{name}' differs: {places}. Run `deploy` again.")
        if name in stored:
            messages += _differences_from_files(repository, stored[name], version_rows)
    return messages


def _differences_from_files(
    repository: Path, manifests: Mapping[int, Manifest], rows: Sequence[Row]
) -> Iterator[str]:
    """Yield a message for each served version that the repository lacks or has changed."""
    for row in rows:
        title = f"Version {row['version']} of '{row['name']}' on {row['server']}"
        manifest = manifests.get(row["version"])
        if manifest is None:
            yield f"{title} is not in {repository}, so it will be gone when that server restarts."
        elif _stored_fingerprint(repository, manifest) != row["fingerprint"]:
            yield f"{title} is not what {repository} holds. Restart that server."


def _stored_fingerprint(repository: Path, manifest: Manifest) -> str | None:
    """Return the fingerprint of a version's files, or None if preproc-gen 0.1 wrote them."""
    try:
        return read_contract(configs.read_config(repository / manifest.spec.ensemble)).fingerprint
    except InputError:
        return None


def rates(before: Sequence[Row], after: Sequence[Row], seconds: float) -> list[Row]:
    """Return each version's requests a second, between two readings that are `seconds` apart."""
    keys = ("server", "name", "version")
    earlier_counts = {tuple(row[key] for key in keys): row["traffic"] for row in before}
    rate_rows = []
    for row in after:
        counts = row["traffic"]
        if row["fingerprint"] and not counts:
            # The pipeline could be read but the metrics could not. The first note says why.
            raise ServerError(row["notes"][0])
        earlier = earlier_counts.get(tuple(row[key] for key in keys))
        rate_row = {key: row[key] for key in (*keys, "ready")}
        for count in COUNTS:
            rate_row[f"{count}/s"] = None
            if counts and earlier:
                # The counts start again from zero when a server restarts.
                increase = max(counts[count] - earlier[count], 0)
                rate_row[f"{count}/s"] = round(increase / seconds, 1)
        for latency in LATENCIES:
            rate_row[latency] = counts[latency] if counts else None
        rate_rows.append(rate_row)
    return rate_rows
