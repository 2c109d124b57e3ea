"""One input to one output: what `edgewise track` does for each file, in whichever process gets it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from edgewise import extras
from edgewise.arrays import Indices
from edgewise.errors import InputError
from edgewise.spans import stage
from edgewise.tracking import arguments
from edgewise.tracking.data import Detections
from edgewise.tracking.formats import sequences
from edgewise.tracking.formats.detections import Hints
from edgewise.tracking.formats.outputs import OutputFormat, Result, write_result
from edgewise.tracking.frames import Frame
from edgewise.tracking.model import load_model, model_path
from edgewise.tracking.solve import solve

type Progress = Callable[[str, int | None], AbstractContextManager[Callable[[int], object]]]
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
    profile: bool = False
    """Stages are being timed, so the detector runs even where its answers are in the cache."""

    def is_video(self, source: sequences.Source) -> bool:
        """Asking for a detector says that a file with an unknown ending is a video."""
        unknown = source.file.is_file() and source.file.suffix.lower() not in sequences.TABLE_SUFFIXES
        return source.is_video or (unknown and bool(self.detector or self.detections))

    def format_of(self, output: Path) -> OutputFormat:
        return self.output_format or OutputFormat.of(output)

    def profile_files(self, output: Path) -> list[Path]:
        """The trace and the pipeline file that go beside an output."""
        if self.profile and output.exists() and not output.is_file():
            raise InputError(f"--profile writes its files beside the tracks, so {output} must be an ordinary file")
        return [output.with_suffix(ending) for ending in (".trace.json", ".pipeline.toml") if self.profile]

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


def no_progress(label: str, total: int | None) -> AbstractContextManager[Callable[[int], object]]:
    return nullcontext(lambda frames: None)


@contextmanager
def watching(
    progress: Progress, label: str, total: int | None
) -> Iterator[Callable[[Iterable[Frame]], Iterator[Frame]]]:
    """Yield what to pass a solver's frames through. It shows progress, and records the solver's time as a stage."""

    def watch(frames: Iterable[Frame]) -> Iterator[Frame]:
        for frame in frames:
            with stage("track", frame=frame.number):
                yield frame
            advance(1)
        rest.enter_context(stage("track"))  # Offline, most of the work comes after the last frame.

    with progress(label, total) as advance, ExitStack() as rest:
        yield watch


def wanted_rows(detections: Detections, classes: tuple[str, ...]) -> Indices:
    if not classes or not len(detections):
        return np.arange(len(detections))
    if detections.classes is None:
        raise InputError("--classes needs detections that have a class column")
    if (numbered := detections.classes.dtype.kind == "i") != all(name.isdecimal() for name in classes):
        raise InputError(
            f"these detections give classes as {'numbers' if numbered else 'names'}, so --classes must too"
        )
    return np.flatnonzero(arguments.of_classes(detections.classes, classes))


def _track_detections(job: Job, progress: Progress) -> Result:
    options, output_format = job.options, job.options.format_of(job.output)
    with stage("read"):
        sequence, file = sequences.read_sequence(
            job.source, options.hints, gmc=options.gmc, others=output_format.is_table
        )
    length = int(file.detections.frames.max(initial=-1)) + 1
    rows = wanted_rows(file.detections, options.classes) if options.classes else None
    with watching(progress, sequence.name, length) as watch:
        tracks = solve(
            load_model(options.model),
            sequence if rows is None else replace(sequence, detections=file.detections.take(rows)),
            online=options.online,
            delay=options.delay,
            merged_classes=options.merged_classes,
            watch=watch,
        )
    seconds = None if file.seconds is None else file.seconds[tracks.frames]
    tracks, length = tracks if rows is None else tracks.from_rows(rows), job.source.info().length or length
    return Result(tracks, length, file.first_frame, file.detections.classes, file.others, seconds, options.online)


def run(job: Job, progress: Progress = no_progress) -> str:
    """Write the tracks, and return a line about them."""
    if job.options.is_video(job.source):
        extras.require("video", "tracking a video")
        from edgewise.tracking.video.files import track_video

        result, failure = track_video(job, progress)
    else:
        result, failure = _track_detections(job, progress), None
    # The tracks of half a video do not take the place of a file that may hold those of all of it.
    output = job.output.with_stem(f"{job.output.stem}.partial") if failure and job.output.is_file() else job.output
    with stage("write"):
        write_result(output, result, job.options.format_of(job.output))
    if job.report is not None:
        from edgewise.report import write_page
        from edgewise.tracking.reports import track_sections

        write_page(job.report, f"Tracks of {job.source.name}", track_sections(result.tracks, result.first_frame))
    if failure is not None:
        raise InputError(f"{failure}; the tracks up to there are in {output}")
    return f"{job.source.name}: {result.tracks.ids.max(initial=0)} tracks with {len(result.tracks)} boxes, in {output}"
