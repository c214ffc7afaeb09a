"""Names, and checkpoints as people save them."""

import re
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file
from torchvision import models

import dissectlib as dl
from dissectlib import cache
from dissectlib.cli import main
from dissectlib.networks import paper
from tests import nets


def same_weights(first, second):
    pairs = zip(first.parameters(), second.parameters(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


SAVERS = {
    "plain.pt": torch.save,
    "state_dict.pth": lambda state, path: torch.save({"state_dict": prefixed("module.", state), "epoch": 3}, path),
    "model.pth": lambda state, path: torch.save({"model": prefixed("_orig_mod.", state), "optimizer": {}}, path),
    "lightning.ckpt": lambda state, path: torch.save({"state_dict": prefixed("model.", state)}, path),
    "weights.safetensors": save_file,
}


@pytest.fixture(scope="module")
def xray_resnet():
    torch.manual_seed(0)
    return timm.create_model("resnet50", num_classes=10, in_chans=1, zero_init_last=False).eval()


@pytest.mark.parametrize("file", SAVERS)
def test_a_checkpoint_on_the_command_line_gives_the_live_modules_result(
    xray_resnet, concepts, tmp_path, monkeypatch, file
):
    SAVERS[file](xray_resnet.state_dict(), tmp_path / file)
    options = ["--model", "resnet50", "--weights", tmp_path / file, "--mean", 0.3, "--std", 0.2, "--layers", "fc"]
    assert (
        main(list(map(str, ["dissect", *options, "--quantile", 0.2, "--data", concepts.folder, "--out", tmp_path])))
        == 0
    )
    monkeypatch.setenv("DISSECTLIB_CACHE", str(tmp_path / "other"))
    live = dl.dissect(dl.load_network(xray_resnet, mean=0.3, std=0.2), concepts, layers=["fc"], quantile=0.2)["fc"]
    assert dl.Dissection.load(tmp_path / "fc").units.equals(live.units)
    assert len(live.units) == 10


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("pickle", "could run code"),
        ("cut off", "cut off"),
        ("key", "1 missing, such as fc.bias"),
        ("architecture", "does not fit"),
        ("absent", "no such file"),
    ],
)
def test_a_bad_checkpoint_is_named(tmp_path, fault, message):
    path, state = tmp_path / "mine.pth", timm.create_model("resnet10t").state_dict()
    if fault == "key":
        del state["fc.bias"]
    if fault != "absent":
        torch.save({"pickle": Trap(tmp_path / "ran"), "architecture": nets.tiny().state_dict()}.get(fault, state), path)
    if fault == "cut off":
        path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(dl.InputError, match=f"mine.pth.*{message}"):
        dl.load_network("resnet10t", weights=path)
    assert not (tmp_path / "ran").exists()


OLD_KEYS = {
    "alexnet": lambda key: key.replace("features.", "features.module."),
    "densenet161": lambda key: "module." + re.sub(r"(denselayer\d+\.(norm|conv))([12])", r"\1.\3", key),
    "wideresnet18": lambda key: "module." + key,
    "caffe-alexnet": lambda key: key,
    "resnet152": lambda key: key.replace("layer", "features.").replace("bn", "1."),
}


@pytest.mark.parametrize("name", OLD_KEYS)
def test_places_checkpoints_in_their_old_format(name, monkeypatch):
    with pytest.raises(dl.InputError, match="Download http") as missing:
        dl.load_network(f"places365:{name}")
    path = Path(re.search(r"save it as (.*)\.$", str(missing.value))[1])
    module = paper.PLACES365[name].build()
    state = {OLD_KEYS[name](key): value for key, value in module.state_dict().items() if "num_batches" not in key}
    cache.make_folder(path.parent)
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")  # as if saved from a GPU
        saved = {"epoch": 90, "arch": name, "state_dict": state, "best_prec1": 54.6} if path.suffix == ".tar" else state
        torch.save(saved, path, _use_new_zipfile_serialization=False)
    assert same_weights(dl.load_network(f"places365:{name}").module, module)


def test_torchvision_weights_come_from_the_cache_or_are_asked_for(monkeypatch):
    def unreachable(*_, **__):
        raise OSError

    monkeypatch.setattr(torch.hub, "download_url_to_file", unreachable)
    with pytest.raises(dl.InputError, match=r"Download https://\S+/alexnet") as missing:
        dl.load_network("torchvision:alexnet")
    module = models.alexnet()
    torch.save(module.state_dict(), re.search(r"save it as (.*)\.$", str(missing.value))[1])
    network = dl.load_network("torchvision:alexnet")
    assert same_weights(network.module, module)
    assert network.layers().loc["features.11", ["kind", "height", "alias"]].tolist() == ["ReLU", 13, "conv5"]


def test_an_untrained_network_is_seeded_and_has_no_zero_branch():
    first, again, other = (dl.load_network("resnet10t", pretrained=False, seed=seed).module for seed in (0, 0, 1))
    assert same_weights(first, again)
    assert not same_weights(first, other)
    assert first.layer1[0].bn2.weight.all()


def test_assuming_imagenets_mean_is_said():
    with pytest.warns(UserWarning, match="assuming ImageNet's"):
        assert dl.load_network(nets.tiny()).mean == (0.485, 0.456, 0.406)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("resnet18x", {}, "nearest are: resnet18"),
        ("torchvision:alexnett", {}, "nearest are: alexnet"),
        ("resnet10t", {"mean": [124, 116, 104]}, "scale 0 to 1"),
        ("resnet10t", {"size": 100_000}, "limits"),
    ],
)
def test_wrong_settings(model, options, message):
    with pytest.raises(dl.InputError, match=message):
        dl.load_network(model, pretrained=False, **options)
