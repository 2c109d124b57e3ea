"""`edgewise ratings`"""

import io
import sys
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgewise.cli.options import Json, Report, Seed, Threads, parse_list, positive, protect_inputs
from edgewise.cli.terminal import announce_compiling, print_json, print_table, progress, say
from edgewise.errors import InputError

if TYPE_CHECKING:
    import polars as pl

app = typer.Typer(description="Predict ratings and recommend items, without tuning.", no_args_is_help=True)

RESULTS_AT_ONCE = 500_000


class Loss(StrEnum):
    squared = "squared"
    implicit = "implicit"


RatingsFile = Annotated[Path, typer.Argument(metavar="FILE", help="Users, items and ratings, as text or Parquet.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="From `edgewise ratings fit`.")]
Columns = Annotated[str | None, typer.Option(help="What each column holds, as item,user,other,rating.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="A .csv, .tsv or .parquet file.", show_default="standard output")
]
Count = Annotated[int, typer.Option("-n", "--top", min=1, help="Items in each list.")]


def _write(tables: Iterable[pl.DataFrame], output: Path | None) -> None:
    import polars as pl

    from edgewise.storage import replacing
    from edgewise.tables import PARQUET_SUFFIXES, write_encoded, write_parquet, write_text_table

    if output is None:
        for index, table in enumerate(tables):
            # Written from Python, a pipe that closes early ends the command quietly.
            write_text_table(text := io.BytesIO(), table, ",", header=index == 0)
            write_encoded(sys.stdout.buffer, text.getvalue())
        return
    with replacing(output) as draft, draft.open("wb") as file:
        if output.suffix.lower() in PARQUET_SUFFIXES:
            write_parquet(file, pl.concat(tables))
            return
        for index, table in enumerate(tables):
            write_text_table(file, table, "\t" if output.suffix.lower() == ".tsv" else ",", header=index == 0)


@app.command()
def fit(
    file: RatingsFile,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model to write.")],
    loss: Annotated[
        Loss | None, typer.Option(help="Learn ratings, or who has which items.", show_default="squared")
    ] = None,
    update: Annotated[Path | None, typer.Option(metavar="MODEL", help="Add the ratings to this model's.")] = None,
    time_budget: Annotated[float | None, typer.Option(callback=positive, help="Seconds, after reading.")] = None,
    energy_budget: Annotated[float | None, typer.Option(callback=positive, help="Joules, after reading.")] = None,
    factors: Annotated[int | None, typer.Option(min=1, show_default="governed, up to 64")] = None,
    columns: Columns = None,
    threads: Threads = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Train a model. If a user rated an item more than once, the last rating counts."""
    protect_inputs([output, report], [file, update])
    from edgewise.ratings import Factorizer, read_ratings

    with announce_compiling(), progress("Training", None):
        options = {"time_budget": time_budget, "energy_budget": energy_budget, "factors": factors}
        options |= {"threads": threads, "seed": seed}
        if update is None:
            model = Factorizer(loss=(loss or Loss.squared).value, **options)  # type: ignore[arg-type]
        elif loss not in (None, (model := Factorizer.load(update, **options)).loss):
            raise InputError(f"{update} has the {model.loss} loss, which cannot be changed")
        train = model.fit if update is None else model.update
        train(read_ratings(file, columns=parse_list(columns), implicit=model.loss == "implicit"))
    model.save(output)
    if report is not None:
        from edgewise.ratings.reports import fit_sections
        from edgewise.report import write_page

        write_page(report, f"Ratings in {file.name}", fit_sections(model))
    summary = model.summary
    if as_json:
        print_json(summary)
    say(f"{summary.ratings:,} ratings of {len(model.items):,} items by {len(model.users):,} users, in {output}")
    if summary.duplicates:
        say(f"{summary.duplicates:,} duplicate ratings gave way to a later one for the same user and item")
    if summary.held_rmse is not None and model.loss == "squared":
        say(f"RMSE on ratings held aside: {summary.held_rmse:.4g}; biases alone: {summary.biases_rmse:.4g}")
    if summary.stop != "converged":
        say(f"Stopped by the {summary.stop} budget, with the best model so far")


@app.command()
def predict(
    model: ModelFile,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Users and items, as text or Parquet.")],
    output: Output = None,
    columns: Columns = None,
) -> None:
    """Predict a rating for each row."""
    protect_inputs([output], [model, file])
    import polars as pl

    from edgewise.ratings import Factorizer
    from edgewise.ratings.files import read_pairs

    factorizer = Factorizer.load(model)
    users, items = read_pairs(file, columns=parse_list(columns))
    with announce_compiling():
        table = {"user": users.series(), "item": items.series(), "prediction": factorizer.predict(users, items)}
    _write([pl.DataFrame(table).cast({"prediction": pl.Float32})], output)
    matrix = factorizer.model.matrix
    if unknown := ((matrix.users.find(users) < 0) | (matrix.items.find(items) < 0)).sum():
        say(f"{unknown:,} of {len(users.codes):,} rows have an unknown user or item, and were predicted from biases")


@app.command()
def recommend(
    model: ModelFile,
    users: Annotated[list[str] | None, typer.Argument(help="Their ids.", show_default="every user")] = None,
    count: Count = 10,
    output: Output = None,
    threads: Threads = None,
) -> None:
    """List the best items that each user has not rated."""
    protect_inputs([output], [model])
    import polars as pl

    from edgewise.ratings import Factorizer
    from edgewise.ratings.ids import encode

    factorizer = Factorizer.load(model, threads=threads)
    asked = users or factorizer.users
    if users and (unknown := factorizer.model.matrix.users.find(encode(users, "users")) < 0).any():
        say(f"{unknown.sum()} unknown users, as {users[unknown.argmax()]!r}, get what is best for people in general")

    def tables() -> Iterator[pl.DataFrame]:
        step = max(RESULTS_AT_ONCE // min(count, len(factorizer.items)), 1)
        for start in range(0, len(asked), step):
            yield factorizer.recommend(asked[start : start + step], count).cast({"score": pl.Float32})

    with announce_compiling():
        _write(tables(), output)


@app.command("eval")
def evaluate(
    model: ModelFile,
    file: RatingsFile,
    count: Count = 10,
    columns: Columns = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Score a model on ratings that it has not seen: RMSE, and NDCG beside that of popularity."""
    from edgewise import ratings

    factorizer = ratings.Factorizer.load(model, threads=threads)
    test = ratings.read_ratings(file, columns=parse_list(columns), implicit=factorizer.loss == "implicit")
    with announce_compiling():
        scores = ratings.evaluate(factorizer, test, n=count)
    if scores.already_rated:
        say(f"The model was trained on {scores.already_rated:,} of these {scores.ratings:,} pairs, which flatters it")
    if as_json:
        print_json(scores._asdict())
        return
    header = ("Ratings", "RMSE", "MAE", "Users ranked", f"NDCG@{count}", f"Popularity's NDCG@{count}")
    rmse, mae, *ndcgs = ("-" if value is None else f"{value:#.4g}" for value in (*scores[2:4], *scores[5:]))
    print_table(header, [(scores.ratings, rmse, mae, scores.ranked_users, *ndcgs)], labels=0)


@app.command()
def experiment(
    file: RatingsFile,
    epochs: Annotated[int, typer.Option(min=1, max=100_000, help="Of each run.")] = 300,
    device: Annotated[
        str | None, typer.Option(help="A PyTorch device, as cpu, cuda or cuda:1.", show_default="the CPU kernel")
    ] = None,
    columns: Columns = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Repeat the thesis's experiment: its governor on each subset of its three parameters, under two rewards."""
    protect_inputs([report], [file])
    from edgewise.ratings import read_ratings, reports
    from edgewise.report import write_page

    runs, ratings = [], read_ratings(file, columns=parse_list(columns))
    with announce_compiling(), progress("Training", reports.RUNS) as advance:
        for run in reports.experiment(ratings, epochs, seed, device):
            runs.append(run)
            advance(1)
    if report is not None:
        write_page(report, f"The thesis's governor on {file.name}", reports.experiment_sections(runs))
    if as_json:
        print_json([run._asdict() for run in runs])
    else:
        print_table(reports.RUN_HEADER, [run.row() for run in runs], labels=2)
