"""Time `evaluate` beside TrackEval on dev/dancetrack, from the files on."""

import tempfile
from pathlib import Path

import edgewise
from benchmarks.harness import command, dev, fastest, print_table
from benchmarks.judge import judge


def main() -> None:
    truth = dev("dancetrack")
    with tempfile.TemporaryDirectory() as folder:
        command("track", truth, "-o", folder, "--online")
        expected, found = judge(truth, Path(folder), "mot17")["combined"], edgewise.evaluate(truth, folder).combined
        print(f"Largest difference in any metric: {max(abs(found[name] - expected[name]) for name in expected):.1e}")
        runs = {
            "TrackEval": lambda: judge(truth, Path(folder), "mot17"),
            "`evaluate`": lambda: edgewise.evaluate(truth, folder),
        }
        times = fastest(runs, 3) | {
            "`edgewise eval`, start-up included": min(command("eval", truth, folder)[0] for _ in range(3))
        }
    print_table(
        ["", "Seconds", "Times faster"], ([name, f"{s:.2f}", times["TrackEval"] / s] for name, s in times.items())
    )


if __name__ == "__main__":
    main()
