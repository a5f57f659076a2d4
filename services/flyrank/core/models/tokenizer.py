from pathlib import Path

import numpy as np
import tokenizers

from flyrank.core.arrays import Integers
from flyrank.core.models.networks import read_json

_MOST_CHARACTERS_A_TOKEN = 64


class Tokenizer:
    """Text as SigLIP and CLIP saw it in training: lower case, and padded to the full length."""

    def __init__(self, folder: Path, length: int) -> None:
        self._characters = length * _MOST_CHARACTERS_A_TOKEN
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        pad = read_json(folder / "tokenizer_config.json")["pad_token"]
        pad = pad["content"] if isinstance(pad, dict) else pad
        self._tokenizer.enable_padding(length=length, pad_id=self._tokenizer.token_to_id(pad))
        self._tokenizer.enable_truncation(length)

    def __call__(self, text: str) -> tuple[Integers, bool]:
        """The tokens, and whether the text had to be cut."""
        encoding = self._tokenizer.encode(text[: self._characters].lower())
        cut = bool(encoding.overflowing) or len(text) > self._characters
        return np.array(encoding.ids, np.int64), cut
