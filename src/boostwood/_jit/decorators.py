"""The three decorators that compile a function, and their disk cache."""

import ast
import contextlib
import functools
import gc
import hashlib
import pickle
import re
import sys
from collections.abc import Callable, Hashable
from importlib.util import resolve_name
from pathlib import Path
from typing import cast

from numba import config, typeof, types
from numba.core.base import BaseContext
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile, NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import CPUDispatcher
from numba.core.typing import Signature

from boostwood._jit.checksums import add_checksum, read_verified
from boostwood._jit.pipeline import HelperCompiler, KernelCompiler

_SOURCE_ROOT = Path(__file__).parents[__name__.count(".")]
# Parsing whole modules would add 0.1 s to every process, so only these statements are parsed.
_IMPORT = re.compile(rb"^ *((?:from [.\w]+ )?import (?:\([^)]*\)|[\w., *]+(?= *#|\r?$)))", re.M)

# Kernels never allocate, so they need no reference counts: that halves their compile time.
_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    dispatcher = _Kernel(function, targetoptions=dict(_OPTIONS), pipeline_class=KernelCompiler)
    dispatcher._cache = _LazyCache(function)
    return cast(Function, dispatcher)


def helper[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return _create_helper(
        function, forceinline=False
    )  # or it would inherit that from an inline caller


def inline[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a helper into each of its callers, where constant arguments simplify it."""
    return _create_helper(function, forceinline=True)


def compile_for_types[Function: Callable[..., object]](
    function: Function, *examples: object
) -> Function:
    """Compile a kernel for the types of `examples`. Calling the result skips type dispatch."""
    return cast(Function, cast(CPUDispatcher, function).compile(tuple(map(typeof, examples))))


def _create_helper[Function: Callable[..., object]](
    function: Function, **options: bool
) -> Function:
    options = _OPTIONS | options | {"no_cpython_wrapper": True}  # type: ignore[assignment]
    return cast(Function, _Helper(function, targetoptions=options, pipeline_class=HelperCompiler))


class _Kernel(CPUDispatcher):
    def _compilation_chain_init_hook(self) -> None:
        """Skip Numba's search for third-party extensions, which kernels do not use."""

    def compile(self, signature: Signature) -> object:
        """Compile without garbage collection, which would take a fifth of the time."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile(signature)
        finally:
            if was_enabled:
                gc.enable()


class _Helper(CPUDispatcher):
    """Widens every integer argument to int64. Numba would compile for each width and literal."""

    def get_call_template(self, args: tuple[types.Type, ...], kws: dict[str, types.Type]) -> object:
        widened = (types.int64 if isinstance(a, types.Integer) else a for a in args)
        return super().get_call_template(tuple(map(types.unliteral, widened)), kws)


@functools.cache
def _find_source(module: str) -> Path:
    path = _SOURCE_ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@functools.cache
def _read_module(module: str) -> tuple[bytes, list[str]]:
    """Return the source of `module`, and the boostwood modules that it imports anywhere."""
    path, imported = _find_source(module), set()
    source, package = path.read_bytes(), ".".join(path.relative_to(_SOURCE_ROOT).parent.parts)
    statements = (text for text in _IMPORT.findall(source) if b"boostwood" in text or b" ." in text)
    for node in ast.parse(b"\n".join(statements)).body:
        if isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            is_package = _find_source(parent).stem == "__init__"
            for name in (f"{parent}.{alias.name}" for alias in node.names):
                imported.add(name if is_package and _find_source(name).exists() else parent)
        elif isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
    return source, sorted(name for name in imported if name.split(".")[0] == "boostwood")


@functools.cache
def hash_sources(module: str) -> str:
    """Return a digest of `module` and of every boostwood module that it imports transitively."""
    modules, digest = [module], hashlib.sha256(repr(config.BOUNDSCHECK).encode())
    for name in modules:
        source, imported = _read_module(name)
        modules += [other for other in imported if other not in modules]
        digest.update(source)
    return digest.hexdigest()[:16]


class _HashedCacheImpl(CompileResultCacheImpl):
    """Puts `hash_sources` in file names, since Numba only detects edits to the kernel's file."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.module = function.__module__
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}.{hash_sources(self.module)}"


class _VerifiedCacheFile(IndexDataCacheFile):
    """A kernel's index (.nbi) and data files (.nbc). One that fails its checksum is a cache miss,
    and the next `save` replaces it."""

    def save(self, key: Hashable, data: object) -> None:
        # A new index reuses file names, and is written before the data. After an interrupted or
        # concurrent `save`, it may name the intact file of another signature.
        super().save(key, (key, data))

    def load(self, key: Hashable) -> object:
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == key else None

    def _load_index(self) -> object:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: object) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> object:
        content = read_verified(self._data_path(name), self._version)
        return None if content is None else pickle.loads(content)

    def _save_data(self, name: str, data: object) -> None:
        with self._open_for_write(self._data_path(name)) as file:
            file.write(add_checksum(self._dump(data), self._version))


class _VerifiedCache(FunctionCache):
    _impl_class = _HashedCacheImpl

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        # No source stamp is needed, since the file names hold a digest of the sources.
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, None)

    def load_overload(self, signature: Signature, context: BaseContext) -> object:
        """Load without Numba's `context.refresh()`, which is slow: it imports all code generators
        and compiles the memory runtime. A cached kernel needs neither."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
        return None  # On Windows, the guard ignores a permission error.


class _LazyCache(NullCache):
    """Finds its directory on first use, and caches nothing if none is writable."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function

    @functools.cached_property
    def files(self) -> FunctionCache:
        try:
            return _VerifiedCache(self.function)
        except (RuntimeError, OSError):
            return NullCache()

    def load_overload(self, signature: Signature, context: BaseContext) -> object:
        loaded = self.files.load_overload(signature, context)
        if loaded is None:
            announce_compilation(is_cached=isinstance(self.files, _VerifiedCache))
        return loaded

    def save_overload(self, signature: Signature, compiled: CompileResult) -> None:
        with contextlib.suppress(OSError):  # a full disk only means compiling again
            self.files.save_overload(signature, compiled)


def find_cache_path(function: Callable[..., object]) -> str | None:
    """Return the writable directory in which Numba would cache `function`, or None."""
    return _LazyCache(function).files.cache_path


@functools.cache
def announce_compilation(is_cached: bool) -> None:
    advice = (
        "later runs reuse the result"
        if is_cached
        else "set NUMBA_CACHE_DIR to a writable directory to keep the result"
    )
    print(f"boostwood: compiling for this machine, up to 20 s; {advice}.", file=sys.stderr)
