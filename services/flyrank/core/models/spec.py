from typing import Literal

from msgspec import Struct

TowerKind = Literal["image", "text"]


class ModelSpec(Struct, frozen=True):
    """Which model made a collection's vectors, and how it wants its input."""

    id: str  # a hub id, or a folder's absolute path
    revision: str  # the hub's commit, or a hash of the folder's files
    dimension: int
    image_size: int
    resample: int  # Pillow's number for the filter
    mean: list[float]
    deviation: list[float]
    text_length: int  # in tokens; 0 for a model with no text tower

    @property
    def is_local(self) -> bool:
        return self.id.startswith("/")
