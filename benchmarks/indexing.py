"""`flyrank index` beside Pillow and ONNX Runtime float32, on small JPEGs and on 12 MP ones."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common  # isort: skip

import numpy as np
import onnxruntime
import torch
from PIL import Image

import workload
from flyrank.core.arrays import unit
from flyrank.core.runtime.capacity import cores

SIZE = 224
TURNS = 4


def pixels_of(path, *, draft):
    picture = Image.open(path)
    if draft:
        picture.draft("RGB", (2 * SIZE, 2 * SIZE))  # the same shortcut as flyrank's
    return picture.convert("RGB").resize((SIZE, SIZE), Image.BILINEAR)


class Rival:
    def __init__(self, file, streams, batch):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores() // streams
        self._session = onnxruntime.InferenceSession(file, options)
        self._threads, self._batch = ThreadPoolExecutor(streams), batch
        self._session.run(None, {"pixels": np.zeros((batch, 3, SIZE, SIZE), np.float32)})

    def __call__(self, paths, *, draft=True):
        """Its vectors, and the seconds that they took."""

        def embed(start):
            pictures = [pixels_of(path, draft=draft) for path in paths[start : start + self._batch]]
            pixels = np.stack(pictures).transpose(0, 3, 1, 2) / np.float32(127.5) - 1
            return self._session.run(None, {"pixels": pixels})[1]

        started = time.perf_counter()
        vectors = np.vstack(list(self._threads.map(embed, range(0, len(paths), self._batch))))
        return unit(vectors), time.perf_counter() - started


def best_rival(paths, scratch):
    file, axes = str(scratch / "vision.onnx"), [{0: "batch"}]
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(2, 3, SIZE, SIZE),)
        options = {"input_names": ["pixels"], "dynamic_shapes": axes, "verbose": False}
        torch.onnx.export(common.reference_model().vision_model, example, file, **options)
    rivals = [Rival(file, *way) for way in [(1, 8), (cores(), 1), (cores(), 4)]]
    return min(rivals, key=lambda rival: min(rival(paths[: 4 * cores()])[1] for _ in range(3)))


def enlarge(paths, folder):
    """4000 x 3000, with enough grain to be as slow to decode as a camera's file."""
    folder.mkdir()
    grain = np.random.default_rng(0).normal(0, 4.5, (3000, 4000, 1)).astype(np.int16)
    for path in paths:
        large = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000), Image.BICUBIC))
        noisy = Image.fromarray((large + grain).clip(0, 255).astype(np.uint8))
        noisy.save(folder / path.name, quality=92)
    return sorted(folder.iterdir())


def compare(title, paths, rival, scratch):
    few, seconds, cosines = cores(), np.zeros(4), []
    workload.index(paths[:few], scratch, "cpu")  # converts the model, if need be
    for part in np.array_split(np.array(paths), TURNS):
        theirs = rival(part[few:])[1]
        start_up = workload.index(part[:few], scratch, "cpu")[1]
        vectors, whole = workload.index(part, scratch, "cpu")
        exact, plain = rival(part[few:], draft=False)
        seconds += theirs, plain, whole - start_up, start_up
        cosines.extend((exact * vectors[few:]).sum(axis=1))
    theirs, plain, ours = len(cosines) / seconds[:3]
    megabytes = np.mean([path.stat().st_size for path in paths]) / 1e6
    print(
        f"{len(cosines)} {title} JPEGs of {megabytes:.2f} MB: {ours / max(theirs, plain):.2f}x, "
        f"cosine mean {np.mean(cosines):.4f}, least {min(cosines):.4f}\n"
        f"    ONNX Runtime {theirs:.2f} a second, and {plain:.2f} without Pillow's draft mode\n"
        f"    flyrank      {ours:.2f} a second, after {seconds[3] / TURNS:.1f} s to start",
        flush=True,
    )


def main():
    parser = common.parser(__doc__, photos=True)
    parser.add_argument("--large", type=Path, help="12 MP JPEGs; by default, enlarged --photos")
    parser.add_argument("--images", type=int, default=100 * cores())
    arguments = parser.parse_args()
    count, paths = arguments.images + TURNS * cores(), sorted(arguments.photos.glob("*.jpg"))
    chosen = np.random.default_rng(0).permutation(np.array(paths))[: 2 * count].tolist()
    with common.scratch(arguments) as scratch:
        rival = best_rival(chosen, scratch)
        compare("small", chosen[:count], rival, scratch)
        if arguments.large:
            large = sorted(arguments.large.glob("*.jpg"))[:count]
        else:
            large = enlarge(chosen[count:], scratch / "large")
        compare("12 MP", large, rival, scratch)


if __name__ == "__main__":
    main()
