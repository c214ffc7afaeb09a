"""Image files as people have them: any mode, any depth, any orientation."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from dissectlib.errors import InputError

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm"}
MAX_PIXELS = 64_000_000
_DICOM = "DICOM is not read. Export the images as 16-bit PNG with one window for all (dcmj2pnm +on2, or pydicom)."


def is_visible(path: Path) -> bool:
    return not path.name.startswith(".") and path.name != "__MACOSX"


def find_pictures(folder: Path) -> list[Path]:
    """The image files below a folder, in an order that is the same on every system."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Check the path.")
    found = []
    for path in sorted(filter(is_visible, folder.iterdir()), key=lambda path: path.name):
        if path.is_dir():
            found += find_pictures(path)
        elif path.suffix.lower() in {".dcm", ".dicom"} or (not path.suffix and _is_dicom(path)):
            raise InputError(f"{path}: {_DICOM}")
        elif path.suffix.lower() in {".heic", ".heif"}:
            raise InputError(f"{path}: HEIC is not read. Export the photographs as JPEG.")
        elif path.suffix.lower() in SUFFIXES:
            found.append(path)
    return found


def _is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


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
        if isinstance(path, Path) and path.is_file() and _is_dicom(path):
            raise InputError(f"{path}: {_DICOM}") from None
        cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{path} cannot be decoded ({cause}). Replace or remove it.") from None


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode.startswith(("I", "F"))


def white_level(paths: Iterable[Path]) -> int:
    """The value that counts as white in the 16-bit images among these: the smallest 2^k - 1 that holds them all.

    One level for a whole source keeps brightness comparable between its images. It is 0 if none is that deep.
    """
    highest = 0
    for path in paths:
        with opened(path) as picture:
            if _is_deep(picture):
                highest = max(highest, 1, int(np.asarray(picture).max()))
            elif (
                picture.format == "PNG"
                and ";16" in str(picture.tile[0][3])
                and np.array(picture.convert("L")).max() < 16
            ):
                raise InputError(
                    f"{path}: 16-bit colour is read by its top 8 bits, here black. Save it as 16-bit grey."
                )
    return 2 ** highest.bit_length() - 1


def to_rgb(picture: Image.Image, white: int = 0) -> Image.Image:
    """8-bit RGB, with transparent parts on white. `white` is the level of a 16-bit image."""
    if _is_deep(picture):
        values = np.asarray(picture, np.float32)
        white = white or 2 ** max(1, int(values.max())).bit_length() - 1
        picture = Image.fromarray(np.clip(values * (255 / white) + 0.5, 0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def read_photograph(path: Path | BinaryIO, white: int = 0) -> tuple[Image.Image, int]:
    """A photograph as a viewer shows it, and the EXIF orientation that turned it so."""
    with opened(path) as picture:
        orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
        ImageOps.exif_transpose(picture, in_place=True)
        return to_rgb(picture, white), orientation


def turned(mask: np.ndarray, orientation: int) -> np.ndarray:
    """A mask of the stored pixels, turned as the EXIF orientation turns its photograph."""
    mask = mask.T if orientation in (5, 6, 7, 8) else mask
    return mask[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
