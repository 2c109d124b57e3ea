"""`edgewise graphs`"""

import sys
import warnings
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from edgewise import extras
from edgewise.cli.options import Device, Jobs, Json, Ray, Seed, Threads, parse_list, protect_inputs
from edgewise.cli.terminal import announce_compiling, print_json, print_table, progress, say
from edgewise.errors import InputError

app = typer.Typer(
    description="Train and run graph networks on many small graphs, such as molecules.", no_args_is_help=True
)

Layer = StrEnum("Layer", ["gcn", "sage", "gin", "gine", "gat"])
Task = StrEnum("Task", ["auto", "classes", "numbers"])
DataSet = Annotated[
    Path, typer.Argument(help="A TUDataset folder or zip, or a table of SMILES (.csv, .smi, .gz, .parquet).")
]
SmilesColumn = Annotated[str | None, typer.Option(metavar="NAME", help="Where a table has several columns of SMILES.")]
FEATURES_HELP = "How SMILES become graphs: from_smiles or one_hot, perhaps +with_hydrogen or +kekulize."


def _protect(output: Path | None, dataset: Path, *others: Path) -> None:
    from edgewise.graphs.formats.tu import files_in

    if not dataset.exists():
        raise InputError(f"{dataset}: no such file or folder")
    if output is not None and output.is_dir():
        raise InputError(f"{output} is a folder; give a file name")
    protect_inputs([output], [*others, *(files_in(dataset).values() if dataset.is_dir() else [dataset])])


@app.command()
def train(
    dataset: DataSet,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    target: Annotated[
        str | None, typer.Option(metavar="NAMES", help="A table's columns to learn.", show_default="the only other")
    ] = None,
    task: Annotated[Task, typer.Option(help="auto takes words, or up to 10 whole numbers, for classes.")] = Task.auto,
    layer: Annotated[Layer, typer.Option(help="gine and gat also read the features of edges.")] = Layer.gin,
    layers: Annotated[int, typer.Option(min=1, max=32, help="Message-passing layers.")] = 2,
    width: Annotated[int, typer.Option(min=1, max=2048, help="Hidden columns.")] = 64,
    epochs: Annotated[int | None, typer.Option(min=1, help="Passes.", show_default="20 to 200, by size")] = None,
    holdout: Annotated[float, typer.Option(min=0, max=0.9, help="The share kept aside to score the model.")] = 0.2,
    features: Annotated[str | None, typer.Option(help=FEATURES_HELP, show_default="from_smiles")] = None,
    smiles_column: SmilesColumn = None,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Learn graphs' classes or numbers, and print the score on graphs that were held out."""
    extras.require("graphs", "training a graph network")
    from edgewise.graphs.features import parse_features
    from edgewise.graphs.formats.tu import is_tu
    from edgewise.graphs.training.examples import from_smiles, from_tu
    from edgewise.kernels.threads import thread_count

    _protect(output, dataset)
    if is_tu(dataset) and (target or features or smiles_column):
        raise InputError("--target, --features and --smiles-column are for tables of SMILES, not for a TUDataset")
    with announce_compiling():
        if is_tu(dataset):
            examples = from_tu(dataset, task, edges=layer in (Layer.gine, Layer.gat))
        else:
            scheme = parse_features(features or "from_smiles")
            examples = from_smiles(dataset, task, parse_list(target), smiles_column, scheme)
        if examples.skipped:
            say(f"Left out {examples.skipped:,} rows without a valid SMILES or a target")
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyG's, about PyTorch.
            from edgewise.graphs.training import trainer

        settings = trainer.Settings(layer, width, layers, epochs, holdout, seed, device, thread_count(threads))
        trained, held = trainer.split(examples, settings)
        with progress("Training", trainer.epochs_for(len(trained), settings)) as advance:
            model = trainer.fit(examples, trained, settings, advance)
        model.save(output)
        scores = trainer.evaluate(model, examples, trained, held)
    if json:
        print_json({"trained_on": len(trained), "held_out": len(held), **scores})
    else:
        titles = {
            "accuracy": "Accuracy",
            "majority_rate": "Majority class",
            "rmse": "RMSE",
            "rmse_of_mean": "RMSE of the mean",
        }
        figures = [f"{score:.2%}" if examples.classes else f"{score:.4g}" for score in scores.values()]
        print_table(
            ["Trained on", "Held out", *map(titles.__getitem__, scores)],
            [[len(trained), len(held), *figures]],
            labels=0,
        )
    say(f"Wrote {output}")


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="From `graphs train`, or saved after `edgewise.graphs.compile`.")],
    dataset: DataSet,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The CSV file to write.", show_default="standard output")
    ] = None,
    features: Annotated[str | None, typer.Option(help=f"For a model that does not say. {FEATURES_HELP}")] = None,
    smiles_column: SmilesColumn = None,
    jobs: Jobs = 1,
    ray: Ray = None,
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Score every graph, in the order of the input and in bounded memory."""
    from edgewise.graphs import load, prediction
    from edgewise.graphs.features import parse_features
    from edgewise.storage import replacing

    _protect(output, dataset, model)
    if output is not None and output.suffix.lower() in (".parquet", ".pq", ".xlsx", ".json", ".tsv", ".gz"):
        raise InputError(f"predictions are written as CSV, so {output} would be misnamed; end it with .csv")
    with ExitStack() as stack:
        stack.enter_context(announce_compiling())
        fast = load(model, threads=threads or (1 if jobs > 1 or ray else None), device=device)
        file = (
            sys.stdout.buffer
            if output is None
            else stack.enter_context(stack.enter_context(replacing(output)).open("wb"))
        )
        graphs, failed = prediction.predict(
            fast,
            dataset,
            file,
            smiles_column=smiles_column,
            declared=None if features is None else parse_features(features),
            processes=jobs,
            ray_address=ray,
            advance=stack.enter_context(progress("Scoring", None)),
        )
    say(
        f"Scored {graphs - failed:,} graphs"
        + (f"; {failed:,} more have a reason in the column 'error'" if failed else "")
    )
