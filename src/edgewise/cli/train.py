"""`edgewise train`"""

import time
from enum import StrEnum, auto
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from edgewise import extras
from edgewise.cli.options import APPEARANCE_HELP, Fps, Report, Seed, protect_inputs
from edgewise.cli.terminal import announce_compiling, say
from edgewise.errors import InputError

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
    fps: Fps = None,
    seed: Seed = 0,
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
    from edgewise.tracking.formats.sequences import TRUTH_FILES, find_sources
    from edgewise.tracking.model import load_model
    from edgewise.tracking.training.clips import read_recording
    from edgewise.tracking.training.trainer import DataSet, Settings, Trainer

    sources = [(path.resolve().name, find_sources(path, TRUTH_FILES)) for path in data or []]
    protect_inputs(
        [output, report],
        [
            Path(start) if start else None,
            *(path for _, found in sources for source in found for path in source.files()),
        ],
    )
    embed = None
    if appearance != "none":
        extras.require("video", "--appearance")
        from edgewise.tracking.video import embedders, pipeline

        embed = partial(pipeline.embed_sequence, embedders.load_embedder(appearance))
    data_sets = [DataSet(name, [read_recording(source, fps, embed) for source in found]) for name, found in sources]
    settings = Settings(
        rounds or (ROUNDS if start is None else FINE_TUNING_ROUNDS),
        clips,
        synthetic,
        seed,
        steps,
        preset == Preset.mpntrack,
    )
    checkpoint = output.with_name(output.name + ".checkpoint")
    trainer = Trainer(data_sets, settings, checkpoint, None if start is None else load_model(start))
    resumed, began = trainer.finished_rounds, time.monotonic()
    say(f"{'Resuming' if resumed else 'Starting'} at round {resumed + 1} of {settings.rounds}")
    try:
        with announce_compiling():
            for losses in trainer.run():
                done = trainer.finished_rounds
                minutes = (time.monotonic() - began) / (done - resumed) * (settings.rounds - done) / 60
                shown = ", ".join(f"{task} {loss:.3f}" for task, loss in losses.items())
                say(f"Round {done} of {settings.rounds}, about {minutes:.0f} min left. Loss: {shown}")
    except KeyboardInterrupt:
        say(f"Stopped after round {trainer.finished_rounds}. Run the same command to go on.")
        raise typer.Exit(130) from None
    except FloatingPointError as error:
        raise InputError(
            f"round {trainer.finished_rounds + 1}: {error}; {checkpoint} holds the last good round"
        ) from error
    trainer.model.save(output)
    if report is not None:
        from edgewise.report import write_page
        from edgewise.tracking.reports import training_sections

        write_page(report, f"Training of {output.name}", training_sections(trainer.model.history, trainer.losses))
    checkpoint.unlink()
    say(f"Wrote {output}")
