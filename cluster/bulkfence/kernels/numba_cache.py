"""Gives Numba a kernel's machine code from our cache. This uses Numba's private classes.

The cache only saves time: an entry that is damaged, or cannot be read or written, is compiled again.
Run as a module, this compiles the kernel that its standard input names, and writes the entry to its standard output.
"""

import fcntl
import hashlib
import importlib
import os
import pickle
import resource
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock

from bulkfence import liveness
from bulkfence.kernels.cache import cache_folder

compiles_apart = False
"""Whether to compile in another process, so that the compiler's memory does not count against this one's limit."""

_VERSIONS = (numba.__version__, llvmlite.__version__, sys.implementation.cache_tag)
_DIGEST_BYTES = hashlib.sha256().digest_size
_LONGEST_TURN_SECONDS = 90
"""A process that holds a kernel's lock for longer may have been paused."""


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """Takes over a kernel's cache, and the step in which Numba loads or compiles it for a signature."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher, self._load_or_compile = dispatcher, dispatcher.compile
        self._folder = cache_folder(Path(dispatcher.py_func.__code__.co_filename))
        self._code: bytes | None = None
        """What has been found for the step that is under way."""
        dispatcher._cache, dispatcher.compile = self, self._step

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Unlike Numba's own cache, this does not make the compiler ready, which takes longer than the rest."""
        code, self._code = self._code, None
        return CompileResult._rebuild(target_context, *pickle.loads(code)) if code else None

    def save_overload(self, sig: Any, data: Any) -> None:
        _write(self.path(sig), _entry(data))

    def path(self, signature: Any) -> Path:
        kernel = self._dispatcher
        key = repr((list(map(str, signature)), kernel.targetctx.codegen().magic_tuple(), _VERSIONS))
        name = f"{kernel.py_func.__module__.rpartition('.')[2]}.{kernel.__name__}"
        return self._folder / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.nbc"

    def _step(self, signature: Any) -> Any:
        with global_compiler_lock, ExitStack() as while_compiling:
            if tuple(signature) not in self._dispatcher.overloads:
                path = self.path(signature)
                self._code = _checked(_read(path))
                if self._code is None:
                    while_compiling.enter_context(liveness.excused())
                    while_compiling.enter_context(_turn(path.with_suffix(".lock")))
                    self._code = _checked(_read(path)) or self._compiled_apart(signature, path)
            return self._load_or_compile(signature)

    def _compiled_apart(self, signature: Any, path: Path) -> bytes | None:
        """None if that fails. Compiling here will then succeed, or say why it cannot."""
        if not compiles_apart:
            return None
        order = serialize.dumps((self._dispatcher.py_func.__module__, self._dispatcher.__name__, signature, path))
        with suppress(OSError):
            done = subprocess.run(
                [sys.executable, "-P", "-m", __name__], input=order, stdout=subprocess.PIPE, check=False
            )
            if code := _checked(done.stdout):
                _write(path, done.stdout)
            return code
        return None


def _entry(result: Any) -> bytes:
    assert not result.library.has_dynamic_globals, "the code holds addresses of this process"
    code: bytes = serialize.dumps(result._reduce())
    return hashlib.sha256(code).digest() + code


def _checked(entry: bytes) -> bytes | None:
    code = entry[_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == entry[:_DIGEST_BYTES] else None


def _read(path: Path) -> bytes:
    with suppress(OSError):
        return path.read_bytes()
    return b""


def _write(path: Path, entry: bytes) -> None:
    draft = path.with_suffix(f".{secrets.token_hex(8)}")
    try:
        draft.write_bytes(entry)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def _turn(lock: Path) -> Iterator[None]:
    """So that one process compiles a kernel, and the others read its work. Without the lock, each does so for itself."""
    with ExitStack() as held:
        with suppress(OSError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            file, deadline = held.enter_context(open(lock, "a")), time.monotonic() + _LONGEST_TURN_SECONDS
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.02)
        yield


def _compile_to_order() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (hard, hard))
    module, name, signature, path = pickle.load(sys.stdin.buffer)
    dispatcher = getattr(importlib.import_module(module), name)
    if dispatcher._cache.path(signature) == path:  # or the install has changed since the caller began
        with suppress(BrokenPipeError):
            sys.stdout.buffer.write(_entry(dispatcher._compiler.compile(signature, None)))
            sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    _compile_to_order()
