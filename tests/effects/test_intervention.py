import numpy as np
import pytest
import torch

import dissectlib as dl
from tests import nets, sets


def test_ablation_equals_zeroing_the_weights(network, concepts):
    table = dl.ablate(network, concepts, layer="second", units=[1, 4]).sort_index()
    cut = nets.tiny()
    cut.second.weight.data[[1, 4]], cut.second.bias.data[[1, 4]] = 0, 0
    for column, each in {"intact": network, "ablated": nets.wrapped(cut)}.items():
        expected = torch.tensor(nets.hooked(each, concepts, "fc")).softmax(1).mean(0)
        np.testing.assert_allclose(table[column], expected, atol=1e-6)
    assert (table["random_low"] < table["random_high"]).all()
    with pytest.raises(dl.InputError, match="count from 0 to 5"):
        dl.ablate(network, concepts, layer="second", units=[6])


def test_undoing_a_rotation_restores_the_outputs(network, concepts):
    q = torch.tensor(dl.Rotation(6).matrix).float()

    def through(matrix):
        return dl.predict(network, concepts, layer="second", change=lambda m: torch.einsum("vu,iuhw->ivhw", matrix, m))

    np.testing.assert_allclose(through(q.T @ q), dl.predict(network, concepts), atol=1e-5)
    assert abs(through(q) - dl.predict(network, concepts)).max() > 0.01


def test_a_saved_result_applies_to_a_new_photograph(concepts, tmp_path):
    dl.dissect(dl.load_network("resnet10t", pretrained=False), concepts, layers=["layer1"])["layer1"].save(tmp_path)
    result = dl.Dissection.load(tmp_path)
    unit = result.units["iou"].idxmax()
    photograph = sets.save(tmp_path / "mine.png", concepts.image(result.top_images(unit)["image"][0]))
    np.testing.assert_array_equal(dl.firing_units(result, photograph, cut=0)["mask"][unit], result.top_masks(unit)[0])
    with pytest.raises(dl.InputError, match="other weights"):
        dl.firing_units(result, photograph, network=dl.load_network("resnet10t", pretrained=False, seed=1))
