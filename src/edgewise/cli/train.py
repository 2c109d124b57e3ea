"""`edgewise train`"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from enum import StrEnum, auto
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgewise import extras
from edgewise.cli.options import APPEARANCE_HELP, Bfloat16, Device, Fps, Report, Seed, protect_inputs
from edgewise.cli.terminal import announce_compiling, say
from edgewise.errors import InputError

if TYPE_CHECKING:
    from edgewise.tracking.training.collecting import DataSet, Watcher
    from edgewise.tracking.training.trainer import Trainer

ROUNDS, FINE_TUNING_ROUNDS = 30, 5


class Preset(StrEnum):
    default = auto()
    mpntrack = auto()


def train(
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    data: Annotated[
        list[Path] | None,
        typer.Argument(help="Sequence folders, or folders of them, with ground truth. Each gets an equal share."),
    ] = None,
    start: Annotated[str | None, typer.Option("--from", help="Fine-tune default, synthetic, or a model file.")] = None,
    rounds: Annotated[
        int | None,
        typer.Option(min=1, help="How long to train.", show_default=f"{ROUNDS}, or {FINE_TUNING_ROUNDS} with --from"),
    ] = None,
    clips: Annotated[int, typer.Option(min=1, help="Clips tracked in each round.")] = 300,
    synthetic: Annotated[
        float, typer.Option(min=0, max=1, help="The share of generated clips; 1 needs no DATA.")
    ] = 0.2,
    steps: Annotated[int | None, typer.Option(min=0, max=12, help="Message-passing steps of a new model.")] = None,
    preset: Annotated[
        Preset, typer.Option(help="mpntrack is the network of Brasó and Leal-Taixé (2020).")
    ] = Preset.default,
    appearance: Annotated[str, typer.Option(help=f"From each sequence's pictures: {APPEARANCE_HELP}")] = "none",
    report: Report = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Record the run beside the model, for `edgewise profile`.")
    ] = False,
    fps: Fps = None,
    seed: Seed = 0,
    device: Device = "cpu",
    triton: Annotated[bool, typer.Option("--triton", help="Use the Triton kernels on CUDA.")] = False,
    bf16: Bfloat16 = False,
    fixed_shapes: Annotated[
        bool, typer.Option("--fixed-shapes", help="Pad batches to a few shapes; on CUDA, replay each as a graph.")
    ] = False,
    keep_graphs: Annotated[
        bool | None, typer.Option(help="Keep built graphs on disk.", show_default="for mpntrack")
    ] = None,
) -> None:
    """Train a model on its own mistakes. After Ctrl-C, the same command goes on from the last round."""
    if not data and synthetic < 1:
        raise InputError("give DATA to train on, or --synthetic 1 to train on generated scenes alone")
    if start is not None and (steps is not None or preset != Preset.default):
        raise InputError("--steps and --preset shape a new model, so they cannot go with --from")
    if preset == Preset.mpntrack and steps is not None and steps < 2:
        raise InputError("the mpntrack preset learns from its second step on, so it needs --steps 2 or more")
    if output.is_dir():
        raise InputError(f"{output} is a folder; give a file name")
    extras.require("train", "training")
    from edgewise.nn.hardware import Hardware
    from edgewise.nn.ranks import joined
    from edgewise.tracking.model import load_model
    from edgewise.tracking.training.trainer import Settings, Trainer

    rounds = rounds or (ROUNDS if start is None else FINE_TUNING_ROUNDS)
    settings = Settings(rounds, clips, synthetic, seed, steps, preset == Preset.mpntrack)
    checkpoint = output.with_name(output.name + ".checkpoint")
    with joined(device) as (ranks, place), ExitStack() as recording:
        hardware = Hardware(place, triton, bf16, fixed_shapes)
        data_sets = _read(data or [], [output, report], start, fps, appearance)
        first = None if start is None else load_model(start)
        watch = (
            recording.enter_context(_recorded(output.with_name(output.name + ".profile"))) if profile else nullcontext
        )
        trainer = Trainer(
            data_sets, settings, checkpoint, first, hardware=hardware, ranks=ranks, cached=keep_graphs, watch=watch
        )
        _run(trainer, rounds, checkpoint, say if ranks.leads else lambda _: None)
    if not ranks.leads:
        return
    model = trainer.model
    model.save(output)
    if report is not None:
        from edgewise.report import write_page
        from edgewise.tracking.reports import training_sections

        write_page(report, f"Training of {output.name}", training_sections(model.history, trainer.losses))
    checkpoint.unlink()
    say(f"Wrote {output}")


@contextmanager
def _recorded(folder: Path) -> Iterator[Watcher]:
    """A step is one clip tracked, one batch learnt or one checkpoint."""
    from torch.profiler import record_function

    from edgewise.profiler import record

    @contextmanager
    def watch(name: str) -> Iterator[None]:
        with record_function(name):
            yield
        run.step(name)

    with record(folder, framework="torch") as run:
        yield watch


def _read(
    data: list[Path], outputs: list[Path | None], start: str | None, fps: float | None, appearance: str
) -> list[DataSet]:
    from edgewise.tracking.formats.sequences import TRUTH_FILES, find_sources
    from edgewise.tracking.training.clips import read_recording
    from edgewise.tracking.training.collecting import DataSet

    sources = [(path.resolve().name, find_sources(path, TRUTH_FILES)) for path in data]
    files = (path for _, found in sources for source in found for path in source.files())
    protect_inputs(outputs, [Path(start) if start else None, *files])
    embed = None
    if appearance != "none":
        extras.require("video", "--appearance")
        from edgewise.tracking.video import embedders, pipeline

        embed = partial(pipeline.embed_sequence, embedders.load_embedder(appearance))
    return [DataSet(name, [read_recording(source, fps, embed) for source in found]) for name, found in sources]


def _run(trainer: Trainer, rounds: int, checkpoint: Path, tell: Callable[[str], None]) -> None:
    resumed, began = trainer.finished_rounds, time.monotonic()
    tell(f"{'Resuming' if resumed else 'Starting'} at round {resumed + 1} of {rounds}")
    try:
        with announce_compiling():
            for losses in trainer.run():
                done = trainer.finished_rounds
                minutes = (time.monotonic() - began) / (done - resumed) * (rounds - done) / 60
                shown = ", ".join(f"{task} {loss:.3f}" for task, loss in losses.items())
                tell(f"Round {done} of {rounds}, about {minutes:.0f} min left. Loss: {shown}")
    except KeyboardInterrupt:
        tell(f"Stopped after round {trainer.finished_rounds}. Run the same command to go on.")
        raise typer.Exit(130) from None
    except FloatingPointError as error:
        kept = f"; {checkpoint} holds round {trainer.finished_rounds}" if trainer.finished_rounds else ""
        raise InputError(f"round {trainer.finished_rounds + 1}: {error}{kept}") from error
