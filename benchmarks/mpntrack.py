"""Edge precision and recall of the mpntrack preset on the second half of MOT17-09."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import dev, print_table
from edgewise.tracking import mpntrack
from edgewise.tracking.formats.sequences import TRUTH_FILES, find_sources
from edgewise.tracking.model import Network, load_model
from edgewise.tracking.training.clips import read_recording
from edgewise.tracking.training.playing import window_links


def precision_and_recall(network: Network, folder: Path) -> list[str]:
    recording = read_recording(find_sources(folder, TRUTH_FILES)[0], None)
    sequence, counts = replace(recording.sequence, detections=recording.labelled), np.zeros(3)
    for rows in mpntrack.windows(sequence):
        graph = mpntrack.build_graph(network.sizes, sequence, rows)
        active = mpntrack.forward(network.weights, graph, network.sizes.steps)[-1][:, 0] > 0
        true = window_links(recording.labelled.take(rows), graph)
        counts += (active & true).sum(), active.sum(), true.sum()
    return [f"{counts[0] / total:.3f}" for total in counts[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", default=Path("build/models/mpntrack.safetensors"))
    network = load_model(parser.parse_args().model).networks["mpntrack"]
    rows = ([name, *precision_and_recall(network, dev(name) / "MOT17-09")] for name in ("mot17", "mot17-frcnn"))
    print_table(["Detections", "Precision", "Recall"], rows)


if __name__ == "__main__":
    main()
