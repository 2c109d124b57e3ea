"""What a pause costs the work that follows it, whose caches have gone cold. It sets the simulator's two constants.

None of this work is in the video pipeline that the simulator is checked against.
"""

import hashlib
import json
import time
import zlib
from collections.abc import Callable

import cv2
import numpy as np
import scipy.fft

from benchmarks.harness import print_table

PAUSES_MS, ROUNDS = (0, 2, 4, 8, 16, 32), 16


def works() -> dict[str, Callable[[], object]]:
    rng = np.random.default_rng(0)
    square, values = rng.random((256, 256), np.float32), rng.random(200_000)
    picture = cv2.GaussianBlur(rng.integers(0, 255, (480, 640, 3), np.uint8), (9, 9), 3)
    text, jpeg = json.dumps([[str(row), row / 3] for row in range(3000)]).encode(), cv2.imencode(".jpg", picture)[1]
    return {
        "SHA-256": lambda: hashlib.sha256(text * 20).digest(),
        "Matrix products": lambda: square @ square @ square @ square,
        "zlib": lambda: zlib.compress(text, 3),
        "JSON": lambda: json.loads(text),
        "JPEG": lambda: cv2.imdecode(jpeg, cv2.IMREAD_COLOR),
        "Sorting": lambda: np.sort(values),
        "FFT": lambda: scipy.fft.fft2(square),
        "Canny": lambda: cv2.Canny(picture, 20, 40),
    }


def cpu_ms(work: Callable[[], object], pause_ms: int) -> float:
    if pause_ms:
        time.sleep(pause_ms / 1000)
    start = time.thread_time()
    work()
    return 1000 * (time.thread_time() - start)


def row(name: str, work: Callable[[], object]) -> list[object]:
    times = np.array([[[cpu_ms(work, pause) for _ in range(4)][1:] for pause in PAUSES_MS] for _ in range(ROUNDS)])
    warm, *paused = np.median(times, axis=(0, 2))
    spread = np.ptp(np.quantile(times[:, PAUSES_MS.index(4)], [0.05, 0.95]))
    return [name, *(f"{ms:.2f}" for ms in (warm, *(paused - warm), spread))]


if __name__ == "__main__":
    cv2.setNumThreads(1)
    header = ["Work", "ms when warm", *(f"More after {pause} ms" for pause in PAUSES_MS[1:]), "Spread after 4 ms"]
    print_table(header, [row(*each) for each in works().items()])
