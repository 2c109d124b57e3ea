"""Detections kept on disk in small files, so that an interrupted or repeated run does not detect again."""

import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from edgewise.errors import InputError
from edgewise.jobs import cache_path, versions
from edgewise.spans import stage
from edgewise.storage import Format
from edgewise.tracking.video.decoding import Shot
from edgewise.tracking.video.detectors import Detector, load_detector
from edgewise.tracking.video.layouts import LEAST_SCORE, Found

SAVE_SECONDS = 5.0
_FORMAT = Format("detection cache", 1, dict[int, str])


class CachedDetector:
    """Serves one video from its first frame on. The detector is loaded only if some frame needs it."""

    def __init__(self, video: Path, name: str, *, reuse: bool = True) -> None:
        local = Path(name)
        identity = (
            versions([local, local / "onnx", local.with_name("preprocessor_config.json")]) if local.exists() else name
        )
        self._name, self._folder = name, cache_path("detections", versions([video]), identity, LEAST_SCORE)
        self._reuse = reuse
        self._detector: Detector | None = None
        self.names: dict[int, str] = {}

    def _stored(self) -> Iterator[Found]:
        start = 0
        with suppress(InputError):  # The first part that is missing or damaged is where detection goes on.
            while self._reuse:
                arrays, self.names = _FORMAT.load(self._folder / f"{start}.safetensors")
                yield from map(
                    Found, *(np.split(arrays[name], arrays["stops"][:-1]) for name in Found._fields), strict=True
                )
                start += len(arrays["stops"])

    def _save(self, start: int, fresh: list[Found]) -> None:
        if fresh:
            arrays = dict(zip(Found._fields, map(np.concatenate, zip(*fresh, strict=True)), strict=True))
            arrays["stops"] = np.cumsum([len(found.boxes) for found in fresh])
            with suppress(OSError):  # A full or read-only cache must not stop the tracking.
                _FORMAT.save(self._folder / f"{start}.safetensors", arrays, self.names)

    def detect(self, shots: Iterator[Shot]) -> Generator[tuple[Shot, Found]]:
        stored, fresh, start, saved = self._stored(), list[Found](), 0, time.monotonic()
        try:
            for shot in shots:
                if (found := next(stored, None)) is None:
                    self._detector = self._detector or load_detector(self._name)
                    self.names, start = self._detector.names, start if fresh else shot.number
                    with stage("detect", frame=shot.number):
                        fresh.append(found := self._detector(shot.picture))
                    if time.monotonic() > saved + SAVE_SECONDS:
                        self._save(start, fresh)
                        fresh, saved = [], time.monotonic()
                yield shot, found
        finally:
            self._save(start, fresh)
