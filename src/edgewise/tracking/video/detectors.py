"""Detectors: an ONNX file, or a Hugging Face model by name or folder."""

import ast
from pathlib import Path
from typing import Any, Protocol

import cv2
import msgspec
import numpy as np

from edgewise import extras
from edgewise.arrays import Picture
from edgewise.errors import InputError
from edgewise.tracking.video import layouts
from edgewise.tracking.video.layouts import LEAST_SCORE, Found
from edgewise.tracking.video.runtime import OnnxModel, as_planes

DEFAULT = "onnx-community/rtdetr_v2_r18vd-ONNX"
"""RT-DETRv2 with a ResNet-18 backbone: Apache-2.0, COCO's classes, no suppression step, and light enough for a CPU."""
USUAL_SIZE, LETTERBOX_GREY = (640, 640), 114
SOFTMAX_FAMILIES = ("detr", "yolos", "table-transformer")
COCO_CLASSES = """person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,
parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,tie,suitcase,
frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,
wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,
potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,
refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"""
COCO_UNUSED = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
"""The numbers that COCO's own scheme, up to 90, leaves out."""


class Detector(Protocol):
    names: dict[int, str]
    """Empty if the model does not name its classes."""

    def __call__(self, picture: Picture) -> Found: ...


class _Config(msgspec.Struct):
    model_type: str | None = None
    id2label: dict[int, str] = {}


class _Preprocessing(msgspec.Struct):
    do_normalize: bool = True
    size: dict[str, int | None] | int = {}


def _beside(path: Path, name: str, kind: Any) -> Any:
    """A hub model keeps its settings beside its `onnx` folder."""
    file = (path.parent.parent if path.parent.name == "onnx" else path.parent) / name
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind) if file.is_file() else kind()
    except msgspec.DecodeError as error:
        raise InputError(f"{file}: {error}") from error


def _coco_names(outputs: dict[str, list[Any]]) -> dict[int, str]:
    """Assume COCO for a model that names no classes but has as many as COCO."""
    widths, names = (
        {width for shape in outputs.values() for width in shape[1:]},
        COCO_CLASSES.replace("\n", "").split(","),
    )
    if len(outputs) == 2 and widths & {91, 92}:
        return dict(zip((number for number in range(91) if number not in COCO_UNUSED), names, strict=True))
    return dict(enumerate(names)) if widths & ({80} if len(outputs) == 2 else {84, 85}) else {}


class OnnxDetector:
    """The layout of the outputs tells the family, and so how the picture is prepared."""

    def __init__(self, path: Path) -> None:
        self._model = model = OnnxModel(path)
        config, self._preprocessing = (
            _beside(path, "config.json", _Config),
            _beside(path, "preprocessor_config.json", _Preprocessing),
        )
        self._softmax = None if config.model_type is None else config.model_type in SOFTMAX_FAMILIES
        try:
            listed = ast.literal_eval(model.metadata.get("names", "{}"))
            names = {
                int(key): str(name) for key, name in (listed.items() if isinstance(listed, dict) else enumerate(listed))
            }
        except (ValueError, SyntaxError, TypeError) as error:
            raise InputError(f"{path}: its class names cannot be read ({error})") from error
        self.names = names or config.id2label or _coco_names(model.outputs)
        ranks = [len(shape) for shape in model.outputs.values()]
        self._detect = (
            self._decoded
            if "orig_target_sizes" in model.other_inputs
            else self._queries
            if ranks[:2] == [3, 3]
            else self._rows
        )
        if self._detect == self._rows and ranks[0] != 3:
            raise InputError(f"{path} gives {model.outputs}, which is no YOLO or DETR layout that edgewise knows")

    def __call__(self, picture: Picture) -> Found:
        return self._detect(picture)

    def _decoded(self, picture: Picture) -> Found:
        """The RT-DETR and D-FINE authors' exports."""
        planes = as_planes(picture, self._model.size or USUAL_SIZE, standardize=False)[None]
        outputs = self._model.run(planes, orig_target_sizes=np.array([picture.shape[1::-1]], np.int64))
        found = Found(
            *(outputs[name][0].astype(kind) for name, kind in (("boxes", float), ("scores", float), ("labels", int)))
        )
        return found.take(found.scores >= LEAST_SCORE)

    def _query_size(self, width: int, height: int) -> tuple[int, int]:
        wanted = self._preprocessing.size
        wanted = {"shortest_edge": wanted} if isinstance(wanted, int) else wanted
        if wanted.get("width") and wanted.get("height"):
            return wanted["width"], wanted["height"]
        scale = min(
            (wanted.get("shortest_edge") or 800) / min(width, height),
            (wanted.get("longest_edge") or 1333) / max(width, height),
        )
        return round(width * scale), round(height * scale)

    def _queries(self, picture: Picture) -> Found:
        height, width = picture.shape[:2]
        planes = as_planes(
            picture, self._model.size or self._query_size(width, height), standardize=self._preprocessing.do_normalize
        )
        masks = {
            name: np.ones(
                [
                    size if isinstance(size, int) else actual
                    for size, actual in zip(shape, (1, *planes.shape[1:]), strict=False)
                ],
                np.int64,
            )
            for name, shape in self._model.other_inputs.items()
        }
        outputs = list(self._model.run(planes[None], **masks).items())[:2]
        (_, logits), (_, boxes) = sorted(
            outputs, key=lambda output: (output[1].shape[2] == 4, "box" in output[0] or "det" in output[0])
        )
        if boxes.shape[2] != 4:
            raise InputError(f"{self._model.path} gives {self._model.outputs}; expected logits and boxes")
        return layouts.from_queries(
            logits[0].astype(float), boxes[0].astype(float), (width, height), softmax=self._softmax
        )

    def _rows(self, picture: Picture) -> Found:
        size, shape = self._model.size or USUAL_SIZE, np.array(picture.shape[1::-1])
        # Only YOLOX has one row per cell; it takes blue, green, red from 0 to 255, padded at the right and the bottom.
        yolox = next(iter(self._model.outputs.values()))[1] == layouts.cell_count(size)
        inner = np.round(shape * min(size / shape)).astype(int).clip(1)
        left, top = (0, 0) if yolox else (size - inner) // 2
        canvas = np.full((size[1], size[0], 3), LETTERBOX_GREY, np.uint8)
        canvas[top : top + inner[1], left : left + inner[0]] = cv2.resize(picture, inner.tolist())
        planes = as_planes(canvas, size, standardize=False)
        output = next(iter(self._model.run((planes[::-1] * 255 if yolox else planes)[None]).values()))[0]
        if min(output.shape) < 5 and output.shape[1] != 6:
            raise InputError(
                f"{self._model.path} gives {self._model.outputs}, which is no YOLO layout that edgewise knows"
            )
        found = layouts.from_rows(output.astype(float), size)
        return found._replace(boxes=(found.boxes - (left, top, left, top)) * np.tile(shape / inner, 2))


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
