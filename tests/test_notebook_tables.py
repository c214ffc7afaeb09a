"""The numbers that nbval leaves alone. These tests come after the notebooks, and read the tables that they wrote."""

import os
from pathlib import Path

import pandas as pd
import pytest
import yaml

EXPECTED = Path(__file__).with_name("expected")
RULES = yaml.safe_load((EXPECTED / "tolerances.yaml").read_text())


def faults(name, found):
    expected, rule = pd.read_csv(EXPECTED / f"{name}.csv"), RULES[name]
    if lost := set(expected.columns) - set(found.columns):
        return [f"lost the columns {lost}"]
    if len(found) != len(expected):
        return [f"has {len(found)} rows, not {len(expected)}"]
    differs = (found[expected.columns] != expected) & (expected.notna() | found[expected.columns].notna())
    wrong = [column for column in rule["exact"] if differs[column].any()]
    wrong += [column for column in rule.get("mostly", []) if differs[column].mean() > 0.05]
    for column, tolerance in rule["within"].items():
        wrong += [column] * bool((differs[column] & ~((found[column] - expected[column]).abs() <= tolerance)).any())
    return wrong


@pytest.fixture
def table(request, notebook_out):
    def read(name):
        has_run = any(item.path.match(f"{RULES[name]['notebook']}_*.ipynb") for item in request.session.items)
        if not (has_run or "DISSECTLIB_TEST_SCRATCH" in os.environ):  # in `make test`, other processes ran them all
            pytest.skip("its notebook was not run: use --nbval")
        return pd.read_csv(notebook_out / "tables" / f"{name}.csv")

    return read


@pytest.mark.parametrize("name", RULES)
def test_a_table_is_as_expected(table, name):
    assert faults(name, table(name)) == []


def test_a_changed_result_fails_the_comparison():
    units = pd.read_csv(EXPECTED / "units.csv")
    assert faults("units", units) == []
    assert faults("units", units.assign(iou=units["iou"] * 1.05)) == ["iou"]
    assert faults("units", units.assign(iou=units["iou"].shift())) == ["iou"]
    assert faults("units", units.assign(label="cat")) == ["label"]
    assert faults("units", units.drop(columns="category"))


def test_every_trained_network_beats_chance(table):
    trained = table("training_conditions")
    assert (trained["accuracy"] > trained["chance"] + 0.4).all()
    assert trained["beyond_chance"].all()


def test_the_planted_skews_are_recovered(table):
    planted = table("bias_planted")
    assert planted["planted_ratio"].corr(planted["found_ratio"]) > 0.8


def test_every_chart_lies_beside_its_vector_files_and_its_table(table, notebook_out):
    table("units")
    charts = list(notebook_out.glob("figures/*.png"))
    assert charts
    assert [c.stem for c in charts if not all(c.with_suffix(end).exists() for end in (".svg", ".pdf", ".csv"))] == []
