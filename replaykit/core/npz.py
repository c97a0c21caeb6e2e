"""Reading an .npz archive into existing arrays, without a second copy in memory."""

from typing import IO, NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

CHUNK_BYTES = 2**20


class ArrayPrefix(NamedTuple):
    """`array[:, :length]`, the filled part of a preallocated [streams, capacity, ...] array.

    In a `state_dict`, it is saved as that slice. Loading streams the saved slice, of whatever
    length, straight into `array`.
    """

    array: np.ndarray
    length: int

    def get_view(self) -> np.ndarray:
        return self.array[:, : self.length]


def read_array(archive: ZipFile, name: str, destination: object = None) -> np.ndarray:
    """The array `name`, read into `destination` if that has its shape and dtype.

    Reading in place also updates any views of `destination` that other objects hold.
    """
    with archive.open(f"{name}.npy") as file:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
        if isinstance(destination, ArrayPrefix):
            destination = destination.array[:, : shape[1]]
            if (destination.shape, destination.dtype) != (shape, dtype):
                raise ValueError(
                    f"a saved {dtype} array of shape {shape} does not fit in a "
                    f"{destination.dtype} array of shape {destination.shape}"
                )
        elif not (
            isinstance(destination, np.ndarray)
            and destination.flags.writeable
            and (destination.shape, destination.dtype) == (shape, dtype)
        ):
            destination = np.empty(shape, dtype, "F" if fortran_order else "C")
        _read_into(file, destination.T if fortran_order else destination)
    return destination


def _read_into(file: IO[bytes], array: np.ndarray) -> None:
    """Fill `array`, of any strides, in C order and at most CHUNK_BYTES at a time."""
    if not array.nbytes:
        return
    if array.nbytes <= CHUNK_BYTES or not array.ndim:
        array[...] = np.frombuffer(file.read(array.nbytes), array.dtype).reshape(array.shape)
    elif rows_per_chunk := CHUNK_BYTES * len(array) // array.nbytes:
        for start in range(0, len(array), rows_per_chunk):
            _read_into(file, array[start : start + rows_per_chunk])
    else:
        for row in range(len(array)):
            _read_into(file, array[row, ...])
