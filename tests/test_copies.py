import json
import os
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from support import made
from support.pipeline import flyrank, refusal


def scene(seed):
    shapes = np.random.default_rng(seed).integers(256, size=(18, 24, 3), dtype=np.uint8)
    return Image.fromarray(shapes).resize((800, 600), Image.BICUBIC)


def groups(collection):
    found = json.loads(flyrank("duplicates", collection, "--json").stdout)
    return [[Path(each["path"]).name for each in group] for group in found]


def test_copies_are_grouped_largest_first_and_nothing_else_is(tmp_path, index):
    (folder := tmp_path / "photos").mkdir()
    for seed in range(12):
        scene(seed).save(folder / f"{seed}.jpg", quality=92)
    scene(0).resize((300, 225)).save(folder / "0-small.webp", quality=70)
    scene(0).resize((1200, 900)).save(folder / "0-large.png")
    (exif := Image.Exif())[274] = 6
    made.stored_as(scene(1), 6).save(folder / "1-turned.jpg", exif=exif, quality=60)
    shutil.copy(folder / "2.jpg", folder / "2-same.jpg")
    (folder / "3-link.jpg").symlink_to(folder / "3.jpg")
    os.link(folder / "4.jpg", folder / "4-hard.jpg")
    ImageDraw.Draw(burst := scene(5)).ellipse((400, 300, 440, 340), "black")
    burst.save(folder / "5-next-frame.jpg", quality=92)
    scene(6).convert("L").save(folder / "6-grey.jpg")
    scene(7).resize((1200, 600)).save(folder / "7-stretched.png")
    Image.fromarray(np.asarray(scene(8)).clip(9, 246) + np.uint8([8, 0, 0])).save(
        folder / "8-warm.png"
    )
    scene(9).save(folder / "9-pages.tif", save_all=True, append_images=[scene(30)])
    for total in ("1,250.00", "7,980.00"):
        ImageDraw.Draw(form := scene(31).point(lambda level: 200 + level // 5)).text(
            (90, 90), total, "black", font_size=14
        )
        form.save(folder / f"invoice {total}.png")
    for shape in ("ellipse", "rectangle"):
        getattr(ImageDraw.Draw(logo := Image.new("RGBA", (99, 99))), shape)((9, 9, 90, 90), "white")
        logo.save(folder / f"{shape}.png")
    for colour in ("white", "black", "navy"):
        Image.new("RGB", (800, 600), colour).save(folder / f"{colour}.png")
    index(folder)
    collection = tmp_path / "collection"
    expected = [
        ["0-large.png", "0.jpg", "0-small.webp"],
        ["1.jpg", "1-turned.jpg"],
        ["2-same.jpg", "2.jpg"],
    ]
    assert groups(collection) == expected
    printed = flyrank("duplicates", collection)
    assert printed.stdout == "\n".join(
        "".join(f"{folder / n}\n" for n in group) for group in expected
    )
    assert printed.stderr.startswith("3 groups of 7 in all.\nNot all of these have the same bytes")

    # What was a copy when it was indexed may be the only one by now.
    scene(20).save(folder / "2-same.jpg")
    (folder / "1-turned.jpg").unlink()
    assert groups(collection) == expected[:1]


def test_an_imports_files_are_ordered_by_their_own_size_and_nothing_chains(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    scene(0).resize((400, 300)).save(folder / "a-small.png")
    (folder / "b-link.png").symlink_to(folder / "c-whole.png")
    scene(0).save(folder / "c-whole.png")
    for step in range(6):
        Image.fromarray(np.asarray(scene(1)).clip(0, 240) + 2 * step).save(
            folder / f"dawn-{step}.png"
        )
    names = sorted(path.name for path in folder.iterdir())
    np.save(tmp_path / "rows.npy", made.embeddings(len(names))[0])
    (tmp_path / "names.txt").write_text("\n".join(names))
    flyrank(
        "import",
        tmp_path / "c",
        tmp_path / "rows.npy",
        "--names",
        tmp_path / "names.txt",
        "--root",
        folder,
    )
    first, *dawns = groups(tmp_path / "c")
    assert first == ["c-whole.png", "a-small.png"]
    assert [len(group) for group in dawns] == [2, 2, 2]

    assert (sketches := tmp_path / "c/derived/sketches.npz").exists()
    flyrank("forget", tmp_path / "c", folder)
    assert not sketches.exists()
    assert os.fsencode(folder) not in (tmp_path / "c/catalogue.sqlite").read_bytes()


def test_imported_vectors_are_grouped_when_they_are_nearly_equal(tmp_path):
    vectors = made.embeddings(3000)[0]
    noise = 0.002 * np.random.default_rng(0).standard_normal((100, 128))
    np.save(tmp_path / "rows.npy", np.vstack([vectors, vectors[:100] + noise]))
    (tmp_path / "names.txt").write_text("".join(f"{row:04}\n" for row in range(3100)))
    flyrank("import", tmp_path / "c", tmp_path / "rows.npy", "--names", tmp_path / "names.txt")
    assert groups(tmp_path / "c") == [[f"{row:04}", f"{row + 3000}"] for row in range(100)]
    assert "3,100 imported items" in flyrank("duplicates", tmp_path / "c").stderr
    assert "takes no image" in refusal("similar", tmp_path / "c", "a.jpg")


def test_similar_searches_the_collections_binary_codes_or_makes_its_own(
    collection, photos, tmp_path
):
    def similar():
        done = flyrank("similar", collection, photos / "blue-011.jpg", "--json", "-k", 20)
        found = json.loads(done.stdout)
        distances = [each["distance"] for each in found]
        assert distances == sorted(distances)
        assert distances[0] <= 1
        return [Path(each["path"]).name for each in found], distances[-1]

    names, _ = similar()
    assert (names[0], len(names)) == ("blue-011.jpg", 20)
    flyrank("index", collection, more := made.write_photos(tmp_path / "more", 200, first=100))
    flyrank("recode", collection, "--codes", "itq", "--bits", 16)
    flyrank("index", collection, made.write_photos(more, 3, first=400))
    names, farthest = similar()
    assert farthest <= 16
    assert all(name.startswith("blue") for name in names)
    assert str(more / "red-402.jpg") in flyrank("similar", collection, more / "red-402.jpg").stdout
    assert "is not a JPEG" in refusal("similar", collection, __file__)
