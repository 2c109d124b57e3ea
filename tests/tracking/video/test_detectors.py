import json
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import pytest
import torch

from edgewise.tracking.video.detectors import load_detector
from edgewise.tracking.video.embedders import load_embedder

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


@pytest.mark.parametrize("layout", ["v5", "v8", "v10", "yolox", "ultralytics-rtdetr", "detr", "rtdetr", "decoded"])
def test_onnx_layouts(film, layout):
    found = load_detector(str(film.detector(layout)))(film.picture(3))
    found = found.take(found.classes.argsort())
    assert found.classes.tolist() == [0, 1]
    assert (found.scores > 0.8).all()
    np.testing.assert_allclose(found.boxes, [film.square(3, 0), film.square(3, 1)], atol=5)


def test_a_file_that_is_no_detector_is_named(cli, film):
    Path("bad.onnx").write_text("hello")
    assert "bad.onnx cannot be loaded" in cli("track", film.clip, "--detector", "bad.onnx", "-o", "t.csv", status=1).err
    film.export(torch.nn.Flatten(), Path("flat.onnx"), {"images": torch.zeros(1, 3, 8, 8)})
    assert "no YOLO or DETR layout" in cli("track", film.clip, "--detector", "flat.onnx", "-o", "t.csv", status=1).err


@pytest.mark.parametrize("kind", ["histogram", "onnx"])
def test_embedders_tell_the_squares_apart(film, tmp_path, kind):
    if kind == "onnx":
        kind = str(
            film.export(torch.nn.AdaptiveAvgPool2d(2), tmp_path / "reid.onnx", {"crops": torch.zeros(2, 3, 16, 8)})
        )
    embed = load_embedder(kind)
    first, later = (
        embed(film.picture(f), np.array([film.square(f, 0), film.square(f, 1), [-9, -9, -1, np.nan]])) for f in (0, 9)
    )
    assert (first[:2] @ later[:2].T).argmax(1).tolist() == [0, 1]
    assert not first[2].any()


@pytest.fixture(autouse=True)
def _finite_wait(monkeypatch):
    """A machine behind a mirror may set a timeout of decades, which overflows in the hub's HTTP client."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 600)


def from_the_hub(name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return Path(hub.snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")


def test_detr_by_name_and_as_onnx_agree(tmp_path, film):
    folder = from_the_hub("facebook/detr-resnet-50")
    picture = np.full((240, 320, 3), (150, 200, 240), np.uint8)
    cv2.rectangle(picture, (155, 150), (165, 240), (90, 90, 90), cv2.FILLED)
    angles = np.pi / 8 + np.arange(8) * np.pi / 4
    cv2.fillPoly(picture, [(np.c_[np.cos(angles), np.sin(angles)] * 70 + (160, 90)).astype(np.int32)], (200, 20, 30))
    cv2.putText(picture, "STOP", (106, 105), cv2.FONT_HERSHEY_SIMPLEX, 1.4, (255, 255, 255), 4)
    detector = load_detector("facebook/detr-resnet-50")
    expected = detector(picture)
    assert detector.names[expected.classes[expected.scores.argmax()]] == "stop sign"

    class Outputs(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = detector._model

        def forward(self, pixel_values):
            outputs = self.model(pixel_values)
            return outputs.logits, outputs.pred_boxes

    path = film.export(Outputs().eval(), tmp_path / "detr.onnx", {"pixel_values": torch.zeros(1, 3, 480, 640)})
    exported = load_detector(str(path))
    found = exported(picture)
    assert exported.names[13] == json.loads((folder / "config.json").read_text())["id2label"]["13"] == "stop sign"
    assert found.classes[found.scores.argmax()] == 13
    np.testing.assert_allclose(found.boxes[found.scores.argmax()], expected.boxes[expected.scores.argmax()], atol=6)


def test_resnet_features_feed_the_papers_nodes(cli, film):
    from_the_hub("microsoft/resnet-50")
    rows = [
        f"{f + 1},{k + 1},{x},{y},40,40,1\n" for f in range(12) for k in range(2) for x, y, _, _ in [film.square(f, k)]
    ]
    for name in ("gt", "det"):
        Path(f"sequence/{name}").mkdir(parents=True)
        Path(f"sequence/{name}/{name}.txt").write_text("".join(rows))
    film.write_video("sequence/clip.mp4", np.arange(12) / 6)
    resnet, model = ["--appearance", "resnet50", "--fps", 6], ["--model", "model", "-o", "t.csv"]
    cli(
        "train",
        "sequence",
        "--preset",
        "mpntrack",
        "--steps",
        2,
        "--rounds",
        12,
        "--clips",
        300,
        "-o",
        "model",
        *resnet,
    )
    assert "width 2048" in cli("track", "sequence", "--fps", 6, *model, status=1).err
    cli("track", "sequence/clip.mp4", "--detections", "sequence", *model, *resnet)
    assert pl.read_csv("t.csv")["track_id"].to_list() == [1, 2] * 12
