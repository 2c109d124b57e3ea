import re
from pathlib import Path

import av
import cv2
import numpy as np
import polars as pl
import pytest

from edgewise.tracking.video.camera import Camera
from edgewise.tracking.video.onnx_detector import OnnxDetector
from edgewise.tracking.video.rendering import colour

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


@pytest.fixture
def track(cli, film):
    def track(video, *flags, status=0):
        messages = cli("track", video, "--detector", film.hub, "-o", "tracks.csv", *flags, status=status).err
        return messages if status else pl.read_csv("tracks.csv")

    return track


def check(film, tracks, frames=40):
    assert tracks["class"].to_list() == ["red", "green"] * frames
    assert tracks["track_id"].to_list() == [1, 2] * frames
    expected = [film.square(frame, index) for frame in range(frames) for index in range(2)]
    np.testing.assert_allclose(tracks["x1", "y1", "x2", "y2"], expected, atol=6)


@pytest.mark.parametrize("flags", [[], ["--online"], ["--delay", 0.3]])
def test_a_video(film, track, flags):
    check(film, track(film.clip, *flags))


def test_a_folder_of_pictures(film, track):
    Path("pictures").mkdir()
    for frame in range(12):
        cv2.imwrite(f"pictures/{frame}.png", film.picture(frame)[..., ::-1])
    assert "--fps" in track("pictures", status=1)
    check(film, track("pictures", "--fps", 25), 12)


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_rotation_metadata(film, track, rotation):
    check(film, track(film.write_video("turned.mp4", rotation=rotation)))


def test_real_timestamps(film, track):
    times = np.cumsum([0, *[0.04, 0.04, 0.2] * 6])
    np.testing.assert_allclose(track(film.write_video("uneven.mkv", times))["seconds"][::2], times, atol=1e-3)


def test_classes(film, track):
    assert set(track(film.clip, "--classes", "green")["class"]) == {"green"}
    assert "no class 'blue'; choose from: green, red" in track(film.clip, "--classes", "blue,red", status=1)


def test_an_interrupted_or_repeated_run_does_not_detect_again(film, track, monkeypatch):
    detect, calls = OnnxDetector.__call__, []

    def counted(detector, picture):
        calls.append(picture)
        if len(calls) == 25:
            raise KeyboardInterrupt
        return detect(detector, picture)

    monkeypatch.setattr(OnnxDetector, "__call__", counted)
    track(film.clip, status=130)
    for _ in range(2):
        check(film, track(film.clip))
        assert len(calls) == 41


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {"codec": "mpeg4"})]
)
def test_a_truncated_video_names_the_frame_and_keeps_what_was_tracked(film, track, name, options):
    whole = track(film.write_video(name, **options))
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size * 6 // 10])
    frame = int(re.search(rf"{name} is .*cut off at frame (\d+)", track(name, status=1))[1])
    assert 3 < frame < 35
    assert pl.read_csv("tracks.partial.csv")["frame"].max() in (frame - 1, frame - 2)
    assert pl.read_csv("tracks.csv").equals(whole)


def test_a_recording_that_begins_between_key_frames_is_whole(film, track):
    with av.open(film.write_video("whole.ts", np.arange(40) / 4)) as whole, av.open("late.ts", "w") as late:
        stream = late.add_stream_from_template(whole.streams.video[0])
        for packet in list(whole.demux())[1:-1]:
            packet.stream = stream
            late.mux(packet)
    assert track("late.ts")["frame"].max() == 35


def test_labels_beside_their_pictures_find_them_by_name(cli, film):
    Path("both").mkdir()
    for frame in range(12):
        cv2.imwrite(f"both/{301 + frame}.png", film.picture(frame))
        Path(f"both/{301 + frame}.txt").write_text(f"0 {(40 + 4 * frame) / 320} {50 / 180} {40 / 320} {40 / 180}\n")
    cli("track", "both", "--fps", 25, "-o", "tracks.csv")
    np.testing.assert_allclose(
        pl.read_csv("tracks.csv")["frame", "x1"], [(f + 1, 20 + 4 * f) for f in range(12)], atol=1
    )


def test_an_unreadable_video(track):
    Path("bad.mp4").write_text("no video")
    assert "bad.mp4 cannot be read as a video" in track("bad.mp4", status=1)


def test_supplied_detections_keep_their_columns(cli, film):
    rows = [f"{f},{x},{y},40,40,n{f}\n" for f in range(40, 0, -1) for x, y, _, _ in [film.square(f - 1, 0)]]
    Path("boxes.csv").write_text("frame,x,y,w,h,note\n" + "".join(rows))
    cli("track", film.clip, "--detections", "boxes.csv", "-o", "tracks.csv")
    assert pl.read_csv("tracks.csv")["track_id", "note"].rows() == [(1, f"n{frame}") for frame in range(1, 41)]
    Path("boxes.csv").write_text("frame,x,y,w,h,note\n99,1,1,9,9,x\n" + "".join(rows))
    assert "go on to frame 99" in cli("track", film.clip, "--detections", "boxes.csv", "-o", "tracks.csv", status=1).err


def test_camera_motion_comes_from_the_background(film):
    first, camera = cv2.resize(film.picture(0), None, fx=4, fy=4), Camera()
    warp = cv2.getRotationMatrix2D((600, 300), 1, 1.01) + np.array([[0, 0, 17], [0, 0, -9]])
    boxes = 4.0 * np.array([film.square(0, 0)])
    assert not len(camera.motion(first, boxes))
    found = camera.motion(cv2.warpAffine(first, warp, first.shape[1::-1]), boxes)
    np.testing.assert_allclose(found @ [[0, 1280], [0, 720], [1, 1]], warp @ [[0, 1280], [0, 720], [1, 1]], atol=1.5)
    assert not len(camera.motion(np.zeros_like(first), boxes))


@pytest.mark.parametrize("with_video", [True, False])
def test_render(cli, film, track, with_video):
    left, top, _, bottom = map(round, track(film.clip).row(-2)[3:7])
    cli("render", *([film.clip] if with_video else ["--image-size", "321x181"]), "tracks.csv", "-o", "out.mp4")
    with av.open("out.mp4") as video:
        stream, frames = video.streams.video[0], list(video.decode(video=0))
        assert (stream.cctx.name, stream.cctx.pix_fmt, len(frames), stream.average_rate) == (
            "h264",
            "yuv420p",
            40,
            25,
        )
    last = frames[-1].to_ndarray(format="rgb24").astype(int)
    assert np.abs(last[(top + bottom) // 2, left] - colour(1)).max() < 70
    assert (last[2, 2].sum() > 250) == with_video
    assert Path("out.mp4").read_bytes().index(b"moov") < Path("out.mp4").read_bytes().index(b"mdat")
