"""Every file of one pipeline, by its path in the repository."""

from importlib.resources import files

from preproc_gen import tensors
from preproc_gen.graph.build import build_model
from preproc_gen.network.reading import FileTail, NetworkFile
from preproc_gen.repository import configs
from preproc_gen.repository.ensemble import ensemble
from preproc_gen.repository.manifest import graph_path
from preproc_gen.repository.warmup import warmup_files
from preproc_gen.spec.model import Spec

Content = bytes | FileTail


def template_files(package: str, folder: str) -> dict[str, bytes]:
    """The modules of a Python-backend model."""
    return {
        f"{folder}/1/{file.name}": file.read_bytes()
        for file in (files("model_repo_templates") / package).iterdir()
        if file.name.endswith(".py") and file.name != "__init__.py"
    }


def pipeline_files(spec: Spec, network: NetworkFile | None) -> dict[str, Content]:
    models = [ensemble(spec), configs.preprocess(spec)]
    contents: dict[str, Content] = {
        graph_path(spec.name): build_model(spec),
        f"{spec.name}/1/.keep": b"Triton needs this folder, which git and S3 drop when empty.\n",
    }
    if spec.serving.warmup:
        folder = f"{tensors.preprocess_model(spec.name)}/warmup"
        contents |= {f"{folder}/{name}": data for name, data in warmup_files(spec).items()}
    if spec.serving.guard:
        models.append(configs.guard(spec))
        contents |= template_files("guard", models[-1].name)
    if spec.model and network:
        models.append(configs.network(spec, spec.model))
        contents |= {f"{models[-1].name}/1/{name}": file for name, file in network.files.items()}
        if spec.decoder:
            models.append(configs.postprocess(spec, spec.model))
            contents |= template_files("postprocess", models[-1].name)
    return contents | {f"{model.name}/config.pbtxt": configs.as_text(model) for model in models}
