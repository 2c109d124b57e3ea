"""TrackEval is the oracle."""

import numpy as np
import pytest

import edgewise
from benchmarks.harness import SETS
from benchmarks.judge import judge, rules_of

FRAMES = 25


def check(truth, tracks, rules, *, given):
    found = edgewise.evaluate(truth, tracks, rules=rules if given else None)
    assert set(found.rules.values()) == {rules}
    for name, expected in judge(truth, tracks, rules).items():
        assert (found.sequences | {"combined": found.combined})[name] == pytest.approx(expected, abs=1e-6), name
    assert len(found.switches) == found.combined["IDSW"]


def random_sequence(rng):
    """Rows of frame, id and box, for truth and tracks. Coarse grids and twin tracks make exact ties."""
    objects, grid = rng.choice([0, 1, 4, 9]), rng.choice([0.01, 10])
    paths = rng.uniform(20, 120, (objects, 4)) * [1, 1, 0.5, 0.5] + rng.normal(0, 2, (FRAMES, objects, 4)).cumsum(0)
    rows = np.array([[frame + 1, k, *paths[frame, k]] for frame in range(FRAMES) for k in range(objects)]).reshape(
        -1, 6
    )
    tracks = rows + np.c_[np.zeros((len(rows), 2)), rng.normal(0, rng.choice([0, 2, 6]), (len(rows), 4))]
    tracks[:, 1] = (tracks[:, 1] + (rng.random(FRAMES + 1) < 0.15).cumsum()[tracks[:, 0].astype(int)]) % max(objects, 1)
    tracks = np.r_[
        tracks, (tracks + np.array([0, 50, 0, 0, 0, 0]))[rng.random(len(tracks)) < 0.2], [[3, 99, 5, 5, 30, 30]]
    ]
    for part, share in ((rows, 0.85), (tracks, rng.choice([0, 0.6, 0.9]))):
        part[:, 2:] = np.round(np.abs(part[:, 2:]) / grid) * grid
        yield rng.permutation(
            part[(rng.random(len(part)) < share) & (rng.random(FRAMES + 1) < 0.85)[part[:, 0].astype(int)]]
        )


@pytest.mark.parametrize("rules", ["mot15", "mot17", "mot20", "kitti"])
@pytest.mark.parametrize("seed", range(12))
def test_random_cases(tmp_path, seed, rules):
    rng = np.random.default_rng(seed)
    (tmp_path / "tracks").mkdir()
    for name in "abc":
        (rows, tracks), folder = random_sequence(rng), tmp_path / "truth" / name
        (folder / "gt").mkdir(parents=True)
        (folder / "seqinfo.ini").write_text(f"[Sequence]\nseqLength={FRAMES}\n")
        if rules == "kitti":
            kinds = ["Car"] * 4 + ["Van", "DontCare", "Cyclist"]
            lines = [
                f"{f - 1:.0f} {k:.0f} {rng.choice(kinds)} {rng.choice([0, 0, 0, 1])} {rng.integers(4)} "
                f"0 {x} {y} {x + w} {y + h} 0 0 0 0 0 0 0"
                for f, k, x, y, w, h in [*rows, (1, 77, 400, 400, 50, 50)]
            ]
        else:
            lines = [
                f"{f:.0f},{k:.0f},{x},{y},{w},{h},{int(rng.random() < 0.9)},{rng.choice([1] * 6 + [3, 6, 7, 12])},1"
                for f, k, x, y, w, h in rows
            ]
        (folder / "gt" / ("label_02.txt" if rules == "kitti" else "gt.txt")).write_text(
            "".join(f"{line}\n" for line in lines)
        )
        text = "".join(f"{f:.0f},{k:.0f},{x},{y},{w},{h},1,-1,-1,-1\n" for f, k, x, y, w, h in tracks)
        (tmp_path / "tracks" / f"{name}.txt").write_text(text)
    check(tmp_path / "truth", tmp_path / "tracks", rules, given=True)


@pytest.mark.parametrize("name", SETS)
def test_dev_sets(cli, dev_sets, tmp_path, name):
    cli("track", dev_sets / name, "-o", "tracks", "--online")
    check(dev_sets / name, tmp_path / "tracks", rules_of(name), given=False)
