"""Figures that are fit for a paper."""

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

import dissectlib as dl
from dissectlib import views

RATIOS = pd.DataFrame({"concept": ["cat", "cup"], "annotated_ratio": [0.2, 0.7], "found_ratio": [0.3, 0.6]})
CURVE = pd.DataFrame({"action": "kept", "order": "leading", "units": [0, 1], "balanced_accuracy": [0.5, 0.9]})
CHARTS = {
    "plot_ablation": lambda _, **ax: views.plot_ablation(CURVE, **ax),
    "plot_concepts": lambda result, **ax: views.plot_concepts(result, **ax),
    "plot_counts": lambda result, **ax: views.plot_counts(dl.compare({"one": result}), by="result", **ax),
    "plot_ratios": lambda _, **ax: views.plot_ratios(RATIOS, base_rate=0.5, group="east", **ax),
    "show_grids": lambda _, **ax: views.show_grids({"one": np.eye(2), "two": np.eye(2) > 0}, **ax),
}


def test_every_chart_is_listed():
    assert set(CHARTS) == {x for x in views.__all__ if getattr(views, x).__annotations__.get("return") is Figure}


@pytest.mark.parametrize("name", CHARTS)
def test_a_chart_keeps_to_the_given_axes_and_is_written_beside_its_table(name, result, tmp_path):
    mine, other = (figure := Figure()).subplots(2)
    assert CHARTS[name](result, ax=mine) is figure
    assert mine.has_data() or mine.child_axes
    assert (figure.axes, figure.legends, other.has_data()) == ([mine, other], [], False)

    views.Outputs(tmp_path).figure(CHARTS[name](result), "chart")
    assert "</text>" in (tmp_path / "figures" / "chart.svg").read_text(encoding="utf-8")
    assert b"/Type3" not in (tmp_path / "figures" / "chart.pdf").read_bytes()
    assert len(pd.read_csv(tmp_path / "figures" / "chart.csv")) > 0


def test_a_gallery_can_be_drawn_for_print(result, network, concepts):
    maps = dl.load_maps(network, concepts, layer="second")
    for draw, arguments in (
        (views.show_units, [[(result, 0)]]),
        (views.show_samples, [concepts]),
        (views.show_heat_maps, [maps, [0]]),
    ):
        assert draw(*arguments, scale=3).size == tuple(3 * side for side in draw(*arguments).size)
        with pytest.raises(dl.InputError, match="from 1 to 8"):
            draw(*arguments, scale=300)


def test_a_result_records_what_computed_it_even_when_the_cache_answers(
    result, network, concepts, tmp_path, monkeypatch
):
    result.save(tmp_path / "saved")
    settings = dl.Dissection.load(tmp_path / "saved").settings
    assert settings["versions"] == {"dissectlib": dl.__version__, "torch": torch.__version__}
    assert settings["device"]
    monkeypatch.setattr(torch, "__version__", "99.0")
    assert dl.dissect(network, concepts, layers=["second"], quantile=0.1)["second"].settings == result.settings
