"""CVAT for video 1.1: XML with one element per track, for correcting tracks by hand."""

from itertools import chain
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from edgewise.tracking.data import Tracks


def _label(name: object) -> str:
    """XML cannot hold control characters."""
    return "".join(filter(str.isprintable, str(name))) or "object"


def write_tracks(path: Path, tracks: Tracks, classes: np.ndarray | None, length: int) -> None:
    """`classes` has one per box, and `length` is the number of frames. Boxes that fill gaps are marked as occluded."""
    order = np.argsort(tracks.ids, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(tracks.ids[order])) + 1) if len(order) else []
    labels = [_label("" if classes is None else classes[rows[0]]) for rows in parts]
    meta = Element("meta")
    task = SubElement(meta, "task")
    SubElement(task, "size").text, SubElement(task, "mode").text = str(length), "interpolation"
    listed = SubElement(task, "labels")
    for label in dict.fromkeys(labels):
        SubElement(SubElement(listed, "label"), "name").text = label

    def track(rows: np.ndarray, label: str) -> Element:
        element = Element("track", id=str(tracks.ids[rows[0]]), label=label, source="auto")
        frames = tracks.frames[rows].tolist()
        for frame, following, row in zip(frames, [*frames[1:], length], rows, strict=True):
            sides = dict(
                zip(("xtl", "ytl", "xbr", "ybr"), map("{:.2f}".format, tracks.boxes[row].tolist()), strict=True)
            )
            shape = {"occluded": str(int(tracks.rows[row] < 0)), "keyframe": "1", **sides, "z_order": "0"}
            SubElement(element, "box", {"frame": str(frame), "outside": "0", **shape})
            # CVAT carries a box on through later frames until one says that the object is outside.
            if following > frame + 1:
                SubElement(element, "box", {"frame": str(frame + 1), "outside": "1", **shape})
        return element

    with path.open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n')
        for element in chain([meta], map(track, parts, labels)):
            indent(element, level=1)
            file.write(f"  {tostring(element, encoding='unicode')}\n")
        file.write("</annotations>\n")
