"""The joint trajectories of a simulated person in each activity."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

type Curve = np.ndarray | float

SIDES = np.array([[1.0], [-1.0]])  # Left and right, so that a curve can have a row for each.


@dataclass(frozen=True)
class Person:
    """`height` is in metres; `tempo` and `vigour` scale a motion's rate and amplitude."""

    height: float
    tempo: float
    vigour: float


@dataclass(frozen=True, kw_only=True)
class Pose:
    """Joints over time; the defaults stand still.

    `forward` and `up` move the hips, in metres. Angles are in radians: `lean` tips the trunk
    forward, `shoulder` and `hip` swing a limb forward, `elbow` and `knee` bend it, and the two
    `spread` angles lift the upper arm and the forearm sideways.
    """

    forward: Curve = 0.0
    up: Curve = 0.0
    lean: Curve = 0.0
    shoulder: Curve = 0.0
    elbow: Curve = 0.1
    arm_spread: Curve = 0.1
    forearm_spread: Curve = 0.1
    hip: Curve = 0.0
    knee: Curve = 0.0


Motion = Callable[[np.ndarray, Person, "np.random.Generator"], Pose]  # Quoted: slow to import.


def _generate_phase(
    time: np.ndarray, frequency: float, person: Person, rng: np.random.Generator
) -> np.ndarray:
    """Return the phase in radians of a periodic motion, with a slow random drift."""
    drift = 0.3 * np.sin(rng.uniform(0.5, 2) * time + rng.uniform(0, 2 * np.pi))
    cycles = frequency * person.tempo * rng.uniform(0.9, 1.1) * time + rng.uniform()
    return 2 * np.pi * cycles + drift


def _compute_gait_pose(
    time: np.ndarray, phase: np.ndarray, speed: float, swing: float, elbow: float
) -> Pose:
    stride = SIDES * np.sin(phase)
    return Pose(
        forward=speed * (time - time.mean()) + 0.03 * swing * np.sin(2 * phase),
        up=0.07 * swing * np.cos(2 * phase),
        lean=0.25 * swing,
        shoulder=-swing * stride,
        elbow=elbow - 0.3 * swing * stride,
        hip=swing * (stride + 0.2),
        knee=1.1 * swing * (1 + SIDES * np.cos(phase + 0.6)),
    )


def _compute_crouch_pose(depth: np.ndarray, person: Person, lean: Curve, rise: Curve = 0.0) -> Pose:
    """The feet are fixed, while the thighs rotate by `depth` and the shins by half of it."""
    bone = 0.245 * person.height
    return Pose(
        forward=bone * (np.sin(depth / 2) - np.sin(depth)),
        up=bone * (np.cos(depth) + np.cos(depth / 2) - 2) + rise,
        lean=lean,
        shoulder=0.6 * depth + 3 * rise,
        hip=depth,
        knee=1.5 * depth,
    )


def _generate_pulse(time: np.ndarray, person: Person, rng: np.random.Generator) -> np.ndarray:
    return np.exp(-(((time - rng.uniform(0.8, 2.2)) * person.tempo / 0.55) ** 2))


def generate_jogging(time: np.ndarray, person: Person, rng: np.random.Generator) -> Pose:
    speed = rng.uniform(1.5, 2.6) * person.tempo
    return _compute_gait_pose(
        time, _generate_phase(time, 1.35, person, rng), speed, 0.55 * person.vigour, 1.5
    )


def generate_jumping(time: np.ndarray, person: Person, rng: np.random.Generator) -> Pose:
    wave = np.sin(_generate_phase(time, 1.3, person, rng))
    depth = 0.75 * person.vigour * ((1 - wave) / 2) ** 2
    return _compute_crouch_pose(
        depth, person, 0.7 * depth, 0.25 * person.vigour * ((1 + wave) / 2) ** 2
    )


def generate_sit_ups(time: np.ndarray, person: Person, rng: np.random.Generator) -> Pose:
    raised = 0.7 * person.vigour * (1 + np.sin(_generate_phase(time, 0.5, person, rng)))
    lean = raised - np.pi / 2
    return Pose(
        up=-0.46 * person.height, lean=lean, shoulder=1 - lean, elbow=2.2, hip=2.3, knee=1.6
    )


def generate_waving(time: np.ndarray, person: Person, rng: np.random.Generator) -> Pose:
    wave = person.vigour * np.sin(_generate_phase(time, 1.5, person, rng))
    raised = np.array([[rng.random() < 0.4], [True]])  # One arm or both.
    return Pose(
        lean=0.01 * wave,
        shoulder=raised * (0.25 * wave - 0.4),
        elbow=raised * 0.35 * wave,
        arm_spread=raised * (2.0 + 0.25 * wave),
        forearm_spread=raised * (2.8 + 0.6 * wave),
    )


def generate_walking(time: np.ndarray, person: Person, rng: np.random.Generator) -> Pose:
    speed = rng.uniform(0.7, 1.4) * person.tempo
    return _compute_gait_pose(
        time, _generate_phase(time, 0.9, person, rng), speed, 0.38 * person.vigour, 0.3
    )


def generate_sit_or_rise(time: np.ndarray, person: Person, rng: np.random.Generator) -> Pose:
    pulse = _generate_pulse(time, person, rng)
    progress = np.cumsum(pulse) / pulse.sum()
    seated = progress if rng.random() < 0.5 else 1 - progress
    return _compute_crouch_pose(1.45 * seated, person, 0.6 * person.vigour * pulse)


def generate_picking_up(time: np.ndarray, person: Person, rng: np.random.Generator) -> Pose:
    pulse = _generate_pulse(time, person, rng)
    return _compute_crouch_pose(0.6 * pulse, person, 1.1 * person.vigour * pulse)


def generate_drinking(time: np.ndarray, person: Person, rng: np.random.Generator) -> Pose:
    lift = _generate_pulse(time, person, rng) * (SIDES < 0)
    return Pose(
        lean=0.02 * np.sin(_generate_phase(time, 0.3, person, rng)), shoulder=lift, elbow=1.8 * lift
    )


ACTIVITIES: dict[str, tuple[Motion, ...]] = {
    "jogging": (generate_jogging,),
    "jumping": (generate_jumping,),
    "sit-ups": (generate_sit_ups,),
    "waving": (generate_waving,),
    "other": (generate_walking, generate_sit_or_rise, generate_picking_up, generate_drinking),
}
