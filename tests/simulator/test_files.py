import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgewise import InputError
from edgewise.simulator import Distribution, Pipeline, Stage, load, save, simulate
from edgewise.simulator.times import condensed, table_of

STORED = Path(__file__).parents[1] / "stored" / "pipeline-1.toml"
HEAD = "[resources]\ncpu = 2\ngpu = 1\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "p.toml").write_bytes(text.encode(encoding))
        return load(tmp_path / "p.toml")

    return read


def test_the_stored_file_opens_and_is_saved_without_loss(tmp_path):
    pipeline = load(STORED)
    assert pipeline.stages["detect"].ms == (16.1, 17.0, 16.4)
    assert pipeline.stages["track"].ms == Distribution(9.1, 3.3)
    assert simulate(pipeline).fps_per_stream == pytest.approx(20, rel=0.01)
    save(tmp_path / "again.toml", pipeline)
    assert load(tmp_path / "again.toml") == pipeline


def test_python_says_the_same_as_a_file(read):
    stages = {"b": Stage(after="a", ms=np.array([1, 2], np.float32)), "a": {"ms": {"mean": 3, "sd": 1}}}
    text = "streams = 2\n" + HEAD + '[stages.a]\nms = {mean = 3, sd = 1}\n[stages.b]\nafter = ["a"]\nms = [1, 2]'
    assert Pipeline(streams=np.int64(2), resources={"cpu": 2, "gpu": 1}, stages=stages) == read(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_as_windows_saves_it(read, encoding):
    text = HEAD + '# Zeit für ein Bild\n[stages."größe"]\nms = 1\n'
    assert read(text.replace("\n", "\r\n"), encoding) == read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[stages.a]\nms = 1\nafter = ["b"]\n[stages.b]\nms = 1\nafter = ["a"]', "cycle: a → b → a"),
        ('[stages.decode]\nms = 1\n[stages.b]\nms = 1\nafter = ["decod"]', "b.after: unknown stage 'decod'; did you"),
        ("[stages.a]\nms = 1\ncore = 2", "stages.a: unknown key 'core'; did you mean 'cores'"),
        ("[stages.a]\nms = 1\n[stage.b]\nms = 1", "unknown key 'stage'"),
        ("[stages.a]\nms = 1\nstreams = 2", "'streams' must stand at the top"),
        ("streams = 6\n[stages.a]\nms = 1", "'streams' must stand at the top"),
        ("[stages.a]\nms = -1", r"stages.a.ms must be .* but is -1"),
        ("[stages.a]\nms = nan", "stages.a.ms must be"),
        ("[stages.a]\nms = true", "stages.a.ms must be"),
        ("[stages.a]\nms = [1, -2]", "sample 2 of stages.a.ms"),
        ("[stages.a]\nms = []", "stages.a.ms holds no samples"),
        ("[stages.a]\nms = {mean = -1, sd = 1}", "stages.a.ms.mean must be"),
        ("[stages.a]\nms = {mean = 1, std = 1}", "unknown key 'std'; did you mean 'sd'"),
        ('[stages.a]\nms = {mean = 1, sd = 1, distribution = "uniform"}', "negative times"),
        ('[stages.a]\nms = {mean = 1, distribution = "zipf"}', "but is 'zipf'"),
        ('[stages.a]\nms = "6,1"', "no file of samples at .*6,1; a number goes without quotes"),
        ("[stages.a]\nms = 6,1", "line 5"),
        ("[stages.a]\nms = " + "[" * 5000, "too deeply"),
        ("[stages.a]\non = 'gpu'", "stages.a needs the key 'ms'"),
        ("[stages.a]\nms = 1\non = 'tpu'", "unknown resource 'tpu'"),
        ("[stages.a]\nms = 1\ncores = 3", "stages.a holds 3 cores"),
        ("[stages.a]\nms = 1\nfull = 'drop'", "needs the size of the queue"),
        ("[stages.a]\nms = 1\nif_ran = 'b'", "unknown stage 'b'"),
        ("[[stages]]\nms = 1", "stages must be a table"),
        ("", "needs the key 'stages'"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(InputError, match=f"p.toml.*{message}"):
        read(HEAD + text)


def test_a_newer_version_is_refused(read):
    with pytest.raises(InputError, match="version is 2"):
        read("version = 2\nnew = 1")


@pytest.mark.parametrize(
    ("table", "ms"),
    [
        ("16.1\n17\n", '"t.csv"'),
        ("detect\r\n16.1\r\n17\r\n\r\n", '"t.csv"'),
        ("16,1\n17,0\n", None),
        ("frame;MS\n1;16,1\n2;17\n", '"t.csv"'),
        ("decode,detect\n1,16.1\n2,17\n", '{file = "t.csv", column = "detect"}'),
        ("decode,detect\n1,16.1\n2,17\n", None),
        ("16.1\n-17\n", None),
        ("ms\nabout 16\n17\n18\n", None),
        *((f"{typo}\n16.1\n17\n", None) for typo in ("6.1x", "1O.2", "l6", "O.5")),
        ("p50\n16.1\n17\n", '"t.csv"'),
        ("1080p\n16.1\n17\n", '{file = "t.csv", column = "1080p"}'),
        ("time (s)\n0.016\n0.017\n", None),
        ("time (ms)\n16.1\n17\n", '"t.csv"'),
    ],
)
def test_a_file_of_samples_is_read_or_refused(read, tmp_path, table, ms):
    (tmp_path / "t.csv").write_text(table)
    if ms:
        assert read(f"{HEAD}[stages.a]\nms = {ms}").stages["a"].ms == (16.1, 17)
    else:
        with pytest.raises(InputError, match=r"t\.csv"):
            read(f'{HEAD}[stages.a]\nms = "t.csv"')


@pytest.mark.parametrize("shape", ["lognormal", "normal", "uniform", "exponential", "gamma"])
def test_distributions_have_their_mean_and_sd(shape):
    sd = 9 if shape == "exponential" else 3
    table = table_of(Distribution(9, sd, shape))
    assert (table.mean(), table.std()) == pytest.approx((9, sd), rel=0.003)


def test_condensed_samples_keep_their_mean():
    samples = np.r_[np.ones(5000), 900]
    assert len(condensed(samples)) == 100
    assert np.mean(condensed(samples)) == pytest.approx(samples.mean(), rel=1e-3)


_values = st.recursive(
    st.one_of(st.booleans(), st.integers(-2, 5), st.floats(), st.sampled_from([10**30, "", "gpu", "decode", "drop"])),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["mean", "sd", "file"]), inner),
    max_leaves=4,
)


@given(st.lists(st.tuples(st.sampled_from(Pipeline.__struct_fields__ + Stage.__struct_fields__), _values), max_size=2))
def test_any_value_gives_a_result_or_a_message(changes):
    keys = tomllib.loads(STORED.read_text()) | {"frames": 50}
    del keys["version"]
    detect = keys["stages"]["detect"]
    for key, value in changes:
        (detect if key in Stage.__struct_fields__ else keys)[key] = value
    try:
        run = simulate(Pipeline(**keys))
    except InputError:
        return
    json.dumps([run.fps_per_stream, run.latency_ms, run.utilisation], allow_nan=False)
