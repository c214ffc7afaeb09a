import numpy as np
import pytest

import dissectlib as dl
from tests import reference, sets


@pytest.fixture(scope="module")
def planted():
    """For slow tests, since it shares the full demo with the notebooks."""
    return dl.capture(dl.planted_network(), "demo")["units"]


@pytest.mark.slow
def test_planted_units_get_their_labels(planted):
    table = dl.dissect_maps(planted, "demo").assess()
    assert list(table["label"][:2]) == ["yellow-c", "striped"]
    assert {table["label"][2], table["runner_up"][2]} == {"yellow-c", "striped"}
    assert list(table["reliable"][[0, 1, 3, 4]]) == [True, True, False, False]


def test_the_bootstrap_matches_a_plain_one(network, concepts, result):
    maps, levels = dl.capture(network, concepts, layers=["second"])["second"], result.units["threshold"].to_numpy()
    label, category = result.units.loc[0, ["label", "category"]]
    both, either = np.zeros((2, len(concepts)))
    for image, (masks, present) in enumerate(reference.decode(concepts)):
        fired, truth = reference.unit_masks(maps[image], levels, (16, 16))[0].numpy(), masks.get(label, False)
        both[image], either[image] = (fired & truth).sum(), (fired | truth).sum() * (category in present)
    draws = np.random.default_rng(1).integers(20, size=(20_000, 20))
    expected = np.quantile(both[draws].sum(1) / either[draws].sum(1), [0.05, 0.95])
    table = result.assess(resamples=20_000)
    np.testing.assert_allclose(table.loc[0, ["iou_low", "iou_high"]].to_numpy(float), expected, atol=0.002)
    assert table["runner_up"][0] == result.iou.loc[0].drop(label).idxmax()


def test_noise_seldom_beats_chance(concepts):
    maps = np.random.default_rng(0).normal(size=(20, 400, 4, 4))
    table = dl.dissect_maps(maps, concepts, quantile=0.05).assess()
    assert (table["iou"] > 0.04).sum() > 20
    assert (table["iou"] > table["chance"]).mean() < 0.05
    assert not table["reliable"].any()


def test_a_unit_that_follows_a_concept_around_beats_chance(tmp_path):
    planes = np.zeros((60, 64), int)
    planes[np.arange(60), np.arange(60)] = 1
    planes = planes.reshape(60, 8, 8)
    folder = sets.write_broden(tmp_path / "set", {1: ("dot", "object")}, [{"object": [p]} for p in planes], (8, 8))
    table = dl.dissect_maps(np.stack([planes, planes[::-1]], axis=1), folder, quantile=0.02).assess()
    assert list(table["reliable"]) == [True, False]


def test_labels_are_chosen_and_scored_on_different_images(result):
    order = np.random.default_rng(3).permutation(20)
    table, scored = result.held_out(seed=3), result._on(order[:10]).iou
    assert list(table["label"]) == list(result._on(order[10:]).units["label"])
    assert list(table["held_out_iou"]) == [scored[label][unit] for unit, label in table["label"].items()]


def test_the_curve_ends_at_the_whole_result(result):
    curve = result.image_curve(repeats=2)
    assert sorted(set(curve["images"])) == [1, 2, 5, 10, 20]
    assert curve["unique_detectors"].iloc[-1] == result.unique_detectors().sum()


def test_intervals_surround_the_counts(result):
    (row,) = dl.compare({("net", "layer"): result}, by=["network", "layer"]).to_dict("records")
    assert (row["network"], row["unique_detectors"]) == ("net", result.unique_detectors().sum())
    assert row["unique_detectors_low"] < row["unique_detectors"] < row["unique_detectors_high"]


@pytest.mark.parametrize("options", [{"resamples": 10**9}, {"permutations": 0}, {"cut": 4}])
def test_settings_past_the_limits_are_refused(result, options):
    with pytest.raises(dl.InputError):
        result.assess(**options)
