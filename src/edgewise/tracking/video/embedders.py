"""An appearance vector for each box: colour histograms, a re-identification model, or ResNet-50."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from edgewise import extras
from edgewise.arrays import Doubles, Floats, Picture
from edgewise.errors import InputError
from edgewise.tracking.histograms import colour_histograms
from edgewise.tracking.video.runtime import OnnxModel, as_planes

type Embedder = Callable[[Picture, Doubles], Floats]

CROP_SIZE = 64, 128
BATCH = 32


def _from_crops(network: Callable[[Floats], Floats], size: tuple[int, int], fixed_batch: int | None = None) -> Embedder:
    """A box outside the picture gets zeros."""
    batch = fixed_batch or BATCH
    width = network(np.zeros((fixed_batch or 1, 3, *size[::-1]), np.float32))[0].size

    def embed(picture: Picture, corners: Doubles) -> Floats:
        sides = np.nan_to_num(corners).clip(0, np.tile(picture.shape[1::-1], 2)).round().astype(int)
        out, inside = np.zeros((len(sides), width), np.float32), np.flatnonzero((sides[:, 2:] > sides[:, :2]).all(1))
        for start in range(0, len(inside), batch):
            rows = inside[start : start + batch]
            crops = np.array(
                [
                    as_planes(picture[top:bottom, left:right], size, standardize=True)
                    for left, top, right, bottom in sides[rows]
                ]
            )
            out[rows] = network(np.resize(crops, (fixed_batch or len(rows), *crops.shape[1:]))).reshape(-1, width)[
                : len(rows)
            ]
        return out

    return embed


def _resnet50() -> Embedder:
    extras.require("transformers", "--appearance resnet50")
    import torch
    from transformers import ResNetForImageClassification

    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval().resnet
    return _from_crops(
        torch.inference_mode()(lambda crops: model(torch.from_numpy(crops)).pooler_output.numpy()), CROP_SIZE
    )


def load_embedder(name: str) -> Embedder:
    if name == "histogram":
        return colour_histograms
    if name == "resnet50":
        return _resnet50()
    if not Path(name).is_file():
        raise InputError(f"--appearance is histogram, resnet50, none or an ONNX file, but {name!r} is none of them")
    model = OnnxModel(Path(name))
    return _from_crops(lambda crops: next(iter(model.run(crops).values())), model.size or CROP_SIZE, model.batch)
