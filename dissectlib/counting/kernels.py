"""What the compiled loops share. They release the GIL, and callers run them on threads, a block of images each."""

from typing import NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic

compiled = numba.njit(nogil=True, cache=True)
inlined = numba.njit(inline="always")


class SparseMaps(NamedTuple):
    """The cells of a block's maps that lie above some bound, and their eight neighbours.

    That is all that a mask needs, because an interpolated value can pass a threshold only beside a cell that does.
    """

    ids: np.ndarray  # for each map that keeps any cell: image · units + unit
    ends: np.ndarray  # where its run in `cells` and `values` ends
    cells: np.ndarray  # row · width + column
    values: np.ndarray


@intrinsic
def popcount(_context, word):  # type: ignore[no-untyped-def]
    """The number of bits that are set, in one instruction."""
    return numba.int64(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])
