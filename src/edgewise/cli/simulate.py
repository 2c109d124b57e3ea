"""`edgewise simulate`"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgewise.cli.options import Fps, Json, Report, Seed, parse_list, positive, protect_inputs
from edgewise.cli.terminal import announce_compiling, print_json, print_table, printable, progress, say
from edgewise.errors import InputError

if TYPE_CHECKING:
    from edgewise.report import Section
    from edgewise.simulator import Pipeline, Run

_what_if = partial(typer.Option, rich_help_panel="What if (each can be repeated)")
_ask = partial(typer.Option, rich_help_panel="Questions")
Texts = list[str] | None


def simulate(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE", help="A pipeline in TOML, a Chrome trace, or oneTBB's TraceML and GraphML."),
    ],
    streams: Annotated[
        str | None, typer.Option(help="As 6, 1:12, 10:100:10 or 1,2,4.", show_default="the file's")
    ] = None,
    frames: Annotated[int | None, typer.Option(help="Frames per stream; more narrow the interval.")] = None,
    fps: Fps = None,
    stages: Annotated[str | None, typer.Option(help="The events of a trace that are stages, as read,infer.")] = None,
    scale: Annotated[Texts, _what_if(help="Multiply a stage's times, as detect=0.5.")] = None,
    remove: Annotated[Texts, _what_if(help="Take a stage out.")] = None,
    add: Annotated[
        Texts, _what_if(help="A last stage, as blur=20, or any, as 'blur={ms=20, before=\"track\"}'.")
    ] = None,
    cache: Annotated[Texts, _what_if(help="Stages that a share of the frames skips, as prepare,detect=0.9.")] = None,
    lookup_ms: Annotated[float, _what_if(min=0, help="What each frame pays to look in the cache.")] = 0.0,
    resource: Annotated[Texts, _what_if(help="How many cores or devices there are, as gpu=2.")] = None,
    speed: Annotated[Texts, _what_if(help="How much faster a resource is, as gpu=1.5.")] = None,
    settings: Annotated[Texts, _what_if("--set", help="Any key, as in_flight=4 or detect.workers=2.")] = None,
    rank: Annotated[bool, _ask("--rank", help="Rank the stages by what speeding each up would gain.")] = False,
    fit: Annotated[bool, _ask("--fit", help="Find the most streams that reach --fps.")] = False,
    machines: Annotated[Path | None, _ask(help="Find the cheapest machine in this file that reaches --fps.")] = None,
    latency_ms: Annotated[float | None, _ask(callback=positive, help="For both: the limit for 99% of frames.")] = None,
    report: Report = None,
    trace: Annotated[Path | None, typer.Option(help="Also write the simulated run as a Chrome trace.")] = None,
    save: Annotated[Path | None, typer.Option(help="Also write the pipeline, with its changes, as TOML.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Predict a pipeline's frame rate, latency and bottleneck, and what a change would gain."""
    from edgewise import simulator
    from edgewise.cli import whatif
    from edgewise.report import Section, write_page
    from edgewise.simulator import reports

    if latency_ms and not (fit or machines):
        raise InputError("--latency-ms is a limit for --fit or --machines; give one of them")
    if lookup_ms and not cache:
        raise InputError("--lookup-ms goes with --cache")
    with announce_compiling():
        original, read = _read(files, parse_list(stages))
        counts = [original.streams] if streams is None else whatif.parse_streams(streams)
        sizes = {"frames": frames, "fps": fps, "streams": counts[-1]}
        original = original.replace(**{key: value for key, value in sizes.items() if value is not None})
        flags = {"scale": scale, "remove": remove, "add": add, "cache": cache, "resource": resource, "speed": speed}
        pipeline = whatif.changed(original, flags | {"set": settings}, lookup_ms)
        protect_inputs([report, trace, save], [*read, machines, *whatif.sample_files(add, settings)])
        counts = [pipeline.streams] if streams is None else counts
        if (fit or machines) and pipeline.fps is None:
            raise InputError("--fit and --machines need the frame rate that each stream must reach; give --fps")
        priced = machines and simulator.load_machines(machines)

        runs, before = [], []
        with progress("Simulating", len(counts)) as advance:
            for count in counts:
                runs.append(simulator.simulate(pipeline, count, seed=seed))
                before += [] if pipeline == original else [_baseline(original, count, seed)]
                advance(1)
        answers: dict[str, object] = {"runs": runs} | ({"before": before} if before else {})
        tables = [reports.runs_table(runs, before), reports.stages_table(pipeline, runs[-1])]
        if rank:
            answers["ranking"] = gains = simulator.rank_stages(pipeline, seed=seed)
            tables.append(reports.gains_table(gains, pipeline.streams))
        if fit:
            best = simulator.most_streams(pipeline, latency_ms=latency_ms, seed=seed)
            answers |= {"most_streams": best.streams if best else 0, "most_streams_run": best}
            limit = f", 99% of them within {latency_ms:g} ms" if latency_ms else ""
            count_text = f"At most {best.streams} stream(s) reach" if best else "Not even one stream reaches"
            tables.append(Section("Capacity", f"{count_text} {pipeline.fps:g} frames a second{limit}."))
        if priced:
            offers = simulator.compare_machines(pipeline, priced, latency_ms=latency_ms, seed=seed)
            answers |= {"machines": offers, "cheapest": offers[0].machine if offers[0].enough else None}
            tables.append(reports.offers_table(offers, pipeline.streams))

        if save:
            simulator.save(save, pipeline)
        if trace and not simulator.export_trace(trace, pipeline, seed=seed):
            say(f"{trace} holds only the start of the run, so that a viewer can open it")
        if report:
            charts = reports.chart_sections(pipeline, runs, before, seed)
            write_page(report, f"Simulation of {files[0].name}", [*tables, *charts])
    print_json(answers) if as_json else _print(tables)


def _read(files: list[Path], stages: tuple[str, ...]) -> tuple[Pipeline, list[Path]]:
    """Return the pipeline, and every file that went into it."""
    from edgewise import simulator
    from edgewise.simulator.files import sample_files

    endings = {ending: [file for file in files if file.suffix.lower() == ending] for ending in (".traceml", ".graphml")}
    if len(files) == 1 and files[0].suffix.lower() in (".json", ".gz", ".pb"):
        return simulator.from_recording(files[0], stages=stages), files
    if stages:
        raise InputError("--stages chooses among the events of a Chrome trace; to leave out a stage, use --remove")
    if len(files) == 1 and not any(endings.values()):
        return simulator.load(files[0]), [*files, *sample_files(files[0])]
    if len(endings[".traceml"]) != 1 or not 1 <= len(endings[".graphml"]) == len(files) - 1:
        raise InputError("give one pipeline file, one trace, or one .traceml file together with its .graphml files")
    return simulator.from_tbb(*endings[".traceml"], *endings[".graphml"]), files


def _baseline(original: Pipeline, streams: int, seed: int) -> Run | None:
    """The changes may be there to cure a deadlock, which then must not stop them from being tried."""
    from edgewise import simulator

    try:
        return simulator.simulate(original, streams, seed=seed)
    except simulator.DeadlockError:
        return None


def _print(tables: list[Section]) -> None:
    for place, table in enumerate(tables):
        if place:
            print(f"\n{printable(table.title)}")
        if table.rows:
            labels = next(index for index, cell in enumerate(table.rows[0]) if index == 1 or not isinstance(cell, str))
            print_table([printable(name) for name in table.header], table.rows, labels=labels)
        if table.note:
            print(printable(table.note))
