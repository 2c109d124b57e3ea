"""The names of the network's input columns. A model file lists them, so it cannot be run on other features."""

from collections import namedtuple
from typing import Any, NamedTuple

from edgewise.tracking.state import FAST, TEMPLATES, VIEWS


def _columns(kind: str, names: str, **blocks: int) -> Any:
    """Return a named tuple of each column's index, or a block's first; compiled code sees them as constants."""
    starts, count = {}, 0
    for name, width in (blocks | dict.fromkeys(names.split(), 1)).items():
        starts[name] = count
        count += width
    kind_of_tuple: Any = namedtuple
    return kind_of_tuple(kind, [*starts, "columns"])(*starts.values(), count)


def _names(columns: Any) -> list[str]:
    names = []
    for name, start, stop in zip(columns._fields, columns, columns[1:], strict=False):
        names += [name] if stop - start == 1 else [f"{name}_{index}" for index in range(stop - start)]
    return names


EDGE_COLUMNS = _columns(
    "EdgeColumns",
    """distance behind_nearest_detection behind_nearest_track wider_than_usual taller_than_usual lower_than_usual
    score_change score_surprise score_against_usual covered_change covering_change heading speed
    behind_best_detection behind_best_track gap""",
    offset=4 * VIEWS,
    side_surprise=4 * VIEWS,
    rise=4,
    surprise=VIEWS,
    iou=VIEWS,
)
APPEARANCE_COLUMNS = _columns(
    "AppearanceColumns",
    "separation below_own behind_likest_detection behind_likest_track",
    above_others=TEMPLATES,
    below_same=TEMPLATES,
)
TRACK_COLUMNS = _columns(
    "TrackColumns",
    """gap missed age hits presence reported score usual_score score_trend rank quality usual_quality doubt recent_doubt
    covered covering covered_now aspect wider_than_usual taller_than_usual side_margin end_margin leaving
    step camera_known scored jolt scene_error scene_slow_error scene_speed scene_newcomers""",
    velocity=3 * (VIEWS - 1),
    error=2 * VIEWS,
)
DETECTION_COLUMNS = _columns(
    "DetectionColumns",
    """score score_against_greatest score_logit rank rank_in_reported scored reported_share iou_with_better
    inside_better around_better score_behind_better iou_with_worse covered covering neighbours aspect size
    side_margin end_margin image_known frames step scene_newcomers scene_error""",
)

# Looking ahead adds these to the columns above. A bridge compares a track's past with a path into the future.
SHARED_BOXES = (1, 4, 12, 30, 60)
BRIDGE_COLUMNS = _columns(
    "BridgeColumns",
    "future_wider future_taller future_lower future_score",
    back_offset=4 * (VIEWS - 1),
    back_iou=VIEWS - 1,
    meeting_offset=4,
    meeting_iou=VIEWS - 1,
    velocity_change=2 * (VIEWS - 1),
)
AGREEMENT_COLUMNS = _columns(
    "AgreementColumns", "backward_doubt backward_elsewhere backward_ended", shared=len(SHARED_BOXES)
)
PATH_COLUMNS = _columns(
    "PathColumns",
    """path_hits path_age path_quality path_usual_quality path_usual_score path_doubt path_recent_doubt path_presence
    path_reported path_speed path_error path_wider path_taller horizon""",
    path_iou=2,
)

# Joining sees the end of one track and the start of a later one, each described as a path.
END_COLUMNS = _columns("EndColumns", "length side_margin end_margin leaving remaining frame_step camera_known turnover")
JOIN_COLUMNS = _columns(
    "JoinColumns", "gap distance distance_at_rest speed separation above_others below_same", offset=4 * VIEWS, iou=VIEWS
)

# Polishing sees each box of a finished track, with the run of seen or missed frames that it lies in.
WHOLE_TRACK_COLUMNS = _columns(
    "WholeTrackColumns",
    """length boxes presence quality link aspect frame_step camera_known
    scene_presence scene_doubt scene_clutter scene_quality""",
    error=4,
)
RUN_COLUMNS = _columns("RunColumns", "filled length frames quality link_before link_after quality_before quality_after")
BOX_COLUMNS = _columns(
    "BoxColumns",
    """filled quality link next_link nearby_quality since until covered overlap weak_overlap side_margin end_margin
    from_start to_end speed aspect""",
    offset=4 * VIEWS,
    disagreement=4 * 2,
)

PAPER_COLUMNS = _columns("PaperColumns", "seconds foot_x foot_y log_height log_width appearance")

LINK, GAINS = 0, 1
"""Columns of an edge's answer: its logit, then the weight of each offset in the refined box."""
OFFSETS = EDGE_COLUMNS.offset + 4 * FAST


class Layout(NamedTuple):
    """What a network takes, and which of its edge columns are the offsets that refine a box."""

    tracks: list[str]
    detections: list[str]
    edges: list[str]
    offsets: range


def _layout(tracks: list[Any], detections: list[Any], edges: list[Any], offsets: range) -> Layout:
    names = ([name for part in parts for name in _names(part)] for parts in (tracks, detections, edges))
    return Layout(next(names), next(names), next(names), offsets)


_FILTER_OFFSETS = range(OFFSETS, OFFSETS + 4 * (VIEWS - FAST))
LAYOUTS = {
    "online": _layout([TRACK_COLUMNS], [DETECTION_COLUMNS], [EDGE_COLUMNS, APPEARANCE_COLUMNS], _FILTER_OFFSETS),
    "lookahead": _layout(
        [TRACK_COLUMNS],
        [DETECTION_COLUMNS, PATH_COLUMNS],
        [EDGE_COLUMNS, APPEARANCE_COLUMNS, BRIDGE_COLUMNS, AGREEMENT_COLUMNS],
        _FILTER_OFFSETS,
    ),
    "join": _layout([END_COLUMNS, PATH_COLUMNS], [END_COLUMNS, PATH_COLUMNS], [JOIN_COLUMNS, BRIDGE_COLUMNS], range(0)),
    "mpntrack": _layout([], [], [PAPER_COLUMNS], range(0)),
    "polish": _layout(
        [WHOLE_TRACK_COLUMNS], [RUN_COLUMNS], [BOX_COLUMNS], range(BOX_COLUMNS.offset, BOX_COLUMNS.offset + 4 * VIEWS)
    ),
}
