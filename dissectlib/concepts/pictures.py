"""Image files as people have them: any mode, any depth, any orientation."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from dissectlib import outputs
from dissectlib.errors import InputError

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm", ".avif"}
# Files that are no pictures, and files that Pillow opens without giving the photograph: a raw file's preview, a film.
_OTHERS = {".txt", ".json", ".xml", ".csv", ".tsv", ".yaml", ".yml", ".mat", ".md", ".npy", ".db", ".zip", ".pdf"}
_OTHERS |= {".cr2", ".nef", ".dng", ".arw", ".mpg", ".mpeg", ".h5", ".hdf", ".eps", ".ps", ".ico", ".wmf", ".emf"}
MAX_PIXELS = 64_000_000
_DICOM = "DICOM is not read. Export the images as 16-bit PNG with one window for all (dcmj2pnm +on2, or pydicom)."
_HEIC = "HEIC, the format of many phones, is not read. Export the photographs as JPEG."
_UNREAD = {".dcm": _DICOM, ".dicom": _DICOM, ".heic": _HEIC, ".heif": _HEIC}


def is_visible(path: Path) -> bool:
    return not path.name.startswith(".") and path.name != "__MACOSX"


def find_files(folder: Path) -> list[Path]:
    """The files below a folder, in an order that is the same on every system. Our own outputs are not among them."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Check the path.")
    found = []
    for path in sorted(filter(is_visible, folder.iterdir()), key=lambda path: path.name):
        inner = find_files(path) if path.is_dir() else [path]
        if not (path.is_dir() and outputs.listed(path)):
            found += inner
        elif stray := next(filter(is_picture, inner), None):
            raise InputError(f"{stray} lies among dissectlib's outputs in {path}. Move it out, or move those away.")
    ours = {folder / name for name in outputs.listed(folder)}
    return [path for path in found if path not in ours]


def find_pictures(folder: Path) -> list[Path]:
    return list(filter(is_picture, find_files(folder)))


def is_picture(path: Path) -> bool:
    """By its ending or, where that says nothing, by its content. A picture that cannot be read is refused by name."""
    if (suffix := path.suffix.lower()) in SUFFIXES or suffix in _OTHERS:
        return suffix in SUFFIXES
    if cause := _UNREAD.get(suffix) or _unread_format(path):
        raise InputError(f"{path}: {cause}")
    try:
        with Image.open(path):
            return True
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        return isinstance(error, Image.DecompressionBombError)


def _unread_format(source: Path | str | BinaryIO) -> str:
    with suppress(OSError), Path(source).open("rb") if isinstance(source, Path | str) else nullcontext(source) as file:
        file.seek(0)
        start = file.read(132)
        is_heic = start[4:8] == b"ftyp" and start[8:11] in (b"hei", b"hev", b"mif", b"msf") and b"avif" not in start
        return _DICOM if start[128:] == b"DICM" else _HEIC * is_heic
    return ""


@contextmanager
def opened(path: Path | str | BinaryIO) -> Iterator[ImageFile.ImageFile]:
    """An open image file. Whatever goes wrong in decoding it names the file."""
    try:
        with Image.open(path) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield picture
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Restore it, or remove what refers to it.") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down.") from None
    except (OSError, SyntaxError, ValueError) as error:
        if unread := _unread_format(path):
            raise InputError(f"{path if isinstance(path, Path | str) else 'This file'}: {unread}") from None
        cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{path} cannot be decoded ({cause}). Replace or remove it.") from None


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode.startswith(("I", "F"))


class Levels(NamedTuple):
    """The values of a 16-bit or floating-point image that become 0 and 255."""

    black: int
    white: int


def find_levels(paths: Iterable[Path]) -> Levels | None:
    """One pair of levels for all the deep images among these, so that their brightness stays comparable."""
    extremes: list[float] = []
    for path in paths:
        with opened(path) as picture:
            if picture.format == "TIFF" and (pages := getattr(picture, "n_frames", 1)) > 1:
                warnings.warn(f"{path} has {pages} pages, and only the first is read.", stacklevel=1)
            if _is_deep(picture):
                extremes += [np.min(values := np.asarray(picture)), np.max(values)]
                if not np.isfinite(extremes[-2:]).all():
                    raise InputError(f"{path} holds NaN or infinity. Replace those values with numbers.")
            elif (
                picture.format == "PNG"
                and ";16" in str(picture.tile[0][3])
                and np.max(np.array(picture.convert("L"))) < 16
            ):
                raise InputError(
                    f"{path}: 16-bit colour is read by its top 8 bits, here black. Save it as 16-bit grey."
                )
    return _levels(extremes) if extremes else None


def _levels(values: Any) -> Levels:
    """From 0, or from the lowest value if that is negative, to the smallest 2^k - 1 that holds them all."""
    return Levels(min(0, math.floor(np.min(values))), 2 ** max(1, math.ceil(np.max(values))).bit_length() - 1)


def to_rgb(picture: Image.Image, levels: Levels | None = None) -> Image.Image:
    """8-bit RGB, with transparent parts on white. Without `levels`, a deep image is scaled by its own."""
    if _is_deep(picture):
        values = np.asarray(picture, np.float32)
        black, white = levels or _levels(values)
        picture = Image.fromarray(np.clip((values - black) * (255 / (white - black)) + 0.5, 0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def read_photograph(path: Path | BinaryIO, levels: Levels | None = None) -> tuple[Image.Image, int]:
    """A photograph as a viewer shows it, and the EXIF orientation that turned it so."""
    with opened(path) as picture:
        orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
        ImageOps.exif_transpose(picture, in_place=True)
        return to_rgb(picture, levels), orientation


def turned(mask: np.ndarray, orientation: int) -> np.ndarray:
    """A mask of the stored pixels, turned as the EXIF orientation turns its photograph."""
    mask = mask.T if orientation in (5, 6, 7, 8) else mask
    return mask[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
