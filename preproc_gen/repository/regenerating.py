"""Writing pipelines again from their manifests, as this release writes them."""

from collections.abc import Iterator
from pathlib import Path

from preproc_gen import tensors
from preproc_gen.errors import InputError
from preproc_gen.repository.deployment import COMPOSE
from preproc_gen.repository.manifest import find_manifest, pipeline_names
from preproc_gen.repository.writing import write_pipeline
from preproc_gen.resolve.resolution import resolve_again
from preproc_gen.spec.targets import container_image


def regenerate(repository: Path, name: str | None, force: bool) -> Iterator[str]:
    """Every pipeline, unless one is named. Yields what to tell the user."""
    names = [] if name else pipeline_names(repository)
    manifests = [find_manifest(repository, each) for each in names] or [
        find_manifest(repository, name)
    ]
    compose = (repository / COMPOSE).read_bytes() if (repository / COMPOSE).is_file() else b""
    # The last to be written chooses the container, so that one goes last.
    manifests.sort(key=lambda each: container_image(each.spec.serving.triton).encode() in compose)
    for manifest in manifests:
        spec = manifest.spec
        weights = f"{tensors.network_model(spec.stem)}/1/"
        changed = [path for path in manifest.edited(repository) if path.startswith(weights)]
        if changed and not force:
            raise InputError(
                f"{changed[0]} is not the model that '{spec.name}' was generated with. Restore it, "
                "run `generate --model` on the right file, or pass --force to keep it."
            )
        resolved = resolve_again(spec, repository)
        yield from resolved.notes
        yield from write_pipeline(resolved.spec, repository, resolved.network, force)
        yield f"Regenerated '{spec.name}'."
