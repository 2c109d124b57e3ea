"""Fails when accuracy on real data falls. The floors lie a little under the figures in docs/benchmarks.md."""

import pytest

import edgewise

# The default model has trained on the dance sequences, so only the synthetic one is judged on them.
FLOORS = [
    ("default", "mot17", 70.0, 71.5),
    ("default", "mot17-5fps", 70.0, 72.0),
    ("default", "mot17-frcnn", 53.0, 57.0),
    ("default", "kitti", 87.0, 88.0),
    ("default", "pets09", 38.5, 42.0),
    ("synthetic", "dancetrack", 52.0, 55.0),
    ("synthetic", "dancetrack-5fps", 48.0, 50.0),
]


@pytest.mark.parametrize(("model", "name", "online_floor", "offline_floor"), FLOORS)
def test_hota(cli, dev_sets, model, name, online_floor, offline_floor):
    cli("track", dev_sets / name, "-o", "online", "--model", model, "--online")
    cli("track", dev_sets / name, "-o", "offline", "--model", model)
    online, offline = (edgewise.evaluate(dev_sets / name, mode).combined["HOTA"] for mode in ("online", "offline"))
    assert online >= online_floor
    assert offline >= max(offline_floor, online)
