import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgewise import InputError, Tracker
from edgewise.tracking.synthetic import detector, embeddings, scenes
from edgewise.tracking.training.clips import label


@pytest.fixture(params=["default", "synthetic"])
def new_tracker(request):
    return partial(Tracker, model=request.param)


def box(x, y=200, width=40, height=100):
    return [x, y, x + width, y + height]


def follow(tracker, frames, score=0.9):
    return [tracker.update(boxes, [score] * len(boxes)).tolist() for boxes in frames]


def stream(seed=0, frames=90, kind="walkers"):
    """The arguments of `update` for each frame of a synthetic scene."""
    rng = np.random.default_rng(seed)
    truth, _ = scenes.generate(rng, frames, 15, kind)
    found = label(detector.detect(rng, truth, 15), truth)
    looks = embeddings.embed(rng, found, found.objects, truth, 15)
    masks = (found.frames == frame for frame in range(frames))
    return [
        {"boxes_xyxy": found.boxes[rows], "scores": found.scores[rows], "embeddings": looks[rows]} for rows in masks
    ]


def run(tracker, frames):
    return [(tracker.update(**frame).tolist(), tracker.boxes.tolist()) for frame in frames]


@pytest.mark.parametrize("empty", [[], np.empty((0, 4))])
def test_an_empty_frame_advances_time(empty):
    tracker = Tracker(30)
    follow(tracker, [[box(100)]] * 5)
    for _ in range(200):
        ids = tracker.update(empty, [])
    assert ids.shape == (0,)
    assert ids.dtype.kind == "i"
    assert follow(tracker, [[box(100)]] * 3)[-1] == [2]


@pytest.mark.parametrize("seed", range(4))
def test_ids_count_up_without_holes_and_never_repeat_in_a_frame(seed):
    seen = []
    for ids, _ in run(Tracker(15), stream(seed)):
        tracked = [identity for identity in ids if identity != -1]
        assert len(set(tracked)) == len(tracked)
        seen += [identity for identity in tracked if identity not in seen]
    assert seen == list(range(1, len(seen) + 1)) != []


@pytest.mark.parametrize(("car", "truck"), [(2, 7), (2.0, 7.0), ("car", "truck")])
def test_ids_cross_classes_only_in_a_group(car, truck):
    for groups, expected in (([], 2), ([[car, truck]], 1)):
        tracker = Tracker(30, class_groups=groups)
        ids = [tracker.update([box(100)], [0.9], [label])[0] for label in [car] * 5 + [truck] * 5]
        assert (ids[4], ids[-1]) == (1, expected)


@pytest.mark.parametrize("score", [0.9, 0.7, None])
def test_a_lone_fast_box_at_two_frames_a_second_keeps_its_id(new_tracker, score):
    tracker = new_tracker(2)
    assert {tracker.update([box(100 + 60 * frame)], score and [score])[0] for frame in range(20)} == {1}


@pytest.mark.parametrize(
    ("speed", "frames"), [(4, range(0, 300, 15)), (10, [0, 1, 2, 3, 4, 10, 11, 17, 18, 19, 30, 31, 45, 46, 52])]
)
def test_dropped_frames_given_as_timestamps(new_tracker, speed, frames):
    tracker = new_tracker(30)
    assert {tracker.update([box(100 + speed * frame)], [0.9], timestamp=1e9 + frame / 30)[0] for frame in frames} == {1}


@pytest.mark.parametrize("spacing", [60, 70, 100, 150, 300])
@pytest.mark.parametrize("jump", [(60, 0), (-60, 0), (0, 60)])
def test_still_boxes_that_jump_together_keep_their_ids(new_tracker, spacing, jump):
    frames = [
        [box(100 + spacing * k + jump[0] * moved, 200 + jump[1] * moved) for k in range(5)]
        for moved in [0] * 10 + [1] * 5
    ]
    assert follow(new_tracker(30), frames) == [[1, 2, 3, 4, 5]] * 15


@pytest.mark.parametrize("speed", [2, 10])
def test_a_box_that_bounces_keeps_its_id(new_tracker, speed):
    assert follow(new_tracker(30), [[box(900 - speed * abs(frame - 30))] for frame in range(60)]) == [[1]] * 60


def test_given_camera_motion_is_followed():
    tracker = Tracker(30)
    follow(tracker, [[box(100), box(700)]] * 10)
    assert tracker.update([box(700), box(1300)], [0.9, 0.9], camera_motion=[[1, 0, 600], [0, 1, 0]]).tolist() == [1, 2]


@pytest.mark.parametrize("score", [0.5, 50.0, 0.35])
def test_a_steady_detection_of_middling_score_gets_an_id(new_tracker, score):
    assert follow(new_tracker(30), [[box(100)]] * 20, score)[5:] == [[1]] * 15


def test_a_steady_middling_detection_beside_strong_ones_gets_an_id(new_tracker):
    tracker = new_tracker(30)
    ids = [tracker.update([box(100), box(400), box(700)], [0.95, 0.9, 0.5])[2] for _ in range(30)]
    assert ids[10:] == [3] * 20


@pytest.mark.parametrize("speed", [0, 3, 8])
@pytest.mark.parametrize("fps", [10, 30])
def test_a_hidden_object_gets_its_id_back_at_once(new_tracker, speed, fps):
    tracker = new_tracker(fps)
    follow(tracker, [[box(100 + speed * frame)] if frame < 20 else [] for frame in range(35)])
    assert tracker.hidden.ids.tolist() == [1]
    np.testing.assert_allclose(tracker.hidden.boxes, [box(100 + speed * 34)], atol=10 + 2 * speed)
    assert follow(tracker, [[box(100 + speed * 35)]]) == [[1]]
    assert not len(tracker.hidden.ids)


@pytest.mark.parametrize("size", [None, (640, 480)])
@pytest.mark.parametrize("pause", [10, 30, 100])
def test_a_newcomer_entering_where_another_left_gets_a_new_id(new_tracker, size, pause):
    leaving = [[box(x)] for x in range(300, 601, 6)]
    ids = follow(new_tracker(30, image_size=size), leaving + [[]] * pause + leaving[::-1])
    assert {found[0] for found in ids[: len(leaving)]} == {1}
    assert {found[0] for found in ids[-len(leaving) :]} - {-1} == {2}


@pytest.mark.parametrize(
    "bad", [[5, 5, 5, 50], [np.nan, 0, 9, 9], [0, 0, np.inf, 9], [50, 50, 10, 10], [0, 0, 1e300, 1e300]]
)
def test_an_unusable_box_disturbs_nothing(bad):
    clean, disturbed = Tracker(15), Tracker(15)
    for frame in stream():
        boxes, scores, looks = frame.values()
        ids = disturbed.update(
            np.r_[[bad], boxes], np.r_[0.99, scores], embeddings=np.r_[np.ones((1, looks.shape[1])), looks]
        )
        assert ids.tolist() == [-1, *clean.update(**frame)]
        np.testing.assert_array_equal(disturbed.boxes[1:], clean.boxes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"boxes_xyxy": [1, 2, 3, 4]}, r"shape \(N, 4\).*\(4,\)"),
        ({"boxes_xyxy": np.ones((1, 5))}, r"shape \(N, 4\).*\(1, 5\)"),
        ({"boxes_xyxy": [["a"] * 4]}, "numbers"),
        ({"scores": [0.9, 0.9]}, r"scores must have shape \(1,\)"),
        ({"classes": [1, 2]}, "classes must have shape"),
        ({"classes": [0.5]}, "whole number"),
        ({"embeddings": np.ones((2, 8))}, "embeddings must have shape"),
        ({"embeddings": np.ones((1, 99))}, "embeddings must have shape"),
        ({"timestamp": 0.0}, "not after"),
        ({"timestamp": np.nan}, "finite"),
        ({"camera_motion": np.eye(2)}, r"\(2, 3\)"),
        ({"camera_motion": np.zeros((2, 3))}, "flatten"),
    ],
)
def test_bad_arguments_name_the_cause_and_change_nothing(change, cause):
    frames, tracker = stream(frames=30), Tracker(15)
    head = run(tracker, frames[:15])
    with pytest.raises(InputError, match=cause):
        tracker.update(**{"boxes_xyxy": [box(0)], "scores": [0.9]} | change)
    assert head + run(tracker, frames[15:]) == run(Tracker(15), frames)


@given(st.lists(st.lists(st.lists(st.floats(), min_size=5, max_size=5), max_size=6), max_size=8))
def test_any_numbers_leave_a_tracker_that_still_works(frames):
    tracker = Tracker(30)
    for rows in frames:
        rows = np.reshape(rows, (-1, 5))
        ids = tracker.update(rows[:, :4], rows[:, 4].clip(0, 1))
        assert np.isfinite(tracker.boxes[ids > 0]).all()
    ids = follow(tracker, [[box(100)]] * 10)
    assert ids[-1] == ids[-2] != [-1]


def test_two_trackers_share_nothing_and_reset_starts_anew():
    frames, others, first, second = stream(), stream(1), Tracker(15), Tracker(15)
    interleaved = []
    for frame, other in zip(frames, others, strict=True):
        interleaved += run(first, [frame])
        second.update(**other)
    second.reset()
    assert interleaved == run(second, frames)


def test_the_callers_arrays_are_left_alone():
    tracker = Tracker(15)
    for frame in stream(frames=20):
        before = {name: array.copy() for name, array in frame.items()}
        tracker.update(**frame)
        np.testing.assert_equal(frame, before)


@pytest.mark.parametrize("cut", [0, 1, 40])
def test_saving_and_loading_equals_an_unbroken_run(cut, tmp_path):
    options = {"model": "synthetic", "image_size": scenes.IMAGE_SIZE, "class_groups": [[0, 1]]}
    frames = [frame | {"classes": np.full(len(frame["scores"]), index % 2)} for index, frame in enumerate(stream())]
    tracker = Tracker(15, **options)
    head = run(tracker, frames[:cut])
    tracker.save(tmp_path / "state")
    loaded = Tracker.load(tmp_path / "state")
    np.testing.assert_equal(
        (loaded.boxes, loaded.hidden, loaded.confidences), (tracker.boxes, tracker.hidden, tracker.confidences)
    )
    assert head + run(loaded, frames[cut:]) == run(Tracker(15, **options), frames)


def test_refined_boxes_are_nearer_the_truth():
    rng, tracker, errors = np.random.default_rng(0), Tracker(30), []
    for frame in range(200):
        true = np.array([box(100 + frame), box(900 - frame, 500)])
        seen = true + rng.normal(0, 2, (2, 4))
        tracker.update(seen, [0.85, 0.85])
        errors.append([np.abs(seen - true).mean(), np.abs(tracker.boxes - true).mean()])
    raw, refined = np.mean(errors, 0)
    assert refined < 0.95 * raw


@pytest.mark.parametrize("seed", range(3))
def test_embeddings_that_are_noise_change_nothing(seed):
    rng, frames = np.random.default_rng(seed), stream(seed)
    noisy = [frame | {"embeddings": rng.normal(3, 1, (len(frame["scores"]), 32))} for frame in frames]
    assert run(Tracker(15), noisy) == run(Tracker(15), [frame | {"embeddings": None} for frame in frames])


def test_embeddings_prevent_a_swap_of_two_who_turn_back_behind_cover():
    def final_ids(looks):
        rng, tracker = np.random.default_rng(0), Tracker(10)
        for frame in range(48):
            apart = 10 + 6 * abs(frame - 36)
            if 33 < frame < 39:
                tracker.update([])
            else:
                noise = rng.normal(0, 0.1, (2, 8))
                ids = tracker.update(
                    [box(500 - apart), box(500 + apart)], [0.9, 0.9], embeddings=looks and np.eye(2, 8) + noise
                )
        return ids.tolist()

    left, right = final_ids(True)
    assert final_ids(None) == [2, 1]
    assert left != 2
    assert right == 2


LONG_RUN = """
import resource, sys
import numpy as np
from edgewise import Tracker

tracker, boxes, scores = Tracker(30), np.array([[0, 0, 40, 100.0], [0, 300, 40, 400]]), np.array([0.9, 0.8])
for frame in range(200_000):
    ids = tracker.update(boxes + frame % 50 + 2000 * (frame // 50 % 7), scores)
    if frame == 10_000:
        early = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert ids.min() > 1000, "objects came and went"
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.005 * early, "even 8 bytes a frame would show"
assert "torch" not in sys.modules
"""


def test_memory_stays_flat_over_a_long_run_without_pytorch():
    Tracker().update([box(0)])  # Compiling would raise the early peak, and hide a leak.
    assert subprocess.run([sys.executable, "-c", LONG_RUN]).returncode == 0
