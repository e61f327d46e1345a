"""This module defines the spec's `kubernetes` section."""

from typing import Annotated

from pydantic import Field

from preproc_gen.spec.fields import KubernetesName, ModelName, Section


class Kubernetes(Section):
    repository: Annotated[str, Field(pattern=r"^(s3|gs|as)://\S+$")] | None = None
    claim: KubernetesName = "model-repository"
    secret: KubernetesName | None = None
    min_replicas: Annotated[int, Field(ge=1)] = 2
    max_replicas: Annotated[int, Field(ge=1)] = 8
    image: Annotated[str, Field(pattern=r"^\w[\w./:@-]*$")] | None = None
    storage_class: KubernetesName | None = None
    sub_path: ModelName | None = None
    queue_milliseconds: Annotated[int, Field(ge=1)] | None = None
