"""Finds a model's files, in a folder or on the hub. What is cached needs no network."""

import hashlib
import logging
import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path

from flyrank.core.models import networks
from flyrank.core.models.networks import read_json
from flyrank.core.models.spec import ModelSpec
from flyrank_protocol.errors import BadInput, Unavailable

DESCRIPTION = ("config.json", "preprocessor_config.json")
TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
_INDEX = "model.safetensors.index.json"
# The last is all that OpenAI's CLIP has. torch reads only tensors from it, and runs no code.
_WEIGHTS = ("model.safetensors", _INDEX, "pytorch_model.bin")

log = logging.getLogger(__name__)


def describe(name: str) -> ModelSpec:
    """The spec of the model that a user names. Downloads no weights."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return _describe_folder(folder)
    if "+" in name or re.fullmatch(r"fisher\d*", name):
        from flyrank.core.models.published import names

        return names.describe(name, describe)
    if name.startswith(("/", ".", "~")):
        raise BadInput(f"The model folder {name} does not exist.")
    folder = _from_hub(name, None, DESCRIPTION)
    return networks.describe(name, folder.name, *(folder / file for file in DESCRIPTION))


def locate(spec: ModelSpec) -> Path:
    """The folder that holds a whole network, downloaded first if need be."""
    if spec.is_local:
        if describe(spec.id).revision != spec.revision:
            raise BadInput(f"The model in {spec.id} has changed since it made this collection.")
        return Path(spec.id)
    folder = _from_hub(spec.id, spec.revision, _besides_weights(spec))
    if not _weights_in(folder):
        log.info("Downloading %s, once.", spec.id)
    for file in _WEIGHTS:
        with suppress(BadInput):  # it has another kind
            if not _weights_in(folder):
                _from_hub(spec.id, spec.revision, [file])
    return _from_hub(spec.id, spec.revision, _weights_in(folder) or _WEIGHTS[:1])


def _describe_folder(folder: Path) -> ModelSpec:
    def require(files: Sequence[str]) -> None:
        if missing := [file for file in files if not (folder / file).is_file()]:
            raise BadInput(f"The model in {folder} lacks {', '.join(missing)}.")

    require(DESCRIPTION)
    name, described = str(folder.resolve()), [folder / file for file in DESCRIPTION]
    files = _besides_weights(networks.describe(name, "", *described))
    require(files := [*files, *(_weights_in(folder) or _WEIGHTS[:1])])
    digest = hashlib.sha256()
    for path in (folder / file for file in files):
        status = path.stat()
        digest.update(_digest(path, status.st_ino, status.st_size, status.st_ctime_ns))
    return networks.describe(name, digest.hexdigest()[:40], *described)


def _besides_weights(spec: ModelSpec) -> list[str]:
    return [*DESCRIPTION, *(TOKENIZER if spec.text_length else ())]


def _weights_in(folder: Path) -> list[str]:
    found = [file for file in _WEIGHTS if (folder / file).is_file()][:1]
    if found == [_INDEX]:
        found += sorted(set(read_json(folder / _INDEX).get("weight_map", {}).values()))
    return found


@cache
def _digest(path: Path, *_stamp: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _from_hub(name: str, revision: str | None, files: Sequence[str]) -> Path:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        for file in files:
            if not isinstance(path := try_to_load_from_cache(name, file, revision=revision), str):
                with disable_progress_bars() if file.endswith(".json") else nullcontext():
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
