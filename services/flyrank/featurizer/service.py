import math

import numpy as np

from flyrank.core.collection.manifest import Layout
from flyrank.core.models import towers
from flyrank.core.models.tokenizer import Tokenizer
from flyrank.core.runtime.device import take_device
from flyrank.core.runtime.settings import Settings
from flyrank.core.runtime.worker import Send, Service, timed
from flyrank_protocol.messages import Embedded, EmbedPixels, EmbedText

Embed = EmbedText | EmbedPixels


class Featurizer(Service[Embed]):
    def __init__(self, settings: Settings, send: Send) -> None:
        self._send = send
        spec = Layout(settings.collection).read_manifest().model
        if spec is None:
            return  # the gateway refuses text and images for such a collection
        self.accepts = EmbedText, EmbedPixels
        device = take_device(settings, "featurizer")
        self._shape = towers.blank_input(spec, "image").shape
        self._tokenizer = Tokenizer(towers.prepare(spec, device), spec.text_length)
        self._text = towers.load_tower(spec, "text", device)
        self._image = towers.load_tower(spec, "image", device)
        next(self._text([self._tokenizer("warm")[0]]))
        next(self._image([towers.blank_input(spec, "image")]))

    def device(self) -> str:
        return self._image.device if self.accepts else "cpu"

    def choose(self, waiting: list[Embed]) -> list[Embed]:
        """Whoever's turn it is decides whether the batch is of texts or of pictures."""
        kind = type(waiting[0])
        tower = self._text if kind is EmbedText else self._image
        return [job for job in waiting if isinstance(job, kind)][: tower.batch]

    def fault(self, job: Embed) -> str | None:
        sound = isinstance(job, EmbedText) or len(job.pixels) == math.prod(self._shape)
        return None if sound else "its pixels are not of the model's size"

    def handle(self, jobs: list[Embed]) -> None:
        with timed("featurize", *jobs):
            if texts := [job.text for job in jobs if isinstance(job, EmbedText)]:
                tokens, cuts = zip(*map(self._tokenizer, texts), strict=True)
                vectors = list(self._text(tokens))
            else:
                pixels = [job.pixels for job in jobs if isinstance(job, EmbedPixels)]
                pictures = [np.frombuffer(each, np.uint8).reshape(self._shape) for each in pixels]
                vectors, cuts = list(self._image(pictures)), (False,) * len(jobs)
        for job, vector, cut in zip(jobs, vectors, cuts, strict=True):
            jpeg = job.jpeg if isinstance(job, EmbedPixels) else None
            self._send(Embedded(vector.tobytes(), cut, jpeg, **job.envelope()))
