"""Carries a SerDe's source from the caller to the engines, which outlive the job that started them.

The caller only reads the files. What is installed on every node is left to be imported there.
"""

import ast
import hashlib
import importlib
import os
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import cachetools

from bulkfence.errors import Refused
from bulkfence.formats.registry import is_serde
from bulkfence.sizes import MIB, format_size

MAX_CODE_BYTES = 32 * MIB

Code = dict[str, bytes]
"""Files by their path below the folder that they are imported from."""

_lock = threading.RLock()
_thread = threading.local()
_installed: dict[str, set[str]] = {}
scratch_folder: str | None = None
"""Where code is unpacked. An engine names one that goes with its node."""


def collect(format_: str | None) -> Code:
    """The SerDe's module or package, and those of its neighbours that it imports."""
    if not format_ or not is_serde(format_):
        return {}
    folders = [os.getcwd(), *(entry for entry in sys.path if entry and not entry.endswith("-packages"))]
    top = format_.partition(":")[0].partition(".")[0]
    root = next((Path(folder) for folder in folders if _files_of(top, Path(folder))), None)
    code: Code = {}
    wanted, seen = [top], {"bulkfence", *(sys.stdlib_module_names - {top})}
    while root and wanted:
        name = wanted.pop()
        for path in _files_of(name, root) if name not in seen else ():
            if sum(map(len, code.values())) + path.stat().st_size > MAX_CODE_BYTES:
                raise Refused(f"The code of {format_} is over {format_size(MAX_CODE_BYTES)}: install it on every node.")
            code[str(path.relative_to(root))] = source = path.read_bytes()
            wanted += _imports(source) if path.suffix == ".py" else []
        seen.add(name)
    return code


def _files_of(name: str, root: Path) -> list[Path]:
    if (root / f"{name}.py").is_file() and not (root / name / "__init__.py").is_file():
        return [root / f"{name}.py"]
    files = (root / name).rglob("*" if (root / name / "__init__.py").is_file() else "*.py")
    parts = ((path, path.relative_to(root).parts) for path in files if path.is_file())
    return [path for path, names in parts if not any(part.startswith((".", "__pycache__")) for part in names)]


def _imports(source: bytes) -> list[str]:
    names = []
    # Python 3.11 cannot parse on two threads at once. Of a syntax error, the engine's import will say what is wrong.
    with _lock, suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return [name.partition(".")[0] for name in names]


def use(code: Code) -> None:
    """Make this the code of the calling thread's request."""
    _thread.code = code


def load_class(format_: str) -> Any:
    """The class that module:Class names, in the code of the calling thread's request."""
    return _imported(format_, getattr(_thread, "code", {}))


def _version(format_: str, code: Code) -> tuple[str, str]:
    return format_, hashlib.sha256(repr(sorted(code.items())).encode()).hexdigest()


@cachetools.cached({}, key=_version, condition=threading.Condition())  # the condition has one thread import it for all
def _imported(format_: str, code: Code) -> Any:
    module, _, name = format_.partition(":")
    with _lock:  # or another request's install could take the module away while it is being imported
        _install(code)
        return getattr(importlib.import_module(module), name)


def _install(code: Code) -> None:
    """Makes the code importable. In place of an earlier request's modules, which may be older versions of the same."""
    tops = {path.partition("/")[0].removesuffix(".py") for path in code}
    stale = tops.union(*_installed.values())
    for name in [name for name in sys.modules if name.partition(".")[0] in stale]:
        del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if entry not in _installed]
    folder = tempfile.mkdtemp(prefix="serde-", dir=scratch_folder)
    for path, source in code.items():
        Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, path).write_bytes(source)
    _installed[folder] = tops
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
