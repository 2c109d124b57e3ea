"""The `edgewise` command. Each command imports its heavy libraries only when it runs."""

import atexit
import gc
import signal
import sys

import typer

from edgewise.cli import bench, demo, evaluate, export, graphs, profile, ratings, render, simulate, track, train
from edgewise.cli.terminal import say
from edgewise.errors import InputError

app = typer.Typer(
    description="Multi-object tracking with a graph network; small graphs and ratings; a profiler and a simulator.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("track")(track.track)
app.command("eval")(evaluate.evaluate)
app.command("render")(render.render)
app.command("train")(train.train)
app.command("export")(export.export)
app.command("bench")(bench.bench)
app.command("demo")(demo.demo)
app.command("profile")(profile.profile)
app.command("simulate")(simulate.simulate)
app.add_typer(graphs.app, name="graphs")
app.add_typer(ratings.app, name="ratings")


def main() -> None:
    # A plain `kill` then unwinds as Ctrl-C does, and leaves no half-written draft behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Importing Numba or PyTorch makes many objects and no garbage. Searching them takes longer than a small job.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="edgewise")
    except (InputError, OSError, MemoryError) as error:
        say(f"error: {'out of memory. ' * isinstance(error, MemoryError)}{error}")
        sys.exit(1)
