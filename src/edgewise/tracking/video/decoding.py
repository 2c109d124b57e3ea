"""Pictures from a video file or a folder, upright and with their real times."""

import re
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
import polars as pl

from edgewise.arrays import Picture
from edgewise.errors import InputError
from edgewise.storage import by_number
from edgewise.tracking.formats.named import frames_from_names
from edgewise.tracking.formats.sequences import PICTURE_SUFFIXES

MISSING_SECONDS, MISSING_FRAMES = 0.25, 3
"""A video that ends earlier than its header says, by more than both, was cut off."""


class BrokenVideoError(InputError):
    """The pictures before this point were fine."""


class Shot(NamedTuple):
    number: int
    seconds: float
    picture: Picture


def upright(frame: av.VideoFrame) -> Picture:
    picture = frame.to_ndarray(format="rgb24")
    return np.require(np.rot90(picture, round(frame.rotation / 90)), np.uint8, ["C", "W"])


def _start_seconds(stream: av.VideoStream) -> float:
    """Earlier than the first picture, if a recording begins between key frames."""
    return float((stream.start_time or 0) * (stream.time_base or 0))


def _stated_seconds(stream: av.VideoStream) -> float:
    """The length of the video stream by its header. The container's own may be that of a longer sound track."""
    assert stream.time_base is not None
    if stream.container.format.name == "avi":
        return float(stream.frames * stream.time_base)
    if clock := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3]) - _start_seconds(stream)
    return float((stream.duration or 0) * stream.time_base)


class Video:
    """`fps` takes the place of the file's own times. A folder of pictures has none, so it needs one."""

    def __init__(self, path: Path, fps: float | None = None) -> None:
        self.path, self._given_fps = path, fps
        self.length: int | None
        if path.is_dir():
            files = (file for file in path.iterdir() if file.suffix.lower() in PICTURE_SUFFIXES and file.name[0] != ".")
            self._files = sorted(files, key=by_number)
            self.length = len(self._files)
        else:
            with self._open() as container:
                stream = container.streams.video[0]
                fps, self.length = fps or float(stream.average_rate or stream.guessed_rate or 0), stream.frames or None
        if not fps:
            raise InputError(f"{path}: the frame rate is unknown; give --fps")
        self.fps = fps
        if (first := next(self.shots(), None)) is None:
            raise InputError(f"{path} holds no pictures")
        self.size = first.picture.shape[1], first.picture.shape[0]

    def picture_numbers(self) -> list[int | None]:
        """The number in the name of each of a folder's pictures."""
        return frames_from_names(pl.Series([file.name for file in self._files])).to_list()

    def _open(self) -> av.container.InputContainer:
        try:
            container = av.open(str(self.path.absolute()))
        except av.FFmpegError as error:
            raise InputError(f"{self.path} cannot be read as a video, from frame 1 on: {error.strerror}") from error
        if not container.streams.video:
            raise InputError(f"{self.path} holds no video")
        return container

    def shots(self) -> Generator[Shot]:
        shape = None
        for shot in self._read_pictures() if self.path.is_dir() else self._decode():
            if shot.picture.shape != (shape := shape or shot.picture.shape):
                raise BrokenVideoError(f"{self.path}: frame {shot.number + 1} has another size than those before it")
            yield shot

    def _read_pictures(self) -> Generator[Shot]:
        for number, file in enumerate(self._files):
            if (picture := cv2.imread(str(file), cv2.IMREAD_COLOR_RGB)) is None:
                raise BrokenVideoError(f"{file}, frame {number + 1}, cannot be read as a picture")
            yield Shot(number, number / self.fps, np.asarray(picture, np.uint8))

    def _decode(self) -> Generator[Shot]:
        number, origin, seconds, played = 0, None, -1 / self.fps, 0.0
        with self._open() as container:
            stream = container.streams.video[0]
            try:
                for frame in container.decode(stream):
                    due = number / self.fps
                    if (time := frame.time) is not None:
                        origin = time if origin is None else origin
                        due = time - origin if self._given_fps is None else due
                        lasts = float(frame.duration * frame.time_base) if frame.duration and frame.time_base else 0.0
                        played = max(played, time - _start_seconds(stream) + lasts)
                    # Some containers repeat or reorder their times, and tracking needs them to rise.
                    seconds = due if due > seconds else seconds + (1 if due < seconds - 1 else 0.5) / self.fps
                    yield Shot(number, seconds, upright(frame))
                    number += 1
            except av.FFmpegError as error:
                raise BrokenVideoError(
                    f"{self.path} is damaged or cut off at frame {number + 1}: {error.strerror}"
                ) from error
            missing = _stated_seconds(stream) - played if origin is not None and number != self.length else 0
        if missing > max(MISSING_SECONDS, MISSING_FRAMES / self.fps):
            raise BrokenVideoError(
                f"{self.path} is cut off at frame {number + 1}, {missing:.1f} s before its stated end"
            )
