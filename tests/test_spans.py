import gzip
import json
import os
import threading
import time
from decimal import Decimal

import numpy as np
import pytest

from edgewise import InputError
from edgewise.spans import Event, produced, recording, stage, write_trace


def complete(text):
    return [event for event in json.loads(text, parse_float=Decimal)["traceEvents"] if event["ph"] == "X"]


def test_stages_of_all_threads_are_written(tmp_path):
    def work(stream):
        for frame in produced("read", range(3), stream=stream):
            with stage("wait", frame=np.int64(frame), stream=stream, on="gpu"):
                time.sleep(0.002)

    with recording(tmp_path / "trace.json"):
        threads = [threading.Thread(target=work, args=[stream], name="same") for stream in range(2)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    events = complete((tmp_path / "trace.json").read_text())
    assert sorted((event["name"], event["args"]["stream"], event["args"]["frame"]) for event in events) == [
        (name, stream, frame) for name in ("read", "wait") for stream in range(2) for frame in range(3)
    ]
    assert {event["cat"] for event in events} == {"stage"}
    assert len({event["tid"] for event in events}) == 4  # Each thread has a row on the host and one on the device.
    for event in (event for event in events if event["name"] == "wait"):
        assert event["args"]["thread_cpu_ns"] / 1000 < 2000 <= event["dur"]


def test_only_the_first_spans_are_kept_and_none_outside_a_recording():
    with recording(limit=5) as recorded:
        list(produced("read", range(100)))
        with pytest.raises(InputError, match="already"), recording():
            pass
    with stage("late"):
        pass
    assert [span.frame for span in recorded.spans] == [0, 1, 2, 3, 4]


def test_an_interrupted_run_keeps_its_trace(tmp_path):
    def run():
        for frame in range(3):
            with stage("work"):
                if frame == 2:
                    raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), recording(tmp_path / "trace.json"):
        run()
    assert len(complete((tmp_path / "trace.json").read_text())) == 2


def test_times_keep_their_nanoseconds(tmp_path):
    starts = [1_700_000_000_123_456_789, -1_500]
    write_trace(tmp_path / "trace.json.gz", [Event('a"\n', "op", start, 7, "host", "main") for start in starts])
    events = complete(gzip.decompress((tmp_path / "trace.json.gz").read_bytes()))
    assert [(event["name"], event["ts"] * 1000, event["dur"] * 1000) for event in events] == [
        ('a"\n', start, 7) for start in starts
    ]


def test_a_name_becomes_text_and_a_stream_must_be_a_number():
    with recording() as recorded:
        with stage(3):
            pass
        with pytest.raises(InputError, match=r"stage 'read'.*whole numbers.*'door'"):
            stage("read", stream="door")
    assert [span.name for span in recorded.spans] == ["3"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_may_make_a_recording_of_its_own(tmp_path):
    with recording():
        if not (child := os.fork()):
            try:
                with recording(tmp_path / "child.json"), stage("work"):
                    pass
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    assert len(complete((tmp_path / "child.json").read_text())) == 1
