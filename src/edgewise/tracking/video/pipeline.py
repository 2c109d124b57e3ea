"""From pictures to the frames that a solver takes. Decoding, detection and description each have a thread."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import cv2
import numpy as np

from edgewise.arrays import Floats
from edgewise.errors import InputError
from edgewise.kernels.threads import ahead
from edgewise.spans import produced, stage
from edgewise.tracking import arguments
from edgewise.tracking.appearance import unit_rows
from edgewise.tracking.data import Detections
from edgewise.tracking.formats.sequences import VIDEO_SUFFIXES, has_pictures
from edgewise.tracking.frames import NO_GROUPS, NO_SCORES, NO_WARP, Frame
from edgewise.tracking.video.cache import CachedDetector
from edgewise.tracking.video.camera import Camera
from edgewise.tracking.video.decoding import BrokenVideoError, Shot, Video
from edgewise.tracking.video.embedders import Embedder
from edgewise.tracking.video.layouts import Found

Sightings = Generator[tuple[Shot, Detections]]


def _decoded(video: Video) -> closing[Generator[Shot]]:
    return closing(ahead(produced("decode", video.shots())))


def name_classes(shot: Shot, found: Found, names: dict[int, str], wanted: tuple[str, ...]) -> Detections:
    """Keep the wanted classes, or all if none are named."""
    known = {name.lower() for name in names.values()}
    if unknown := [name for name in wanted if (name.lower() not in known if known else not name.isdecimal())]:
        choices = ", ".join(sorted(known)[:100]) or "numbers, since this detector names none"
        raise InputError(f"there is no class {unknown[0]!r}; choose from: {choices}")
    labels = (
        np.array([names.get(number, str(number)) for number in found.classes.tolist()], object)
        if names
        else found.classes
    )
    detections = Detections(np.full(len(labels), shot.number), found.boxes, found.scores, labels)
    return detections.take(arguments.of_classes(labels, wanted))


def detected(video: Video, detector_name: str, wanted: tuple[str, ...], *, reuse: bool = True) -> Sightings:
    detector = CachedDetector(video.path, detector_name, reuse=reuse)
    with _decoded(video) as shots, closing(ahead(detector.detect(shots))) as results:
        for shot, found in results:
            yield shot, name_classes(shot, found, detector.names, wanted)


def supplied(video: Video, detections: Detections) -> Sightings:
    """The detections are sorted by frame."""
    stop = count = 0
    with _decoded(video) as shots:
        for count, shot in enumerate(shots, 1):
            start, stop = stop, int(np.searchsorted(detections.frames, count))
            yield shot, detections.take(slice(start, stop))
    if stop < len(detections):
        raise BrokenVideoError(
            f"{video.path} ends after frame {count}, but the detections go on to frame {detections.frames[-1] + 1}"
        )


class Describer:
    """Adds appearance and camera motion to one source's detections, frame after frame."""

    def __init__(self, embedder: Embedder | None, merged_classes: dict[int, int], *, camera: bool) -> None:
        # The stages have threads of their own. OpenCV's spin while idle, which slows those and passes for work.
        cv2.setNumThreads(1)
        self._embedder, self._merged_classes, self._camera = embedder, merged_classes, Camera() if camera else None

    def __call__(self, shot: Shot, found: Detections) -> Frame:
        return Frame(
            shot.number,
            found.boxes,
            NO_SCORES if found.scores is None else found.scores,
            NO_GROUPS if found.classes is None else arguments.groups(found.classes, len(found), self._merged_classes),
            NO_WARP if self._camera is None else self._camera.motion(shot.picture, found.boxes),
            shot.seconds,
            # Half precision is ample for a cosine, and halves what a long video must keep.
            None if self._embedder is None else unit_rows(self._embedder(shot.picture, found.boxes)).astype(np.float16),
        )


class Pipeline:
    """Yields a video's frames, and keeps what it saw. Where the video breaks, it ends and leaves `failure`."""

    def __init__(self, sightings: Sightings, describe: Describer, *, keep_embeddings: bool) -> None:
        # The embeddings of a long video would not fit in memory, and few are ever read again.
        self._spill, self._width = TemporaryFile() if keep_embeddings else None, 0  # noqa: SIM115
        self._sightings, self._describe = sightings, describe
        self._found: list[Detections] = []
        self.seconds: list[float] = []
        self.failure: BrokenVideoError | None = None

    def _frames(self) -> Generator[Frame]:
        with closing(self._sightings):
            try:
                for shot, found in self._sightings:
                    with stage("describe", frame=shot.number):
                        frame = self._describe(shot, found)
                    self._found.append(found)
                    if self._spill is not None and frame.embeddings is not None and len(found):
                        self._spill.write(frame.embeddings.tobytes())
                        self._width = frame.embeddings.shape[1]
                    self.seconds.append(shot.seconds)
                    yield frame
            except BrokenVideoError as error:
                self.failure = error

    def frames(self) -> Generator[Frame]:
        return ahead(self._frames())

    def detections(self) -> Detections:
        self._found = [Detections.join(self._found)]
        if self._spill is None or not self._width:
            return self._found[0]
        self._spill.flush()
        return replace(self._found[0], embeddings=np.memmap(self._spill, np.float16, "r").reshape(-1, self._width))

    def close(self) -> None:
        if self._spill is not None:
            self._spill.close()


def embed_sequence(embedder: Embedder, folder: Path, detections: Detections) -> Floats:
    """Describe a sequence folder's detections, which are sorted by frame, from its pictures or its video."""
    path = next(
        (
            child
            for child in sorted(folder.iterdir())
            if (has_pictures(child) if child.is_dir() else child.suffix.lower() in VIDEO_SUFFIXES)
        ),
        None,
    )
    if path is None:
        raise InputError(f"{folder} holds no video and no folder of pictures, which --appearance needs")
    return np.vstack([embedder(shot.picture, found.boxes) for shot, found in supplied(Video(path, 1.0), detections)])
