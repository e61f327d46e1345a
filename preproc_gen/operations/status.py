"""The pipelines of a repository or a server."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from preproc_gen import configs, tensors
from preproc_gen.client.connection import Connection
from preproc_gen.client.contract import read_contract
from preproc_gen.client.core import spec_in
from preproc_gen.errors import InputError, suggest
from preproc_gen.output.table import table
from preproc_gen.repository.manifest import all_manifests, find_manifest, read_versions
from preproc_gen.server.statistics import step_counters
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec
from preproc_gen.spec.stored import stored_spec

Row = dict[str, Any]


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


def of_servers(url: str, name: str | None, options: Mapping[str, Any]) -> list[Row]:
    rows = []
    for address in url.split(","):
        with closing(Connection(address, **options)) as connection:
            rows += [row | {"server": address} for row in _of_server(connection)]
    return _named(rows, name)


def _of_server(connection: Connection) -> list[Row]:
    found: dict[tuple[str, int], Row] = {}
    # In order, so that NAME comes before NAME_base64 and NAME_v2.
    for model in sorted(set(connection.ready_models())):
        config = connection.config(model)
        if configs.parameter(config, tensors.SPEC_PARAMETER):
            contract = read_contract(config)
            if (key := (contract.name, contract.release or 1)) not in found:
                spec = stored_spec(spec_in(config), f"'{model}' at {connection.url}")
                counters = step_counters(connection, config)
                steps = [{"model": step, **each.as_json()} for step, each in counters.items()]
                found[key] = _row(spec, key[1], model == contract.name) | {"steps": steps}
    return [found[key] for key in sorted(found)]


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
    plain = [
        {key: value for key, value in row.items() if not isinstance(value, list)} for row in rows
    ]
    parts = [table(list(plain[0]), list(map(_cells, plain)))]
    for row in rows:
        title = f"'{row['name']}' version {row['version']}"
        if row.get("edited"):
            parts.append("\n  ".join([f"Edited or missing in {title}:", *row["edited"]]))
        if row.get("steps"):
            header = ["step", "requests", "failures", "mean ms queued", "mean ms running"]
            parts.append(
                f"{title} on {row['server']}:\n{table(header, list(map(_cells, row['steps'])))}"
            )
    return "\n\n".join(parts)
