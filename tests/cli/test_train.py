import shutil
from pathlib import Path

import numpy as np
import pytest

import edgewise
from edgewise.tracking.training.learning import Learner
from edgewise.tracking.training.trainer import Trainer

SHORT = ["--rounds", 3, "--clips", 6]


def test_a_seed_repeats_and_an_interrupted_run_ends_the_same(cli, scenes, monkeypatch):
    shutil.rmtree(scenes / "two/det")  # Ground truth alone is enough.
    cli("train", scenes, "-o", "whole", *SHORT)
    cli("train", scenes, "-o", "other", *SHORT, "--seed", 1)
    learn = Trainer._learn

    def interrupt(trainer, *arguments):
        loss = learn(trainer, *arguments)
        if trainer.finished_rounds == 2:
            raise KeyboardInterrupt
        return loss

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_learn", interrupt)
        assert "Stopped after round 2" in cli("train", scenes, "-o", "resumed", *SHORT, status=130).err
    assert "other data or settings" in cli("train", scenes, "-o", "resumed", *SHORT, "--seed", 1, status=1).err
    assert "Resuming at round 3" in cli("train", scenes, "-o", "resumed", *SHORT).err
    assert Path("resumed").read_bytes() == Path("whole").read_bytes() != Path("other").read_bytes()
    assert not list(Path().glob("*.checkpoint"))


def hota(cli, scenes, model, *flags):
    cli("track", scenes, "-o", "tracks", "--model", model, *flags)
    return edgewise.evaluate(scenes, "tracks").combined["HOTA"]


def test_training_from_nothing_learns_to_track(cli, scenes):
    cli("train", "--synthetic", 1, "-o", "model", "--rounds", 5, "--clips", 60)
    assert hota(cli, scenes, "model", "--online") > 0.85 * hota(cli, scenes, "default", "--online")


def test_fine_tuning_starts_from_the_model(cli, scenes):
    cli("train", scenes / "one", "--from", "default", "-o", "model", *SHORT)
    assert hota(cli, scenes / "two", "model") > 0.9 * hota(cli, scenes / "two", "default")


def test_the_papers_network_trains_and_tracks(cli, scenes):
    cli("train", scenes / "one", "--preset", "mpntrack", "-o", "model", "--rounds", 4, "--clips", 80, "--steps", 3)
    assert hota(cli, scenes / "two", "model") > 30
    assert (
        "no online network" in cli("track", scenes / "two", "-o", "t.txt", "--model", "model", "--online", status=1).err
    )


def test_a_loss_that_is_not_finite_stops_training(cli, scenes, monkeypatch):
    step = Learner.step
    monkeypatch.setattr(
        Learner, "step", lambda learner, batch, rate: batch.targets.links.fill(np.nan) or step(learner, batch, rate)
    )
    assert "not finite" in cli("train", scenes, "-o", "model", *SHORT, status=1).err
    assert not Path("model").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "give DATA"), (["missing"], "no such file"), (["scenes", "--from", "model"], "no such tracking model")],
)
def test_bad_arguments(cli, scenes, arguments, cause):
    assert cause in cli("train", *arguments, "-o", "model", status=1).err
