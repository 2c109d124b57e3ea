"""How long something takes: a constant, measured samples or a distribution. The engine draws all three from a table."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from edgewise.arrays import Doubles
from edgewise.errors import InputError
from edgewise.simulator.settings import MOST_MS, Milliseconds, Name, checked, structure

QUANTILES = 1 << 14
KEPT_SAMPLES = 100
_OTHER_UNIT = re.compile(r"(?<![^\W_])([nuµμ]?s|secs?|(micro|nano)?seconds|fps)\W*$", re.IGNORECASE)
_MISTYPED = re.compile(r"\W*([lIO]?\d|.?\d*[.,]\d)")


class Distribution(msgspec.Struct, frozen=True, omit_defaults=True):
    """`mean` and `sd` are those of the times themselves, whatever the shape."""

    mean: Milliseconds
    sd: Milliseconds | None = None
    distribution: Annotated[
        Literal["lognormal", "log-normal", "normal", "uniform", "exponential", "gamma"],
        Meta(description="one of lognormal, normal, uniform, exponential and gamma"),
    ] = "lognormal"


class _Column(msgspec.Struct):
    file: Name
    column: Name | None = None


type Time = float | Sequence[float] | Distribution


def file_of(value: object, where: str) -> _Column | None:
    """The file of samples that a time names, if it does."""
    if isinstance(value, str | os.PathLike):
        value = {"file": os.fspath(value)}
    return structure(value, _Column, where) if isinstance(value, Mapping) and "file" in value else None


def _read_samples(source: _Column, folder: Path, where: str) -> tuple[float, ...]:
    from edgewise.tables import plain_name, read_table

    if not (path := folder / source.file).is_file():
        raise InputError(
            f"{where}: there is no file of samples at {path}; a number goes without quotes or a unit, as 6.1"
        )
    wanted = plain_name(source.column or "ms")
    rows = read_table(path, verbatim=True, names=[wanted])
    # Above one column, a space in the heading separates nothing.
    header = [" ".join(rows.header)] if rows.header and rows.width == 1 else rows.header or []
    names = list(map(plain_name, header))
    if not len(rows):
        raise InputError(f"{where}: {path} holds no samples")
    if wanted not in names and (source.column or rows.width > 1):
        raise InputError(
            f"{where}: {path} has {rows.width} column(s) and none is named {wanted!r}; keep one time on each line, "
            'with a decimal point, or name a column as in ms = { file = "times.csv", column = "detect" }'
        )
    if header and wanted not in names and _MISTYPED.match(header[0]):
        raise InputError(
            f"{where}: {path} begins with {header[0]!r}, which is no number; correct it, or head the column 'ms'"
        )
    column = names.index(wanted) if wanted in names else 0
    if header and _OTHER_UNIT.search(header[column]):
        raise InputError(f"{where}: by its name, the column {header[column]!r} of {path} is not in milliseconds")
    samples = rows.numbers([column], "a time")[:, 0]
    rows.require((samples >= 0) & (samples <= MOST_MS), column, f"{where} must be milliseconds, 0 or more")
    return tuple(samples.tolist())


def _distribution(value: object, where: str) -> Distribution:
    found = structure(value, Distribution, where)
    if found.distribution == "exponential":
        if found.sd not in (None, found.mean):
            raise InputError(f"{where}: the sd of an exponential distribution equals its mean; leave it out")
    elif found.sd is None:
        raise InputError(f"{where} needs the key 'sd'; for a constant, give the number alone")
    elif found.sd > found.mean * {"uniform": 3**-0.5, "normal": 0.5}.get(found.distribution, 100):
        raise InputError(
            f"{where}: a {found.distribution} distribution with mean {found.mean:g} and sd {found.sd:g} would need "
            "negative times, or a tail too long to draw; lower the sd or give samples"
        )
    return found


def as_time(value: object, where: str, folder: Path) -> Time:
    """Check a time in any of its forms. A file of samples is read, from `folder` if its path is relative."""
    if source := file_of(value, where):
        return _read_samples(source, folder, where)
    if isinstance(value, Mapping | Distribution):
        return _distribution(value, where)
    if not isinstance(value, Sequence) and not np.ndim(value):  # type: ignore[arg-type]
        return checked(value, Milliseconds, where)
    samples: Any = value.tolist() if hasattr(value, "tolist") else value
    try:
        return msgspec.convert(samples, Annotated[tuple[Milliseconds, ...], Meta(min_length=1)])
    except msgspec.ValidationError:
        if not samples:
            raise InputError(f"{where} holds no samples") from None
        return tuple(checked(one, Milliseconds, f"sample {index} of {where}") for index, one in enumerate(samples, 1))


def mean_of(time: Time) -> float:
    return time.mean if isinstance(time, Distribution) else float(np.mean(time))


def stretched(time: Time, factor: float) -> Time:
    if isinstance(time, Distribution):
        return Distribution(time.mean * factor, time.sd and time.sd * factor, time.distribution)
    return tuple(sample * factor for sample in time) if isinstance(time, Sequence) else time * factor


def condensed(samples: Doubles) -> list[float]:
    """Return few enough samples to read: the mean of each percentile, so that rare slow frames keep their weight."""
    total = np.concatenate([[0], np.sort(samples).cumsum()])
    cuts = np.linspace(0, len(samples), min(len(samples), KEPT_SAMPLES) + 1)
    means = np.diff(np.interp(cuts, np.arange(len(total)), total)) / np.diff(cuts)
    return [float(f"{mean:.4g}") for mean in means.clip(0)]


@cache
def _levels() -> tuple[Doubles, Doubles]:
    """Evenly spaced probabilities, and the standard normal's value at each."""
    from scipy.special import ndtri

    levels = (np.arange(QUANTILES) + 0.5) / QUANTILES
    return levels, ndtri(levels)


def table_of(time: Time) -> Doubles:
    """Return equally likely values in rising order, so that one random number is a long time in every variant."""
    if not isinstance(time, Distribution):
        return np.sort(np.array(time, np.float64, ndmin=1))
    if not time.mean or (spread := 1 if time.sd is None else time.sd / time.mean) < 1e-9:
        return np.array([time.mean])
    levels, normal = _levels()
    match time.distribution:
        case "normal":
            shape = np.maximum(1 + spread * normal, 0)
        case "uniform":
            shape = 1 + spread * math.sqrt(3) * (2 * levels - 1)
        case "exponential":
            shape = -np.log1p(-levels)
        case "gamma":
            from scipy.special import gammaincinv

            shape = gammaincinv(spread**-2, levels)
        case _:
            shape = np.exp(math.sqrt(math.log1p(spread**2)) * normal)
    return shape * (time.mean / shape.mean())
