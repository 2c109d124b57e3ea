"""Motion JPEG served on loopback."""

import re
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import polars as pl
import pytest

from edgewise import Tracker
from edgewise.tracking.video import streams
from edgewise.tracking.video.onnx_detector import OnnxDetector

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


@pytest.fixture
def server(film, cli):
    """Each connection gets 30 frames of squares that sway, at 25 a second, and is then closed."""
    cli(
        "track", film.clip, "--detector", film.hub, "--delay", 0.2, "-o", "warm.csv"
    )  # Compiling would eat the duration.
    Tracker().update([])
    pictures = [
        cv2.imencode(".jpg", film.picture(min(frame, 30 - frame))[..., ::-1])[1].tobytes() for frame in range(30)
    ]
    state = SimpleNamespace(rows_at_connection=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.rows_at_connection.append(sum(path.read_text().count("\n") for path in Path().glob("live*.csv")))
            self.send_response(200)
            recorded = self.path.endswith(".mp4")
            self.send_header("Content-Type", "video/mp4" if recorded else "multipart/x-mixed-replace; boundary=frame")
            if recorded:
                self.send_header("Content-Length", Path("recorded.mp4").stat().st_size)
            self.end_headers()
            with suppress(ConnectionError):
                if recorded:
                    self.wfile.write(Path("recorded.mp4").read_bytes())
                    return
                for picture in pictures:
                    self.wfile.write(
                        b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
                        % (len(picture), picture)
                    )
                    time.sleep(0.04)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        state.url = f"http://user:secret@127.0.0.1:{http.server_port}/secret"
        yield state
        http.shutdown()


@pytest.mark.parametrize("flags", [[], ["--delay", 0.3]])
def test_rows_come_as_they_are_tracked_and_ids_survive_a_reconnection(cli, film, server, flags):
    messages = cli("track", server.url, "--detector", film.hub, "-o", "live.csv", "--duration", 3.5, *flags).err
    tracks = pl.read_csv("live.csv")
    assert "connecting again" in messages
    assert "secret" not in messages
    assert server.rows_at_connection[1] > 2
    assert tracks["frame"].max() > 35
    assert set(tracks["track_id", "class"].rows()) == {(1, "red"), (2, "green")}


def test_several_sources_drop_frames_rather_than_fall_behind(cli, film, server, monkeypatch):
    detect = OnnxDetector.__call__
    monkeypatch.setattr(OnnxDetector, "__call__", lambda *arguments: time.sleep(0.1) or detect(*arguments))
    messages = cli(
        "track", server.url, server.url, "--detector", film.hub, "-o", "out", "--format", "csv", "--duration", 3
    ).err
    counts = np.array(re.findall(r"tracked (\d+) frames and dropped (\d+)", messages), int)
    assert (counts[:, 1] > counts[:, 0]).tolist() == [True, True]
    assert [pl.read_csv(path)["frame"].max() > 30 for path in Path("out").iterdir()] == [True, True]


def test_a_recording_behind_a_url_ends_and_loses_nothing(cli, film, server):
    film.write_video("recorded.mp4", movflags="faststart")
    assert (
        "tracked 40 frames and dropped 0"
        in cli("track", f"{server.url}.mp4", "--detector", film.hub, "-o", "t.csv").err
    )


def test_a_source_that_never_answers_fails_and_replaces_nothing(cli, film, monkeypatch):
    monkeypatch.setattr(streams, "FIRST_PAUSE_SECONDS", 0.01)
    Path("t.csv").write_text("old")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        assert "cannot be read at frame 1" in cli("track", url, "--detector", film.hub, "-o", "t.csv", status=1).err
    assert Path("t.csv").read_text() == "old"


def test_a_camera_number(cli, film, monkeypatch):
    capture = cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda number: capture(str(film.clip)))
    assert "camera-0: tracked" in cli("track", "0", "--detector", film.hub, "-o", "t.csv", "--duration", 1).err
    assert set(pl.read_csv("t.csv")["class"]) == {"red", "green"}
