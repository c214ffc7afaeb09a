"""Folders as people hold them are read as what they are, or refused with a recipe that works."""

import json
from pathlib import Path

import numpy as np
import pytest

import dissectlib as dl
from dissectlib.concepts.names import plain
from dissectlib.concepts.sources.names import read_names
from tests.sets import halves, save

pytestmark = pytest.mark.filterwarnings("ignore:__array__")
COLOURS = {f"{n}-c" for n in "black blue brown grey green orange pink purple red white yellow".split()}  # noqa: SIM905
LEFT = 8 * 4  # the left half of a mask, when images are stored at 16 px


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")


def photograph(path, **options):
    save(Path(path), np.random.default_rng(len(str(path))).integers(256, size=(16, 16, 3), dtype=np.uint8), **options)


def read(folder="set", **options):
    return dl.load_concepts(folder, size=16, **options)


def pixels(concepts):
    found = {}
    for masks in map(concepts.masks, range(len(concepts))):
        found |= {name: found.get(name, 0) + mask.sum() for name, mask in masks.items() if name not in COLOURS}
    return found


def coco(name, **note):
    return {
        "images": [{"id": 1, "file_name": name, "height": 16, "width": 16}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 8, 16]} | note],
    }


BOX = "<xmin>0</xmin><ymin>0</ymin><xmax>8</xmax><ymax>16</ymax>"
# The photograph's path, and the files that put a cat on its left half.
LAYOUTS = {
    "Roboflow": ("train/a.jpg", {"train/_annotations.coco.json": coco("a.jpg")}),
    "Label Studio": ("images/a.jpg", {"result.json": coco("../../upload/1/a.jpg")}),
    "CVAT": ("images/default/a.jpg", {"annotations/instances_default.json": coco("a.jpg")}),
    "one of two splits": (
        "images/val2017/a.jpg",
        {"annotations/instances_val2017.json": coco("a.jpg"), "annotations/instances_train2017.json": coco("b.jpg")},
    ),
    "a bare polygon": ("a.jpg", {"x.json": coco("a.jpg", segmentation=[0, 0, 8, 0, 8, 16, 0, 16], bbox=[0, 0, 1, 1])}),
    "a turned box": ("a.jpg", {"x.json": coco("a.jpg", bbox=[-4, 4, 16, 8], attributes={"rotation": 90})}),
    "YOLO boxes": ("images/train/a.jpg", {"labels/train/a.txt": "1 .25 .5 .5 1", "data.yaml": "names: [dog, cat]"}),
    "YOLO polygons": ("images/a.jpg", {"labels/a.txt": "0 0 0 .5 0 .5 1 0 1", "classes.txt": "cat"}),
    "VOC boxes": (
        "JPEGImages/a.jpg",
        {"Annotations/a.xml": f"<annotation><object><name>cat</name><bndbox>{BOX}</bndbox></object></annotation>"},
    ),
    "VOC masks": ("JPEGImages/2007_000001.jpg", {"SegmentationClass/2007_000001.png": halves(8, 0)}),
    "masks": ("images/a.jpg", {"masks/a.png": halves(2, 0), "classes.txt": "background\ndog\ncat"}),
    "a folder of masks for each concept": ("images/a.jpg", {"masks/cat/a.png": halves(255, 0)}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_read_with_no_recipe(layout, capsys):
    image, files = LAYOUTS[layout]
    photograph(f"set/{image}")
    for name, content in files.items():
        (save if name.endswith(".png") else write)(Path("set", name), content)
    assert pixels(read()) == {"cat": LEFT}
    assert "1 annotations were read" in capsys.readouterr().err


def test_class_folders_under_splits_keep_their_own_names():
    for path in ("train/falls/a.jpg", "test/falls/a.jpg", "test/usb-c/b.jpg"):
        photograph(f"set/{path}")
    photograph("set/train/waterfall/c.jfif", format="JPEG")
    assert pixels(read()) == {"falls": 128, "usb-c": 64, "waterfall": 64}
    assert [plain("usb-c", "class"), plain("red-c", "color"), plain("street-s", "scene")] == ["usb-c", "red", "street"]


@pytest.mark.parametrize(
    ("name", "content", "concept"),
    [("masks/a.png", halves(2, 1), "class 2"), ("labels/a.txt", "0 .25 .5 .5 1", "class 0")],
)
def test_a_refusal_brings_a_recipe_that_works(name, content, concept):
    photograph("set/images/a.jpg")
    (save if name.endswith(".png") else write)(Path("set", name), content)
    with pytest.raises(dl.InputError, match="to name them") as refusal:
        read()
    write("recipe.yaml", str(refusal.value).partition("give that file: ")[2])
    assert dl.load_concepts("recipe.yaml").masks(0)[concept].mean() == 0.5


def test_labels_in_an_unknown_form_do_not_become_classes():
    photograph("set/batch 1/a.jpg")
    write("set/batch 1/a.json", {"shapes": []})
    with pytest.raises(dl.InputError, match=r"not read, such as .*a\.json"):
        read()


@pytest.mark.parametrize(
    "text",
    [
        "__ignore__\n_background_\ncat\ndog",
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:128,0,0::\ndog:0,128,0::",
        "dog,2\ncat,1",
        "name\tindex\ndog\t2\ncat\t1",
    ],
)
def test_lists_of_names_give_the_right_numbers(text):
    write("names.txt", text)
    assert {i: name for i, name in read_names(Path("names.txt")).names.items() if name} == {1: ("cat",), 2: ("dog",)}


@pytest.mark.parametrize(("text", "cause"), [("cat\nbackground\ndog", "not first"), ("cat 2\ndog 1", "end in numbers")])
def test_an_ambiguous_list_of_names_is_refused(text, cause):
    write("names.txt", text)
    with pytest.raises(dl.InputError, match=cause):
        read_names(Path("names.txt"))


def test_photographs_with_an_ending_of_their_own_find_their_masks():
    for stem in ("bonn_01", "bonn_02"):
        photograph(f"set/leftImg8bit/val/bonn/{stem}_leftImg8bit.png")
        save(Path(f"set/gtFine/val/bonn/{stem}_gtFine_labelIds.png"), halves(7, 0))
    write("set/labels.txt", "7: road")
    assert pixels(read()) == {"road": 2 * LEFT}


def test_changed_values_are_announced():
    photograph("set/images/a.jpg")
    save(
        Path("set/masks/spot/a.png"),
        halves(250, 0) + np.random.default_rng(0).integers(4, size=(16, 16), dtype=np.uint8),
    )
    with pytest.warns(UserWarning, match="noise or soft edges"):
        assert pixels(read()) == {"spot": LEFT}
    save(Path("scans/a.tif"), np.repeat([-1000, -500, 0, 1000], 4).astype(np.int32)[None].repeat(16, 0))
    with pytest.warns(UserWarning, match="negative values"):
        assert (np.diff(read("scans").image(0)[0, 2::4, 0].astype(int)) > 0).all()


def test_ids_that_stand_twice_are_refused_and_unused_categories_are_listed():
    photograph("set/a.jpg")
    photograph("set/b.jpg")
    content = coco("a.jpg")
    write("set/x.json", content | {"images": [*content["images"], *coco("b.jpg")["images"]]})
    with pytest.raises(dl.InputError, match="id"):
        read()
    write("set/x.json", content | {"categories": [*content["categories"], {"id": 2, "name": "unicorn"}]})
    assert "unicorn,0,0" in (read().folder / "merging.csv").read_text()


def test_a_limit_builds_only_its_images():
    for number in range(30):
        photograph(f"set/{number % 3}/{'a' * (number + 1)}.png")
    few = read(limit=4)
    assert len(list(few.folder.rglob("*.jpg"))) == 4
    assert list(few.images["file"]) == list(read().images["file"][:4])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "concept"),
    [("voc", "aeroplane"), ("pascal-part", "head"), ("coco", "person"), ("scenes", None), ("dtd", "banded")],
)
def test_real_folders_load_as_they_lie(data, folder, concept):
    names = set(dl.load_concepts(data / folder, size=32).concepts["name"])
    assert concept in names if concept else len(names - COLOURS) == 8
