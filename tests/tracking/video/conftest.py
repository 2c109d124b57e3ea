"""Small films of coloured squares, and ONNX detectors that really find them."""

from fractions import Fraction
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
import torch

SIZE = 64
"""The detectors' input."""


def square(frame, index):
    x, y = (20 + 4 * frame, 30) if index == 0 else (250 - 4 * frame, 110)
    return x, y, x + 40, y + 40


def picture(frame):
    """A red and a green square on a grey texture."""
    grey = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 255, (180, 320), np.uint8), (0, 0), 2)
    out = np.dstack([grey] * 3)
    for index, colour in enumerate([(255, 0, 0), (0, 255, 0)]):
        left, top, right, bottom = square(frame, index)
        out[top:bottom, left:right] = colour
    return out


def write_video(file, times=None, rotation=0, codec="libx264", container=None, **options):
    with av.open(file, "w", container, container_options=options) as output:
        stream = output.add_stream(codec, 25, {"g": "5", "bf": "0"})
        stream.cctx.height, stream.cctx.width = np.rot90(picture(0), -rotation // 90).shape[:2]
        if times is not None:
            stream.cctx.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(40 if times is None else len(times)):
            frame = av.VideoFrame.from_ndarray(np.rot90(picture(number), -rotation // 90).copy(), "rgb24")
            if times is not None:
                frame.pts, frame.time_base = round(1000 * times[number]), Fraction(1, 1000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file


class Squares(torch.nn.Module):
    """Finds the red square (class 0) and the green one (class 1), and answers in a family's layout."""

    def __init__(self, layout):
        super().__init__()
        self.layout = layout

    def forward(self, images, orig_target_sizes=None):
        red, green, blue = images[0].flip(0) / 255 if self.layout == "yolox" else images[0]
        if self.layout == "detr":
            red, green, blue = red * 0.229 + 0.485, green * 0.224 + 0.456, blue * 0.225 + 0.406
        masks, steps = (torch.stack([red, green]) - blue > 0.5).float(), torch.arange(SIZE) + 0.5
        spans = masks.amax(1), masks.amax(2)
        centres = torch.stack(
            [*((span * steps).sum(1) / span.sum(1).clamp(min=1) for span in spans), *(span.sum(1) for span in spans)], 1
        )
        corners = torch.cat([centres[:, :2] - centres[:, 2:] / 2, centres[:, :2] + centres[:, 2:] / 2], 1)
        scores, sure, classes = 0.9 * torch.eye(2, 3), torch.full((2, 1), 0.9), torch.tensor([[0.0], [1]])

        def padded(rows, count, fill=0.0):
            return torch.cat([rows, torch.zeros(count - len(rows), rows.shape[1]) + fill])[None]

        match self.layout:
            case "v8":  # Twice each, to be suppressed.
                return padded(torch.cat([centres, scores], 1).repeat(2, 1), 84).transpose(1, 2)
            case "v5":
                return padded(torch.cat([centres, sure, scores], 1).repeat(2, 1), 252)
            case "yolox":
                return padded(
                    torch.cat(
                        [centres[:, :2] / 8 - torch.tensor([[0, 0], [1, 0]]), (centres[:, 2:] / 8).log(), sure, scores],
                        1,
                    ),
                    84,
                )
            case "v10":
                return padded(torch.cat([corners, sure, classes], 1), 300)
            case "ultralytics-rtdetr":
                return padded(torch.cat([centres / SIZE, scores], 1), 300)
            case "detr":
                return padded(6 * scores, 100, torch.tensor([0, 0, 9])), padded(centres / SIZE, 100)
            case "rtdetr":
                return padded(8 * scores - 5, 300, -6), padded(centres / SIZE, 300)
        return classes.T.long(), (corners / SIZE * orig_target_sizes.repeat(1, 2))[None], sure.T


def export(module, path, inputs, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(module, tuple(inputs.values()), path, input_names=list(inputs), dynamo=False, **options)
    return path


def detector(layout, folder):
    inputs, names = {"images": torch.zeros(1, 3, SIZE, SIZE)}, None
    if layout == "decoded":
        inputs["orig_target_sizes"], names = torch.tensor([[320, 180]]), ["labels", "boxes", "scores"]
    if layout != "rtdetr":
        return export(Squares(layout), folder / f"{layout}.onnx", inputs, output_names=names)
    # As the default detector lies on the hub.
    sizes = {"images": {2: "height", 3: "width"}}
    export(
        Squares(layout),
        folder / "hub/onnx/model.onnx",
        inputs,
        output_names=["logits", "pred_boxes"],
        dynamic_axes=sizes,
    )
    (folder / "hub/config.json").write_text(
        '{"model_type": "rt_detr_v2", "id2label": {"0": "red", "1": "green", "2": "x"}}'
    )
    (folder / "hub/preprocessor_config.json").write_text('{"do_normalize": false, "size": {"height": 64, "width": 64}}')
    return folder / "hub"


@pytest.fixture(scope="session")
def film(tmp_path_factory):
    folder = tmp_path_factory.mktemp("film")
    tools = {function.__name__: function for function in (square, picture, write_video, export)}
    return SimpleNamespace(
        clip=write_video(folder / "clip.mp4"),
        hub=detector("rtdetr", folder),
        detector=lambda layout: detector(layout, folder),
        **tools,
    )
