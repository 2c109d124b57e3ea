"""Everything that a tracker remembers, as rows of structured arrays."""

import numpy as np

from edgewise.arrays import Records

VIEWS = 4
"""Ways to expect a track's next box: where it was last, then by each motion filter."""
LAST, FAST, STEADY, SLOW = range(VIEWS)
SCORE_BINS = 32
TEMPLATES = 2

TRACK = np.dtype(
    [
        ("serial", "i8"),  # Counts births, so it also names tracks that were never reported.
        ("id", "i8"),  # -1 until the track is first reported.
        ("row", "i8"),  # Its last detection, counting every row since the first frame.
        ("group", "i8"),
        ("hits", "i8"),
        ("missed", "i8"),  # Frames since the last hit.
        ("born_seconds", "f8"),
        ("seen_seconds", "f8"),
        ("box", "f8", (VIEWS, 4)),  # As of the last hit, moved along with the camera since.
        ("velocity", "f8", (VIEWS, 4)),
        ("covariance", "f8", (VIEWS, 3)),  # Shared by the four coordinates: position, cross term, velocity.
        ("expected", "f8", (VIEWS, 4)),  # In the current frame, before its detections are seen.
        ("error", "f4", (VIEWS, 4)),  # How far each side usually falls from `expected`, in box sizes.
        ("usual", "f8", (4,)),  # The long average of the box.
        ("score", "f4"),
        ("usual_score", "f4"),
        ("score_trend", "f4"),
        ("rank", "f4"),
        ("quality", "f4"),
        ("usual_quality", "f4"),
        ("doubt", "f4"),  # One minus the probability of the last link.
        ("recent_doubt", "f4"),
        ("presence", "f4"),  # The recent share of frames with a hit.
        ("covered", "f4"),
        ("covering", "f4"),
        ("looks", "i8"),  # Hits that had an embedding.
        ("slot", "i8"),  # Where its templates are, once it has looks.
        ("likeness", "f4"),  # How like its lasting template its detections usually are.
        ("clear_views", "f4"),
        ("reported", "?"),  # In the current frame.
        ("expired", "?"),
    ],
    align=True,
)

DETECTION = np.dtype(
    [
        ("row", "i8"),  # In the caller's arrays, which may also hold unusable boxes.
        ("score", "f4"),  # From 0 to 1, whatever the detector's scale.
        ("bin", "f4"),  # Its place in the score histograms.
        ("rank", "f4"),
        ("covered", "f4"),
        ("covering", "f4"),
    ],
    align=True,
)

SCENE = np.dtype(
    [
        ("fps", "f8"),
        ("frames", "i8"),
        ("rows", "i8"),
        ("seconds", "f8"),
        ("step_seconds", "f8"),
        ("births", "i8"),
        ("ids", "i8"),
        ("image", "f8", (4,)),  # Left, top, right, bottom: the image if known, else all that boxes have covered.
        ("image_known", "?"),
        ("camera_known", "?"),
        ("scored", "?"),
        ("jolt", "f8"),  # How far the camera moved the tracks in this frame, in box sizes.
        ("least_score", "f8"),
        ("greatest_score", "f8"),
        ("all_scores", "f8", (SCORE_BINS,)),
        ("reported_scores", "f8", (SCORE_BINS,)),
        ("error", "f4", (VIEWS, 4)),  # Averages over reported tracks, from here on.
        ("links", "i8"),
        ("speed", "f8"),
        ("log_area", "f8"),
        ("likeness", "f8", (TEMPLATES, 2, 2)),  # For the same object and for another: mean and variance.
        ("comparisons", "i8"),
        ("newcomers", "f8"),  # Fading counts: new ids, and seconds of reported tracks.
        ("track_seconds", "f8"),
    ],
    align=True,
)


def new_scene(fps: float, image_size: tuple[float, float] | None) -> Records:
    """Return an array of one scene, which compiled code can change in place."""
    scene = np.zeros(1, SCENE)
    scene["fps"] = fps
    scene["image_known"] = image_size is not None
    scene["image"] = (np.inf, np.inf, -np.inf, -np.inf) if image_size is None else (0, 0, *image_size)
    scene["error"] = 0.05 + min(0.3 / fps, 0.3)
    scene["greatest_score"] = 1e-6
    return scene
