"""Boxes, ids and trails drawn over a video, or over a plain background, as H.264 that browsers play."""

import colorsys
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from edgewise.arrays import Picture
from edgewise.errors import InputError
from edgewise.storage import replacing
from edgewise.tracking.data import Identities
from edgewise.tracking.video.decoding import BrokenVideoError, Shot

TRAIL_SECONDS = 1.5
BACKGROUND = (28, 32, 40)
LARGEST_SIDE, MOST_FRAMES = 8192, 10_000_000
TICK = Fraction(1, 90_000)


def colour(identity: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep the hues of neighbouring ids apart."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(identity * 0.618034 % 1, 0.75, 1))


def plain_shots(tracks: Identities, fps: float, size: tuple[float, float] | None) -> Iterator[Shot]:
    """Without a size, the picture holds every box."""
    width, height = np.ceil(size or tracks.boxes[:, 2:].max(0, initial=48) + 16).astype(int)
    if max(width, height) > LARGEST_SIDE:
        raise InputError(f"a picture of {width}×{height} is over the limit of {LARGEST_SIDE} a side; give --image-size")
    if (length := int(tracks.frames.max(initial=0)) + 1) > MOST_FRAMES:
        raise InputError(f"the tracks span {length} frames, over the limit of {MOST_FRAMES}")
    blank = np.full((height, width, 3), BACKGROUND, np.uint8)
    return (Shot(number, number / fps, blank.copy()) for number in range(length))


def draw(picture: Picture, tracks: Identities, frame: int, trail_frames: int) -> None:
    """The tracks are sorted by frame."""
    recent = tracks.take(slice(*np.searchsorted(tracks.frames, [frame - trail_frames, frame + 1])))
    sides = recent.boxes.clip(-1e6, 1e6).round().astype(np.int32)
    feet, weight = np.c_[(sides[:, 0] + sides[:, 2]) // 2, sides[:, 3]], max(1, round(picture.shape[0] / 450))
    for row in np.flatnonzero(recent.frames == frame):
        identity, (left, top, right, bottom) = int(recent.ids[row]), sides[row].tolist()
        cv2.polylines(picture, [feet[recent.ids == identity]], False, colour(identity), weight, cv2.LINE_AA)
        cv2.rectangle(picture, (left, top), (right, bottom), colour(identity), weight + 1)
        font = cv2.FONT_HERSHEY_SIMPLEX, 0.25 + 0.2 * weight
        (width, height), _ = cv2.getTextSize(str(identity), *font, weight)
        top = max(top, height + 6)
        cv2.rectangle(picture, (left, top - height - 6), (left + width + 4, top), colour(identity), cv2.FILLED)
        cv2.putText(picture, str(identity), (left + 2, top - 3), *font, (0, 0, 0), weight, cv2.LINE_AA)


def render(
    shots: Iterable[Shot], tracks: Identities, fps: float, output: Path, advance: Callable[[int], object]
) -> None:
    """A video that breaks is written up to that point before its error is raised."""
    tracks, failure, last, ticks = tracks.by_frame(), None, -1, -1
    # With the index at the front, a browser can start playing before it has the whole file.
    with (
        replacing(output) as draft,
        av.open(str(draft), "w", "mp4", container_options={"movflags": "faststart"}) as file,
    ):
        stream = file.add_stream("libx264", Fraction(fps).limit_denominator(1001), {"preset": "veryfast", "crf": "21"})
        stream.cctx.pix_fmt, stream.cctx.time_base = "yuv420p", TICK
        try:
            for last, seconds, picture in shots:
                draw(picture, tracks, last, round(TRAIL_SECONDS * fps))
                if picture.shape[0] % 2 or picture.shape[1] % 2:  # This pixel format needs even sides.
                    picture = np.pad(picture, [(0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0)], "edge")
                if not last:
                    stream.cctx.height, stream.cctx.width = picture.shape[:2]
                frame, ticks = av.VideoFrame.from_ndarray(picture, "rgb24"), max(ticks + 1, round(seconds / TICK))
                frame.pts, frame.time_base = ticks, TICK
                file.mux(stream.encode(frame))
                advance(1)
        except BrokenVideoError as error:
            failure = error
        file.mux(stream.encode())
    if failure is not None:
        raise BrokenVideoError(f"{failure}; {output} holds the frames before that")
    if tracks.frames.max(initial=0) > last:
        raise InputError(f"the video has {last + 1} frames, but the tracks go on to frame {tracks.frames.max() + 1}")
