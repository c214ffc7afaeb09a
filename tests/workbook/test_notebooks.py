"""The committed notebooks, and the ways in which nbval and papermill could pass them unchecked."""

import re
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import papermill
import pytest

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
    shown = [output.get("text") or output.data["text/plain"] for cell in code for output in cell.outputs]
    assert not re.search(r"/(home|root|tmp|Users)/|cuda|it/s", " ".join(shown))


@each
def test_it_asks_a_question_and_ends_with_limits_and_solved_exercises(notebook):
    cells = nbformat.read(notebook.path, 4).cells
    assert notebook.title.endswith("?")
    assert re.findall("^## (.*)", "\n".join(cell.source for cell in cells), re.MULTILINE)[-2:] == [
        "Limits",
        "Exercises",
    ]
    solutions = [cell for cell in cells if "solution" in cell.metadata.get("tags", [])]
    assert [cell.metadata.jupyter.source_hidden for cell in solutions] in ([True] * 2, [True] * 3)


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
