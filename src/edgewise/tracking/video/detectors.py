"""Detectors: an ONNX file, or a Hugging Face model by name or folder."""

from pathlib import Path
from typing import Protocol

from edgewise import extras
from edgewise.arrays import Picture
from edgewise.errors import InputError
from edgewise.tracking.video.layouts import LEAST_SCORE, Found
from edgewise.tracking.video.onnx_detector import OnnxDetector

DEFAULT = "onnx-community/rtdetr_v2_r18vd-ONNX"
"""RT-DETRv2 with a ResNet-18 backbone: Apache-2.0, COCO's classes, no suppression step, and light enough for a CPU."""


class Detector(Protocol):
    names: dict[int, str]
    """Empty if the model does not name its classes."""

    def __call__(self, picture: Picture) -> Found: ...


class TransformersDetector:
    def __init__(self, name: str) -> None:
        extras.require("transformers", f"{name}, which has no ONNX file,")
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        try:
            self._processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            self._model = AutoModelForObjectDetection.from_pretrained(name, trust_remote_code=False).eval()
        except (OSError, ValueError, ImportError) as error:
            raise InputError(
                f"{name} cannot be loaded as an object detector: {str(error).strip().splitlines()[0]}"
            ) from error
        self.names = dict(self._model.config.id2label)

    def __call__(self, picture: Picture) -> Found:
        import torch

        with torch.inference_mode():
            outputs = self._model(**self._processor(images=picture, return_tensors="pt"))
        (found,) = self._processor.post_process_object_detection(
            outputs, threshold=LEAST_SCORE, target_sizes=[picture.shape[:2]]
        )
        return Found(found["boxes"].double().numpy(), found["scores"].double().numpy(), found["labels"].numpy())


def load_detector(name: str) -> Detector:
    if name.lower().endswith(".onnx"):
        if not Path(name).is_file():
            raise InputError(f"{name}: no such detector file")
        return OnnxDetector(Path(name))
    folder = Path(name)
    if not folder.is_dir():
        import huggingface_hub

        try:
            wanted = ["config.json", "preprocessor_config.json", "onnx/model.onnx", "onnx/model.onnx_data"]
            folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=wanted))
        except (OSError, ValueError) as error:
            raise InputError(
                f"the detector {name} could not be fetched from Hugging Face; check its name and your connection, "
                f"or give --detector FILE.onnx ({str(error).strip().splitlines()[0]})"
            ) from error
    return OnnxDetector(file) if (file := folder / "onnx" / "model.onnx").is_file() else TransformersDetector(name)
