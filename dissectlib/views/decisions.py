"""Pictures of what a decision rests on, and of what training changed."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from dissectlib.concepts.names import plain
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.scores import CUT
from dissectlib.effects.firing import PhotographReader
from dissectlib.effects.reliance import unit_effects
from dissectlib.effects.trial import as_picture
from dissectlib.errors import InputError
from dissectlib.maps.maps import Maps
from dissectlib.maps.matching import CHANGES
from dissectlib.networks.devices import Device
from dissectlib.networks.loading import Model
from dissectlib.views.charts import CATEGORY_COLORS, GREY, finished, own_axes
from dissectlib.views.galleries import show_units
from dissectlib.views.pictures import Strip, check_scale, glow, highlight, scaled, sheet


def show_decision(
    result: Dissection,
    photograph: str | Path | BinaryIO | np.ndarray,
    *,
    output: int | str | None = None,
    names: pd.DataFrame | None = None,
    count: int = 5,
    network: Model | None = None,
    device: Device = None,
    scale: int = 1,
) -> Image.Image:
    """Draw a network's answer to one photograph, and the units that add most to it, each lit where it fires.

    A unit that stays under its threshold is drawn as a heat map. A label below the cut has a question mark.

    Args:
        result: A `Dissection`, which gives the layer, the thresholds and the labels.
        photograph: An image file, or uint8 RGB of shape (height, width, 3).
        output: An output's number or class name, to explain that one in place of the network's answer.
        names: The layer's table of `name_units`. The names that it explains take the place of labels.
        count: The number of units.
        network: The network that was dissected. By default it is loaded again from the name in the result.
        device: A torch device. By default, CUDA where there is one.
        scale: How many times as many pixels to draw in each direction. 3 is enough for print.
    """
    check_scale(scale)
    side = 148 * scale
    if result.settings.get("changes"):
        raise InputError(f"The units of this {result.layer} are not the network's own. Dissect the layer as it is.")
    read, picture, units = PhotographReader(result, network, device), as_picture(photograph), result.units
    effects = unit_effects(read.network, read.pixels(picture), layer=read.layers[0].name, output=output, device=device)
    maps, pixels = read.maps(picture), scaled(np.asarray(picture), side)
    strips = [Strip("the photograph", [Image.fromarray(pixels)], GREY)]
    for unit, effect in effects.query("exact")["effect"].nlargest(count).items():
        label, category, iou, threshold = units.loc[unit, ["label", "category", "iou", "threshold"]]
        phrase = "no label" if pd.isna(label) else plain(label, category) + "?" * int(iou <= CUT)
        phrase = names["phrase"][unit] if names is not None and names["explained"][unit] else phrase
        large = result.geometry.upsample(maps[unit])
        heat = ((large - maps[unit].min()) / (np.ptp(maps[unit]) or 1)).clip(0, 1)
        tile = highlight(pixels, large > threshold, side) if large.max() > threshold else glow(pixels, heat, side)
        strips.append(Strip(phrase, [(tile, f"unit {unit}: {effect:+.2f}")], GREY))
    name = effects.attrs["name"]
    name = f"output {name}" if name.isdecimal() else f"“{name}”"
    heading = f"{'The answer is ' * (output is None)}{name}. These units of {result.layer} add most to its raw output."
    return sheet(strips, columns=6, heading=heading, scale=scale)


def show_changes(changes: pd.DataFrame, maps_a: Maps, maps_b: Maps, *, count: int = 2, scale: int = 1) -> Image.Image:
    """Draw some detectors of each kind of change: on the left the unit before, and on the right its match after.

    Args:
        changes: The table of `unit_changes`.
        maps_a: The `Maps` from before.
        maps_b: The `Maps` from after.
        count: The number of pairs of each kind.
        scale: How many times as many pixels to draw in each direction. 3 is enough for print.
    """
    clear = changes[changes["change"].isin(CHANGES[:4])].drop_duplicates(["change", "label_before"])
    units, titles = [], []
    for row in clear.groupby("change", observed=True).head(count).itertuples():
        sides = (maps_a, row.unit, f"{row.change}: unit"), (maps_b, row.match, f"r = {row.correlation:.2f} with unit")
        for maps, unit, start in sides:
            label, category, iou = maps.dissection.units.loc[unit, ["label", "category", "iou"]]
            units.append((maps.dissection, unit))
            titles.append(f"{start} {unit}, {'no label' if pd.isna(label) else plain(label, category)}, IoU {iou:.3f}")
    return show_units(units, titles=titles, heading="Before, and after" * bool(units), scale=scale)


def plot_ablation(curve: pd.DataFrame, *, measure: str = "balanced_accuracy", ax: Axes | None = None) -> Figure:
    """Draw a class's accuracy against the number of units that are removed, and that are kept.

    Args:
        curve: The table of `ablation_curve`. A band spans its random orders.
        measure: "balanced_accuracy" or "recall".
        ax: Matplotlib axes to draw on. By default, those of a new figure.
    """
    if measure not in ("balanced_accuracy", "recall"):
        raise InputError(f"measure is {measure!r}, but must be 'balanced_accuracy' or 'recall'.")
    axes = own_axes(ax, (6, 3.8))
    for (action, order), rows in curve.groupby(["action", "order"]):
        spread = rows.groupby("units")[measure].agg(["mean", "min", "max"])
        color, style = CATEGORY_COLORS["color" if action == "removed" else "object"], ":" if order == "random" else "o-"
        axes.plot(spread["mean"], style, color=color, markersize=4, label=f"{order} units {action}")
        axes.fill_between(spread.index, spread["min"], spread["max"], color=color, alpha=0.12, linewidth=0)
    if measure == "balanced_accuracy":
        axes.axhline(0.5, color=GREY, linewidth=1, label="chance")
    axes.set_xscale("symlog", base=2, linthresh=1, linscale=0.5)
    ticks = curve["units"].unique()
    axes.set_xticks(ticks, map(str, ticks))
    axes.set(xlabel="number of units", ylabel=measure.replace("_", " "), xlim=(0, ticks.max()))
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3, fontsize="small")
    return finished(axes, curve)
