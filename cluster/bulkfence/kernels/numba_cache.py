"""Has Numba keep a kernel in our cache. This uses Numba's private classes, so each minor release is checked first."""

import fcntl
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock

from bulkfence import liveness
from bulkfence.kernels.cache import cache_folder


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], source: str) -> None:
        self._py_file, self._line = source, function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Callable[..., Any], source: str) -> Self:
        return cls(function, source)

    def get_cache_path(self) -> str:
        return str(cache_folder(Path(self._py_file)))

    def get_source_stamp(self) -> str:
        return ""  # the folder's name says it

    def get_disambiguator(self) -> str:
        return str(self._line)


class _Files(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Files


def keep_compiled(dispatcher: Any) -> None:
    """One process of a machine compiles the kernel, and the others wait and read its work."""
    dispatcher._cache = cache = _Cache(dispatcher.py_func)
    load_or_compile, folder = dispatcher.compile, Path(cache.cache_path)

    def compile_in_turn(signature: Any) -> Any:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):  # as in an image, which has all kernels
            return load_or_compile(signature)
        with liveness.excused(), global_compiler_lock, open(folder / f"{dispatcher.__name__}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return load_or_compile(signature)

    dispatcher.compile = compile_in_turn
