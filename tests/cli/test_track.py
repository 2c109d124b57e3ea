import os
from pathlib import Path

import numpy as np
import pytest

import edgewise


def load(path):
    return np.loadtxt(path, delimiter=",", ndmin=2)


def test_online_writes_exactly_what_update_gave(cli, scenes):
    rows = load(scenes / "one/det/det.txt")
    np.savetxt(scenes / "one/det/det.txt", rows := rows[(rows[:, 0] < 30) | (rows[:, 0] > 33)], delimiter=",")
    warps = np.tile(np.eye(2, 3), (80, 1, 1)) + np.random.default_rng(0).normal(0, [1e-3, 1e-3, 1], (80, 2, 3))
    np.savetxt(scenes / "one/gmc.txt", np.c_[range(80), warps.reshape(-1, 6)])
    tracker, expected = edgewise.Tracker(10, image_size=(1600, 900)), []
    for frame in range(1, 81):
        here = rows[rows[:, 0] == frame]
        ids = tracker.update(
            np.c_[here[:, 2:4], here[:, 2:4] + here[:, 4:6]], here[:, 6], camera_motion=warps[frame - 1]
        )
        expected += [
            [frame, i, *box[:2], *(box[2:] - box[:2])] for i, box in zip(ids, tracker.boxes, strict=True) if i > 0
        ]

    cli("track", scenes, "-o", "out", "--online")

    assert sorted(path.name for path in Path("out").iterdir()) == ["one.txt", "two.txt"]
    np.testing.assert_allclose(load("out/one.txt")[:, :6], expected, atol=6e-4)


@pytest.mark.parametrize("frames", [1, 17, 50])
def test_any_prefix_gives_the_same_rows(cli, scenes, frames):
    lines = (scenes / "one/det/det.txt").read_text().splitlines(keepends=True)
    for name, last in (("whole", 80), ("prefix", frames)):
        Path(f"{name}.txt").write_text("".join(line for line in lines if int(line.split(",")[0]) <= last))
        cli("track", f"{name}.txt", "--fps", 10, "--online", "-o", f"{name}-tracks.txt")
    whole = load("whole-tracks.txt")
    np.testing.assert_array_equal(load("prefix-tracks.txt"), whole[whole[:, 0] <= frames])


def test_offline_is_the_default_and_names_each_rows_origin(cli, scenes):
    cli("track", scenes / "one", "-o", "tracks.txt")
    rows, tracks = load("tracks.txt"), edgewise.track(scenes / "one")
    assert tracks.filled.any()
    np.testing.assert_array_equal(rows[:, [0, 1, 8, 9]], np.c_[tracks.frames, tracks.ids, tracks.rows, tracks.filled])


@pytest.mark.parametrize("output", ["scenes/one/det/det.txt", "scenes/one/gt/gt.txt", "link.txt"])
def test_an_input_is_never_replaced(cli, scenes, output):
    Path("link.txt").symlink_to(scenes / "one/det/det.txt")
    before = Path(output).read_bytes()
    assert "is an input" in cli("track", scenes / "one", "-o", output, status=1).err
    assert Path(output).read_bytes() == before


def test_a_failed_write_leaves_the_old_output(cli, scenes, monkeypatch):
    def fill_the_disk(file, *_, **__):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr("edgewise.tracking.formats.outputs.write_rows", fill_the_disk)
    Path("tracks.txt").write_text("old")
    assert "No space" in cli("track", scenes / "one", "-o", "tracks.txt", status=1).err
    assert Path("tracks.txt").read_text() == "old"
    assert sorted(os.listdir()) == ["scenes", "tracks.txt"]  # noqa: PTH208


def test_a_gmc_file_that_stops_early_is_named(cli, scenes):
    (scenes / "one/gmc.txt").write_text("0 1 0 0 0 1 0\n1 1 0 0 0 1 0\n")
    assert "gmc.txt has no line 2" in cli("track", scenes / "one", "-o", "out.txt", status=1).err
    cli("track", scenes / "one", "-o", "out.txt", "--no-gmc")


@pytest.mark.parametrize("processes", [1, 2])
def test_a_bad_input_fails_alone_and_a_rerun_skips_what_is_finished(cli, scenes, processes):
    detections = scenes / "one/det/det.txt"
    good = detections.read_text()
    detections.write_text(good + "81,-1,oops,1,1,1,1,-1,-1,-1\n")
    run = ["track", scenes, "-o", "out", "--online", "--jobs", processes]
    assert "'oops'" in cli(*run, status=1).err.splitlines()[-1]
    assert [path.name for path in Path("out").iterdir()] == ["two.txt"]

    detections.write_text(good)
    messages = cli(*run).err
    assert "two: already in" in messages
    assert "one: already in" not in messages
    assert "already in" not in cli(*run, "--fps", 20).err


def test_an_input_that_holds_nothing_fails_alone(cli, scenes):
    Path("empty").mkdir()
    messages = cli("track", "empty", scenes / "one", "missing.txt", "-o", "out", "--online", status=1).err
    assert [line.split()[1] for line in messages.splitlines()[-2:]] == ["empty", "missing.txt:"]
    assert Path("out/one.txt").is_file()


def test_ray_gives_the_same_files(cli, scenes, local_ray):
    (scenes / "three").mkdir()
    (scenes / "three/seqinfo.ini").write_text("[Sequence]\nframeRate=10\n")
    for output, flags in (("here", []), ("there", ["--ray", local_ray])):
        assert "three: " in cli("track", scenes, "-o", output, *flags, status=1).err.splitlines()[-1]
    assert all(Path("here", name).read_bytes() == Path("there", name).read_bytes() for name in ("one.txt", "two.txt"))


def test_control_characters_in_names_stay_text(cli):
    assert "\x1b" not in cli("track", "\x1b[2Jname.txt", "-o", "out.txt", status=1).err


def test_demo(cli):
    rows = [line.split() for line in cli("demo").out.splitlines() if "synthetic" in line]
    assert [row[2] for row in rows] == ["online", "offline"]
    assert all(float(row[3]) > 50 for row in rows)
