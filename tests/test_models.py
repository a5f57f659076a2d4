import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch

from flyrank.core.arrays import unit
from flyrank.core.models import converted, source, towers
from flyrank.core.models.cpu_tower import CpuTower
from flyrank.core.models.tokenizer import Tokenizer
from flyrank.core.models.torch_tower import TorchTower, load_model, make_module
from flyrank.core.runtime.device import cpu_has
from flyrank_protocol.errors import BadInput
from support import made


@pytest.fixture(scope="module")
def spec(tiny_model):
    return source.describe(str(tiny_model))


@pytest.fixture(scope="module")
def check(spec, tiny_model):
    """Holds a tower against transformers' own float32 model."""
    from transformers import AutoModel

    model, tokenizer = AutoModel.from_pretrained(tiny_model), Tokenizer(tiny_model, 8)
    pixels = np.stack([made.picture(colour, 0, (32, 32)) for colour in made.COLOURS])
    tokens = np.stack([tokenizer(text)[0] for text in ("red", "Snow dog", "tram")])
    with torch.no_grad():
        images = model.vision_model(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1)
        texts = model.text_model(torch.from_numpy(tokens))
    cases = {"image": (pixels, images), "text": (tokens, texts)}

    def run(tower, kind):
        inputs, output = cases[kind]
        exact, found = unit(output.pooler_output.numpy()), np.array([*tower(list(inputs))])
        assert (exact * found).sum(axis=1).min() > 0.998
        assert (found @ exact.T).argmax(axis=1).tolist() == [0, 1, 2]

    return run


@pytest.mark.parametrize("kind", ["image", "text"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("bulk", [False, True])
def test_each_devices_towers_match_transformers(spec, check, kind, device, bulk):
    check(towers.load_tower(spec, kind, device, bulk=bulk), kind)


def test_so_do_the_towers_for_other_cpus(spec, check, tiny_model, tmp_path):
    converted._convert_in_child(spec, tiny_model, tmp_path / "model", "openvino")
    for kind in ("image", "text"):
        check(CpuTower.converted(tmp_path / "model", kind, 1), kind)


@pytest.mark.skipif(not cpu_has("avx2"), reason="this CPU has no AVX2")
def test_kernels_that_fail_their_trial_give_way_to_openvino(spec, check, tiny_model, tmp_path):
    script = """
        import sys
        from pathlib import Path
        from flyrank.core.models import converted, source
        from flyrank.core.models.native import packing

        packing._LEAST_COSINE = 2
        converted._convert(source.describe(sys.argv[1]), *map(Path, sys.argv[1:]), "avx2")
    """
    subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), tiny_model, tmp_path], check=True
    )
    for kind in ("image", "text"):
        assert (tmp_path / f"{kind}.xml").exists()
        check(CpuTower.converted(tmp_path, kind, 1), kind)


@pytest.mark.skipif(not cpu_has("avx2"), reason="this CPU has no AVX2")
def test_an_x86_cpu_runs_the_kernels_and_not_their_fallback(spec):
    assert not list(towers.prepare(spec, "cpu").glob("*.xml"))


def test_so_do_the_float16_towers_without_their_graphs(spec, check, tiny_model):
    for kind in ("image", "text"):
        module = make_module(load_model(spec, tiny_model), spec, kind)
        check(TorchTower(module, towers.blank_input(spec, kind), "cpu", [1, 4]), kind)


def test_the_triton_kernels_compile_for_real_gpus(triton_device, monkeypatch, tmp_path):
    """The interpreter accepts more than the compiler does."""
    script = """
        import triton
        from triton.backends.compiler import GPUTarget
        from triton.compiler import ASTSource
        from flyrank.core.codes.scan_cuda import LAYOUT, scan_kernel
        from flyrank.trainer.pegasos_cuda import kernel_shape, pegasos_kernel

        shape = kernel_shape(769)
        for kernel, types, constants, warps in [
            (scan_kernel, "*u8 *i8 *fp32 *fp32 i32", LAYOUT | {"PTX": True}, 1),
            (pegasos_kernel, 3 * "*fp32 " + "*i32 *fp32 *fp32 *i64 *fp32 i32", shape, 16),
        ]:
            signature = dict(zip(kernel.arg_names, types.split() + ["constexpr"] * len(constants)))
            for capability in (80, 90):
                source = ASTSource(kernel, signature, constants)
                target = GPUTarget("cuda", capability, 32)
                print(len(triton.compile(source, target, {"num_warps": warps}).asm["cubin"]))
    """
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    sizes = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)]).split()
    assert [int(size) > 0 for size in sizes] == [True] * 4


def test_a_model_that_cannot_be_used_is_refused_by_its_fault(tiny_model, spec, tmp_path):
    with pytest.raises(BadInput, match="does not exist"):
        source.describe(str(tmp_path / "missing"))
    with pytest.raises(BadInput, match=r"lacks config\.json"):
        source.describe(str(tmp_path))
    copy = shutil.copytree(tiny_model, tmp_path / "copy")
    moved = source.describe(str(copy))
    assert moved.revision == spec.revision
    (copy / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(BadInput, match="has changed"):
        source.locate(moved)
    with pytest.raises(BadInput, match="cannot be read"):
        load_model(moved, copy)
    (copy / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(BadInput, match="of type bert"):
        source.describe(str(copy))


def test_a_gpu_that_cannot_be_used_gives_way_to_the_cpu(spec, check, caplog):
    tower = towers.load_tower(spec, "image", "cuda:99")
    check(tower, "image")
    assert tower.device == "cpu"
    assert "using the CPU, because cuda:99 failed" in caplog.text
