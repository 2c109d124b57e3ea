"""What-if questions, through Python and the command."""

import json
import shutil
from pathlib import Path

import pytest

from edgewise import InputError, simulator
from edgewise.simulator import Machine, Pipeline, Stage, simulate

EXAMPLES = Path(__file__).parents[2] / "examples"
CAMERAS = EXAMPLES / "cameras.toml"
PLAIN = Pipeline(
    resources={"cpu": 2, "gpu": 1},
    stages={
        "decode": Stage(ms=6),
        "detect": Stage(ms=10, on="gpu", after=["decode"]),
        "track": Stage(ms=4, after=["detect"]),
    },
)


@pytest.mark.parametrize(
    ("changed", "ms"),
    [
        (simulator.scale(PLAIN, "detect", 0.5), 15),
        (simulator.remove(PLAIN, "detect"), 10),
        (simulator.add(PLAIN, "blur", Stage(ms=5)), 25),
        (simulator.add(PLAIN, "blur", Stage(ms=5), before=["decode"]), 25),
        (simulator.add(PLAIN, "blur", Stage(ms=12, after=["decode"]), before=["track"]), 22),
        (simulator.cache(PLAIN, ["detect", "track"], lookup_ms=1), 7),
        (simulator.cache(PLAIN, ["track", "detect"], 0.75), 9.5),
        (simulator.remove(simulator.cache(PLAIN, ["detect", "track"], 0.75), "detect"), 7),
        (simulator.hardware(PLAIN, {"gpu": 2}, speed={"cpu": 2}), 15),
    ],
)
def test_a_change_gives_the_time_that_arithmetic_does(changed, ms):
    assert 1000 / simulate(changed.replace(frames=40_000)).fps_per_stream == pytest.approx(ms, rel=0.01)


def test_the_ranking_depends_on_the_load():
    alone = simulator.rank_stages(PLAIN)
    assert [gain.stage for gain in alone] == ["detect", "decode", "track"]
    assert (alone[0].fps_gain, alone[0].most_fps_gain) == pytest.approx((1 / 3, 1))
    crowded = simulator.rank_stages(PLAIN.replace(streams=10))
    assert [gain.fps_gain for gain in crowded] == pytest.approx([1, 0, 0], abs=0.01)


def test_the_most_streams_and_the_cheapest_machine():
    assert simulator.most_streams(PLAIN, fps=15).streams == 6
    assert 1 <= simulator.most_streams(PLAIN, fps=15, latency_ms=21).streams < 6
    assert simulator.most_streams(PLAIN.replace(in_flight=1), fps=51) is None
    with pytest.raises(InputError, match="fps"):
        simulator.most_streams(PLAIN)
    machines = {
        "large": Machine(price=30, resources={"cpu": 8, "gpu": 4}),
        "small": Machine(price=10),
        "fast": Machine(price=20, resources={"cpu": 4}, speed={"gpu": 2}),
    }
    offers = simulator.compare_machines(PLAIN.replace(streams=10), machines, fps=15)
    assert [(offer.machine, offer.streams, offer.enough) for offer in offers] == [
        ("fast", 13, True),
        ("large", 26, True),
        ("small", 6, False),
    ]


@pytest.mark.parametrize(("keys", "latency_ms"), [({}, 200), ({"in_flight": 2}, None)])
def test_many_streams_may_fit_where_one_fills_a_shared_batch_too_slowly(keys, latency_ms):
    detect = {"ms": 20, "extra_ms": 1, "batch": 8, "shared": True, "on": "gpu"}
    pipeline = simulator.Pipeline(resources={"cpu": 8, "gpu": 1}, stages={"detect": detect}, **keys)
    assert simulator.most_streams(pipeline, fps=25, latency_ms=latency_ms).streams == 8000 // (27 * 25)
    assert simulator.most_streams(pipeline, fps=25, latency_ms=20) is None


def test_the_papers_experiments(cli):
    def runs(*arguments):
        return json.loads(cli("simulate", *arguments, "--json").out)["runs"]

    base, module = (runs(file, "--streams", "1:12") for file in (CAMERAS, EXAMPLES / "new-module.toml"))
    assert [run["streams"] for run in base] == list(range(1, 13))
    assert (base[-1]["bottleneck"], module[0]["bottleneck"]) == ("gpu", "module")
    slowdowns = [before["fps_per_stream"] / after["fps_per_stream"] for before, after in zip(base, module, strict=True)]
    assert (slowdowns[0], slowdowns[-1]) == pytest.approx((2.5, 1), rel=0.03)
    (added,) = runs(CAMERAS, "--streams", 1, "--add", 'module={ms=100, after="decode", before="track"}')
    assert added == module[0]
    (ideal,), (real,) = runs(CAMERAS, "--cache", "prepare,detect,postprocess"), runs(EXAMPLES / "cache.toml")
    assert ideal["fps_per_stream"] > real["fps_per_stream"] > 10 * base[5]["fps_per_stream"]


def test_flags_change_the_pipeline_and_answer_questions(cli):
    flags = "--remove track --scale detect=0.5 --resource npu=2 --set detect.on=npu --set in_flight=2 --speed cpu=2"
    out = cli("simulate", CAMERAS, *flags.split(), "--rank", "--save", "new.toml").out
    assert "Speed-up" in out
    assert "twice as fast" in out
    saved = simulator.load("new.toml")
    assert (saved.in_flight, saved.stages["detect"].on, list(saved.stages)[-1]) == (2, "npu", "postprocess")
    assert (saved.stages["detect"].ms.mean, saved.stages["decode"].ms.mean) == (8.28, 3.05)
    questions = "--fit", "--machines", EXAMPLES / "machines.toml", "--fps", 10, "--streams", 8, "--json"
    answers = json.loads(cli("simulate", CAMERAS, *questions).out)
    assert (answers["most_streams"], answers["cheapest"], answers["runs"][0]["overloaded"]) == (6, "large", True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--streams 0:3", "--streams takes"),
        ("--streams 1:999999", "give a step"),
        ("--frames 1000000000000000", "frames must be"),
        ("--scale detct=2", "did you mean 'detect'"),
        ("--scale detect=-1", "the scale of detect"),
        ("--scale detect", "a name and a value"),
        ("--resource gpus=2", "did you mean 'gpu'"),
        ("--set inflight=2", "did you mean 'in_flight'"),
        ("--add x={ms=1", "not a value in TOML"),
        ("--add x={ms=1,before=3}", "before"),
        ("--fit", "give --fps"),
        ("--set detect.batch=2", "deadlock"),
        ("--save p.toml", "is an input"),
        ("--trace t.csv", "is an input"),
        ("--set detect.ms=u.csv --save u.csv", "is an input"),
        ("--add blur=u.csv --report u.csv", "is an input"),
    ],
)
def test_a_bad_flag_is_named(cli, flags, message):
    shutil.copy(CAMERAS, "p.toml")
    Path("t.csv").write_text("0.1\n")
    Path("u.csv").write_text("0.1\n")
    Path("p.toml").write_text(CAMERAS.read_text().replace("ms = 0.1", 'ms = "t.csv"'))
    assert message in cli("simulate", "p.toml", *flags.split(), status=1).err


def test_the_report_and_the_trace_show_names_as_text(cli, show):
    name = "<img src=x><b>\x1b[31m"
    simulator.save("p.toml", simulator.add(PLAIN, name, Stage(ms=30)).replace(frames=20))
    out = cli("simulate", "p.toml", "--streams", "1:3", "--report", "r.html", "--trace", "t.json").out
    assert "\x1b" not in out
    page = show("r.html")
    assert page.locator(".chart").count() == 5
    assert "<img src=x>" in page.locator(".chart").first.text_content()
    events = [event for event in json.loads(Path("t.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert len(events) == 3 * 20 * 4
    assert {event["dur"] for event in events if event["name"] == name} == {30_000}
