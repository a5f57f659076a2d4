"""Fills the GPU table. The 100M-row scan repeats the collection's codes, and needs no vectors."""

import common  # isort: skip

import time
from functools import partial

import numpy as np
import torch
from PIL import Image

import workload
from common import K, milliseconds, pipeline, race
from flyrank.core.codes import stored
from flyrank.core.codes.estimates import project
from flyrank.core.codes.scan_cuda import CudaScanner
from flyrank.core.runtime.capacity import cores
from flyrank.ranker.selector import GPU_BLOCKS, GPU_DEPTH, Selector
from flyrank.trainer.learner import Learner
from flyrank.trainer.pegasos_cuda import CudaSolver
from flyrank.trainer.recipes import POOL_ROWS, Lesson


def show(title, seconds):
    print(title, *(f"    {name}: {milliseconds(each)}" for name, each in seconds.items()), sep="\n")


def ranking(rows, sets, device, count):
    ours = partial(workload.top_rows, Selector(rows, CudaScanner(device)))
    matrix = torch.from_numpy(np.array(rows.vectors)).to(device)
    mixed = np.random.default_rng(0).permutation(
        np.vstack([*workload.queries(sets, rows).values()])
    )
    queries = mixed[: 16 * count]

    def plain(batch):
        return (torch.from_numpy(batch).to(matrix) @ matrix.T).topk(K).indices.cpu()

    recall = workload.recalls(ours(queries), workload.exact_tops(rows, queries)).mean()
    contestants = {"torch float16": plain, "flyrank": ours}
    show(f"top {K}, recall {recall:.4f}", race(contestants, queries[:count, None]))
    show("16 queries", race(contestants, queries.reshape(count, 16, -1)))
    return queries[:count]


def scanning(rows, queries, device, times):
    codes, scanner = stored.load(rows.layout, rows.manifest.codes), CudaScanner(device)
    codes = codes._replace(blocks=np.tile(codes.blocks, times))
    scanner.load(codes)

    def scan(weights):
        scanner.best_blocks([project(weights, *codes.codec.for_queries())], GPU_DEPTH, GPU_BLOCKS)

    seconds = race({"flyrank": scan}, queries)
    speed = codes.blocks.nbytes / np.median(seconds["flyrank"]) / 1e9
    show(f"scan and shortlist of {times * len(rows.vectors):,}, at {speed:.0f} GB/s", seconds)


def training(rows, sets, device, count):
    learner = Learner("anchored", rows.vectors[rows.sample(POOL_ROWS)], CudaSolver(device))
    text, examples = sets[0].text[0], sets[0].vectors
    lessons = [Lesson(text, examples[n : n + 5], examples[n + 5 : n + 8], []) for n in range(count)]
    show(f"a snapshot for each of {count} queries", race({"flyrank": learner.learn}, [lessons] * 3))


def serving(rows, paths, device):
    with pipeline.serve(rows.layout.folder, "--device", device) as client:
        print(
            "devices:", {name: each["device"] for name, each in client.status()["workers"].items()}
        )
        clicks = [each[0] for text in workload.TEXTS for each in workload.clicking(client, text)]
        uploads = [[pipeline.upload(path)] for path in paths[:100]]
        searches = [common.seconds_of(client.search, positives=each, k=K) for each in uploads]
    show("to a settled ranking over HTTP", {"a click": clicks, "an uploaded JPEG": searches})


class Pictures(list):
    def __getitem__(self, index):
        picture = Image.open(super().__getitem__(index)).convert("RGB")
        return np.array(picture.resize((224, 224), Image.BILINEAR))


def indexing(paths, scratch, device):
    model = common.reference_model().vision_model.to(device, torch.float16)
    loader = torch.utils.data.DataLoader(Pictures(paths), 256, num_workers=cores(), pin_memory=True)
    few = len(paths) // 8

    def embed(pixels):
        return model(pixels.to(device).permute(0, 3, 1, 2).half() / 127.5 - 1).pooler_output.cpu()

    embed(next(iter(loader)))
    theirs = len(paths) / common.seconds_of(lambda: [*map(embed, loader)])
    start_up, whole = (workload.index(some, scratch, device)[1] for some in (paths[:few], paths))
    ours = (len(paths) - few) / (whole - start_up)
    print(f"indexing: flyrank {ours:.0f} a second, a float16 DataLoader loop {theirs:.0f}")


def write_pictures(sources, count, folder):
    """500 x 375 crops, each different, since flyrank embeds equal files only once."""
    folder.mkdir()
    corners = np.random.default_rng(0).uniform(0, 0.2, (count, 2))
    for number, corner in enumerate(corners):
        picture = Image.open(sources[number % len(sources)]).convert("RGB")
        box = (*(corner * picture.size), *picture.size)
        picture.resize((500, 375), box=box).save(folder / f"{number}.jpg", quality=90)
    return sorted(folder.iterdir())


def main():
    parser = common.parser(__doc__, features=True, photos=True)
    parser.add_argument("--rows", type=int, default=10**7)
    parser.add_argument("--images", type=int, default=60_000)
    parser.add_argument("--device", default="cuda:0", help="`cpu` tries it in Triton's interpreter")
    arguments = parser.parse_args()
    sets, device, trial = arguments.features, arguments.device, arguments.device == "cpu"
    with common.scratch(arguments) as scratch:
        print(device if trial else torch.cuda.get_device_name(device), time.strftime("%F"))
        rows = workload.collection(sets, arguments.rows, arguments.keep)
        queries = ranking(rows, sets, device, 1 if trial else 12)
        scanning(rows, queries, device, 1 if trial else 10)
        training(rows, sets, device, 1 if trial else 128)
        torch.cuda.empty_cache()
        sources = sorted(arguments.photos.glob("*.jpg"))
        paths = write_pictures(sources, arguments.images, scratch / "pictures")
        serving(rows, paths, device)
        indexing(paths, scratch, device)


if __name__ == "__main__":
    main()
