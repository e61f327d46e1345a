"""This module loads, unloads and switches the versions of a pipeline on running servers.

A replica is one of several Triton servers that serve the same repository. Each version has an
ensemble of its own, such as NAME_v2. The ensemble NAME runs the steps of the live version.
"""

import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from preproc_gen.build.repository.container import TENSORRT_BUILD_SECONDS
from preproc_gen.build.repository.manifest import Manifest
from preproc_gen.build.repository.versions import ensembles, live_configs
from preproc_gen.client.connection import Connection
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.contract import Contract, read_contract
from preproc_gen.protocol.errors import ServerError
from preproc_gen.protocol.transport import TransportError
from preproc_gen.spec.model import Spec

_USUAL_LOAD_SECONDS = 600


def replica_addresses(url: str, uses_tls: bool) -> list[str]:
    """Return an address for each server that `--url` names.

    A gRPC name, such as a headless Service's, may resolve to several servers. With TLS the name
    is kept, because the certificate is issued for it.
    """
    addresses = []
    for address in map(str.strip, url.split(",")):
        host, _, port = address.rpartition(":")
        ip_addresses = []
        is_grpc = "/" not in address
        if is_grpc and not uses_tls:
            # The connection reports a name that does not resolve.
            with suppress(OSError, UnicodeError):
                ip_addresses = sorted(set(socket.gethostbyname_ex(host)[2]))
        if len(ip_addresses) > 1:
            addresses += [f"{ip_address}:{port}" for ip_address in ip_addresses]
        else:
            addresses.append(address)
    return addresses


def default_load_timeout(specs: Iterable[Spec]) -> float:
    """Return the seconds to allow for a load, which may include building TensorRT engines."""
    seconds = _USUAL_LOAD_SECONDS
    for spec in specs:
        for stage in spec.stages:
            if stage.model and stage.model.accelerator:
                seconds += TENSORRT_BUILD_SECONDS
    return seconds


@dataclass(frozen=True)
class Replica:
    """Controls the models of one server that has this repository's files."""

    connection: Connection
    repository: Path
    load_timeout: float

    @property
    def url(self) -> str:
        """Return the server's address."""
        return self.connection.url

    def live_version(self, name: str) -> int | None:
        """Return the version that takes the pipeline's traffic, or None if that is unknown."""
        contract = self._served_contract(name)
        if contract is None:
            return None
        # `release` is the pipeline's version number. It is None while there is only one version.
        return contract.release or 1

    def alias_first_version(self, first: Manifest) -> None:
        """Make a server that started before the pipeline had versions also serve it as NAME_v1.

        Loading NAME_v1 makes Triton reload NAME, because the two share their steps. Triton would
        then find the folder NAME/2 that `generate --new-version` added, and unload NAME/1, to
        which clients are sending. So NAME is first pinned to NAME/1.

        The last line gives NAME the contract of a pipeline with versions. From then on the SDK
        sends to NAME_v1, which no later load or failure affects.
        """
        name = first.spec.name
        served = self._served_contract(name)
        if served is None or served.release:
            return
        # If the steps were regenerated since, the served config may no longer fit them.
        if served.fingerprint == self._stored_contract(first).fingerprint:
            config = self.connection.config(name)
            config.version_policy.specific.versions[:] = [1]
            self._load(name, config)
        self.load_version(first)
        self.switch(first.spec)

    def has_version(self, manifest: Manifest) -> bool:
        """Return whether every model of a version is ready."""
        return set(manifest.models) <= set(self.connection.ready_models())

    def load_version(self, manifest: Manifest) -> None:
        """Load every model of a version. It takes no traffic under the pipeline's name yet."""
        spec, contract = manifest.spec, self._stored_contract(manifest)
        # Triton loads an ensemble's steps itself, but does not know which models those steps call.
        models = [*contract.calls, *ensembles(spec).values(), tensors.preprocess_model(spec.stem)]
        for model in models:
            self._load(model)

    def unload_version(self, manifest: Manifest) -> None:
        """Unload every model of a version, beginning with the ensembles that use the others."""
        models = [*ensembles(manifest.spec).values(), *manifest.models]
        # `dict.fromkeys` drops the repeated names and keeps the order.
        self._unload(dict.fromkeys(models))

    def switch(self, spec: Spec) -> None:
        """Move the pipeline's traffic to this version."""
        for name, config in live_configs(self.repository, spec).items():
            self._load(name, config)
        if not spec.serving.base64:
            # If the previous version had NAME_base64, that ensemble would go on running it.
            self._unload([tensors.base64_ensemble(spec.name)])

    def _served_contract(self, name: str) -> Contract | None:
        """Return the served contract, or None if it is not ready or preproc-gen 0.1 wrote it."""
        if name not in self.connection.ready_models():
            return None
        config = self.connection.config(name)
        return read_contract(config) if tensors.CONTRACT_PARAMETER in config.parameters else None

    def _stored_contract(self, manifest: Manifest) -> Contract:
        return read_contract(configs.read_config(self.repository / manifest.spec.ensemble))

    def _load(self, model: str, config: Any = None) -> None:
        """Load a model, with this config in place of the repository's if one is given."""
        config_json = None
        if config is not None:
            config_json = json_format.MessageToJson(config, preserving_proto_field_name=True)
        try:
            self.connection.server.load(model, config_json, self.load_timeout)
        except TransportError as error:
            advice = "Check that the server has this repository's files, and read its log."
            if "not allowed" in str(error):
                advice = (
                    "The server runs without model control. Start it with `serve --model-control` "
                    "or, for a container, generate with --model-control."
                )
            raise ServerError(
                f"The server at {self.url} did not load '{model}'. {advice} It says: {error}"
            ) from error

    def _unload(self, models: Iterable[str]) -> None:
        for model in models:
            # A model that stays loaded costs only memory, so this failure is not worth an error.
            with suppress(TransportError):
                self.connection.server.unload(model, self.load_timeout)
