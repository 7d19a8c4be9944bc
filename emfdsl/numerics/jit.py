"""Compiling kernels with numba: on first use, once per install, for the types in their annotations."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from emfdsl.numerics.threads import fork_safe_lock, stop_if_abandoned

Array = NDArray[Any]

# Each is C-contiguous. A kernel writes only to the `Out` kinds, so the others may be read-only.
Floats = Annotated[Array, "float64", 1, "readonly"]
FloatsOut = Annotated[Array, "float64", 1, "mutable"]
Matrix = Annotated[Array, "float64", 2, "readonly"]
MatrixOut = Annotated[Array, "float64", 2, "mutable"]
CubeOut = Annotated[Array, "float64", 3, "mutable"]
Ints = Annotated[Array, "int32", 1, "readonly"]
IntsOut = Annotated[Array, "int32", 1, "mutable"]
IntMatrix = Annotated[Array, "int32", 2, "readonly"]
IntMatrixOut = Annotated[Array, "int32", 2, "mutable"]
Rows = Annotated[Array, "int64", 1, "readonly"]
RowsOut = Annotated[Array, "int64", 1, "mutable"]
FlagsOut = Annotated[Array, "boolean", 1, "mutable"]
FloatColumns = tuple[Floats, ...]  # as many as `kernel_for` is told
FEW_COLUMNS = 12
FewColumns = Annotated[FloatColumns, FEW_COLUMNS]  # from `padded`, so that one kernel serves any number up to that

UNWEIGHTED: Floats = np.empty(0)  # an empty array, which kernels take for weights or multipliers that are all one
at = np.uint64  # an unsigned index spares numba's test for negative ones, which would stop vectorising

_P = ParamSpec("_P")
_R = TypeVar("_R")
_F = TypeVar("_F", bound=Callable[..., Any])
_compiling = fork_safe_lock()
_unregistered: list[Callable[..., Any]] = []


def inlined(function: _F) -> _F:
    """Let the kernels of the same file call `function`, which stays plain Python to any other caller."""
    _unregistered.append(function)
    return function


def on_stack(size: int) -> FloatsOut:
    """Room for a few numbers. Asked for at the top of a kernel, with a constant size, they stay in registers."""
    return np.empty(size)


def padded(columns: Sequence[Floats] | Array) -> FewColumns:
    return (*map(np.ascontiguousarray, columns), *[UNWEIGHTED] * (FEW_COLUMNS - len(columns)))


def kernel_for(variant: str, columns: int) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """For a closure that is compiled in several variants. Stored kernels are told apart by their names."""

    def named(function: Callable[_P, _R]) -> Callable[_P, _R]:
        function.__qualname__ = f"{function.__name__}{variant}_{columns}"
        return kernel(function, columns)

    return named


def kernel(function: Callable[_P, _R], columns: int = 0) -> Callable[_P, _R]:
    """Compile `function` when it is first called. It runs without the GIL, and may reorder sums."""
    compiled: Callable[_P, _R] | None = None

    @functools.wraps(function)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        nonlocal compiled
        if compiled is None:
            with _compiling:
                compiled = compiled or _compile(function, columns)
        stop_if_abandoned()
        return compiled(*args, **kwargs)

    return run


def _compile(function: Callable[_P, _R], columns: int) -> Callable[_P, _R]:
    import numba  # here, because it is slow to import and parsing does not need it
    from numba.core import event

    def numba_type(annotation: Any) -> Any:
        if annotation in (int, float):
            return numba.int64 if annotation is int else numba.float64
        if annotation in (FloatColumns, FewColumns):
            return numba.types.UniTuple(numba_type(Floats), columns or FEW_COLUMNS)
        dtype, dimensions, access = annotation.__metadata__
        return numba.types.Array(getattr(numba, dtype), dimensions, "C", readonly=access == "readonly")

    class Announcer(event.Listener):
        def on_start(self, event: object) -> None:
            _announce()

        def on_end(self, event: object) -> None:
            pass

    signature = tuple(numba_type(kind) for name, kind in function.__annotations__.items() if name != "return")
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
    options["no_cfunc_wrapper"] = True  # which only a kernel that is passed as a value would need
    _register_on_stack()
    while _unregistered:
        _register(_unregistered.pop(), options)
    if columns:  # it allocates nothing, and counting references to each view of a state would take most of its time
        options |= {"_nrt": False, "fastmath": {"contract"}}  # a state's sums must be taken as they are written
    with event.install_listener("numba:compile", Announcer()):
        try:
            return numba.njit(signature, cache=True, **options)(function)
        except (RuntimeError, OSError):  # no folder is writable, or the disk is full, so the kernel cannot be kept
            return numba.njit(signature, **options)(function)


def _register(function: Callable[..., Any], options: Any) -> None:
    """It is compiled anew for each constant that it is given, so that loops of a constant length are unrolled."""
    from numba.extending import overload

    options = options | {"forceinline": True, "_nrt": False}
    overload(function, options, strict=False, prefer_literal=True)(lambda *arguments: function)


@functools.cache
def _register_on_stack() -> None:
    from numba import types
    from numba.extending import lower_builtin, type_callable

    vector = types.Array(types.float64, 1, "C")

    def lowered(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (size,), width = arguments, context.get_constant(types.intp, 8)
        array = context.make_array(vector)(context, builder)
        data = builder.alloca(context.get_data_type(vector.dtype), size)
        context.populate_array(array, data=data, shape=[size], strides=[width], itemsize=width, meminfo=None)
        return array._getvalue()

    type_callable(on_stack)(lambda context: lambda size: vector)
    lower_builtin(on_stack, types.Integer)(lowered)


@functools.cache
def _announce() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("emfdsl: compiling kernels; this takes a few seconds, once per install.", file=sys.stderr)
