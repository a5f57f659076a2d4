"""A few photos to try flyrank on. scikit-image ships them, free of copyright restrictions."""

import shutil
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from flyrank.core.runtime.extras import how_to_install
from flyrank.core.runtime.settings import Settings
from flyrank_protocol.errors import BadInput

NAMES = (
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "hubble_deep_field.jpg",
    "motorcycle_left.png",
    "retina.jpg",
    "rocket.jpg",
)


def copy_samples(folder: Path) -> None:
    package = find_spec("skimage")
    if package is None or package.origin is None:
        raise BadInput(f"The sample photos need the samples extra: {how_to_install('samples')}")
    folder.mkdir(parents=True, exist_ok=True)
    for name in NAMES:
        shutil.copy2(Path(package.origin).with_name("data") / name, folder)


def with_samples(settings: Settings) -> tuple[Settings, Path]:
    """Beside the user's collection, so that the two never mix."""
    home = settings.collection.with_name(f"{settings.collection.name}-samples")
    copy_samples(home / "photos")
    return replace(settings, collection=home / "collection"), home / "photos"
