from typing import Literal

from msgspec import Struct

TowerKind = Literal["image", "text"]
Framing = Literal["stretched", "centre", "whole"]


class ModelSpec(Struct, frozen=True, omit_defaults=True):
    """Which model made a collection's vectors, and how it wants its input."""

    id: str  # a hub id or a folder's absolute path, and then any steps
    revision: (
        str  # the hub's commit, or a hash of the folder's files; after "@", of what was fitted
    )
    dimension: int
    image_size: int
    resample: int  # Pillow's number for the filter
    mean: list[float]
    deviation: list[float]
    text_length: int  # in tokens; 0 for a model with no text tower
    architecture: str = "siglip"  # transformers' name for it, or `aug`, `pca` or `fisher`
    framing: Framing = "stretched"
    short_side: int = 0  # what a picture is scaled to, unless it is stretched
    base: ModelSpec | None = None  # the model that this one is a step upon

    @property
    def is_local(self) -> bool:
        return self.id.startswith("/")

    @property
    def network(self) -> ModelSpec | None:
        """The pretrained part."""
        if self.base:
            return self.base.network
        return None if self.architecture == "fisher" else self

    @property
    def views(self) -> int:
        """How many times the network sees each picture."""
        return 10 if self.architecture == "aug" else self.base.views if self.base else 1

    @property
    def is_fitted_to_photos(self) -> bool:
        return self.architecture in ("pca", "fisher")

    @property
    def awaits_fit(self) -> bool:
        return self.is_fitted_to_photos and "@" not in self.revision

    @property
    def fitted_file(self) -> str:
        """Its name in the collection."""
        return f"model-{self.revision.partition('@')[2]}.npz"
