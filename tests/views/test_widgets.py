"""Every control of every widget changes its picture. An exception in a callback reaches the test."""

import base64
import datetime
import os
import re
import subprocess
import sys
import time

import nbformat
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

import dissectlib as dl
from dissectlib import views
from dissectlib.views import pictures
from dissectlib.views.controls import Explorer, slider
from dissectlib.workbook.notebooks import packaged_workbook
from tests import nets


def upload(name, content):
    facts = {"type": "image/png", "size": len(content), "last_modified": datetime.datetime.now(datetime.UTC)}
    return ({"name": name, "content": memoryview(content)} | facts,)


@pytest.fixture
def written(monkeypatch):
    """All the text that has been drawn."""
    texts, write = [], pictures._write
    monkeypatch.setattr(
        pictures, "_write", lambda pen, x, y, text, *rest: texts.append(text) or write(pen, x, y, text, *rest)
    )
    return texts


def test_widgets_say_what_is_true(network, concepts, result, written):
    def after(widget, **values):
        for name, value in values.items():
            written.clear()
            widget.controls[name].value = value
        return " | ".join(written)

    maps, units = dl.load_maps(network, concepts, layer="second"), result.units
    text = after(views.threshold_explorer(maps, concepts), unit=3, quantile=0.1)
    assert f"T = {units['threshold'][3]:.3g}" in text
    assert f"image {result.top_images(3)['image'][0]} |" in text
    assert f"above T: {result.top_masks(3)[0].mean():.1%}" in text

    text = after(views.overlap_explorer(result, maps), unit=2, concept="dog")
    fired, truth = result.top_masks(2)[0], concepts.masks(result.top_images(2)["image"][0]).get("dog", False)
    assert f"Unit 2 and dog: IoU {result.iou['dog'][2]:.3f}" in text
    assert f"both. | {(fired & truth).sum()} / {(fired | truth).sum()} px" in text

    cut = units["iou"].nlargest(3).iloc[-1]
    text = after(views.unit_browser({"second": result}), cut=cut)
    assert "2 of 6 units match" in text
    assert re.findall(r"unit (\d)", text) == [str(unit) for unit in units["iou"].nlargest(2).index]

    text = after(views.detector_finder({"one": result}), concept="ear")
    assert f"IoU {result.iou['ear'].max():.2f}, unit {result.iou['ear'].idxmax()}: one" in text
    assert f"dog: in {len(concepts.images_of('dog'))} images" in after(views.concept_browser(concepts), concept="dog")

    explorer = views.photograph_explorer(result, network=network)
    text = after(explorer, upload=upload("a.png", (concepts.folder / "images" / "3.png").read_bytes()))
    assert f"{len(dl.firing_units(result, concepts.image(3), network=network))} detectors of second fire" in text
    assert "b.png cannot be decoded" in after(explorer, upload=upload("b.png", b"no picture"))


def test_every_control_changes_the_picture(concepts):
    network = nets.wrapped(nets.tiny(units=16))
    results = dl.dissect(network, concepts, layers=["first", "second"], quantile=0.1)
    result, maps = results["second"], dl.capture(network, concepts, layers=["second"])["second"]
    words = [("cat", "dog") if unit else ("ant",) for unit in range(16)]
    names = pd.DataFrame({"word": [each[0] for each in words], "words": words})
    filters = pd.DataFrame({"favours": ["a", "b"] * 8, "first_rate": 0.5, "second_rate": 0.1, "reported": True})
    photograph = (concepts.folder / "images" / "3.png").read_bytes()
    moves = [
        (views.concept_browser(concepts), {"concept": "red-c", "page": 2}),
        (views.threshold_explorer(maps, concepts), {"unit": 3, "rank": 2, "quantile": 0.2}),
        (views.overlap_explorer(result, maps), {"concept": "ear", "unit": result.units["iou"].idxmin()}),
        (views.unit_browser(results), {"cut": 0, "page": 2, "layer": "first", "search": "2", "category": "part"}),
        (views.unit_browser(results), {"cut": 0.4}),
        (views.rotation_explorer(maps, dl.Rotation(16), concepts), {"alpha": 1, "unit": 2}),
        (views.detector_finder(results), {"concept": "dog"}),
        (views.word_finder(result, names), {"page": 2, "word": " Ant"}),
        (views.word_finder(result, names), {"word": "no such word"}),
        (views.group_browser(result, filters, names), {"favours": "b", "page": 2}),
        (views.photograph_explorer(result, network=network), {"upload": upload("a.png", photograph)}),
        (views.photograph_explorer(result, network=network), {"upload": upload("a.png", b"no picture")}),
    ]
    for widget, values in moves:
        for name, value in values.items():
            before = widget.picture.value
            widget.controls[name].value = value
            assert widget.picture.value != before, (widget.title, name)
        assert base64.b64decode(widget._repr_mimebundle_()["image/jpeg"]) == widget.picture.value


def test_a_callback_that_raises_fails():
    widget = Explorer("Faulty", lambda step: Image.new("RGB", (1 // (1 - step), 1)), step=slider(2))
    with pytest.raises(ZeroDivisionError):
        widget.controls["step"].value = 1


@pytest.fixture
def lab(tmp_path):
    """The address of a JupyterLab on loopback that serves tmp_path."""
    private = {f"JUPYTER{name}_DIR": str(tmp_path / ".jupyter") for name in ("_CONFIG", "_RUNTIME", "LAB_WORKSPACES")}
    offline = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    offline += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", *offline]
    with subprocess.Popen(
        [*command, "--LabApp.expose_app_in_browser=True"], cwd=tmp_path, env=os.environ | private
    ) as server:
        while server.poll() is None and not (files := list(tmp_path.glob(".jupyter/jpserver-*-open.html"))):
            time.sleep(0.2)
        facts = pd.read_json(str(files[0]).replace("-open.html", ".json"), typ="series")
        yield f"{facts['url']}lab/tree/{{}}?token={facts['token']}"
        server.terminate()


@pytest.mark.slow
def test_a_slider_in_jupyterlab(page, lab, tmp_path, small_demo):
    notebook = nbformat.read(packaged_workbook() / "notebooks" / "02_activation_capture.ipynb", 4)
    notebook.cells.insert(2, nbformat.v4.new_code_cell(f"data, limit = {str(small_demo)!r}, 40"))
    nbformat.write(notebook, tmp_path / "02.ipynb")
    page.goto(lab.format("02.ipynb"))
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'")
    page.set_default_timeout(180_000)
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
    place = next(i for i, cell in enumerate(notebook.cells) if "threshold_explorer" in cell.source)
    page.evaluate(f"jupyterapp.shell.currentWidget.content.scrollToItem({place}, 'center')")

    picture = page.locator("img.widget-image")
    before = picture.screenshot()
    source = picture.get_attribute("src")
    page.locator(".widget-slider", has_text="quantile").locator(".noUi-base").click(position={"x": 120, "y": 2})
    expect(picture).not_to_have_attribute("src", source, timeout=30_000)
    assert picture.screenshot() != before
    assert page.locator("[data-mime-type='application/vnd.jupyter.error']").count() == 0
