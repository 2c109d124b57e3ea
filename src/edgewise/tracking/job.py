"""One input to one output: what `edgewise track` does for each file, in whichever process gets it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from edgewise import extras
from edgewise.arrays import Indices
from edgewise.errors import InputError
from edgewise.tracking import arguments
from edgewise.tracking.data import Detections, Sequence
from edgewise.tracking.formats import sequences
from edgewise.tracking.formats.detections import Hints, read_detections
from edgewise.tracking.formats.outputs import OutputFormat, Result, detector_columns, write_result
from edgewise.tracking.frames import Frame
from edgewise.tracking.model import load_model, model_path
from edgewise.tracking.solve import solve, solve_frames, with_groups

Progress: TypeAlias = Callable[[str, int | None], AbstractContextManager[Callable[[int], object]]]
"""Given a label and a number of frames, yields a function to call as frames are done."""


@dataclass(frozen=True)
class Options:
    output_format: OutputFormat | None = None
    hints: Hints = field(default_factory=Hints)
    model: str = "default"
    online: bool = False
    delay: float | None = None
    gmc: bool = True
    classes: tuple[str, ...] = ()
    merged_classes: dict[int, int] = field(default_factory=dict)
    detector: str | None = None
    detections: Path | None = None
    appearance: str | None = "histogram"

    def format_of(self, output: Path) -> OutputFormat:
        return self.output_format or OutputFormat.of(output)

    def files(self) -> list[Path | None]:
        """The files that these options name."""
        return [
            self.detections,
            model_path(self.model),
            *(Path(name) for name in (self.detector, self.appearance) if name),
        ]


@dataclass(frozen=True)
class Job:
    source: sequences.Source
    output: Path
    options: Options
    report: Path | None = None


def _watched(frames: Iterable[Frame], advance: Callable[[int], object]) -> Iterator[Frame]:
    for frame in frames:
        yield frame
        advance(1)


def _wanted_rows(detections: Detections, classes: tuple[str, ...]) -> Indices:
    if not classes or not len(detections):
        return np.arange(len(detections))
    if detections.classes is None:
        raise InputError("--classes needs detections that have a class column")
    return np.flatnonzero(
        arguments.of_classes(detections.classes, classes, set(detections.classes.tolist()), complete=False)
    )


def _track_detections(job: Job, progress: Progress) -> Result:
    options, output_format = job.options, job.options.format_of(job.output)
    sequence, file = sequences.read_sequence(job.source, options.hints, gmc=options.gmc, others=output_format.is_table)
    length = int(file.detections.frames.max(initial=-1)) + 1
    rows = _wanted_rows(file.detections, options.classes) if options.classes else None
    with progress(sequence.name, length) as advance:
        tracks = solve(
            load_model(options.model),
            sequence if rows is None else replace(sequence, detections=file.detections.take(rows)),
            online=options.online,
            delay=options.delay,
            merged_classes=options.merged_classes,
            watch=lambda frames: _watched(frames, advance),
        )
    # KITTI counts frames from 0, and MOTChallenge from 1. Any other file keeps its own numbers.
    first_frame = 1 if file.is_kitti and output_format == OutputFormat.mot else file.first_frame
    seconds = None if file.seconds is None else file.seconds[tracks.frames]
    tracks, length = tracks if rows is None else tracks.from_rows(rows), job.source.info().length or length
    return Result(tracks, length, first_frame, file.detections.classes, file.others, seconds, options.online)


def _track_video(job: Job, progress: Progress) -> tuple[Result, Exception | None]:
    extras.require("video", "tracking a video")
    from edgewise.tracking.video import decoding, detectors, embedders, pipeline

    options, model = job.options, load_model(job.options.model)
    video, file = decoding.Video(job.source.file, sequences.complete(job.source, options.hints).fps), None
    if options.detections is None:
        sightings = pipeline.detected(video, options.detector or detectors.DEFAULT, options.classes)
    else:
        path = sequences.file_in(options.detections, sequences.DETECTION_FILES) or options.detections
        file = read_detections(
            path,
            replace(options.hints, fps=video.fps, image_size=video.size),
            others=options.format_of(job.output).is_table,
        )
        rows = _wanted_rows(file.detections, options.classes)
        rows = rows[np.argsort(file.detections.frames[rows], kind="stable")]
        sightings = pipeline.supplied(video, file.detections.take(rows))
    embedder = embedders.load_embedder(options.appearance) if options.appearance else None
    describe = pipeline.Describer(embedder, options.merged_classes, camera=options.gmc)
    seen = pipeline.Pipeline(sightings, describe)

    def whole() -> Sequence:
        return with_groups(Sequence(job.source.name, video.fps, seen.detections(), video.size), options.merged_classes)

    with progress(job.source.name, video.length) as advance, closing(seen.frames()) as frames:
        tracks = solve_frames(
            model, _watched(frames, advance), video.fps, video.size, whole, online=options.online, delay=options.delay
        )
    result = Result(tracks, len(seen.seconds), seconds=np.array(seen.seconds)[tracks.frames], online=options.online)
    if file is None:
        return replace(
            result, classes=seen.detections().classes, others=detector_columns(seen.detections())
        ), seen.failure
    first_frame = 1 if file.is_kitti else file.first_frame
    return replace(
        result,
        tracks=tracks.from_rows(rows),
        first_frame=first_frame,
        classes=file.detections.classes,
        others=file.others,
    ), seen.failure


def run(job: Job, progress: Progress = lambda label, total: nullcontext(lambda frames: None)) -> str:
    """Write the tracks, and return a line about them."""
    result, failure = _track_video(job, progress) if job.source.is_video else (_track_detections(job, progress), None)
    # The tracks of half a video do not take the place of a file that may hold those of all of it.
    output = job.output.with_stem(f"{job.output.stem}.partial") if failure and job.output.is_file() else job.output
    write_result(output, result, job.options.format_of(job.output))
    if job.report is not None:
        from edgewise.report import write_page
        from edgewise.tracking.reports import track_sections

        write_page(job.report, f"Tracks of {job.source.name}", track_sections(result.tracks, result.first_frame))
    if failure is not None:
        raise InputError(f"{failure}; the tracks up to there are in {output}")
    return f"{job.source.name}: {result.tracks.ids.max(initial=0)} tracks with {len(result.tracks)} boxes, in {output}"
