"""TrackEval, behind the folder layout that it insists on. The tests use it as their oracle."""

import configparser
import contextlib
import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import trackeval

RATES = {"MOTA", "MOTP", "IDF1", "IDR", "IDP", "HOTA", "DetA", "AssA", "LocA", "DetRe", "DetPr", "AssRe", "AssPr"}
COUNTS = {"TP": "CLR_TP", "FP": "CLR_FP", "FN": "CLR_FN"} | {name: name for name in ("IDSW", "Frag", "MT", "PT", "ML")}


def _length(sequence: Path) -> int:
    info = configparser.ConfigParser()
    info.read(sequence / "seqinfo.ini")
    return int(info["Sequence"]["seqLength"])


def _kitti(lengths: dict[str, int], truth: Path, tracks: Path, scratch: Path) -> Any:
    for folder in ("label_02", "tracker/data"):
        (scratch / folder).mkdir(parents=True)
    seqmap = "".join(f"{name} empty 000000 {length}\n" for name, length in lengths.items())
    (scratch / "evaluate_tracking.seqmap.training").write_text(seqmap)
    for name in lengths:
        (scratch / "label_02" / f"{name}.txt").symlink_to(truth.absolute() / name / "gt" / "label_02.txt")
        rows = [map(float, line.split(",")[:6]) for line in (tracks / f"{name}.txt").read_text().splitlines()]
        (scratch / "tracker" / "data" / f"{name}.txt").write_text(
            "".join(
                f"{f - 1:.0f} {i:.0f} Car 0 0 0 {x} {y} {x + w} {y + h} 0 0 0 0 0 0 0 1\n" for f, i, x, y, w, h in rows
            )
        )
    folders = {"GT_FOLDER": str(scratch), "TRACKERS_FOLDER": str(scratch), "TRACKERS_TO_EVAL": ["tracker"]}
    return trackeval.datasets.Kitti2DBox(folders | {"CLASSES_TO_EVAL": ["car"]})


def _mot(lengths: dict[str, int], truth: Path, tracks: Path, rules: str) -> Any:
    folders = {"GT_FOLDER": str(truth), "TRACKERS_FOLDER": str(tracks.parent), "TRACKERS_TO_EVAL": [tracks.name]}
    layout = {"SKIP_SPLIT_FOL": True, "TRACKER_SUB_FOLDER": "", "SEQ_INFO": lengths, "BENCHMARK": rules.upper()}
    return trackeval.datasets.MotChallenge2DBox(folders | layout)


def judge(truth: Path, tracks: Path, rules: str) -> dict[str, dict[str, float]]:
    """Score a folder of MOTChallenge results. Returns edgewise's metric names by sequence, and for "combined"."""
    lengths = {folder.name: _length(folder) for folder in sorted(truth.iterdir())}
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        dataset = (
            _kitti(lengths, truth, tracks, Path(scratch)) if rules == "kitti" else _mot(lengths, truth, tracks, rules)
        )
        metrics = [trackeval.metrics.HOTA(), trackeval.metrics.CLEAR(), trackeval.metrics.Identity()]
        results = {}
        for name in lengths:
            raw = dataset.get_raw_seq_data(dataset.tracker_list[0], name)
            data = dataset.get_preprocessed_seq_data(raw, dataset.class_list[0])
            results[name] = [metric.eval_sequence(data) for metric in metrics]
    results["combined"] = [
        metric.combine_sequences({name: found[index] for name, found in results.items()})
        for index, metric in enumerate(metrics)
    ]
    merged = {name: hota | clear | identity for name, (hota, clear, identity) in results.items()}
    return {
        name: {rate: 100 * float(np.mean(found[rate])) for rate in RATES}
        | {ours: found[theirs] for ours, theirs in COUNTS.items()}
        for name, found in merged.items()
    }


def rules_of(name: str) -> str:
    return {"kitti": "kitti", "pets09": "mot15"}.get(name, "mot17")
