"""What the pictures add on dev/pets09, whose video is OpenCV's vtest.avi, and what they cost."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import command, dev, print_table
from benchmarks.judge import judge

FRAMES = 795


def rows(video: Path, folder: Path) -> Iterator[list[object]]:
    sequence = dev("pets09") / "PETS09-S2L1"
    # The file says 10 frames a second, but it was filmed at 7.
    pictures = [video, "--detections", sequence / "det" / "det.txt", "--fps", 7]
    inputs = {
        "Boxes only": [sequence],
        "Camera motion": [*pictures, "--appearance", "none"],
        "Camera motion and colours": pictures,
    }
    for label, arguments in inputs.items():
        cells = []
        for flags in (["--online"], []):
            seconds = min(
                command("track", *arguments, *flags, "-o", folder / f"{sequence.name}.txt")[0] for _ in range(2)
            )
            cells += [judge(dev("pets09"), folder, "mot15")["combined"]["HOTA"], round(FRAMES / seconds)]
        yield [label, *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="vtest.avi, from Debian's opencv-doc")
    with tempfile.TemporaryDirectory() as folder:
        header = ["", "Online HOTA", "Frames a second", "Offline HOTA", "Frames a second"]
        print_table(header, rows(parser.parse_args().video, Path(folder)))


if __name__ == "__main__":
    main()
