import numpy as np

from flyrank.core.arrays import Bytes, Floats
from flyrank.core.collection.manifest import Layout
from flyrank.core.models import towers
from flyrank.core.models.tokenizer import Tokenizer
from flyrank.core.runtime.device import take_device
from flyrank.core.runtime.settings import Settings
from flyrank.core.runtime.worker import Send, Service, timed
from flyrank_protocol.messages import Embedded, EmbedPixels, EmbedText

Embed = EmbedText | EmbedPixels


class Featurizer(Service[Embed]):
    def __init__(self, settings: Settings, send: Send, name: str) -> None:
        self._send, self._crops = send, settings.crops
        if not (spec := Layout(settings.collection).read_manifest().model):
            return  # the gateway refuses text and images for such a collection
        self.accepts, self._spec = (EmbedPixels,), spec
        place = take_device(settings, name), settings.collection
        if spec.text_length:
            self.accepts += (EmbedText,)
            self._tokenizer = Tokenizer(towers.prepare(spec, place[0]), spec.text_length)
            self._text = towers.load_tower(spec, "text", *place)
            next(self._text([self._tokenizer("warm")[0]]))
        self._image = towers.load_tower(spec, "image", *place, bulk=bool(settings.crops))
        next(self._image([towers.blank_input(spec, "image")]))

    def device(self) -> str:
        return self._image.device if self.accepts else "cpu"

    def choose(self, waiting: list[Embed]) -> list[Embed]:
        """Whoever's turn it is decides whether the batch is of texts or of pictures."""
        kind = type(waiting[0])
        views = self._spec.views + self._crops
        most = self._text.batch if kind is EmbedText else max(self._image.batch // views, 1)
        return [job for job in waiting if isinstance(job, kind)][:most]

    def fault(self, job: Embed) -> str | None:
        try:
            if isinstance(job, EmbedPixels):
                towers.as_input(self._spec, job.pixels)
        except ValueError:
            return "its pixels are not of the model's size"
        return None

    def handle(self, jobs: list[Embed]) -> None:
        with timed("featurize", *jobs):
            if texts := [job.text for job in jobs if isinstance(job, EmbedText)]:
                tokens, cuts = zip(*map(self._tokenizer, texts), strict=True)
                found: Floats = np.array([*self._text(tokens)])
            else:
                pixels = (job.pixels for job in jobs if isinstance(job, EmbedPixels))
                views = [view for each in pixels for view in self._views(each)]
                found, cuts = (
                    np.array([*towers.in_batches(self._image, views)]),
                    (False,) * len(jobs),
                )
        for job, vectors, cut in zip(jobs, np.split(found, len(jobs)), cuts, strict=True):
            jpeg = job.jpeg if isinstance(job, EmbedPixels) else None
            whole, crops = vectors[0].tobytes(), vectors[1:].tobytes()
            self._send(Embedded(whole, cut, jpeg, crops, **job.envelope()))

    def _views(self, pixels: bytes) -> list[Bytes]:
        picture = towers.as_input(self._spec, pixels)
        if not self._crops:
            return [picture]
        from flyrank.core.models.published.crops import random_crops

        return [picture, *random_crops(picture, self._spec, self._crops)]
