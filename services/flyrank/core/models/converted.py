"""The cache of models converted for this CPU. Only the conversion, in a child, imports torch."""

import logging
import shutil
import warnings
from pathlib import Path

import msgspec
from platformdirs import user_cache_path

from flyrank.core import files
from flyrank.core.models import source
from flyrank.core.models.spec import ModelSpec, TowerKind
from flyrank.core.runtime import children
from flyrank.core.runtime.device import cpu_has
from flyrank_protocol.errors import FlyrankError, Unavailable

_LAYOUT = 2  # raise it when the conversion or the packing changes

log = logging.getLogger(__name__)


def convert_once(spec: ModelSpec) -> Path:
    kernels = next(filter(cpu_has, ("avx512vnni", "avxvnni", "avx2")), "openvino")
    cache = user_cache_path("flyrank") / "models"
    folder = cache / f"{spec.revision}-{kernels}-{_LAYOUT}"
    if folder.exists():
        return folder
    original = source.locate(spec)
    cache.mkdir(parents=True, exist_ok=True)
    with files.lock(cache / "lock", lambda: log.info("Waiting for another model conversion.")):
        if not folder.exists():
            log.info("Converting %s for this CPU, once. That takes about a minute.", spec.id)
            _convert_in_child(spec, original, folder, kernels)
    return folder


def _convert_in_child(spec: ModelSpec, original: Path, folder: Path, kernels: str) -> None:
    draft = folder.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        children.call(
            __name__, [msgspec.json.encode(spec).decode(), str(original), str(draft), kernels]
        )
        for path in draft.iterdir():
            with path.open("rb") as file:
                files.make_durable(file)
        draft.rename(folder)
    except FlyrankError as error:
        free = shutil.disk_usage(draft).free / 1e9
        raise Unavailable(
            f"{spec.id} could not be converted in {folder.parent}, "
            f"which has {free:.1f} GB free: {str(error).rstrip('.')}."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _convert(spec: ModelSpec, original: Path, target: Path, kernels: str) -> None:
    from flyrank.core.models import openvino_tower
    from flyrank.core.models.native import packing
    from flyrank.core.models.torch_tower import load_model, make_module

    model = load_model(spec, original)
    kinds: list[TowerKind] = ["image", "text"] if spec.text_length else ["image"]
    for name in source.TOKENIZER if spec.text_length else ():
        shutil.copyfile(original / name, target / name)
    native = kernels != "openvino" and spec.architecture.startswith("siglip")
    for kind in kinds:
        if not (native and packing.pack(model, spec, kind, target)):
            openvino_tower.convert(make_module(model, spec, kind), spec, kind, target)


def _main(spec: str, original: str, target: str, kernels: str) -> None:
    warnings.simplefilter("ignore")  # tracing warns of every shape that it fixes
    logging.disable(logging.WARNING)
    _convert(msgspec.json.decode(spec, type=ModelSpec), Path(original), Path(target), kernels)


if __name__ == "__main__":
    children.answer(_main, RuntimeError)
