"""The committed notebooks, and the ways in which nbval and papermill could pass them unchecked."""

import itertools
import re
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import papermill
import pytest
from PIL import Image

import dissectlib as dl
from dissectlib.workbook.notebooks import packaged_workbook, read_notebooks

NOTEBOOKS = read_notebooks(packaged_workbook())
each = pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda notebook: notebook.number)


@each
def test_it_is_stored_run_and_clean(notebook):
    content = nbformat.read(notebook.path, 4)
    code = [cell for cell in content.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert notebook.path.stat().st_size < 1_500_000
    assert set(content.metadata) == {"kernelspec", "language_info"}
    shown = [output.get("text") or output.data.get("text/plain", "") for cell in code for output in cell.outputs]
    assert not re.search(r"/(home|root|tmp|Users)/|cuda|it/s", " ".join(shown))


@each
def test_it_asks_a_question_and_ends_with_limits_and_solved_exercises(notebook):
    cells = nbformat.read(notebook.path, 4).cells
    assert notebook.title.endswith("?")
    assert re.findall("^## (.*)", "\n".join(cell.source for cell in cells), re.MULTILINE)[-3:] == [
        "What we found",
        "Limits",
        "Exercises",
    ]
    solutions = [cell for cell in cells if "solution" in cell.metadata.get("tags", [])]
    assert [cell.metadata.jupyter.source_hidden for cell in solutions] in ([True] * 2, [True] * 3)
    assert all([output.text[:22] for output in cell.outputs] == ["There is no answer yet"] for cell in solutions)
    assert all(words in " ".join(cell.source for cell in cells[:3]) for words in ("**You need**", "**You will be able"))


@each
def test_every_figure_is_followed_by_prose_and_only_live_cells_speak_of_widgets(notebook):
    cells = nbformat.read(notebook.path, 4).cells
    for cell, following in itertools.pairwise(cells):
        if any(kind.startswith("image/") for output in cell.get("outputs", []) for kind in output.get("data", {})):
            assert following.cell_type == "markdown", cell.source
            assert not following.source.startswith("#"), cell.source
        if cell.cell_type == "markdown" and "live" not in cell.metadata.get("tags", []):
            assert not re.search(r"\b(drag|click|upload|press enter|slider)\b", cell.source, re.IGNORECASE), cell.source


@each
def test_its_links_lead_somewhere(notebook):
    prose = " ".join(cell.source for cell in nbformat.read(notebook.path, 4).cells if cell.cell_type == "markdown")
    for file, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", prose):
        text = (notebook.path.parent / file).read_text(encoding="utf-8")
        assert not anchor or anchor in [term.replace(" ", "-") for term in re.findall("^## (.*)", text, re.MULTILINE)]


@each
def test_it_checks_its_parameters_and_links_to_what_it_wrote(notebook):
    text = notebook.path.read_text(encoding="utf-8")
    assert ("views.check_parameters()" in text, "outputs.links()" in text, "href=" in text) == (True, True, False)


@pytest.mark.slow
def test_bare_papermill_stops_at_a_misspelt_parameter(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match=r"'quantil' is no parameter.*nearest are: quantile"):
        papermill.execute_notebook(NOTEBOOKS[1].path, tmp_path / "run.ipynb", {"quantil": 0.1}, progress_bar=False)
    with pytest.raises(papermill.PapermillExecutionError, match="draw_masks is the text 'false'"):
        papermill.execute_notebook(NOTEBOOKS[1].path, tmp_path / "run.ipynb", {"draw_masks": "false"})


@each
def test_papermill_sees_every_parameter(notebook):
    assert set(papermill.inspect_notebook(notebook.path)) == set(notebook.defaults)


def test_one_name_has_one_type():
    types = {}
    for notebook in NOTEBOOKS:
        for name, kind in notebook.types.items():
            assert types.setdefault(name, kind) == kind, name


@pytest.mark.slow
def test_a_changed_toy_result_fails_nbval(tmp_path):
    notebook = nbformat.read(NOTEBOOKS[1].path, 4)
    (toy,) = (cell for cell in notebook.cells if cell.source.startswith("toy_map ="))
    changed = nbformat.from_dict(toy | {"id": "changed", "source": toy.source.replace("[0, 4, 2", "[0, 5, 2")})
    notebook.cells = [nbformat.v4.new_code_cell("import numpy as np"), toy, changed]
    nbformat.write(notebook, tmp_path / "toy.ipynb")
    shutil.copy(packaged_workbook() / "conftest.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env"]
    assert (
        "1 failed, 2 passed"
        in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    )


@pytest.mark.slow
def test_the_bias_notebook_finds_nothing_in_groups_that_a_coin_made(tmp_path):
    files = dl.load_concepts("demo", limit=300).images["file"]
    tosses = np.random.default_rng(0).choice(["heads", "tails"], len(files))
    pd.DataFrame({"image": files, "group": tosses}).to_csv(tmp_path / "coin.csv")
    settings = {"limit": 300, "group_file": str(tmp_path / "coin.csv"), "out": str(tmp_path)}
    papermill.execute_notebook(NOTEBOOKS[8].path, tmp_path / "run.ipynb", settings, progress_bar=False)
    assert pd.read_csv(tmp_path / "tables" / "bias_summary.csv")["reported"].sum() == 0
    assert not pd.read_csv(tmp_path / "tables" / "bias_ablation.csv")["beyond_random"].any()


@pytest.mark.slow
@pytest.mark.parametrize("number", [2, 10, 12])
def test_notebooks_follow_unusual_parameters(number, tmp_path):
    settings = {2: {"layer": "layer2"}, 10: {}, 12: {"decision_output": "0"}}[number]
    settings |= {"limit": 200 if number == 12 else 60, "out": str(tmp_path)}
    done = papermill.execute_notebook(NOTEBOOKS[number - 1].path, tmp_path / "run.ipynb", settings, progress_bar=False)
    printed = " ".join(output.get("text", "") for cell in done.cells for output in cell.get("outputs", []))
    assert {2: "0.500% of its", 10: "labels are flukes", 12: "tench"}[number] in printed
    assert number != 10 or Image.open(tmp_path / "figures" / "reliable_and_lucky.jpg").height > 100


@pytest.mark.slow
def test_without_a_trunk_whole_networks_are_trained(tmp_path):
    settings = {"train_trunk": "", "limit": 100, "train_images": 300, "train_epochs": 1, "out": str(tmp_path)}
    papermill.execute_notebook(NOTEBOOKS[6].path, tmp_path / "run.ipynb", settings, progress_bar=False)
    assert "jigsaw task" in set(pd.read_csv(tmp_path / "tables" / "training_conditions.csv")["condition"])
