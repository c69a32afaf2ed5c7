"""How kernels are compiled.

Kernels allocate nothing, so Numba's reference counting is off: it would cost two atomic operations
for each array in each call.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from bulkfence.kernels.numba_cache import KernelCache
from bulkfence.kernels.routines import as_routine

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """An entry point that Python calls."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    KernelCache(dispatcher)
    return cast(_Function, dispatcher)


def routine(function: _Function) -> _Function:
    """A function that only kernels call."""
    return cast(_Function, as_routine(function, _OPTIONS))


def inlined(function: _Function) -> _Function:
    """A routine of the hot path."""
    return cast(_Function, as_routine(function, {**_OPTIONS, "forceinline": True}))
