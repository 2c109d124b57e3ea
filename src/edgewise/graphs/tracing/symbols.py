"""Stand-ins for a module's arguments. They know their columns but not their rows, and hold no numbers.

`torch.fx` cannot serve: it knows no widths, so `range(x.size(1))` and BatchNorm's own checks stop it. These are real
tensor subclasses, so `isinstance` holds and PyTorch hands every call on one of them to `HANDLERS`, by name.
"""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

import numpy as np
import torch

from edgewise.arrays import Doubles
from edgewise.errors import InputError
from edgewise.graphs.program import Layout, Level, Value

HANDLERS: dict[str, Callable[..., Any]] = {}
_VIEWS = ("getitem", "reshape", "flatten", "squeeze", "unsqueeze", "chunk", "split")
_ATTRIBUTES = {"device": torch.device("cpu"), "layout": torch.strided, "is_cuda": False, "is_sparse": False}
_ATTRIBUTES |= {"requires_grad": False, "is_nested": False}


def handles(*names: str) -> Callable[[Any], Any]:
    def register(handler: Any) -> Any:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


class UnsupportedError(InputError):
    pass


def refuse(what: str) -> NoReturn:
    raise UnsupportedError(f"{what} is not supported")


def constant(tensor: Any) -> Doubles:
    if isinstance(tensor, Symbol | Count):
        refuse("a weight that depends on the input")
    if torch.nn.parameter.is_lazy(tensor):
        raise UnsupportedError("its weights are not initialised; run the model once or load its state")
    return tensor.detach().cpu().double().numpy() if isinstance(tensor, torch.Tensor) else np.asarray(tensor, float)


class Count:
    """The number of nodes, edges or graphs. It can be passed on, but nothing may depend on its value."""

    def __init__(self, level: Level) -> None:
        self.level = level

    def __eq__(self, other: object) -> bool:
        return (isinstance(other, Count) and other.level == self.level) or self._refuse()

    def _refuse(self, *_: object) -> NoReturn:
        refuse(f"computing with the number of {self.level.name.lower()}s")

    __bool__ = __index__ = __int__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __pow__ = _refuse


class Symbol(torch.Tensor):
    sizes: tuple[Count | int, ...]

    def __new__(cls, *_: Any, **__: Any) -> Self:
        return torch.Tensor._make_subclass(cls, torch.empty(0))

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<traced {type(self).__name__}>"

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name = function.__name__
        if name == "__get__":
            return arguments[0].attribute(function.__self__.__name__)
        if name in ("__bool__", "__int__", "__float__", "__index__", "item", "tolist"):
            refuse(f"a decision that depends on a tensor's numbers ({name.strip('_')})")
        bare = name.strip("_")
        in_place = (name.endswith("_") and not name.endswith("__")) or bare in (
            "iadd",
            "isub",
            "imul",
            "itruediv",
            "idiv",
        )
        handler = HANDLERS.get(bare[1:] if in_place and name.startswith("__") else bare) or refuse(f"{bare!r}")
        keywords = dict(keywords or {})
        in_place |= bool(keywords.pop("inplace", False))
        if "input" in keywords:
            arguments = (keywords.pop("input"), *arguments)
        try:
            result = handler(*arguments, **keywords)
        except TypeError, AttributeError:
            refuse(f"{bare!r} with these arguments")
        if bare in _VIEWS and not any(isinstance(key, Index) for key in arguments[1:]):
            _share_memory(arguments[0], result)
        if not in_place or result is arguments[0]:
            return result
        if not isinstance(arguments[0], Rows):
            refuse(f"{bare!r} in place on a constant")
        arguments[0].overwrite(result.value)
        return arguments[0]

    def attribute(self, name: str) -> Any:
        if name == "dtype":
            return torch.float32 if isinstance(self, Rows | Stack) else torch.int64
        known = _ATTRIBUTES | {"shape": self.sizes, "ndim": len(self.sizes), "data": self}
        return known[name] if name in known else refuse(f"a tensor's {name!r}")

    # PyTorch would read these methods' arguments as numbers before it asks `__torch_function__`.
    def view(self, *shape: Any) -> Any:
        return _share_memory(self, HANDLERS["reshape"](self, shape[0] if isinstance(shape[0], tuple | list) else shape))

    def new_ones(self, *_: Any, **__: Any) -> Symbol:
        """The mask that `dropout_edge` returns. Nothing can be done with it."""
        return Symbol()

    reshape = view  # type: ignore[assignment]

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(self, Edges | Stack) or not isinstance(count := self.sizes[0], int):
            refuse("a loop over a tensor's rows")
        return (self[index] for index in range(count))


class Rows(Symbol):
    def __init__(self, value: Value, form: Layout = "matrix") -> None:
        self.form, self.views = form, [self]
        self._value: Value | None = value
        rows = Count(value.level)
        forms: dict[str, tuple[Count | int, ...]] = {"column": (rows,), "row": (value.width,)}
        self.sizes = forms.get("column" if form == "squeezed" and value.width == 1 else form, (rows, value.width))

    @property
    def value(self) -> Value:
        return self._value or refuse("reading a tensor after a change in place to a slice or a view of it")

    def overwrite(self, value: Value) -> None:
        for view in self.views:
            view._value = value if view is self else None

    def like(self, value: Value) -> Rows:
        return Rows(value, self.form)

    @property
    def is_column(self) -> bool:
        return not isinstance(self.sizes[-1], int)

    def across(self, dim: Any) -> bool:
        """Whether an axis runs across the columns, and not down the rows."""
        if isinstance(dim, tuple | list) and len(dim) == 1:
            dim = dim[0]
        if not isinstance(dim, int) or not -len(self.sizes) <= dim < len(self.sizes):
            refuse(f"axis {dim} of a tensor with {len(self.sizes)} axes")
        return isinstance(self.sizes[dim], int)


class Stack(Symbol):
    """Matrices along a third axis, until it is reduced or flattened."""

    def __init__(self, pieces: list[Value], axis: int) -> None:
        self.pieces, self.axis = pieces, axis
        sizes = Rows(pieces[0]).sizes
        self.sizes = (*sizes[:axis], len(pieces), *sizes[axis:])


class Edges(Symbol):
    def __init__(self, backwards: bool = False) -> None:
        self.backwards, self.sizes = backwards, (2, Count(Level.EDGE))


class Index(Symbol):
    """One end of each edge, or the batch vector. `kind` is that of the gather that it makes."""

    def __init__(self, kind: str) -> None:
        self.kind, self.sizes = kind, (Count(Level.NODE if kind == "graph" else Level.EDGE),)


def _share_memory(source: Any, result: Any) -> Any:
    for view in result if isinstance(result, tuple) else [result]:
        if isinstance(source, Rows) and isinstance(view, Rows):
            view.views = source.views
            view.views.append(view)
    return result


def matrix(tensor: Any) -> Value:
    """The value of a tensor whose last axis is its columns."""
    if not isinstance(tensor, Rows) or tensor.is_column:
        kind = "a vector" if isinstance(tensor, Rows) else "a constant" if type(tensor) is torch.Tensor else None
        refuse(f"{kind or type(tensor).__name__} in the place of a matrix of features")
    return tensor.value
