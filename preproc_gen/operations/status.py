"""The pipelines of a repository or a server."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from model_repo_templates.triton_watchdog import Sample
from preproc_gen.build.repository.manifest import all_manifests, find_manifest, read_versions
from preproc_gen.checks.text_table import table
from preproc_gen.client.connection import Connection
from preproc_gen.client.core import spec_in
from preproc_gen.operations.traffic import COUNTS, read_metrics, traffic
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.contract import read_contract, steps_of
from preproc_gen.protocol.errors import InputError, ServerError, suggest
from preproc_gen.serving.server.statistics import step_counters
from preproc_gen.spec import signatures
from preproc_gen.spec.migrations import stored_spec
from preproc_gen.spec.model import Spec

Row = dict[str, Any]
_DETAILS = ("edited", "fingerprint", "traffic", "steps", "notes")
_LATENCIES = ("p50_ms", "p99_ms")


def _row(spec: Spec, version: int, live: bool) -> Row:
    pixels = signatures.preprocess_outputs(spec)[0]
    return {
        "name": spec.name,
        "version": version,
        "live": live,
        "engine": spec.engine,
        "device": spec.serving.device,
        "tensor": f"{pixels.dtype} {list(pixels.dims)}",
        "model": spec.model and spec.model.path,
        "decoder": spec.decoder,
    }


def _named(rows: list[Row], name: str | None) -> list[Row]:
    if name and name not in (names := sorted({row["name"] for row in rows})):
        raise InputError(f"There is no pipeline '{name}'. {suggest(name, names)}")
    return [row for row in rows if name in (None, row["name"])]


def of_repository(repository: Path, name: str | None) -> list[Row]:
    rows = []
    for manifest in all_manifests(repository) or [find_manifest(repository, name)]:
        spec, record = manifest.spec, read_versions(repository, manifest.spec.name)
        row = _row(spec, spec.version or 1, not record or record.live == spec.version)
        rows.append(row | {"edited": manifest.edited(repository)})
    return _named(rows, name)


def of_servers(
    url: str, name: str | None, options: Mapping[str, Any], metrics_url: str | None = None
) -> list[Row]:
    addresses, rows = url.split(","), []
    metrics_urls = metrics_url.split(",") if metrics_url else [None] * len(addresses)
    if len(metrics_urls) != len(addresses):
        raise InputError("Give one --metrics-url for each server in --url, with commas.")
    for address, metrics in zip(addresses, metrics_urls, strict=True):
        with closing(Connection(address, **options)) as connection:
            rows += [row | {"server": address} for row in _of_server(connection, metrics)]
    return _named(rows, name)


def _of_server(connection: Connection, metrics_url: str | None) -> list[Row]:
    models = {model: connection.config(model) for model in sorted(set(connection.ready_models()))}
    # In order, so that NAME comes before NAME_base64 and NAME_v2.
    versions: dict[tuple[str, int], list[Any]] = defaultdict(list)
    for config in models.values():
        if configs.parameter(config, tensors.SPEC_PARAMETER):
            contract = read_contract(config)
            versions[contract.name, contract.release or 1].append(config)
    samples, notes = None, []
    try:
        samples = read_metrics(connection, metrics_url)
    except ServerError as error:
        notes.append(f"Refusals, shedding and latency are unknown: {error}. Give --metrics-url.")
    rows = []
    for (name, version), ensembles in sorted(versions.items()):
        first = ensembles[0]
        spec = stored_spec(spec_in(first), f"'{first.name}' at {connection.url}")
        steps = {step for each in ensembles for step in steps_of(each)}
        entries = {each.name for each in ensembles}
        # For DALI, the preprocessing alone is an ensemble too.
        entries |= {tensors.preprocess_model(spec.stem)} - steps
        details = {
            "fingerprint": read_contract(first).fingerprint,
            "traffic": None if samples is None else traffic(samples, entries, steps),
            "steps": [
                {"model": step, **each.as_json(), **_outcomes_in(step, samples, each.failures)}
                for step, each in step_counters(connection, first).items()
            ],
            "notes": notes,
        }
        rows.append(_row(spec, version, first.name == name) | details)
    return rows


def _outcomes_in(step: str, samples: Sequence[Sample] | None, by_triton: int) -> Row:
    """Triton's own count takes an expired request for a failure, and misses Python's."""
    if samples is None:
        return {"failures": by_triton, "refused": None}
    counts = traffic(samples, [], [step])
    return {"failures": counts["failed"], "refused": counts["refused"]}


def disagreements(repository: Path, rows: Sequence[Row]) -> list[str]:
    """Between the servers, and between each and the repository's pipelines of the same names."""
    found = []
    held = {
        (each.spec.name, each.spec.version or 1): each.spec for each in all_manifests(repository)
    }
    for name in sorted({row["name"] for row in rows}):
        own = [row for row in rows if row["name"] == name]
        live = dict.fromkeys(row["server"] for row in rows)
        live |= {row["server"]: row["version"] for row in own if row["live"]}
        is_held = any(key[0] == name for key in held)
        if is_held:
            record = read_versions(repository, name)
            live[str(repository)] = record.live if record else 1
        if len(set(live.values())) > 1:
            places = "; ".join(f"{version or 'none'} in {place}" for place, version in live.items())
            found.append(f"The live version of '{name}' differs: {places}. Run `deploy` again.")
        for row in own if is_held else ():
            title = f"Version {row['version']} of '{name}' on {row['server']}"
            if not (spec := held.get((name, row["version"]))):
                found.append(f"{title} is not in {repository}, and goes when that server restarts.")
                continue
            on_disk = read_contract(configs.read_config(repository / spec.ensemble))
            if on_disk.fingerprint != row["fingerprint"]:
                found.append(f"{title} is not what {repository} holds. Restart that server.")
    return found


def rates(before: Sequence[Row], now: Sequence[Row], seconds: float) -> list[Row]:
    """Requests a second of each version, between two looks at the servers."""

    def key(row: Row) -> Row:
        return {each: row[each] for each in ("server", "name", "version")}

    found = []
    for row in now:
        if not row["traffic"]:
            raise ServerError(row["notes"][0])
        earlier = next((each["traffic"] for each in before if key(each) == key(row)), None)
        # Counts start again when a server does.
        changes = {
            f"{count}/s": round(max(row["traffic"][count] - earlier[count], 0) / seconds, 1)
            if earlier
            else None
            for count in COUNTS
        }
        found.append(key(row) | changes | {each: row["traffic"][each] for each in _LATENCIES})
    return found


def as_table(rows: Sequence[Row]) -> str:
    return table([key.replace("_", " ") for key in rows[0]], list(map(_cells, rows)))


def _cells(row: Row) -> list[str]:
    return [
        {None: "-", True: "yes", False: ""}[value]
        if value is None or isinstance(value, bool)
        else str(value)
        for value in row.values()
    ]


def as_text(rows: Sequence[Row]) -> str:
    if not rows:
        return "The server has no pipeline that preproc-gen wrote."
    parts = [as_table([{key: row[key] for key in row if key not in _DETAILS} for row in rows])]
    for row in rows:
        title = f"'{row['name']}' version {row['version']}"
        if row.get("edited"):
            parts.append("\n  ".join([f"Edited or missing in {title}:", *row["edited"]]))
        if row.get("steps"):
            header = [
                "step",
                "requests",
                "failures",
                "mean ms queued",
                "mean ms running",
                "refused",
            ]
            parts.append(f"{title} on {row['server']}:")
            parts += [as_table([row["traffic"]])] if row["traffic"] else []
            parts.append(table(header, list(map(_cells, row["steps"]))))
    return "\n\n".join(
        [*parts, *dict.fromkeys(note for row in rows for note in row.get("notes", ()))]
    )
