"""The door for everything else: a PyTorch Dataset."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import datasets, transforms

import dissectlib as dl
from dissectlib import views
from tests.sets import halves, save

RNG = np.random.default_rng(0)
BANDS = torch.tensor(RNG.normal(300, 900, (12, 5, 16, 16)), dtype=torch.float32)
# Constant over squares of two pixels, so that halving them loses nothing. The two overlap.
MASKS = torch.tensor(RNG.random((12, 2, 8, 8)) < 0.4).repeat_interleave(2, 2).repeat_interleave(2, 3)


def test_five_bands_of_floats_give_the_iou_of_a_count_by_hand(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(5, 3, 2, 2))
    masks = MASKS * (torch.arange(12) < 9).view(-1, 1, 1, 1)  # the last three have none, and count all the same
    concepts = dl.load_concepts(torch.utils.data.TensorDataset(BANDS, masks), names=["water", "cloud"])
    result = dl.dissect(module, concepts, layers=["0"], quantile=0.2)["0"]

    maps = module(BANDS).detach()
    thresholds = maps.transpose(0, 1).flatten(1).sort(descending=True).values[:, int(0.2 * 12 * 64)]
    fired, shown = (maps > thresholds.view(-1, 1, 1))[:, :, None], masks[:, None, :, ::2, ::2]
    by_hand = (fired & shown).sum((0, 3, 4)) / (fired | shown).sum((0, 3, 4))
    np.testing.assert_allclose(result.iou[["water", "cloud"]], by_hand, rtol=1e-6)

    result.save(tmp_path / "result")
    assert views.show_units([(dl.Dissection.load(tmp_path / "result"), 0)]).width > 400
    assert (concepts.image(0).min(), concepts.image(0).max()) == (0, 255)
    with pytest.raises(dl.InputError, match="float tensors"):
        dl.firing_units(result, np.zeros((16, 16, 3), np.uint8), network=module)


def test_image_folder(tmp_path):
    pixels = RNG.integers(256, size=(2, 16, 16, 3), dtype=np.uint8)
    for name, each in zip(["cat", "dog"], pixels, strict=True):
        save(tmp_path / "pets" / name / "a.png", each)
    concepts = dl.load_concepts(datasets.ImageFolder(tmp_path / "pets"), size=16)
    assert list(concepts.classes("class")) == ["cat", "dog"]
    np.testing.assert_array_equal([concepts.image(0), concepts.image(1)], pixels)


def test_voc_segmentation(tmp_path):
    root, plane = tmp_path / "VOCdevkit" / "VOC2012", halves(2, 0)
    plane[:4] = 255
    (mask := Image.fromarray(plane)).putpalette(bytes(range(256)) * 3)
    save(root / "JPEGImages" / "a.jpg", plane)
    save(root / "SegmentationClass" / "a.png", mask)
    (root / "ImageSets" / "Segmentation").mkdir(parents=True)
    (root / "ImageSets" / "Segmentation" / "train.txt").write_text("a\n")
    concepts = dl.load_concepts(datasets.VOCSegmentation(tmp_path), names=[None, "dog", "cat"], size=16)
    assert concepts.areas.query("category == 'object'")[["concept", "pixels"]].to_numpy().tolist() == [["cat", 24]]


def test_the_cache_follows_the_content():
    images = list(BANDS.clone())
    first = dl.load_concepts(images)
    assert dl.load_concepts(list(BANDS)).folder == first.folder
    images[-1][0, 0, 0] = 7
    assert dl.load_concepts(images).pixels(11)[0, 0, 0] == 7


@pytest.mark.parametrize(
    "change", [transforms.RandomHorizontalFlip(), transforms.RandomApply([transforms.Pad(1)], 0.2)]
)
def test_random_augmentation_is_refused(tmp_path, change):
    torch.manual_seed(0)
    for number in range(12):
        save(tmp_path / f"pets/cat/{number}.png", halves(number, 255))
    with pytest.raises(dl.InputError, match="two different answers"):
        dl.load_concepts(datasets.ImageFolder(tmp_path / "pets", change))


@pytest.mark.parametrize(
    ("items", "names", "cause"),
    [
        ([(BANDS[0], 0)], None, "names="),
        ([(BANDS[0], 2)], ["a", "b"], "class from 0 to 1"),
        ([(BANDS[0], MASKS[0])], ["a", "b", "c"], "one boolean plane for each name"),
        ([(BANDS[0], torch.full((16, 16), 2))], ["a", "b"], "index 2, which has no name"),
        ([(BANDS[0], MASKS[0, :, :8])], ["a", "b"], "same size"),
        ([BANDS[0], BANDS[0, :, :8]], None, "one size"),
        ([{"image": BANDS[0]}], None, "Give a Pillow image"),
        (iter(BANDS), None, "with a length"),
        ([(BANDS[0], 0)], {"a", "b"}, "a set, whose order says nothing"),
        ([(BANDS[0], [[1, 2], [3]])], ["a", "b"], "its label is object"),
        ([(BANDS[0], 255 * MASKS[0, 0].byte())], [None, "tumour"], "255 marks none"),
    ],
)
def test_items_that_leave_something_open_are_refused(items, names, cause):
    with pytest.raises(dl.InputError, match=cause):
        dl.load_concepts(items, names=names)


@pytest.mark.parametrize("names", [range(2), np.array([0, 1]), ("0", "1")])
def test_a_number_is_a_name_too(names):
    concepts = dl.load_concepts([(BANDS[0], 1), (BANDS[1], 0)], names=names)
    assert list(concepts.classes("class")) == ["1", "0"]
