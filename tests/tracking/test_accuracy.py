"""Fails when accuracy on real data falls. The floors lie a little under the figures in docs/benchmarks.md."""

import pytest

import edgewise

# The default model has trained on the dance sequences, so only the synthetic one is judged on them.
FLOORS = [
    ("default", "mot17", 70.2, 71.7),
    ("default", "mot17-5fps", 70.8, 72.2),
    ("default", "mot17-frcnn", 53.0, 58.0),
    ("default", "kitti", 87.1, 89.1),
    ("default", "pets09", 44.5, 46.0),
    ("synthetic", "dancetrack", 57.0, 60.0),
    ("synthetic", "dancetrack-5fps", 52.4, 54.8),
    ("synthetic", "mot17", 69.3, 70.6),
]


@pytest.mark.parametrize(("model", "name", "online_floor", "offline_floor"), FLOORS)
def test_hota(cli, dev_sets, model, name, online_floor, offline_floor):
    cli("track", dev_sets / name, "-o", "online", "--model", model, "--online")
    cli("track", dev_sets / name, "-o", "offline", "--model", model)
    online, offline = (edgewise.evaluate(dev_sets / name, mode).combined["HOTA"] for mode in ("online", "offline"))
    assert online >= online_floor
    assert offline >= max(offline_floor, online)
