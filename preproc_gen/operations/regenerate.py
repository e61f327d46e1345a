"""This module writes pipelines again from their manifests, as this release writes them."""

from collections.abc import Iterator
from pathlib import Path

from preproc_gen.build.repository.deployment import in_container_order
from preproc_gen.build.repository.manifest import all_manifests, find_manifest
from preproc_gen.build.repository.writing import write_pipeline
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.stages import resolve_pipeline_again


def regenerate(repository: Path, name: str | None, force: bool) -> Iterator[str]:
    """Regenerate the named pipeline, or else all of them, and yield notes for the user."""
    manifests = [
        manifest
        for manifest in all_manifests(repository)
        if name in (None, manifest.spec.name, manifest.spec.ensemble)
    ]
    if not manifests:
        # This raises the error that lists the repository's pipelines.
        manifests = [find_manifest(repository, name)]
    # The pipeline that is written last sets the Triton tag in the Compose file. To keep that tag,
    # the pipelines that have it are written last.
    order = in_container_order(repository, [manifest.spec for manifest in manifests])
    manifests.sort(key=lambda manifest: order.index(manifest.spec), reverse=True)
    for manifest in manifests:
        spec = manifest.spec
        changed_weights = [path for path in manifest.edited(repository) if path in manifest.weights]
        if changed_weights and not force:
            raise InputError(
                f"{changed_weights[0]} is not the model that '{spec.name}' was generated with. "
                "Restore it, run `generate --model` on the right file, or pass --force to keep it."
            )
        resolved = resolve_pipeline_again(spec, repository)
        yield from resolved.notes
        yield from write_pipeline(resolved.spec, repository, resolved.network, force)
        yield f"Regenerated '{spec.ensemble}'."
