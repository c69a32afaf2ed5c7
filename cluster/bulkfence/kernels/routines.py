"""Functions that only kernels call, compiled as parts of those kernels.

As ordinary Numba functions, each would be optimised and made into machine code with all that it calls, and again for
each constant that it is given. That takes three times as long. This uses Numba's private classes.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.types.misc import unliteral
from numba.extending import intrinsic


class _Part(JITCodeLibrary):  # type: ignore[misc]
    """Code that is only ever linked into a kernel, which optimises it."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def as_routine(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    @functools.cache
    def compiled(*argument_types: Any) -> Any:
        flags, target = compiler.Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, {**options, "nopython": True, "no_cpython_wrapper": True})
        flags.no_compile = True
        part = _Part(target.codegen(), function.__name__)
        return compiler.compile_extra(
            cpu_target.typing_context, target, function, argument_types, None, flags, {}, part
        )

    def typed(_: Any, *argument_types: Any) -> Any:
        result = compiled(*map(unliteral, argument_types))

        def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            context.add_linking_libs([result.library])
            return context.call_internal(builder, result.fndesc, signature, arguments)

        return result.signature, call

    # Numba reads the parameters from the signature, whose first is its own.
    own = inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY)
    typed.__signature__ = inspect.Signature([own, *inspect.signature(function).parameters.values()])  # type: ignore[attr-defined]
    typed.__name__ = function.__name__
    return intrinsic(typed)
