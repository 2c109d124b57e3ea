"""Files that are written whole or not at all, and stored arrays that say what they are."""

import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from edgewise.errors import InputError

type PathLike = str | os.PathLike[str]


def by_number(path: Path) -> list[int | str]:
    """A key that sorts 2.jpg before 10.jpg."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` only if the block finishes."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path} is a folder; give a file name")
    if target.exists() and not target.is_file():
        yield target  # A pipe or a device, such as /dev/stdout, must be written and never replaced.
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        # A failed write names no file, and the user knows nothing of the draft.
        if isinstance(error, BrokenPipeError) or (error.filename is not None and str(error.filename) != str(draft)):
            raise
        raise OSError(f"{path} was not written: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)


class _Label(msgspec.Struct):
    kind: str
    version: int
    details: msgspec.Raw
    checksum: int | None = None
    """safetensors checks only its header, and a flipped bit in a weight would pass unseen."""


def _checksum(arrays: Mapping[str, np.ndarray], details: msgspec.Raw) -> int:
    return reduce(lambda value, name: zlib.crc32(arrays[name].data, value), sorted(arrays), zlib.crc32(bytes(details)))


@dataclass(frozen=True)
class Format[Details]:
    """A kind of safetensors file: named arrays, and typed details in the metadata."""

    kind: str
    version: int
    details: type[Details]

    def save(self, path: PathLike, arrays: Mapping[str, np.ndarray], details: Details) -> None:
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        encoded = msgspec.Raw(msgspec.json.encode(details))
        label = msgspec.json.encode(_Label(self.kind, self.version, encoded, _checksum(contiguous, encoded)))
        with replacing(path) as draft:
            draft.write_bytes(safetensors.numpy.save(contiguous, {"edgewise": label.decode()}))

    def load(self, path: PathLike) -> tuple[dict[str, np.ndarray], Details]:
        if not Path(path).is_file():
            raise InputError(f"{path}: no such {self.kind} file")
        try:
            with safe_open(path, "numpy") as file:
                label = msgspec.json.decode((file.metadata() or {}).get("edgewise", "{}"), type=_Label)
                if label.kind != self.kind:
                    raise InputError(f"{path} holds a {label.kind!r}, not a {self.kind!r}")
                if label.version > self.version:
                    raise InputError(
                        f"{path} has format version {label.version}, and this release reads up to {self.version}; "
                        "upgrade edgewise"
                    )
                names = file.keys()
                arrays = {name: file.get_tensor(name) for name in names}
            if label.checksum not in (None, _checksum(arrays, label.details)):
                raise InputError(f"{path} is damaged: its contents do not match their checksum")
            return arrays, msgspec.json.decode(label.details, type=self.details)
        except (SafetensorError, msgspec.DecodeError) as error:
            raise InputError(f"{path} is damaged, or is no edgewise {self.kind} ({error})") from error
