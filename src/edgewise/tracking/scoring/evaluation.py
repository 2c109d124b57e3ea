"""Score tracks against ground truth."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from numpy.typing import ArrayLike

from edgewise.errors import InputError
from edgewise.storage import PathLike
from edgewise.tracking.data import Identities
from edgewise.tracking.formats.detections import open_table
from edgewise.tracking.formats.in_memory import identity_table
from edgewise.tracking.formats.references import as_reference, as_tracks, read_reference
from edgewise.tracking.formats.sequences import TRUTH_FILES, find_sources
from edgewise.tracking.scoring.metrics import count, summarize
from edgewise.tracking.scoring.rules import Reference, compare

type Rows = Identities | ArrayLike

HEADLINE = ("HOTA", "DetA", "AssA", "LocA", "IDF1", "MOTA", "FP", "FN", "IDSW")
SWITCH_HEADER = ("tracks", "sequence", "frame", "object", "from id", "to id")


class Switch(NamedTuple):
    """An object that changed tracks. The frame is numbered as in the ground truth."""

    sequence: str
    frame: int
    object_id: int
    old_id: int
    new_id: int


@dataclass(frozen=True)
class Evaluation:
    """Rates are in percent. `evaluation["combined"]` works too, as it does on the command's JSON."""

    combined: dict[str, float]
    sequences: dict[str, dict[str, float]]
    rules: dict[str, str]
    switches: list[Switch]

    def __getitem__(self, name: str) -> object:
        return vars(self)[name]


def read_references(truth: Path, rules: str | None = None) -> dict[str, Reference]:
    return {source.name: read_reference(source, rules) for source in find_sources(truth, TRUTH_FILES)}


def score(references: dict[str, Reference], tracks: dict[str, Identities]) -> Evaluation:
    counts, switches = {}, []
    for name, reference in references.items():
        counts[name], rows = count(compare(reference, tracks[name]))
        switches += [Switch(name, frame + reference.first_frame, *ids) for frame, *ids in rows.tolist()]
    return Evaluation(
        summarize(list(counts.values())),
        {name: summarize([sequence]) for name, sequence in counts.items()},
        {name: reference.rules for name, reference in references.items()},
        switches,
    )


def _require_all(references: dict[str, Reference], given: Collection[str], origin: object, advice: str) -> None:
    if missing := [name for name in references if name not in given]:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        raise InputError(f"{origin} has no tracks for the sequence {', '.join(missing[:3])}{more}; {advice}")


def score_files(references: dict[str, Reference], path: Path) -> Evaluation:
    # TrackEval keeps a tracker's files one folder down.
    sources = find_sources(path / "data" if (path / "data").is_dir() else path, ())
    files = {source.name: source.file for source in sources}
    if len(references) == len(files) == 1 and not path.is_dir():
        files = dict.fromkeys(references, path)
    _require_all(references, files, path, "expected a folder with a file named after each")
    return score(references, {name: as_tracks(open_table(files[name]), truth) for name, truth in references.items()})


def _score_rows(references: dict[str, Reference], tracks: Rows | Mapping[str, Rows]) -> Evaluation:
    if not isinstance(tracks, Mapping):
        tracks = dict.fromkeys(references, tracks) if len(references) == 1 else {}
    _require_all(references, tracks, "the second argument", "give a dictionary with each sequence's name as a key")
    return score(
        references,
        {name: as_tracks(identity_table(tracks[name], "tracks"), truth) for name, truth in references.items()},
    )


def evaluate(
    truth: PathLike | Rows, tracks: PathLike | Rows | Mapping[str, Rows], *, rules: str | None = None
) -> Evaluation:
    """Give HOTA, CLEAR and Identity, per sequence and combined.

    Either argument may be in memory: what `track` returns, a data frame with named columns, or (N, 6) rows of frame,
    id, left, top, right and bottom.

    Args:
        truth: A MOTChallenge or KITTI file, a sequence folder, or a folder of either.
        tracks: A file, or a folder with `<sequence>.txt` for each sequence of the truth, or a dictionary by sequence.
        rules: mot15, mot16, mot17, mot20, kitti or kitti-pedestrian; chosen from the files if not given.
    """
    if isinstance(truth, str | os.PathLike):
        references = read_references(Path(truth), rules)
    else:
        references = {"sequence": as_reference(identity_table(truth, "truth"), rules, "sequence")}
    if isinstance(tracks, str | os.PathLike):
        return score_files(references, Path(tracks))
    return _score_rows(references, tracks)


def score_table(results: Mapping[str, Evaluation]) -> tuple[list[str], list[list[object]]]:
    """One row per sequence and set of tracks, so that rivals stand next to each other."""
    rules = next(iter(results.values())).rules
    groups = [(name, rule, [result.sequences[name] for result in results.values()]) for name, rule in rules.items()]
    if len(rules) > 1:
        groups.append(("combined", "", [result.combined for result in results.values()]))
    return ["sequence", "rules", "tracks", *HEADLINE], [
        [name, rule, label, *(scores[metric] for metric in HEADLINE)]
        for name, rule, group in groups
        for label, scores in zip(results, group, strict=True)
    ]


def switch_rows(results: Mapping[str, Evaluation]) -> list[list[object]]:
    return [[label, *switch] for label, result in results.items() for switch in result.switches]
