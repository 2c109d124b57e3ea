"""A camera or a stream, read in a thread of its own that keeps only the newest picture and reconnects."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from urllib.parse import urlsplit

import av
import cv2
import numpy as np

from edgewise.arrays import Picture
from edgewise.tracking.video.decoding import Shot, upright

TIMEOUT_SECONDS = 5.0
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 8.0
FIRST_ATTEMPTS = 4
"""A source that has never answered is more likely mistyped than down."""
USUAL_FPS = 30.0
_OPTIONS = {"rtsp_transport": "tcp", "analyzeduration": "500000"}


def public_name(address: str) -> str:
    """Name a source without its password, path or query, any of which may be a secret."""
    if address.isdecimal():
        return f"camera-{address}"
    return re.sub(r"[^\w.]+", "-", urlsplit(address).netloc.rpartition("@")[2]).strip("-.") or "stream"


class _Arrival(NamedTuple):
    stamp: float | None
    convert: Callable[[], Picture]
    """A picture that is dropped is never converted."""


class Stream:
    def __init__(self, address: str, name: str, arrived: threading.Event, say: Callable[[str], None]) -> None:
        self.name, self.fps, self.received = name, USUAL_FPS, 0
        self.failure: str | None = None
        self._address, self._arrived, self._say = address, arrived, say
        self._newest: tuple[int, float, Callable[[], Picture]] | None = None
        self._changed, self._stopped, self._recorded = threading.Condition(), threading.Event(), False
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    @property
    def finished(self) -> bool:
        return not self._thread.is_alive() and self._newest is None

    def take(self) -> Shot | None:
        with self._changed:
            newest, self._newest = self._newest, None
            self._changed.notify()
        return None if newest is None else Shot(*newest[:2], newest[2]())

    def stop(self) -> None:
        self._stopped.set()
        self.take()
        self._thread.join(TIMEOUT_SECONDS)

    def _from_camera(self) -> Iterator[_Arrival]:
        camera = cv2.VideoCapture(int(self._address))
        try:
            if not camera.isOpened():
                raise ConnectionError(0, "no such camera, or it is in use")
            self.fps = camera.get(cv2.CAP_PROP_FPS) if camera.get(cv2.CAP_PROP_FPS) > 0 else USUAL_FPS
            while (picture := camera.read()[1]) is not None:
                yield _Arrival(None, partial(np.ascontiguousarray, picture[..., ::-1]))
        finally:
            camera.release()

    def _from_url(self) -> Iterator[_Arrival]:
        with av.open(self._address, options=_OPTIONS, timeout=TIMEOUT_SECONDS) as container:
            if not container.streams.video:
                raise ConnectionError(0, "it carries no video")
            stream = container.streams.video[0]
            self.fps = float(stream.average_rate or stream.guessed_rate or USUAL_FPS)
            self._recorded = bool(container.duration)
            # Motion JPEG carries no times; FFmpeg makes some up.
            stamped = "jpeg" not in container.format.name
            for frame in container.decode(stream):
                yield _Arrival(frame.time if stamped else None, partial(upright, frame))

    def _read(self) -> None:
        began, seconds, failures = time.monotonic(), -np.inf, 0
        while not self._stopped.is_set():
            origin, cause = None, "the stream ended"
            try:
                for stamp, convert in self._from_camera() if self._address.isdecimal() else self._from_url():
                    now, failures = time.monotonic() - began, 0
                    stamp = now if stamp is None else stamp
                    # The source's clock is tied to ours at each connection, and again if it runs backwards.
                    if origin is None or stamp - origin <= seconds:
                        origin = stamp - max(now, seconds + 0.1 / self.fps)
                    seconds = stamp - origin
                    with self._changed:
                        # A recording behind a URL can wait, so it loses no frames.
                        self._changed.wait_for(lambda: not (self._recorded and self._newest) or self._stopped.is_set())
                        self._newest, self.received = (self.received, seconds, convert), self.received + 1
                    self._arrived.set()
                    if self._stopped.is_set():
                        return
                if self._recorded:
                    return
            except (av.FFmpegError, OSError) as error:
                cause = error.strerror or type(error).__name__  # The whole message would quote the address.
            failures += 1
            if self._recorded or (not self.received and failures >= FIRST_ATTEMPTS):
                self.failure = f"{self.name} cannot be read at frame {self.received + 1}: {cause}"
                return
            self._say(f"{self.name}: {cause}; connecting again")
            self._stopped.wait(min(FIRST_PAUSE_SECONDS * 2 ** min(failures - 1, 10), LONGEST_PAUSE_SECONDS))
