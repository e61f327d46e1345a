"""This module defines the spec's `kubernetes` section."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from preproc_gen.spec.fields import KubernetesName, ModelName, Section

# A label key may have 63 characters, and the NetworkPolicy's key is the name plus "-client".
LONGEST_RESOURCE_NAME = 56


def is_resource_name(name: str) -> bool:
    """Return whether every generated resource, including the Service, can have this name."""
    is_dns_label = re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name) is not None
    return is_dns_label and len(name) <= LONGEST_RESOURCE_NAME


def _checked_resource_name(name: str) -> str:
    if not is_resource_name(name):
        raise ValueError(
            f"use up to {LONGEST_RESOURCE_NAME} lower-case letters, digits and '-', starting with "
            "a letter and not ending with '-', such as my-detector"
        )
    return name


class Kubernetes(Section):
    """Holds the settings of the generated Kubernetes files."""

    # None keeps the name in the repository's kubernetes.yaml, or derives one from the pipeline's.
    name: Annotated[str, AfterValidator(_checked_resource_name)] | None = None
    # The pods read the models from a bucket, from their image, or otherwise from the claim.
    repository: Annotated[str, Field(pattern=r"^(s3|gs|as)://\S+$")] | None = None
    models_in_image: bool = False
    claim: KubernetesName = "model-repository"
    secret: KubernetesName | None = None
    min_replicas: Annotated[int, Field(ge=1)] = 2
    max_replicas: Annotated[int, Field(ge=1)] = 8
    image: Annotated[str, Field(pattern=r"^\w[\w./:@-]*$")] | None = None
    storage_class: KubernetesName | None = None
    sub_path: ModelName | None = None
    queue_milliseconds: Annotated[int, Field(ge=1)] | None = None
