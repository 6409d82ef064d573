"""Arrays that another library holds on the GPU, read through `__cuda_array_interface__`."""

import math
from typing import Any, Protocol, cast

import numpy as np

from boostwood._jit.native import read_address
from boostwood._jit.struct import Int32s, Int64s, Struct
from boostwood.boosting.cuda.device import STAGING_BYTES, create_view, get_device
from boostwood.boosting.cuda.intrinsics import get_grid_index, get_grid_size
from boostwood.data.sources import DeviceMatrix


class SupportsCudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


class _GatherArguments(Struct):
    column_address: int
    stride: int
    rows: Int64s
    words: Int32s  # the output
    words_per_row: int


def _gather_rows(arguments: _GatherArguments) -> None:
    for index in range(get_grid_index(), len(arguments.rows), get_grid_size()):
        address = arguments.column_address + arguments.rows[index] * arguments.stride
        for word in range(arguments.words_per_row):
            value = read_address(address + 4 * word, np.int32)
            arguments.words[index * arguments.words_per_row + word] = value


class DeviceColumn:
    """A float column of a `CudaMatrix`. Indexing it copies the selected rows to the host."""

    def __init__(self, matrix: "CudaMatrix", index: int) -> None:
        self.address = matrix.address + index * matrix.strides[1]
        self.stride, self.dtype, self._matrix = matrix.strides[0], matrix.dtype, matrix

    def __len__(self) -> int:
        return self._matrix.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        device, size = get_device(), STAGING_BYTES // 16
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)
        values = np.empty(len(rows), self.dtype)
        for start in range(0, len(rows), size):
            part = values[start : start + size]
            arguments = _GatherArguments(
                column_address=self.address,
                stride=self.stride,
                rows=device.upload_array(rows[start : start + size]),
                words=device.allocate_array(part.nbytes // 4, np.int32),
                words_per_row=self.dtype.itemsize // 4,
            )
            device.launch_kernel(_gather_rows, arguments)
            device.download_array(arguments.words, part)
        return values


class CudaMatrix(DeviceMatrix):
    """A view of a CuPy array, a PyTorch tensor or the like."""

    def __init__(self, owner: SupportsCudaArray) -> None:
        interface, self._owner = owner.__cuda_array_interface__, owner
        if interface.get("mask") is not None:
            raise ValueError("A masked GPU array is not supported. Mark missing values with NaN.")
        self.address, self.shape = interface["data"][0], tuple(interface["shape"])
        self.dtype = np.dtype(interface["typestr"])
        if self.dtype.kind not in "biuf":
            raise ValueError(f"A GPU array must hold numbers, but its dtype is {self.dtype}.")
        sizes = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        self.strides = interface.get("strides") or [self.dtype.itemsize * size for size in sizes]
        if math.prod(self.shape):
            get_device().check_address(self.address)

    def get_columns(self) -> list[np.ndarray]:
        return [cast(np.ndarray, DeviceColumn(self, index)) for index in range(self.shape[1])]

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        if not math.prod(self.shape):
            return np.empty(self.shape, self.dtype)
        spans = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        offset, n_bytes = sum(-span for span in spans if span < 0), sum(map(abs, spans))
        source = create_view(self.address - offset, (n_bytes + self.dtype.itemsize,), "u1", self)
        memory = get_device().download_array(source)
        return np.ndarray(self.shape, self.dtype, memory, offset, self.strides)


def wrap_device_array[Input](values: Input, is_table: bool) -> Input | CudaMatrix | np.ndarray:
    """Return a GPU array as a `CudaMatrix` if it is a table of floats, or else as a host copy.
    Other input is returned unchanged."""
    if not hasattr(type(values), "__cuda_array_interface__"):
        return values
    if getattr(values, "requires_grad", False):
        values = values.detach()  # type: ignore[attr-defined]
    if not hasattr(values, "__cuda_array_interface__"):  # a PyTorch tensor on the CPU
        return values
    matrix = CudaMatrix(values)
    if is_table and len(matrix.shape) == 2 and matrix.dtype in (np.float32, np.float64):
        return matrix
    return np.asarray(matrix)
