"""Ground truth for scenes that nobody filmed: walkers, vehicles, dancers, players and plain moving shapes.

Positions on the ground are complex numbers in metres: the real part runs to the right, the imaginary part away.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from edgewise.arrays import Doubles
from edgewise.tracking.boxes import to_centres, to_corners
from edgewise.tracking.data import Truth
from edgewise.tracking.synthetic.noise import drift, log_uniform

IMAGE_SIZE = WIDTH, HEIGHT = 1600, 900


@dataclass(frozen=True)
class Film:
    rng: Generator
    frames: int
    fps: float

    def wave(self, count: int, seconds: float) -> Doubles:
        """(frames, count) smooth noise that changes over about `seconds`."""
        return drift(self.rng, self.frames, count, seconds * self.fps, smooth=True)

    def wander(self, count: int, seconds: float) -> Any:
        return self.wave(count, seconds) + 1j * self.wave(count, seconds)

    def travel(self, velocity: Any) -> Any:
        """Integrate a velocity so that the film's middle frame is the origin."""
        path = np.cumsum(np.broadcast_to(velocity, (self.frames, np.shape(velocity)[-1])), 0) / self.fps
        return path - path[self.frames // 2]

    def shoot(self, ground: Any, width: Any, height: Any, lens_height: float, aim: float, yaw: Any = 0.0) -> Shot:
        """Project upright objects into a camera at the origin that frames the ground `aim` metres away."""
        focal = WIDTH * self.rng.uniform(0.6, 1.3)
        ground = ground * np.exp(1j * yaw)
        scale = focal / np.where(ground.imag > 1.5, ground.imag, np.nan)
        feet = HEIGHT * self.rng.uniform(0.65, 0.85) + lens_height * (scale - focal / aim)
        boxes = np.stack(
            [WIDTH / 2 + ground.real * scale, feet - height * scale / 2, width * scale, height * scale], -1
        )
        warps = np.tile(np.eye(2, 3), (self.frames, 1, 1))
        warps[1:, 0, 2] = -focal * np.diff(np.broadcast_to(yaw, (self.frames, 1))[:, 0])
        return Shot(boxes, warps)


@dataclass(frozen=True)
class Shot:
    boxes: Doubles
    """(frames, objects, 4) in centre form; NaN where an object is absent."""
    camera_motion: Doubles


def _walkers(film: Film) -> Shot:
    rng, depth = film.rng, log_uniform(film.rng, 12, 50)
    count = int(log_uniform(rng, 6, 70))
    party = rng.integers(0, count, count)
    heading = (
        rng.uniform(0, 2 * np.pi) + np.pi * rng.integers(0, 2, count) + rng.normal(0, rng.uniform(0.1, 1.5), count)
    )
    heading = heading + log_uniform(rng, 0.1, 1.2) * film.wave(count, 2)
    speed = np.clip(rng.uniform(0.7, 1.8, count) * (rng.random(count) > 0.15) + 0.3 * film.wave(count, 2), 0, None)
    start = rng.uniform(-0.45, 0.45, count) * depth + 1j * rng.uniform(0.15, 1, count) * depth
    ground = (start + film.travel(speed * np.exp(1j * heading)))[:, party]
    ground += rng.normal(0, 0.5, count) + 1j * rng.normal(0, 0.5, count) + 0.08 * film.wander(count, 1)
    seconds = np.arange(film.frames)[:, None] / film.fps
    stride = np.sin(2 * np.pi * rng.uniform(1.5, 2.1, count) * seconds + rng.uniform(0, 7, count))
    stride *= (speed * np.abs(np.cos(heading)))[:, party] * rng.uniform(0, 0.15)
    height = rng.normal(1.7, 0.1, count) * (1 + 0.008 * film.wave(count, 0.3))
    width = rng.normal(0.62, 0.06, count) * np.exp(stride + 0.04 * film.wave(count, 0.5))
    if rng.random() < 0.45:
        ground -= film.travel([1j * log_uniform(rng, 0.3, 3)])
        return film.shoot(ground, width, height, rng.uniform(1, 2.5), depth / 3, rng.uniform(0, 0.2) * film.wave(1, 2))
    return film.shoot(ground, width, height, log_uniform(rng, 1.2, 14), depth / 2.5)


def _vehicles(film: Film) -> Shot:
    rng, count = film.rng, int(log_uniform(film.rng, 6, 45))
    lane, pace = rng.integers(-3, 4, count), log_uniform(rng, 3, 25)
    parked = (np.abs(lane) == 3) | (rng.random(7) < 0.2)[lane]
    speed = (np.where(np.arange(-3, 4) < 0, -1, 1) * pace * rng.uniform(0.7, 1.2, 7) * (1 + 0.15 * film.wave(7, 3)))[
        :, lane + 3
    ]
    reach = 50 + 0.35 * pace * film.frames / film.fps
    along = (rng.permutation(count) / count * 2 - 1) * reach + film.travel(speed * ~parked) + film.wave(count, 3)
    ground = 3.2 * lane + 0.3 * film.wave(count, 2) + 1j * along
    driving = rng.random() < 0.6
    bearing = np.exp(1j * (0 if driving else rng.uniform(0, np.pi)))
    ground = ground * bearing + 30j - (film.travel(1j * pace * (1 + 0.2 * film.wave(1, 3))) if driving else 0)
    side = np.abs(np.sin(np.angle(ground / (1j * bearing))))
    size = np.exp(rng.normal(0, 0.1, count) + 0.5 * (rng.random(count) < 0.1))
    lens_height = 1.6 if driving else log_uniform(rng, 2, 25)
    width = size * (1.8 * np.sqrt(1 - side**2) + 4.2 * side)
    height = size * (1.5 + 3 * np.minimum(lens_height / np.abs(ground), 0.6))
    yaw = rng.uniform(0, 0.25) * film.wave(1, 2.5) * driving
    return film.shoot(ground, width, height, lens_height, 12 if driving else 22, yaw)


def _limbs(film: Film, count: int, vigour: float) -> tuple[Doubles, Doubles, Doubles]:
    """Return a width, a height and a sideways offset for people who throw their arms about, partly in unison."""
    rng, unison = film.rng, film.rng.random()

    def pose(seconds: float) -> Doubles:
        return unison**0.5 * film.wave(1, seconds) + (1 - unison) ** 0.5 * film.wave(count, seconds)

    left, right = (0.26 * np.exp(vigour * (0.9 * pose(0.13) + 0.5 * pose(0.6))) + 0.06 for _ in range(2))
    reach, crouch = np.maximum(pose(0.15) - 0.7, 0), np.maximum(pose(0.5) - 0.8, 0)
    height = rng.normal(1.7, 0.06, count) * np.exp(vigour * (0.22 * reach - 0.45 * crouch + 0.05 * pose(0.12)))
    return left + right, height, (right - left) / 2


def _dancers(film: Film) -> Shot:
    rng, count = film.rng, int(log_uniform(film.rng, 3, 20))
    stage, beat = 1.2 + 0.55 * count**0.5, rng.uniform(2, 7) * film.fps
    changes = int(film.frames / beat) + 4
    spots = stage * (rng.uniform(-1, 1, (changes, count)) + 0.6j * rng.uniform(-1, 1, (changes, count)))
    phase = np.arange(film.frames)[:, None] / beat + rng.random() + 0.1 * rng.random(count)
    formation, progress = phase.astype(int), np.clip(phase % 1 * rng.uniform(1, 3), 0, 1)
    old, new = spots[formation, np.arange(count)], spots[formation + 1, np.arange(count)]
    ground = old + (new - old) * (1 - np.cos(np.pi * progress)) / 2
    ground += rng.uniform(0, 0.3) * film.wander(1, 0.4) + rng.uniform(0.03, 0.2) * film.wander(count, 0.4)
    width, height, lean = _limbs(film, count, rng.uniform(0.25, 0.6))
    distance = stage * rng.uniform(1.8, 3) + 1
    return film.shoot(ground + lean + 1j * distance, width, height, rng.uniform(0.6, 3), distance * 0.9)


def _players(film: Film) -> Shot:
    rng, count, field = film.rng, int(film.rng.integers(6, 23)), log_uniform(film.rng, 2.5, 12)
    play = field * film.wave(1, 3)
    marked = rng.integers(0, count, count)
    ground = play + field * film.wander(count, 1.5 + field / 3)[:, marked] + 1.2 * film.wander(count, 0.8)
    width, height, lean = _limbs(film, count, rng.uniform(0.15, 0.4))
    distance = 8 + 4 * field
    yaw = np.arctan(play / distance) * rng.integers(0, 2)
    return film.shoot(
        ground + lean + 1j * distance, width, height, distance * rng.uniform(0.1, 0.4), distance * 0.85, yaw
    )


def _shapes(film: Film) -> Shot:
    """Anything seen flat: parts on a belt, cells, fish, balls. They come and go anywhere, at any speed."""
    rng, count, size = film.rng, int(log_uniform(film.rng, 1, 30)), log_uniform(film.rng, 20, 160)
    speed = size * min(log_uniform(rng, 0.2, 30), 1.5 * film.fps) * (rng.random() > 0.15)
    heading = rng.uniform(0, 2 * np.pi) + rng.choice([0, 0.3, 3]) * rng.standard_normal(count)
    heading = heading + rng.choice([0, 0, 0.3, 1]) * film.wave(count, log_uniform(rng, 0.3, 3))
    velocity = speed * np.exp(rng.choice([0, 0.5]) * rng.standard_normal(count) + 1j * heading)
    if rng.random() < 0.6:  # Bounces, sharp turns, stops and starts.
        legs = (rng.random(velocity.shape) < log_uniform(rng, 0.15, 1) / max(film.fps, 5)).cumsum(0)
        turns = rng.choice([1, -1, -1, 1j, -1j, 0, np.exp(2j), 0.4], (legs.max() + 1, count))
        velocity = velocity * np.take_along_axis(turns, legs, 0)
    path, now = film.travel(velocity), rng.integers(0, film.frames, count)
    centre = path - path[now, np.arange(count)] + rng.uniform(0, WIDTH, count) + 1j * rng.uniform(0, HEIGHT, count)
    sizes = size * np.exp(
        rng.choice([0, 0.1, 0.4]) * rng.standard_normal(count) + rng.choice([0, 0.1]) * film.wave(count, 1)
    )
    aspect = log_uniform(rng, 0.55, 1.6)
    boxes = np.stack([centre.real, centre.imag, sizes * aspect, sizes / aspect], -1)
    if rng.random() < 0.6:
        boxes[np.abs(np.arange(film.frames)[:, None] - now) > rng.uniform(0.05, 0.6, count) * film.frames] = np.nan
    return Shot(boxes, np.tile(np.eye(2, 3), (film.frames, 1, 1)))


KINDS: dict[str, tuple[Callable[[Film], Shot], float]] = {
    "walkers": (_walkers, 0.27),
    "vehicles": (_vehicles, 0.17),
    "dancers": (_dancers, 0.15),
    "players": (_players, 0.06),
    "shapes": (_shapes, 0.35),
}
SUCCESSORS = {"shapes": 0.8, "walkers": 0.15}


def _with_successors(rng: Generator, truth: Truth, film: Film, chance: float) -> Truth:
    """Let newcomers enter where others have just left, as at a door: back along their path, or along anyone's."""
    parts, count = [truth], truth.ids.max(initial=0) + 1
    for identity in np.unique(truth.ids)[rng.random(len(np.unique(truth.ids))) < chance]:
        gone = truth.take(truth.ids == identity)
        path = gone.boxes[::-1]
        if rng.random() < 0.4:
            centres = to_centres(truth.boxes[truth.ids == rng.choice(truth.ids)])
            path = path[0] + np.tile(centres[:, :2] - centres[0, :2], 2) * rng.choice([0, 1, 1])
        path = path + rng.choice([0, 0.05]) * rng.standard_normal(4) * np.tile(path[:, 2:] - path[:, :2], 2)
        frames = gone.frames[-1] + 2 + round(log_uniform(rng, 0.15, 3) * film.fps) + np.arange(len(path))
        counted = np.ones(len(path), np.bool_)
        newcomer = Truth(frames, path, np.full(len(path), count + identity), counted, ~counted)
        parts.append(newcomer.take(frames < film.frames))
    return Truth.join(parts).by_frame()


def generate(rng: Generator, frames: int, fps: float, kind: str | None = None) -> tuple[Truth, Doubles]:
    """Return a scene's truth, sorted by frame, and its camera motion. The kind is drawn at random if not given."""
    kind = kind or str(rng.choice(list(KINDS), p=[share for _, share in KINDS.values()]))
    shot = KINDS[kind][0](film := Film(rng, frames, fps))
    frame, identity = np.nonzero(shot.boxes[..., 3] > 12)
    counted = np.ones(len(frame), np.bool_)
    truth = Truth(frame, to_corners(shot.boxes[frame, identity]), identity, counted, ~counted)
    truth = truth.within(IMAGE_SIZE, clip=kind == "vehicles" or rng.random() < 0.5)
    return _with_successors(rng, truth, film, SUCCESSORS.get(kind, 0)), shot.camera_motion
