"""The command line: arguments only."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dissectlib import __version__
from dissectlib.errors import InputError, RunFailed


def _command(commands: Any, name: str, function: str, summary: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
    parser.set_defaults(function=function)
    return parser


def _network_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("network").add_argument
    add("--model", required=True, help="a timm name, torchvision:NAME, hf:OWNER/NAME or places365:NAME")
    add("--weights", metavar="FILE", help="your own checkpoint for that architecture")
    add("--pretrained", action=argparse.BooleanOptionalAction, default=True, help="without it, random weights")
    add("--seed", type=int, default=0, help="for random weights and for resampling (default: 0)")
    add("--size", type=int, nargs="+", metavar="PX", help="the input's side, or its height and width")
    add("--mean", type=float, nargs="+", help="one value, or one for each channel, from 0 to 1")
    add("--std", type=float, nargs="+", help="likewise")
    add("--layout", choices=["channels_first", "channels_last"], help="only where a message asks for it")
    add("--prefix-tokens", type=int, metavar="N", help="likewise: the tokens that stand before the patches")
    add("--weights-key", metavar="KEY", help="which weights, if the checkpoint holds several, such as state_dict_ema")
    add("--channel-order", choices=["rgb", "bgr"], help="default: what the model's library states")
    add("--verify", action=argparse.BooleanOptionalAction, default=True, help="test where each layer's cells lie")


def _preset_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", default="default", help="a name in data/, or a YAML file (default: default)")
    parser.add_argument("--only", nargs="+", action="extend", default=[], metavar="NN", help="notebooks, by number")
    parser.add_argument(
        "-p",
        dest="parameters",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter; write a list as a,b",
    )


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(prog="dissectlib", description="What each hidden unit of a vision network detects.")
    main.add_argument("--version", action="version", version=__version__)
    commands = main.add_subparsers(required=True, metavar="COMMAND")

    dissect = _command(commands, "dissect", "dissect", "label a network's units and write a report")
    _network_options(dissect)
    add = dissect.add_argument
    add("--data", required=True, help="demo, broden, broden-227, coco, a folder, a zip or a recipe")
    add("--out", required=True, type=Path, metavar="DIR")
    add("--layers", nargs="+", metavar="LAYER", help="default: the network's main stages")
    add("--limit", type=int, default=0, metavar="N", help="use the first N images")
    add("--categories", nargs="+", metavar="NAME", help="use only these categories")
    add("--quantile", type=float, default=0.005, help="the share of activations above the threshold (default: 0.005)")
    add("--cut", type=float, default=0.04, help="the IoU above which a unit is a detector (default: 0.04)")
    add("--upsampling", choices=["bilinear", "receptive-field"], default="bilinear")
    add("--name", dest="naming", action="store_true", help="also name the units with an image-text encoder")
    add("--vocabulary", type=Path, metavar="FILE", help="phrases to name them with, one on each line; implies --name")
    add("--encoder", help="a CLIP or SigLIP model, by name or folder; implies --name")
    add("--device", help="any torch device (default: CUDA if there is one)")
    add("--distributed", action="store_true", help="share the work between processes; implied under torchrun")

    _network_options(_command(commands, "layers", "list_layers", "list a network's layers with their shapes"))

    add = _command(commands, "build", "build", "build a concept set in Broden's format").add_argument
    add("recipe", type=Path)
    add("--out", required=True, type=Path, metavar="DIR", help="a new folder")
    add("--workers", type=int, metavar="N", help="default: one for each core")

    _preset_options(run := _command(commands, "run", "run", "run the notebooks"))
    run.add_argument("--out", type=Path, metavar="DIR", help="default: runs/PRESET")
    _preset_options(_command(commands, "download", "download", "fetch all that a run needs, for working offline"))
    add = _command(commands, "cache", "show_cache", "show what takes the room in the cache, and trim it").add_argument
    add(
        "--older-than",
        type=float,
        default=float("inf"),
        metavar="DAYS",
        help="remove what has not been used for so long",
    )
    add(
        "--max-size",
        type=float,
        default=float("inf"),
        metavar="GB",
        help="remove what has been unused longest, until the rest fits",
    )
    _command(commands, "init", "init", "copy the workbook into a new folder").add_argument("folder", type=Path)

    steps = commands.add_parser("study", help="human evaluation").add_subparsers(required=True, metavar="STEP")
    add = _command(steps, "export", "export_study", "write a study for raters").add_argument
    add("results", nargs="+", type=Path, metavar="RESULT_DIR", help="the folder of one dissected layer")
    add("--task", required=True, choices=["describe", "verify"])
    add("--out", required=True, type=Path, metavar="DIR", help="a new folder")
    add("--phrases", nargs="+", default=[], type=Path, metavar="CSV", help="tables with layer, unit, source, phrase")
    add("--labels", action=argparse.BooleanOptionalAction, default=True, help="verify Network Dissection's labels too")
    add("--units", type=int, default=20, metavar="N", help="units from each layer (default: 20)")
    add("--data", metavar="SET", help="the concept set, if it has moved")
    add("--seed", type=int, default=0)
    add("--base-url", default="", metavar="URL", help="where you will host raters/pictures/")
    add = _command(steps, "score", "score_study", "score the raters' answers").add_argument
    add("folder", type=Path, metavar="DIR")
    add("answers", nargs="*", type=Path, metavar="ANSWERS", help="files or folders (default: DIR/answers)")
    add("--keep-flagged", action="store_true", help="count raters who failed the catch items")
    return main


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(parser().parse_args(arguments))
    from dissectlib import commands

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"Note: {message}", file=sys.stderr)
        try:
            getattr(commands, options.pop("function"))(**options)
        except (InputError, RunFailed, OSError) as error:
            print(f"dissectlib: {' '.join(str(error).splitlines())}", file=sys.stderr)
            return 1 if isinstance(error, RunFailed) else 2
        except KeyboardInterrupt:
            print("dissectlib: interrupted. The same command goes on from what is in the cache.", file=sys.stderr)
            return 130
    return 0
