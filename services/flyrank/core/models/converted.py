"""The cache of models converted for this CPU. Only the conversion, in a child, imports torch."""

import logging
import shutil
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

import msgspec
from platformdirs import user_cache_path

from flyrank.core import files
from flyrank.core.models import source
from flyrank.core.models.spec import ModelSpec
from flyrank.core.runtime import children
from flyrank.core.runtime.device import cpu_has
from flyrank_protocol.errors import FlyrankError, Unavailable

_LAYOUT = 1  # raise it when the conversion or the packing changes

log = logging.getLogger(__name__)


def convert_once(spec: ModelSpec) -> Path:
    has_vnni = cpu_has("avxvnni") or cpu_has("avx512vnni")
    kernels = "avx2" if cpu_has("avx2") and not has_vnni else "int8"
    cache = user_cache_path("flyrank") / "models"
    folder = cache / f"{spec.revision}-{kernels}-{_LAYOUT}-{version('openvino')}"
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
    child = children.spawn(
        __name__, [msgspec.json.encode(spec).decode(), str(original), str(draft), kernels]
    )
    try:
        if (code := child.wait()) != 0:
            note = draft / "failure"
            cause = note.read_text() if note.exists() else f"its process ended with code {code}"
            free = shutil.disk_usage(draft).free / 1e9
            raise Unavailable(
                f"{spec.id} could not be converted in {folder.parent}, "
                f"which has {free:.1f} GB free: {cause.rstrip('.')}."
            )
        for path in draft.iterdir():
            with path.open("rb") as file:
                files.make_durable(file)
        draft.rename(folder)
    finally:
        children.end(child)
        shutil.rmtree(draft, ignore_errors=True)


def _convert(spec: ModelSpec, original: Path, target: Path, kernels: str) -> None:
    import nncf
    import openvino as ov
    import torch

    from flyrank.core.models.packed_linear import pack_linear_layers
    from flyrank.core.models.torch_tower import load_modules
    from flyrank.core.models.towers import blank_input

    for kind, module in load_modules(spec, original).items():
        example = torch.from_numpy(blank_input(spec, kind)[None])
        model = ov.convert_model(module, example_input=example, input=[list(example.shape)])
        if kernels == "avx2":
            pack_linear_layers(model)
        # All that remains, the word table above all. No activation is calibrated, so no kind of
        # picture is favoured.
        model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_ASYM)
        ov.save_model(model, target / f"{kind}.xml", compress_to_fp16=False)
    for name in source.TOKENIZER:
        shutil.copyfile(original / name, target / name)


def _main(spec: str, original: str, target: str, kernels: str) -> None:
    children.exit_with_parent()
    warnings.simplefilter("ignore")  # tracing warns of every shape that it fixes
    logging.disable(logging.WARNING)
    try:
        _convert(msgspec.json.decode(spec, type=ModelSpec), Path(original), Path(target), kernels)
    except (FlyrankError, OSError, RuntimeError) as error:
        try:
            Path(target, "failure").write_text(" ".join(str(error).split()))
        finally:
            sys.exit(1)


if __name__ == "__main__":
    _main(*sys.argv[1:])
