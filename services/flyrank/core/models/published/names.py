"""Models named `NETWORK+aug`, `NETWORK+pca128`, `NETWORK+aug+pca128` and `fisher`."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from flyrank.core.models.spec import ModelSpec
from flyrank_protocol.errors import BadInput

LOCAL_DIMENSION = 82  # of a Fisher vector's descriptors: 80 principal components, then x and y
_GAUSSIANS = 512
_FISHER_SIDE = 256


def describe(name: str, describe_network: Callable[[str], ModelSpec]) -> ModelSpec:
    if found := re.fullmatch(r"fisher(\d*)", name):
        return _fisher(int(found[1] or _GAUSSIANS))
    found = re.fullmatch(r"(.+?)(\+aug)?(?:\+pca(\d+))?", name, re.DOTALL)
    if not (found and (found[2] or found[3])):
        raise BadInput(
            f"The model {name} is no folder, and only +aug and then +pcaN can follow a name."
        )
    if (spec := describe_network(found[1])).network is not spec:
        raise BadInput(f"+aug and +pcaN apply to a network, once each, and not to {found[1]}.")
    if found[2]:
        spec = replace(_step(spec, "aug"), framing="whole", short_side=spec.image_size * 8 // 7)
    if found[3]:
        if not 2 <= (dimension := int(found[3])) <= spec.dimension:
            raise BadInput(f"+pca takes 2 to {spec.dimension} dimensions here, not {dimension}.")
        spec = replace(_step(spec, "pca", str(dimension)), dimension=dimension)
    return spec


def _step(base: ModelSpec, architecture: str, number: str = "") -> ModelSpec:
    suffix = f"+{architecture}{number}"
    named = replace(base, id=base.id + suffix, revision=base.revision + suffix)
    return replace(named, architecture=architecture, base=base)


def _fisher(gaussians: int) -> ModelSpec:
    if not 1 <= gaussians <= _GAUSSIANS:
        raise BadInput(f"A Fisher vector takes 1 to {_GAUSSIANS} Gaussians, not {gaussians}.")
    name = "fisher" if gaussians == _GAUSSIANS else f"fisher{gaussians}"
    shape = 2 * gaussians * LOCAL_DIMENSION, _FISHER_SIDE
    return ModelSpec(name, name, *shape, 3, [], [], 0, "fisher", "whole", _FISHER_SIDE)
