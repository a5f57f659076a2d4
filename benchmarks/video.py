"""Hours of footage an hour: flyrank beside FFmpeg's bare decoding, and beside FFmpeg with ONNX."""

import shutil
import subprocess
from pathlib import Path

import common  # isort: skip

import av
import numpy as np
from PIL import Image

from flyrank.core.media.video.moments import moments
from indexing import SIZE, best_rival

RATE, SHOT_SECONDS, SHOTS, LOOPS = 25, 4, 5, 6
FFMPEG = ["ffmpeg", "-nostdin", "-v", "error", "-y"]
KINDS = {
    "phone HEVC 1080p.mov": "-c:v libx265 -preset ultrafast -b:v 8M -g 25 -x265-params log-level=0",
    "web H.264 1080p.mp4": "-c:v libx264 -preset veryfast -b:v 8M -g 250",
    "broadcast MPEG-2 1080i.mxf": "-c:v mpeg2video -pix_fmt yuv422p -b:v 50M -g 12 -bf 2 "
    "-flags +ildct+ilme -top 1",
    "ProRes 422 1080p.mov": "-c:v prores -profile:v 2 -pix_fmt yuv422p10le",
    "DV 576i.avi": "-s 720x576 -c:v dvvideo",
}


def shots(photos):
    """Each pans over a photo, with grain. So no two samples fold, which is flyrank's worst case."""
    grain = np.random.default_rng(0).integers(-6, 7, (1180, 1920, 1), np.int16)
    for photo in photos:
        wide = np.asarray(Image.open(photo).convert("RGB").resize((2720, 1080), Image.BICUBIC))
        for step in range(RATE * SHOT_SECONDS):
            frame = wide[:, 8 * step : 8 * step + 1920] + grain[step * 37 % 100 :][:1080]
            yield frame.clip(0, 255).astype(np.uint8).tobytes()


def make_footage(photos, name, folder):
    if not (path := folder / name).exists():
        once = path.with_stem("once")
        raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "1920x1080", "-r", str(RATE), "-i", "-"]
        command = [*FFMPEG, *raw, "-pix_fmt", "yuv420p", *KINDS[name].split(), once]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
            encoder.stdin.writelines(shots(photos))
        (listing := folder / "loops.txt").write_text(f"file {once.name}\n" * LOOPS)
        subprocess.run([*FFMPEG, "-f", "concat", "-i", listing, "-c", "copy", path], check=True)
    return path


def decode_with_command(path):
    subprocess.run([*FFMPEG, "-i", path, "-an", "-f", "null", "-"], check=True)


def decode_with_library(path):
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


def sample(path):
    with path.open("rb") as file:
        for _ in moments(file, 1, 2 * SIZE):
            pass


def embed_with_rival(path, rival, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    each_second = ["-vf", f"fps=1,scale={SIZE}:{SIZE}", folder / "%d.bmp"]
    subprocess.run([*FFMPEG, "-i", path, "-an", *each_second], check=True)
    rival(sorted(folder.iterdir()))


def index(path, scratch):
    for folder in (scratch / "archive", scratch / "indexed"):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    (scratch / "archive" / path.name).symlink_to(path.absolute())
    common.pipeline.flyrank("index", scratch / "indexed", scratch / "archive", "--device", "cpu")


def compare(path, rival, scratch):
    with av.open(path) as container:
        length = container.duration / 1e6
    contestants = [
        (decode_with_command,),
        (decode_with_library,),
        (sample,),
        (embed_with_rival, rival, scratch / "frames"),
        (index, scratch),
    ]
    rounds = [[common.seconds_of(work, path, *rest) for work, *rest in contestants] for _ in "12"]
    command, library, sampled, theirs, ours = length / np.min(rounds, axis=0)
    found = common.pipeline.status(scratch / "indexed")["items"]
    print(
        f"{path.name}, {length:.0f} s, {found} moments\n"
        f"    bare decoding: ffmpeg {command:.1f}, PyAV {library:.1f}; flyrank's sampling "
        f"{sampled:.1f}, {sampled / max(command, library):.1f}x\n"
        f"    ffmpeg and ONNX Runtime {theirs:.2f}; flyrank index {ours:.2f}, {ours / theirs:.2f}x",
        flush=True,
    )


def main():
    parser = common.parser(__doc__, photos=True)
    parser.add_argument("--videos", nargs="+", type=Path, help="by default, made of --photos")
    arguments = parser.parse_args()
    photos = sorted(arguments.photos.glob("*.jpg"))
    with common.scratch(arguments) as scratch:
        made = (make_footage(photos[:SHOTS], name, arguments.keep) for name in KINDS)
        paths = arguments.videos or list(made)
        rival = best_rival(photos, scratch)
        for path in paths:
            compare(path, rival, scratch)


if __name__ == "__main__":
    main()
