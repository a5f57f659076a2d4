"""The one small file that says what a collection holds right now."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from flyrank.core import files
from flyrank.core.collection.choice import Choice
from flyrank.core.models.spec import ModelSpec
from flyrank_protocol.errors import BadInput

FORMAT = 2


class Codes(msgspec.Struct, frozen=True):
    kind: str
    name: str  # of their files, new whenever they are fitted or grouped
    rows: int  # the first this many rows have a code
    fitted_rows: int
    grouped_rows: int = 0
    drifted_rows: int = 0  # rows added since the fit that it describes badly
    row_bytes: int = 106


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    generation: int = 0
    commit: int = 0  # the catalogue's last one that is published in full, codes and all
    revised: int = 0  # the last generation that may have changed an older item's date or cells
    model: ModelSpec | None
    dimension: int
    segment: str = "000001"
    rows: int = 0
    removed: bytes = b""  # one bit a row, compressed; empty when no row is removed
    choice: Choice = Choice()
    codes: Codes | None = None

    @property
    def reads_text(self) -> bool:
        return bool(self.model and self.model.text_length)


@dataclass(frozen=True)
class Layout:
    """Where each part of a collection lies."""

    folder: Path

    @property
    def manifest(self) -> Path:
        return self.folder / "manifest.json"

    @property
    def catalogue(self) -> Path:
        return self.folder / "catalogue.sqlite"

    def catalogue_address(self, mode: str) -> str:
        return f"{self.catalogue.absolute().as_uri()}?mode={mode}"

    @property
    def concepts(self) -> Path:
        return self.folder / "concepts.sqlite"

    @property
    def serve_lock(self) -> Path:
        return self.folder / "serve.lock"

    @property
    def bus_key(self) -> Path:
        return self.folder / "bus.key"

    @property
    def derived(self) -> Path:
        return self.folder / "derived"

    @property
    def thumbnails(self) -> Path:
        return self.derived / "thumbnails"

    @property
    def web_cache(self) -> Path:
        return self.derived / "web"

    @property
    def sketches(self) -> Path:
        return self.derived / "sketches.npz"

    def thumbnail(self, item: int) -> Path:
        return self.thumbnails / str(item // 1000) / f"{item}.jpg"

    def vectors(self, manifest: Manifest) -> Path:
        return self.folder / "vectors" / f"{manifest.segment}.float16"

    def items(self, manifest: Manifest) -> Path:
        return self.vectors(manifest).with_suffix(".items")

    def codes(self, codes: Codes) -> Path:
        return self.derived / "codes" / f"{codes.name}.blocks"

    def codec(self, codes: Codes) -> Path:
        return self.codes(codes).with_suffix(".npz")

    def read_manifest(self) -> Manifest:
        try:
            content = self.manifest.read_bytes()
            version = msgspec.json.decode(content, type=_Versioned).format
            if version > FORMAT:
                raise BadInput(
                    f"The collection in {self.folder} has format {version}, and this flyrank "
                    f"reads up to {FORMAT}: upgrade flyrank."
                )
            return msgspec.json.decode(content, type=Manifest)
        except FileNotFoundError, NotADirectoryError:
            raise BadInput(
                f"There is no collection in {self.folder}: make one with `flyrank index FOLDER`."
            ) from None
        except msgspec.DecodeError as error:
            raise self.damaged(f"its manifest cannot be read: {error}") from error

    def write_manifest(self, manifest: Manifest) -> None:
        files.replace(self.manifest, msgspec.json.format(msgspec.json.encode(manifest)))

    def damaged(self, cause: str) -> BadInput:
        saving = ", and take your concepts along with `flyrank concept backup`"
        return BadInput(
            f"The collection in {self.folder} is damaged ({cause}): index into a new one"
            f"{saving * self.concepts.exists()}."
        )


class _Versioned(msgspec.Struct):
    format: int
