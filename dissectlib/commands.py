"""What each command does. Imports stand in the functions, so that a command loads only what it needs."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dissectlib import cache, outputs

if TYPE_CHECKING:
    from dissectlib.workbook.presets import Variant

_NETWORK_OPTIONS: tuple[str, ...] = ("weights", "pretrained", "seed", "size", "mean", "std", "layout", "prefix_tokens")
_NETWORK_OPTIONS += ("weights_key", "channel_order", "verify")


def say(text: object) -> None:
    print(text, flush=True)


def dissect(
    model: str,
    data: str,
    out: Path,
    layers: list[str] | None,
    limit: int,
    categories: list[str] | None,
    cut: float,
    naming: bool,
    vocabulary: Path | None,
    encoder: str | None,
    **options: Any,
) -> None:
    import dissectlib as dl
    from dissectlib.dissection.scores import check_cut
    from dissectlib.naming.names import require_images
    from dissectlib.views.report import check_folder, write_report
    from dissectlib.words.encoder import SIGLIP, load_encoder
    from dissectlib.words.vocabulary import read_vocabulary

    check_cut(cut)
    check_folder(out, layers or [])
    chosen = {name: options.pop(name) for name in _NETWORK_OPTIONS}
    concepts = dl.load_concepts(data, limit=limit, categories=categories)
    network = dl.load_network(model, **chosen)
    options["distributed"] |= int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ
    check_folder(out, layers or network.default_layers(concepts.image_size))
    naming, device = bool(naming or vocabulary or encoder), options["device"]
    if naming:  # whatever is wrong with the words or the encoder shows before the long run
        require_images(len(concepts), concepts.name)
        load_encoder(encoder or SIGLIP, device).phrases(read_vocabulary(vocabulary))
        dl.capture(network, concepts, layers=layers, device=device)
    results = dl.dissect(network, concepts, layers=layers, **options)
    if options["distributed"]:
        import torch.distributed

        rank = torch.distributed.get_rank()
        torch.distributed.destroy_process_group()
        if rank:
            return
    seed, maps = chosen["seed"], {x: dl.load_maps(network, concepts, layer=x, device=device) for x in results if naming}
    words: dict[str, Any] = {"vocabulary": vocabulary, "encoder": encoder or SIGLIP, "seed": seed, "device": device}
    names = {name: dl.name_units(each, **words) for name, each in maps.items()}
    report = write_report(results, out, concepts=concepts, cut=cut, seed=seed, names=names, maps=maps)
    say(concepts)
    for name, result in results.items():
        units, detectors, unique = result.summary(cut=cut)[["units", "detector_units", "unique_detectors"]]
        luck = "{:.0f} units and {:.0f} concepts".format(*result.by_chance(cut=cut))
        say(f"{name}: {detectors} of {units} units detect {unique} concepts (by chance: {luck})")
        if naming:
            say(f"  {names[name]['explained'].sum()} units have a name (by chance: {units / 100:.0f})")
        for remark in result.remarks(cut=cut):
            say(f"  {remark}")
    for concept, share, quantile in result.out_of_reach(cut=cut)[["share", "quantile"]].itertuples():
        say(f"{concept} covers {share:.0%} of the pixels, too many to reach {cut:g}: try --quantile {quantile:g}")
    say("A unit with no label may detect something that the set lacks.")
    say(f"Report: {report.absolute()}")


def list_layers(model: str, **options: Any) -> None:
    from dissectlib.networks.loading import load_network

    network = load_network(model, **options)
    say(network.layers().to_string())
    say("A cell is one position of a map. The figure is 1 where cells lie in place on the image, and 0.5 by chance.")
    for note in network.hints.notes:
        say(note)


def build(recipe: Path, out: Path, workers: int | None) -> None:
    from dissectlib.concepts.loading import build_concepts
    from dissectlib.tables import read_table, read_text

    concepts = build_concepts(recipe, out, workers=workers)
    say(read_text(out / "README.txt").rstrip())
    changed = read_table(out / "merging.csv", ["outcome"]).query("outcome != 'kept'")
    for row in changed.groupby("outcome").head(8).sort_values("outcome", kind="stable").itertuples():
        say(f"    {row.names} ({row.source}): {row.outcome}{' as ' + row.concept if row.concept else ''}")
    say(concepts)


def _plan(preset: str, only: list[str], parameters: list[list[str]]) -> tuple[Path, "list[Variant]"]:
    from dissectlib.workbook import notebooks, presets

    workbook = notebooks.find_workbook()
    path = presets.find_preset(preset, workbook)
    variants = presets.plan(path, workbook, only, parameters)
    say(f"Using the workbook in this folder: {workbook}" if workbook == Path.cwd() else "Using the packaged workbook")
    return path, variants


def run(preset: str, only: list[str], parameters: list[list[str]], out: Path | None) -> None:
    from dissectlib.workbook import running

    path, variants = _plan(preset, only, parameters)
    out = (out or Path("runs") / path.stem).absolute()
    running.run(variants, out, say)
    say(f"Done: {out / 'index.html'}")


def download(preset: str, only: list[str], parameters: list[list[str]]) -> None:
    from dissectlib.workbook import needs

    _, variants = _plan(preset, only, parameters)
    for name, size in needs.fetch([job for variant in variants for job in variant.jobs]):
        say(f"{name}: {f'{size / 1e6:,.1f} MB' if size > 0 else 'at hand already'}")
    say("It all lies in these folders, each of which a variable moves:")
    for variable, folder in needs.stores().items():
        say(f"  {folder} ({variable})")


def show_cache(older_than: float, max_size: float) -> None:
    if (older_than, max_size) != (math.inf, math.inf):
        say(f"Freed {cache.trim(older_than, max_size) / 1e6:,.1f} MB. What a run is using, and downloads, stay.")
    things = cache.kept()
    for kind in sorted({each.path.parent.name for each in things}):
        days, sizes, _ = zip(*(each for each in things if each.path.parent.name == kind), strict=True)
        say(f"{kind:<10} {sum(sizes) / 1e6:>10,.1f} MB in {len(sizes):,} entries, unused for up to {days[0]:.0f} days")
    say(f"The cache holds {sum(each.size for each in things) / 1e6:,.1f} MB: {cache.root()}")


def init(folder: Path) -> None:
    from dissectlib.workbook.notebooks import copy_workbook

    copy_workbook(folder)
    say(f"The workbook is in {folder.absolute()}. Go there and start `jupyter lab`, or `dissectlib run`.")


def export_study(results: list[Path], data: str | None, out: Path, base_url: str, **options: Any) -> None:
    from dissectlib import study, views
    from dissectlib.dissection.result import Dissection

    designed = study.design([Dissection.load(folder) for folder in results], concepts=data, **options)
    page = views.export_study(designed, out, base_url=base_url)
    say(f"{designed}.\nSend raters {page}, and keep key.json from them.")


def score_study(folder: Path, answers: list[Path], keep_flagged: bool) -> None:
    from dissectlib import study
    from dissectlib.tables import write_table

    card = study.score(folder, answers or [folder / "answers"], keep_flagged=keep_flagged)
    with outputs.writing(folder, "scores") as draft:
        for name, table in card._asdict().items():
            write_table(table, cache.make_folder(draft / "scores") / f"{name}.csv")
    for kind, rows in card.problems.groupby("problem"):
        say(f"{len(rows)} {kind}, such as {rows['rater'].iloc[0] or 'this'}: {rows['detail'].iloc[0]}")
    for row in card.raters.query("flagged").itertuples():
        fate = "kept" if keep_flagged else "left out"
        say(f"{row.rater} is flagged, and {fate}: {row.catch_right} of {row.catch_items} catch items right")
    say(card.table.round(2).T.to_string(header=False))
    say(f"Tables: {(folder / 'scores').absolute()}")
