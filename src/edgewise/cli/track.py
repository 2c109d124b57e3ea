"""`edgewise track`"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgewise import extras
from edgewise.cli.options import (
    APPEARANCE_HELP,
    Fps,
    ImageSize,
    Jobs,
    Ray,
    Report,
    parse_list,
    parse_size,
    positive,
)
from edgewise.cli.terminal import announce_compiling, progress, say
from edgewise.errors import InputError

if TYPE_CHECKING:
    from edgewise.tracking.job import Job, Options

_files = partial(typer.Option, rich_help_panel="Detection files")
_video = partial(typer.Option, rich_help_panel="Video")


def track(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help="Detection files, videos, folders of either, camera numbers or stream URLs."
        ),
    ],
    output: Annotated[str, typer.Option("--output", "-o", help="A file, or a folder that gets one for each input.")],
    output_format: Annotated[
        Literal["mot", "kitti", "csv", "tsv", "parquet", "cvat"] | None,
        typer.Option("--format", show_default="by the output's ending, else mot"),
    ] = None,
    fps: Fps = None,
    online: Annotated[bool, typer.Option("--online", help="Use only the past, as a live tracker must.")] = False,
    delay: Annotated[
        float | None, typer.Option(callback=positive, help="Look at most this many seconds ahead.")
    ] = None,
    model: Annotated[str, typer.Option(help="default, synthetic, or a file from `edgewise train`.")] = "default",
    classes: Annotated[str | None, typer.Option(help="Track only these, as person,car.")] = None,
    class_group: Annotated[
        list[str] | None, typer.Option(help="Classes that may share an id, as car,truck. Repeatable.")
    ] = None,
    gmc: Annotated[
        bool, typer.Option(help="Take camera motion from gmc.txt or the video, or else from the boxes.")
    ] = True,
    report: Report = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Time each stage; write a trace and a pipeline file beside the tracks.")
    ] = False,
    image_size: ImageSize = None,
    box_format: Annotated[
        Literal["xyxy", "xywh", "cxcywh"] | None, _files(help="What the four numbers of a box are.")
    ] = None,
    columns: Annotated[str | None, _files(help="Names for a table's columns, as frame,x1,y1,x2,y2,score.")] = None,
    detector: Annotated[
        str | None, _video(help="An ONNX file or a Hugging Face model.", show_default="RT-DETRv2")
    ] = None,
    detections: Annotated[Path | None, _video(help="Take boxes from this file instead of a detector.")] = None,
    appearance: Annotated[str, _video(help=APPEARANCE_HELP)] = "histogram",
    duration: Annotated[
        float | None, _video(callback=positive, help="Stop live sources after this many seconds.")
    ] = None,
    jobs: Jobs = 1,
    ray: Ray = None,
) -> None:
    """Give detections the ids of their objects, using the whole video unless told otherwise."""
    from edgewise.cli import planning
    from edgewise.tracking.arguments import merged_classes
    from edgewise.tracking.formats.detections import Hints
    from edgewise.tracking.formats.named import BoxFormat
    from edgewise.tracking.formats.outputs import OutputFormat
    from edgewise.tracking.job import Options
    from edgewise.tracking.model import load_model

    if online and delay:
        raise InputError("choose one of --online and --delay")
    if detector and detections:
        raise InputError("choose one of --detector and --detections")
    load_model(model)
    names = tuple(columns.split(",")) if columns else None
    options = Options(
        output_format=OutputFormat(output_format) if output_format else None,
        hints=Hints(fps, parse_size(image_size), BoxFormat(box_format) if box_format else None, names),
        model=model,
        online=online,
        delay=delay,
        gmc=gmc,
        classes=parse_list(classes),
        merged_classes=merged_classes(map(parse_list, class_group or [])),
        detector=detector,
        detections=detections,
        appearance=None if appearance == "none" else appearance,
        profile=profile,
    )
    with announce_compiling():
        if not any(map(planning.is_live, inputs)):
            planned, failures = planning.plan_files(inputs, output, options, report)
            failures += _run(planned, jobs, ray, alone=len(planned) == len(inputs) == 1)
        elif not all(map(planning.is_live, inputs)) or report or detections or ray:
            raise InputError("live sources go without files, --detections, --report and --ray")
        else:
            extras.require("video", "tracking a live source")
            failures = _run_live(planning.plan_live(inputs, output, options), options, duration)
    for failure in failures:
        say(f"error: {failure}")
    if failures:
        raise typer.Exit(1)


def _run_live(sources: dict[str, tuple[str, Path]], options: Options, duration: float | None) -> list[str]:
    from edgewise.tracking.video.live import track_live

    if not options.profile:
        return track_live(sources, options, duration, say)
    from edgewise.cli.recording import profiling

    with profiling(next(iter(sources.values()))[1], options):
        return track_live(sources, options, duration, say)


def _run(planned: list[Job], processes: int, ray: str | None, *, alone: bool) -> list[str]:
    """Return a line for each input that failed."""
    if any(job.options.profile for job in planned):
        from edgewise.cli.recording import run_profiled as run
    else:
        from edgewise.tracking.job import run

    if alone and ray is None:
        say(run(planned[0], progress))
        return []
    from edgewise.jobs import Receipt, run_all

    waiting, failures = [], []
    for job in planned:
        outputs = [job.output, *filter(None, [job.report]), *job.options.profile_files(job.output)]
        receipt = Receipt(outputs, [*job.source.files(), *job.options.files()], job)
        if receipt.is_valid():
            say(f"{job.source.name}: already in {job.output}")
        else:
            waiting.append((job, receipt))
    work = partial(run, progress=progress) if processes == 1 and ray is None else run
    for index, result in run_all(work, [job for job, _ in waiting], processes=processes, ray_address=ray):
        job, receipt = waiting[index]
        if isinstance(result, Exception):
            cause = result if isinstance(result, InputError | OSError) else repr(result)
            failures.append(f"{job.source.name}: {cause}")
        else:
            receipt.write()
            say(result)
    return sorted(failures)
