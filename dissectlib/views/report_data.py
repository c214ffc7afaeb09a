"""The numbers that the report's page counts with. They are not rounded, so that the page and the tables agree."""

from typing import Any

import pandas as pd

from dissectlib.concepts.names import plain
from dissectlib.dissection.chance import best_scores
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.scores import RULES
from dissectlib.dissection.significance import FALSE_DISCOVERIES
from dissectlib.dissection.uncertainty import MARGIN, STABLE
from dissectlib.views.charts import category_color, in_order
from dissectlib.views.report_pictures import SHOWN


def describe_set(result: Dissection) -> dict[str, Any]:
    """What all layers share. Elsewhere a concept is known by its place in this list."""
    shares = result.concept_shares()
    return {
        "colors": [(name, category_color(name)) for name in in_order(result.categories)],
        "concepts": [
            {"name": name, "shown": plain(name, category), "category": category, "share": share}
            for (name, category), share in zip(result.concept_table[["name", "category"]].values, shares, strict=True)
        ],
        "reliable": {"margin": MARGIN, "stability": STABLE, "q": FALSE_DISCOVERIES},
    }


def describe_layer(result: Dissection, units: pd.DataFrame, names: pd.DataFrame | None) -> dict[str, Any]:
    """`units` is the table of units.csv, in the order of the layer's pictures."""
    place = {name: place for place, name in enumerate(result.concept_table["name"])}
    units = units.drop(columns=["category", "threshold", "reliable", "chance"])
    units = units.assign(**{column: units[column].map(place).astype("Int64") for column in ("label", "runner_up")})
    units["images"] = result.top.images[units.index, :SHOWN].tolist()
    if names is not None:
        units = units.join(names[["phrase", "runners_up", "held_out", "explained"]]).assign(name_chance=names["chance"])
    rules = {}
    for rule in RULES:
        best = result.detectors(cut=0, rule=rule)
        rules[rule] = list(zip(best["unit"], best["label"].map(place), best["iou"], strict=True))
    shuffles = [
        {name: scores.round(6).tolist() for name, scores in each.items()}
        for each in (best_scores(result.shuffled) if result.shuffled else ())
    ]
    columns = units.reset_index().astype(object).where(pd.notna, None).to_dict("list")
    return {"columns": columns, "rules": rules, "shuffles": shuffles, "quantile": result.settings["quantile"]}
