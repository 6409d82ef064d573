"""The GPU as the host sees it: memory, copies and kernel launches, through the CUDA driver."""

import contextlib
import contextvars
import ctypes
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from boostwood._jit.struct import Struct
from boostwood.boosting.cuda.compiler import ENTRY_NAME, Kernel, compile_ptx, pack_argument
from boostwood.errors import DeviceError, DeviceMemoryError

STAGING_BYTES = 16 << 20  # of each of the two page-locked buffers that uploads pass through
_USE_CPU = 'Use device="cpu" to run on the CPU.'
_scope_finalizers = contextvars.ContextVar[list[Callable[[], object]]]("scope_finalizers")


class DeviceArray:
    """A C-contiguous array in device memory. It stands in for an `ndarray` in a `Struct`, and is
    annotated as one, but has only the attributes below and slices of its first axis."""

    def __init__(self, address: int, shape: tuple[int, ...], dtype: DTypeLike, owner: object):
        self.shape, self.ndim, self.dtype, self.base = shape, len(shape), np.dtype(dtype), owner
        self.nbytes = int(math.prod(shape)) * self.dtype.itemsize
        self.ctypes, self.flags = (
            SimpleNamespace(data=int(address)),
            SimpleNamespace(c_contiguous=True),
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        address = self.ctypes.data + start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return create_view(address, (stop - start, *self.shape[1:]), self.dtype, self)


def create_view(
    address: int, shape: tuple[int, ...], dtype: DTypeLike, owner: object
) -> np.ndarray:
    """Return a `DeviceArray` at `address` that keeps `owner` alive."""
    return cast(np.ndarray, DeviceArray(address, shape, dtype, owner))


def view_flat(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    return create_view(array.ctypes.data, (array.nbytes // np.dtype(dtype).itemsize,), dtype, array)


class Device:
    """The first visible GPU. All work goes to the default stream, so it runs in order.

    Hold `lock` while using the staging buffers.
    """

    block_size = 512

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError as error:
            raise ImportError(
                f'device="cuda" needs the extra "cuda": pip install "boostwood[cuda]". {_USE_CPU}'
            ) from error
        self._driver = driver
        try:
            self._check_result(driver.cuInit(0), "cuInit")
            handle = self._check_result(driver.cuDeviceGet(0), "cuDeviceGet")
        except (RuntimeError, OSError) as error:
            raise DeviceError(f'device="cuda" found no usable GPU ({error}). {_USE_CPU}') from None
        self._context = self._check_result(driver.cuDevicePrimaryCtxRetain(handle), "retain")

        def get_attribute(name: str) -> int:
            attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(self._call_driver("cuDeviceGetAttribute", attribute, handle))

        if (major := get_attribute("COMPUTE_CAPABILITY_MAJOR")) < 8:
            raise DeviceError(
                f'device="cuda" needs compute capability 8.0 or later, but the GPU has {major}.'
                f"{get_attribute('COMPUTE_CAPABILITY_MINOR')}. {_USE_CPU}"
            )
        self.block_count = get_attribute("MULTIPROCESSOR_COUNT")
        self.max_shared_bytes = get_attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._functions: dict[object, object] = {}
        self._events = [self._call_driver("cuEventCreate", 0) for _ in range(2)]
        self._set_staging(int(self._call_driver("cuMemHostAlloc", 2 * STAGING_BYTES, 0)))

    def _set_staging(self, address: int) -> None:
        memory = (ctypes.c_uint8 * (2 * STAGING_BYTES)).from_address(address)
        self._staging = np.frombuffer(memory, np.uint8).reshape(2, -1)
        self._staging_index, self.lock = 0, threading.RLock()
        self.allocated_bytes = self.peak_bytes = 0

    def _check_result(self, result: tuple[Any, ...], name: str) -> Any:
        status, *values = result
        if status == self._driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise DeviceMemoryError(f"{name} failed: the GPU is out of memory. {_USE_CPU}")
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise DeviceError(f"{name} failed with {status.name}")
        return values[0] if len(values) == 1 else values

    def _call_driver(self, name: str, *arguments: object) -> Any:
        self._driver.cuCtxSetCurrent(self._context)  # the current context is per thread
        return self._check_result(getattr(self._driver, name)(*arguments), name)

    def allocate_array(
        self, shape: int | tuple[int, ...], dtype: DTypeLike = np.int64
    ) -> np.ndarray:
        """Return zeros, which are freed with the last reference or by `free_on_exit`."""
        array = create_view(0, shape if isinstance(shape, tuple) else (shape,), dtype, None)
        if array.nbytes == 0:
            return array
        try:
            address = int(self._call_driver("cuMemAlloc", array.nbytes))
        except MemoryError:
            free_bytes, _ = self._call_driver("cuMemGetInfo")
            raise DeviceMemoryError(
                f"The GPU has too little memory: boostwood holds {self.allocated_bytes / 1e6:,.0f} "
                f"MB and needs {array.nbytes / 1e6:,.0f} MB more, but {free_bytes / 1e6:,.0f} MB "
                f"are free. Use fewer rows or columns. {_USE_CPU}"
            ) from None
        array = create_view(address, array.shape, dtype, None)
        finalizer = weakref.finalize(array, self._free_memory, address, array.nbytes, os.getpid())
        finalizer.atexit = False
        _scope_finalizers.get([]).append(finalizer)
        self.allocated_bytes += array.nbytes
        self.peak_bytes = max(self.peak_bytes, self.allocated_bytes)
        self._call_driver("cuMemsetD8", address, 0, array.nbytes)
        return array

    def _free_memory(self, address: int, n_bytes: int, process_id: int) -> None:
        self.allocated_bytes -= n_bytes
        if process_id == os.getpid():  # a forked child cannot use its parent's context
            self._call_driver("cuStreamSynchronize", 0)  # a queued kernel may still use it
            self._call_driver("cuMemFree", address)

    def write_array(self, destination: np.ndarray, values: np.ndarray) -> None:
        """Copy a small array to the start of `destination`."""
        values = np.ascontiguousarray(values, destination.dtype)
        if values.size:
            self._call_driver(
                "cuMemcpyHtoD", destination.ctypes.data, values.ctypes.data, values.nbytes
            )

    def upload_array(self, values: np.ndarray) -> np.ndarray:
        array = self.allocate_array(values.shape, values.dtype)
        self.write_array(array, values)
        return array

    def upload_struct[S: Struct](self, struct: S) -> S:
        """Return a copy of `struct` whose arrays are in device memory."""
        arrays = {
            name: getattr(struct, name) for name in struct._numba_type_.fields if name in struct
        }
        return struct.replace(**{name: self.upload_array(array) for name, array in arrays.items()})

    def download_array(self, source: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Wait for the queued work, and copy `source` to a contiguous host array."""
        out = np.empty(source.shape, source.dtype) if out is None else out
        if source.nbytes:
            self._call_driver("cuMemcpyDtoH", out.ctypes.data, source.ctypes.data, source.nbytes)
        return out

    @contextlib.contextmanager
    def stage_upload(self, destination: np.ndarray) -> Iterator[np.ndarray]:
        """Yield a page-locked array to fill, then queue its copy to `destination`.

        The two buffers alternate, so the host fills one while the other is in transfer.
        """
        with self.lock:
            index = self._staging_index = 1 - self._staging_index
            self._call_driver("cuEventSynchronize", self._events[index])
            staged = self._staging[index, : destination.nbytes]
            yield staged.view(destination.dtype).reshape(destination.shape)
            source = staged.ctypes.data
            self._call_driver(
                "cuMemcpyHtoDAsync", destination.ctypes.data, source, staged.nbytes, 0
            )
            self._call_driver("cuEventRecord", self._events[index], 0)

    def check_address(self, address: int) -> None:
        """Wait for whoever writes another library's array, and check that it is on this GPU."""
        self._call_driver("cuCtxSynchronize")
        attribute = self._driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        if ordinal := int(self._call_driver("cuPointerGetAttribute", attribute, address)):
            raise ValueError(
                f'The array is on GPU {ordinal}, but device="cuda" uses GPU 0. Select the GPU with '
                "the environment variable CUDA_VISIBLE_DEVICES."
            )

    def launch_kernel(
        self,
        kernel: Kernel,
        argument: Struct,
        shared_bytes: int = 0,
        constants: Mapping[str, int] | None = None,
    ) -> None:
        """Queue `kernel` with one block on each multiprocessor, which `sync_grid` requires.

        The fields in `constants`, named as "Struct.field", are compiled in.
        """
        key = kernel, tuple((constants or {}).items())
        if key not in self._functions:
            self._functions[key] = self._load_function(compile_ptx(*key, self.block_size))
        words = pack_argument(argument)
        pointers = np.array([words.ctypes.data])
        shape = self.block_count, 1, 1, self.block_size, 1, 1
        self._call_driver(
            "cuLaunchCooperativeKernel",
            self._functions[key],
            *shape,
            shared_bytes,
            0,
            pointers.ctypes.data,
        )

    def _load_function(self, ptx: str) -> object:
        module = self._call_driver("cuModuleLoadData", ptx.encode() + b"\0")
        function = self._call_driver("cuModuleGetFunction", module, ENTRY_NAME.encode())
        limit = self._driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._call_driver("cuFuncSetAttribute", function, limit, self.max_shared_bytes)
        return function


_devices: dict[int, Device] = {}  # by process ID


def get_device() -> Device:
    if os.getpid() not in _devices:
        _devices.setdefault(os.getpid(), Device())
    return _devices[os.getpid()]


@contextlib.contextmanager
def free_on_exit() -> Iterator[None]:
    """Free what this thread allocates within the context, even if a traceback refers to it."""
    finalizers: list[Callable[[], object]] = []
    token = _scope_finalizers.set(finalizers)
    try:
        yield
    finally:
        _scope_finalizers.reset(token)
        for finalizer in finalizers:
            finalizer()
