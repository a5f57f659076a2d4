"""Fills the GPU table. The 100M-row scan repeats the collection's codes, and needs no vectors."""

import common  # isort: skip

import time
from concurrent.futures import ThreadPoolExecutor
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
from flyrank.ranker.selector import GPU_BLOCKS, GPU_DEPTH
from flyrank.ranker.service import warm_selector
from flyrank.trainer.learner import Learner
from flyrank.trainer.pegasos_cpu import CpuSolver
from flyrank.trainer.pegasos_cuda import CudaSolver
from flyrank.trainer.recipes import POOL_ROWS, Lesson

DEVICE = "cuda:0"
PARTS = ["ranking", "training", "serving", "indexing"]


def show(title, seconds):
    print(title, *(f"    {name}: {milliseconds(each)}" for name, each in seconds.items()), sep="\n")


def ranking(rows, queries):
    ours, on_cpu = (partial(workload.top_rows, warm_selector(rows, on)) for on in (DEVICE, "cpu"))
    parts = [torch.tensor(part, device=DEVICE) for part in np.array_split(rows.vectors, 20)]
    scores = torch.hstack([torch.tensor(queries, device=DEVICE) @ part.float().T for part in parts])
    recalls = workload.recalls(ours(queries), scores.topk(K).indices.cpu().numpy())
    matrix = torch.vstack(parts)

    def plain(batch):
        return (torch.from_numpy(batch).to(matrix) @ matrix.T).topk(K).indices.cpu()

    contestants = {"torch float16": plain, "flyrank": ours, "flyrank on the CPU": on_cpu}
    title = f"top {K}, recall {recalls.mean():.4f}, least {recalls.min():.2f}"
    show(title, race(contestants, queries[:, None], rounds=2))
    sixteens = queries[: len(queries) // 16 * 16].reshape(-1, 16, queries.shape[1])
    show("16 queries", race(contestants, sixteens, rounds=2))


def scanning(rows, queries, wanted=10**8):
    codes, scanner = stored.load(rows.layout, rows.manifest.codes), CudaScanner(DEVICE)
    times = wanted // len(rows.vectors)
    codes = codes._replace(blocks=np.tile(codes.blocks.view(np.uint8), times))
    scanner.load(codes)

    def scan(weights):
        scanner.best_blocks([project(weights, *codes.codec.for_queries())], GPU_DEPTH, GPU_BLOCKS)

    seconds = race({"flyrank": scan}, queries, rounds=1)
    speed = codes.blocks.nbytes / np.median(seconds["flyrank"]) / 1e9
    show(f"scan and shortlist of {times * len(rows.vectors):,}, at {speed:.0f} GB/s", seconds)


def training(rows, sets, count=128):
    sample = rows.vectors[rows.sample(POOL_ROWS)]
    solvers = {"flyrank": CudaSolver(DEVICE), "flyrank on the CPU": CpuSolver()}
    learners = {name: Learner("anchored", sample, each).learn for name, each in solvers.items()}
    text, examples = sets[0].text[0], sets[0].vectors
    lessons = [Lesson(text, examples[n : n + 5], examples[n + 5 : n + 8], []) for n in range(count)]
    show("a snapshot", race(learners, [[each] for each in lessons], rounds=1))
    show(f"a snapshot for each of {count} queries", race(learners, [lessons] * 5, rounds=1))


def serving(rows, paths):
    with pipeline.serve(rows.layout.folder, "--device", DEVICE) as client:
        texts = [common.seconds_of(client.search, text=text, k=K) for text in workload.TEXTS]
        clicks = [each[0] for text in workload.TEXTS for each in workload.clicking(client, text)]
        uploads = [[pipeline.upload(path)] for path in paths[:100]]
        searches = [common.seconds_of(client.search, positives=each, k=K) for each in uploads]
        print({name: each["device"] for name, each in client.status()["workers"].items()})
    seconds = {"a text": texts, "a click": clicks, "an uploaded JPEG": searches}
    show(f"to a settled ranking over HTTP; the first took {1000 * texts[0]:.1f} ms", seconds)


class Pictures(list):
    def __getitem__(self, index):
        picture = Image.open(super().__getitem__(index)).convert("RGB")
        return np.array(picture.resize((224, 224), Image.BILINEAR))


def indexing(paths, scratch):
    """Each side's time for few pictures is its start, and is taken off."""
    model = common.reference_model().vision_model.to(DEVICE, torch.float16)

    def loop(some):
        for pixels in torch.utils.data.DataLoader(
            Pictures(some), 256, num_workers=cores(), pin_memory=True
        ):
            model(pixels.to(DEVICE).permute(0, 3, 1, 2).half() / 127.5 - 1).pooler_output.cpu()

    loop(few := paths[:512])
    contestants = {
        "a float16 DataLoader loop": partial(common.seconds_of, loop),
        "flyrank": lambda some: workload.index(some, scratch, DEVICE)[1],
    }
    for name, seconds_for in contestants.items():
        start_up = seconds_for(few)
        speed = (len(paths) - len(few)) / (seconds_for(paths) - start_up)
        print(f"indexing: {name}, {speed:.0f} a second, after {start_up:.1f} s for {len(few)}")


def write_pictures(sources, count, folder):
    """500 x 375 crops, each different, since flyrank embeds equal files only once."""

    def write(number):
        picture = Image.open(sources[number % len(sources)]).convert("RGB")
        box = (*(np.random.default_rng(number).uniform(0, 0.2, 2) * picture.size), *picture.size)
        picture.resize((500, 375), box=box).save(paths[number], quality=90)

    paths = [folder / f"{number}.jpg" for number in range(count)]
    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor(cores()) as threads:
        list(threads.map(write, (n for n in range(count) if not paths[n].exists())))
    return paths


def main():
    parser = common.parser(__doc__, features=True, photos=True)
    parser.add_argument("--rows", type=int, default=10**7)
    parser.add_argument("--images", type=int, default=60_000)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    sets, sources = arguments.features, sorted(arguments.photos.glob("*.jpg"))
    with common.scratch(arguments) as scratch:
        print(torch.cuda.get_device_name(DEVICE), time.strftime("%F"))
        rows = workload.collection(sets, arguments.rows, arguments.keep)
        paths = write_pictures(sources, arguments.images, arguments.keep / "pictures")
        if "ranking" in arguments.only:
            queries = np.vstack([*workload.queries(sets, rows, DEVICE).values()])
            ranking(rows, queries := np.random.default_rng(0).permutation(queries))
            scanning(rows, queries)
        if "training" in arguments.only:
            training(rows, sets)
        torch.cuda.empty_cache()
        if "serving" in arguments.only:
            serving(rows, paths)
        if "indexing" in arguments.only:
            indexing(paths, scratch)


if __name__ == "__main__":
    main()
