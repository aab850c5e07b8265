"""The echo of a simulated person at a continuous-wave radar.

A body is a set of point scatterers on a jointed skeleton. Each returns an echo whose phase is
its round trip in wavelengths, and their sum is the I/Q signal.
"""

import numpy as np

from tritflow.data.motions import ACTIVITIES, SIDES, Curve, Person, Pose

WAVELENGTH = 3e8 / 5.8e9
RATE = 512.0
EVENT_SECONDS = 3.0

_BONE_FRACTIONS = np.array([0.5, 1.0], np.float32)[:, None, None, None]


def simulate_echo(activity: str, person: Person, rng: np.random.Generator) -> np.ndarray:
    """Return `EVENT_SECONDS` of I/Q at `RATE`, from a random aspect angle and without noise."""
    time = np.arange(round(EVENT_SECONDS * RATE)) / RATE
    motions = ACTIVITIES[activity]
    pose = motions[rng.integers(len(motions))](time, person, rng)
    points, strengths = _compute_scatterers(pose, person, len(time))

    aspect = rng.uniform(-1, 1) + np.pi * (rng.random() < 0.3)
    distance = rng.uniform(2.5, 4) + np.ptp(pose.forward) / 2
    radar = np.array([distance * np.cos(aspect), distance * np.sin(aspect), 2.4], np.float32)
    points -= radar[:, None]
    ranges = np.sqrt(np.square(points, out=points).sum(axis=1))
    amplitudes = (strengths * rng.uniform(0.5, 1.5, len(strengths)))[:, None] / ranges**2
    phases = ranges * np.float32(-4 * np.pi / WAVELENGTH)
    in_phase, quadrature = ((amplitudes * wave(phases)).sum(axis=0) for wave in (np.cos, np.sin))
    return (in_phase + 1j * quadrature).astype(np.complex64)


def _compute_scatterers(
    pose: Pose, person: Person, sample_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return positions, as scatterers x (forward, left, up) x time, and echo amplitudes."""

    def stack_coordinates(*parts: Curve) -> np.ndarray:
        both_sides = np.empty((2, 3, sample_count), np.float32)
        for axis, part in enumerate(parts):
            both_sides[:, axis] = part
        return both_sides

    def orient_bone(length: float, swing: Curve, spread: Curve = 0.0) -> np.ndarray:
        """Return a bone's vector, which points straight down when both angles are zero."""
        swing, spread = np.asarray(swing, np.float32), np.asarray(spread, np.float32)
        projection = np.cos(spread)
        direction = stack_coordinates(
            np.sin(swing) * projection, SIDES * np.sin(spread), -np.cos(swing) * projection
        )
        return length * person.height * direction

    # Lengths are fractions of the body's height.
    hips = stack_coordinates(
        pose.forward, 0.06 * person.height * SIDES, 0.53 * person.height + pose.up
    )
    trunk = orient_bone(0.29, np.pi - pose.lean, 0.15)
    upper_arm = orient_bone(0.19, pose.shoulder, pose.arm_spread)
    thigh = orient_bone(0.245, pose.hip)
    shoulders = hips + trunk
    parts = [
        (hips, trunk, 1.0),
        (shoulders, orient_bone(0.15, np.pi - 1.2 * pose.lean, -0.7), 0.4),  # The head.
        (shoulders, upper_arm, 0.3),
        (
            shoulders + upper_arm,
            orient_bone(0.22, pose.shoulder + pose.elbow, pose.forearm_spread),
            0.2,
        ),
        (hips, thigh, 0.45),
        (hips + thigh, orient_bone(0.26, pose.hip - pose.knee), 0.25),
    ]
    points = np.stack([start + _BONE_FRACTIONS * along for start, along, _ in parts])
    strengths = np.repeat([strength for *_, strength in parts], 2 * len(_BONE_FRACTIONS))
    return points.reshape(-1, 3, sample_count), strengths
