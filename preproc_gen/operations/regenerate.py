"""Writing pipelines again from their manifests, as this release writes them."""

from collections.abc import Iterator
from pathlib import Path

from preproc_gen.build.repository.deployment import in_container_order
from preproc_gen.build.repository.manifest import all_manifests, find_manifest
from preproc_gen.build.repository.writing import write_pipeline
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.stages import resolve_pipeline_again


def regenerate(repository: Path, name: str | None, force: bool) -> Iterator[str]:
    """Every pipeline, unless one is named. Yields what to tell the user."""
    everything = all_manifests(repository)
    named = [each for each in everything if name in (None, each.spec.name, each.spec.ensemble)]
    manifests = named or [find_manifest(repository, name)]
    # The last to be written chooses the container, so that one goes last.
    order = in_container_order(repository, [each.spec for each in manifests])
    manifests.sort(key=lambda each: -order.index(each.spec))
    for manifest in manifests:
        spec = manifest.spec
        changed = [path for path in manifest.edited(repository) if path in manifest.weights]
        if changed and not force:
            raise InputError(
                f"{changed[0]} is not the model that '{spec.name}' was generated with. Restore it, "
                "run `generate --model` on the right file, or pass --force to keep it."
            )
        resolved = resolve_pipeline_again(spec, repository)
        yield from resolved.notes
        yield from write_pipeline(resolved.spec, repository, resolved.network, force)
        yield f"Regenerated '{spec.ensemble}'."
