"""Finds a model's files, in a folder or on the hub. What is cached needs no network."""

import hashlib
import json
import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from flyrank.core.models.spec import ModelSpec
from flyrank_protocol.errors import BadInput, Unavailable

DESCRIPTION = ("config.json", "preprocessor_config.json")
TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
WEIGHTS = "model.safetensors"
EVERYTHING = (*DESCRIPTION, *TOKENIZER, WEIGHTS)

log = logging.getLogger(__name__)


def describe(name: str) -> ModelSpec:
    """The spec of the model that a user names. Downloads no weights."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if missing := [file for file in EVERYTHING if not (folder / file).is_file()]:
            raise BadInput(f"The model in {folder} lacks {', '.join(missing)}.")
        name, revision = str(folder.resolve()), _fingerprint(folder)
    elif name.startswith(("/", ".", "~")):
        raise BadInput(f"The model folder {name} does not exist.")
    else:
        folder = _from_hub(name, None, DESCRIPTION)
        revision = folder.name
    config, images = (read_json(folder / file) for file in DESCRIPTION)
    if (kind := config.get("model_type")) != "siglip":
        raise BadInput(f"The model {name} is of type {kind}, and flyrank runs SigLIP models.")
    # A config leaves out whatever equals the architecture's default.
    vision, text = config.get("vision_config", {}), config.get("text_config", {})
    return ModelSpec(
        id=name,
        revision=revision,
        dimension=vision.get("hidden_size", 768),
        image_size=vision.get("image_size", 224),
        resample=images.get("resample", 3),
        mean=images.get("image_mean", [0.5] * 3),
        deviation=images.get("image_std", [0.5] * 3),
        text_length=text.get("max_position_embeddings", 64),
    )


def locate(spec: ModelSpec) -> Path:
    """The folder that holds the whole model, downloaded first if need be."""
    if not spec.is_local:
        return _from_hub(spec.id, spec.revision, EVERYTHING)
    if describe(spec.id).revision != spec.revision:
        raise BadInput(f"The model in {spec.id} has changed since it made this collection.")
    return Path(spec.id)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise BadInput(f"The model's file {path} is not valid JSON ({error}).") from error


def _fingerprint(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in EVERYTHING:
        with (folder / name).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]


def _from_hub(name: str, revision: str | None, files: tuple[str, ...]) -> Path:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        for file in files:
            if not isinstance(path := try_to_load_from_cache(name, file, revision=revision), str):
                if file == WEIGHTS:
                    log.info("Downloading %s, once.", name)
                with nullcontext() if file == WEIGHTS else disable_progress_bars():
                    path = hf_hub_download(name, file, revision=revision)
            folder = Path(path).parent
            revision = folder.name  # so that every file is of one commit
    except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
        raise BadInput(f"The model {name} is neither a folder nor a public hub model.") from error
    except errors.RemoteEntryNotFoundError as error:
        raise BadInput(f"The model {name} lacks {file}.") from error
    except Exception as error:  # the hub's client has no one base class
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise Unavailable(f"The model {name} could not be downloaded ({cause}).") from error
    return folder
