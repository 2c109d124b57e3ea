"""`edgewise demo`"""

from pathlib import Path
from typing import Annotated

import typer

from edgewise.cli.options import Seed
from edgewise.cli.terminal import announce_compiling, print_table, say
from edgewise.cli.track import track

FRAMES, FPS = 300, 25


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder for the scene and its tracks.")] = Path(
        "build/demo"
    ),
    seed: Seed = 0,
) -> None:
    """Generate a small synthetic scene, track it online and offline, and score both."""
    from edgewise.tracking.scoring.evaluation import evaluate, score_table
    from edgewise.tracking.synthetic.export import write_scene

    scene, results = output / "synthetic", {}
    with announce_compiling():
        write_scene(scene, seed, FRAMES, FPS, "walkers")
    say(f"Generated a synthetic scene of walkers, seen by a simulated detector, in {scene}")
    for mode in ("online", "offline"):
        track([str(scene)], str(output / f"{mode}.txt"), online=mode == "online")
        results[mode] = evaluate(scene, output / f"{mode}.txt")
    print_table(*score_table(results), labels=3)
