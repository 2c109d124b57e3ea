"""Turn a table of settings into a typed structure, with errors that name the key, its rule and what was found."""

import difflib
import reprlib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec
import numpy as np
from msgspec import Meta

from edgewise.errors import InputError

MOST_MS = 1e12
Milliseconds = Annotated[float, Meta(ge=0, le=MOST_MS, description="a number of milliseconds, 0 or more")]
Count = Annotated[int, Meta(ge=1, le=2**31 - 1, description="a whole number from 1 to 2,147,483,647")]
Places = Annotated[int, Meta(ge=0, le=2**31 - 1, description="a whole number of frames, 0 or more")]
Amount = Annotated[float, Meta(ge=0, le=1e15, description="a number, 0 or more")]
Factor = Annotated[float, Meta(ge=1e-6, le=1e9, description="a positive number")]
Share = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
Name = Annotated[str, Meta(min_length=1, description="a name in quotes")]


def unknown(kind: str, name: object, known: Iterable[str], where: str = "") -> InputError:
    known = list(known)
    close = difflib.get_close_matches(str(name).lower(), known, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known[:30])}"
    return InputError(f"{f'{where}: ' if where else ''}unknown {kind} {name!r}; {hint}")


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Path):
        return str(value)
    raise TypeError(type(value))


def checked(value: object, kind: Any, where: str) -> Any:
    """`kind` is annotated with its rule in words, and may be optional. "6" and 6.0 stand for 6."""
    try:
        return msgspec.convert(msgspec.to_builtins(value, enc_hook=_plain), kind, strict=False)
    except msgspec.ValidationError, TypeError:
        rule = (kind if hasattr(kind, "__metadata__") else get_args(kind)[0]).__metadata__[-1].description
        raise InputError(f"{where} must be {rule}, but is {reprlib.repr(value)}") from None


def names(value: object, where: str) -> tuple[str, ...]:
    """One name may stand for a list of it."""
    rule = Annotated[list[Name], Meta(description='a list of stages, as ["decode"]')]
    return tuple(dict.fromkeys(checked([value] if isinstance(value, str) else value, rule, where)))


@cache
def _fields(kind: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(kind)}


def table(value: object, where: str) -> dict[str, Any]:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if not isinstance(value, Mapping):
        raise InputError(f"{where} must be a table of keys and values, but is {reprlib.repr(value)}")
    return dict(value)


def structure[Settings: msgspec.Struct](value: object, kind: type[Settings], where: str, **ready: object) -> Settings:
    """Check each key of a table against the fields of `kind`. Those in `ready` have been checked already."""
    given, fields = table(value, where), _fields(kind)
    for key in given:
        if key not in fields:
            raise unknown("key", key, fields, where)
        if key not in ready:
            ready[key] = checked(given[key], fields[key].type, f"{where}.{key}".lstrip("."))
    if missing := [name for name, field in fields.items() if field.required and name not in ready]:
        raise InputError(f"{where or 'it'} needs the key {missing[0]!r}")
    return kind(**ready)
