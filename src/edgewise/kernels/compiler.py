"""How functions are compiled: on first use, cached on disk, and without the GIL.

A `bare` function makes and returns no arrays. That spares it the atomic reference counts of every slice and call.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba.extending import register_jitable

from edgewise.kernels.caching import keep_on_disk

# NaN and infinity keep their meaning: input checks and the divergence check rely on them.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "arcp", "nsz"}}


def _kernel[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS, **options)(function)
    keep_on_disk(compiled)
    return cast(Function, compiled)


def _part[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    return cast(Function, register_jitable(**_OPTIONS, **options)(function))


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls."""
    return _kernel(function)


def bare_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    return _kernel(function, _nrt=False)


def team_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `kernel` whose `prange` loops run on Numba's threads."""
    return _kernel(function, parallel=True)


def part[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function into the kernels that call it. Without a wrapper of its own, the first run is shorter."""
    return _part(function)


def bare[Function: Callable[..., Any]](function: Function) -> Function:
    return _part(function, _nrt=False)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `part` that is called per row, and is too small to be worth a call."""
    return _part(function, forceinline=True)


def bare_inline[Function: Callable[..., Any]](function: Function) -> Function:
    return _part(function, forceinline=True, _nrt=False)
