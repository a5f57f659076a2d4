import io
import json
from datetime import datetime
from fractions import Fraction
from itertools import pairwise
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flyrank.core.media import formats
from flyrank.core.media.video import packets
from flyrank.core.media.video.moments import moments, picture_at
from flyrank_protocol.errors import Unusable
from support import made, videos
from support.pipeline import flyrank, serve, upload
from support.videos import BLACK, distance, frames_of, shot

# The one-second shots fall between whole seconds.
REEL = [(BLACK, 1.6), (shot(0), 3.8), (shot(1), 1), (shot(2), 2.32), (shot(3), 1), (shot(4), 2.28)]


def moments_of(path, seconds_apart=1):
    with path.open("rb") as file:
        return list(moments(file, seconds_apart, 64))


def upright(picture):
    return picture.render(picture.size, Image.BILINEAR)


def check_thumbnails(path, found):
    for moment in found:
        with path.open("rb") as file:
            again = picture_at(file, moment.start, moment.position)
        assert distance(upright(again), upright(moment.picture)) < 1


@pytest.mark.parametrize("kind", videos.KINDS)
def test_each_shot_is_one_moment_and_black_is_none(kind, tmp_path):
    found = moments_of(path := videos.write(tmp_path / kind, frames_of(REEL), kind))
    cuts = np.cumsum([seconds for _, seconds in REEL])
    assert len(found) == 5
    for moment, (image, _), cut in zip(found, REEL[1:], cuts, strict=False):
        assert distance(upright(moment.picture), image) < 6
        assert cut - 0.1 <= moment.start / 1000 <= cut + 1.1
    assert all(one.end == other.start for one, other in pairwise(found))
    assert found[-1].end == pytest.approx(12_000, abs=100)
    check_thumbnails(path, found)


@pytest.mark.parametrize("kind", ["h264.mp4", "open-gop.mkv", "hevc.mov", "vp9.webm", "mpeg2.mxf"])
@pytest.mark.parametrize("seconds_apart", [0.1, 1, 3])
def test_samples_are_the_frames_that_a_full_decode_gives(kind, seconds_apart, tmp_path):
    scene = np.asarray(made.picture("red", 0, (32, 32)).resize((192, 128)), int)
    scene = (
        scene
        + np.kron(np.random.default_rng(0).integers(-90, 90, (8, 12, 1)), np.ones((16, 16, 1)))
    ).clip(0, 255)
    pan = [Image.fromarray(np.roll(scene, 5 * n, axis=1).astype(np.uint8)) for n in range(200)]
    found = moments_of(path := videos.write(tmp_path / kind, pan, kind), seconds_apart)
    with av.open(path) as container:
        every = {round(frame.time * 1000): frame.to_image() for frame in container.decode(video=0)}
    assert all(distance(upright(each.picture), every[each.start]) < 2 for each in found)
    assert max(each.end - each.start for each in found) <= 1000 * seconds_apart + 20
    assert len(found) <= 8 / (0.75 * seconds_apart) + 2


@given(
    st.lists(st.integers(5, 400), min_size=1, max_size=200),
    st.integers(1, 60),
    st.integers(1, 17),
    st.sampled_from([100, 1000, 5000]),
)
def test_no_stretch_lacks_a_sample_whatever_the_timing(lengths, key_every, reorder, interval):
    ends = np.cumsum(lengths).tolist()
    shown = [
        packets.Packet(None, time, n % key_every == 0) for n, time in enumerate([0, *ends[:-1]])
    ]
    stored = [each for n in range(0, len(shown), reorder) for each in shown[n : n + reorder][::-1]]
    clock = SimpleNamespace(end=ends[-1])
    assert list(packets.marked(stored, packets.Every(interval, 0), clock, True)) == stored
    assert shown[0].wanted
    last = 0
    for packet, end in zip(shown, ends, strict=True):
        last = packet.time if packet.wanted else last
        assert packet.wanted or end - last <= interval


@pytest.mark.parametrize("rate", [Fraction(30_000, 1001), 1, 120])
def test_other_frame_rates(rate, tmp_path):
    shots = [(shot(n), 1) for n in range(6)]
    assert len(moments_of(videos.write(tmp_path / "a", frames_of(shots, rate), rate=rate))) == 6


def test_a_screen_recording_holds_its_frames_for_long(tmp_path):
    path = videos.write(tmp_path / "a", map(shot, range(4)), times=[0, 2, 1000, 1030])
    assert [each.start for each in moments_of(path)] == [0, 80, 40_000, 41_200]


def test_grain_is_folded_but_a_small_new_thing_is_not(tmp_path):
    random, plain = np.random.default_rng(0), np.asarray(shot(0))
    frames = [(plain + random.normal(0, 8, plain.shape)).clip(0, 255) for _ in range(150)]
    for frame in frames[100:]:
        frame[40:56, 40:60] = 255
    path = videos.write(tmp_path / "a", [Image.fromarray(f.astype(np.uint8)) for f in frames])
    assert [round(each.start / 1000) for each in moments_of(path)] == [0, 4]


@pytest.mark.parametrize(
    ("shots", "looks"),
    [
        ([(shot(1), 0.3)], shot(1)),
        ([(shot(1), 0.04)], shot(1)),
        ([(BLACK, 0.12), (shot(1), 0.2)], shot(1)),
        ([(BLACK, 3)], BLACK),
        ([(BLACK, 2), (night := shot(1).point(lambda value: value // 7), 2)], night),
    ],
    ids=["0.3 s", "one frame", "fades in", "all black", "night"],
)
def test_short_and_dark_videos_give_a_moment(shots, looks, tmp_path):
    (moment,) = moments_of(videos.write(tmp_path / "a", frames_of(shots)))
    assert distance(upright(moment.picture), looks) < 4
    assert moment.end > moment.start


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_phones_rotation_is_honoured(degrees, mirrored, tmp_path):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    (moment,) = moments_of(videos.write(tmp_path / "a", [shot(0)] * 3, prepare=turn))
    expected = shot(0).rotate(degrees, expand=True)
    expected = expected.transpose(Image.FLIP_LEFT_RIGHT) if mirrored else expected
    assert moment.picture.size == expected.size
    assert distance(upright(moment.picture), expected) < 4


def test_wide_pixels_give_a_wide_picture_and_thumbnail(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    (moment,) = moments_of(videos.write(tmp_path / "a", [shot(0)] * 3, prepare=widen))
    assert Image.open(io.BytesIO(moment.picture.jpeg())).size == (256, 128)


def test_of_two_fields_only_one_is_shown(tmp_path):
    woven = np.array(shot(0).convert("L").convert("RGB"))
    woven[1::2] = 255 - woven[1::2]
    frames = [Image.fromarray(woven)] * 3
    (moment,) = moments_of(videos.write(tmp_path / "a", frames, "avchd.MTS"))
    assert distance(upright(moment.picture), shot(0).convert("L")) < 4
    assert moment.picture.size == (192, 128)


@pytest.mark.parametrize(("curve", "signal"), [(16, 0.38), (18, 0.38)], ids=["PQ", "HLG"])
def test_hdr_grey_comes_out_as_the_grey_of_plain_video(curve, signal, tmp_path):
    """ITU-R BT.2408 puts an 18% grey card at 38% of either signal."""

    def tag(stream):
        codec = stream.codec_context
        codec.color_trc, codec.color_primaries, codec.colorspace = curve, 9, 9

    frame = av.VideoFrame(192, 128, "yuv420p10le")
    for plane, value in zip(frame.planes, (64 + 876 * signal, 512, 512), strict=True):
        np.frombuffer(plane, np.uint16)[:] = value
    kind = videos.KINDS["hevc.mov"]._replace(pixels="yuv420p10le")
    (moment,) = moments_of(videos.write(tmp_path / "a", [frame], kind, prepare=tag))
    assert distance(upright(moment.picture), Image.new("L", (9, 9), 109)) < 3


@pytest.mark.parametrize("kind", ["open-gop.mkv", "avchd.MTS", "mpeg4.avi", "mpeg2.mxf"])
def test_a_damaged_file_gives_what_can_be_read(kind, tmp_path):
    shots = [shot(n) for n in range(8)]
    path = videos.write(tmp_path / kind, frames_of((each, 2) for each in shots), kind)
    whole = path.read_bytes()

    def seen(content):
        path.write_bytes(content)
        found = [upright(moment.picture) for moment in moments_of(path)]
        return {n for n, one in enumerate(shots) if any(distance(one, f) < 6 for f in found)}

    assert {0, 1, 2} <= seen(whole[: len(whole) * 2 // 3])
    start, length = len(whole) // 2, len(whole) // 20
    noise = np.random.default_rng(0).bytes(length)
    assert {0, 1, 7} <= seen(whole[:start] + noise + whole[start + length :])


@given(st.sampled_from(["h264.mp4", "vp9.webm", "mpeg4.avi", "avchd.MTS"]), st.randoms())
def test_damage_gives_moments_or_a_reason_and_nothing_else(tmp_path_factory, kind, random):
    path = tmp_path_factory.getbasetemp() / f"to-damage-{kind}"
    if not path.exists():
        videos.write(path, frames_of([(shot(0), 1), (shot(1), 1)]), kind)
    content = bytearray(path.read_bytes())
    for _ in range(20):
        content[random.randrange(len(content))] = random.randrange(256)
    try:
        found = list(moments(io.BytesIO(content), 1, 64))
    except Unusable as error:
        assert "video" in str(error)
    else:
        assert found and all(0 <= each.start < each.end for each in found)


def test_recordings_joined_end_to_end_count_on(tmp_path):
    parts = [frames_of([(shot(n), 2), (shot(n + 1), 2)]) for n in (0, 2)]
    joined = b"".join(videos.write(tmp_path / "a", p, "avchd.MTS").read_bytes() for p in parts)
    (path := tmp_path / "joined.mts").write_bytes(joined)
    found = moments_of(path)
    assert [each.start // 2000 for each in found] == [0, 1, 2, 3]
    check_thumbnails(path, found)


def test_a_recording_that_starts_in_mid_flow(tmp_path):
    path = videos.write(tmp_path / "a", frames_of((shot(n), 2) for n in range(4)), "mpeg2.mpg")
    path.write_bytes(path.read_bytes()[10_001:])
    assert distance(upright(moments_of(path)[-1].picture), shot(3)) < 6
    capture = videos.write(path, map(shot, range(9)), "avchd.MTS").read_bytes()[1001:]
    assert formats.identify(capture[: formats.HEAD_BYTES]).kind == "video"


def test_a_dropout_keeps_its_length(tmp_path):
    times = [*range(50), *range(800, 850)]
    frames, kind = frames_of([(shot(0), 2), (shot(1), 2)]), videos.Kind("mpegts", "mpeg2video")
    found = moments_of(videos.write(tmp_path / "a", frames, kind, times=times))
    assert [each.start for each in found] == [0, 32_000]


@pytest.mark.parametrize("kind", ["mpeg2.mxf", "h264.avi", "mpeg4.avi", "mpeg2.mpg", "refresh.ts"])
def test_a_thumbnail_is_the_very_frame_though_stamps_are_vague(kind, tmp_path):
    path = videos.write(tmp_path / kind, map(shot, range(200)), kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    found = moments_of(path)
    assert max(each.end - each.start for each in found) <= 1200
    check_thumbnails(path, found[:-1])


def test_a_playlist_opens_no_other_file(tmp_path):
    videos.write(tmp_path / "other.mp4", [shot(0)])
    (tmp_path / "a.mp4").write_text(f"ffconcat version 1.0\nfile {tmp_path}/other.mp4\n")
    with pytest.raises(Unusable, match="damaged video"):
        moments_of(tmp_path / "a.mp4")


def test_moments_through_every_interface(collection, tmp_path):
    def date(stream):
        stream.container.metadata["creation_time"] = "2019-06-01T10:20:30Z"

    (folder := tmp_path / "archive").mkdir()
    path = videos.write(folder / "reel.JPG", frames_of(REEL), prepare=date)
    (folder / "no index.mp4").write_bytes(path.read_bytes()[:5000])
    skip, summary = flyrank("index", collection, folder).stdout.splitlines()
    assert "no index.mp4: a damaged video" in skip
    assert summary.startswith("1 new (5 video moments)")
    shot(1).save(still := tmp_path / "still.png")
    with serve(collection) as client:
        best = client.search(positives=[upload(still)])["results"][0]
        assert best["path"] == str(path)
        assert 5.4 <= best["start"] < 6.4 <= best["end"] < 7.4
        line = flyrank("search", collection, "--like", still).stdout.splitlines()[0]
        assert line == f"{path}\t0:00:{best['start']:06.3f}\t0:00:{best['end']:06.3f}"
        assert flyrank("search", collection, "red", "-0").stdout.count(str(path)) == 1

        item = client.call("GET", address := f"/v1/items/{best['item']}")
        assert (item["kind"], item["width"], item["height"]) == ("video", 192, 128)
        assert (item["start"], item["file_bytes"]) == (best["start"], path.stat().st_size)
        assert datetime.fromisoformat(item["date"]) == datetime(2019, 6, 1, 10, 20, 30)
        thumbnail = client.request("GET", f"{address}/thumbnail").body
        assert distance(Image.open(io.BytesIO(thumbnail)), shot(1)) < 6
        signed = f"{address}/file?signature={best['signature']}"
        (folder / "reel.JPG.gz").write_text("another file")
        headers = {"Range": "bytes=100-199", "Accept-Encoding": "gzip"}
        part = client.request("GET", signed, headers=headers)
        assert (part.status, part.body) == (206, path.read_bytes()[100:200])
        assert part.headers["Content-Type"] == "video/mp4"
        refused = client.request("POST", "/v1/search", {"positives": [upload(path)]})
        assert "a video, not a picture" in refused.json()["error"]["message"]

    path.rename(folder / "renamed.mp4")
    assert flyrank("index", collection, folder).stdout.count("0 new, 1 moved") == 1
    videos.write(folder / "fine.mp4", frames_of((shot(n), 0.2) for n in range(10)))
    assert "(10 video" in flyrank("index", collection, "--sample-seconds", 0.2).stdout
    assert json.loads(flyrank("status", collection, "--json").stdout)["items"] == 105
