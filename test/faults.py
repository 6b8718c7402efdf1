"""What goes wrong with cameras, as changes to a `Shot`, and trials that draw them at random."""

import math
from dataclasses import replace

import cv2
import numpy as np
from recordings import START_NS
from trials import FRONT_AND_REAR, MONO, STEREO, Flame, Trial, is_lethal, placed, run

ZERO_S = -START_NS / 1e9
"""The time whose stamp is 0."""
NOTICE_S = 2.1
"""The longest that the heartbeat may outlast a camera: 1.5 s, and three frames at 5 Hz."""


def during(start_s, stop_s, camera, change, is_true=False):
    """A fault of one camera, or of all if that is None."""

    def fault(shot):
        if start_s - 1e-6 <= shot.t_s < stop_s - 1e-6 and camera in (None, shot.camera):
            change(shot)
            shot.is_true &= is_true

    return fault


def noisy(shot, kelvin):
    shot.kelvin = kelvin + shot.random.normal(0, 0.05, shot.kelvin.shape)


def dead(shot):
    shot.kelvin = None


def blank(shot):
    shot.kelvin = 0 * shot.kelvin


def covered(shot):
    """By something a little warmer in the middle."""
    row, column = np.indices(shot.kelvin.shape) / np.reshape(shot.kelvin.shape, (2, 1, 1)) - 0.5
    noisy(shot, 297 - 3 * (row**2 + column**2))


def wet(shot):
    """A film that lets a blurred twentieth of the contrast through."""
    noisy(shot, 290 + 0.05 * (cv2.GaussianBlur(shot.kelvin, (0, 0), 3) - 290))


def muddy(shot):
    """A crust that has a texture of its own."""
    crust_k = np.random.default_rng(2).normal(0, 12, shot.kelvin.shape)
    noisy(shot, 291 + cv2.GaussianBlur(crust_k, (0, 0), 2))


def frozen():
    """Repeats the first image that it is given."""
    kept = []

    def change(shot):
        kept[:] = kept or [shot.kelvin]
        shot.kelvin = kept[0]

    return change


def clipped(ceiling_k):
    return lambda shot: setattr(shot, "kelvin", shot.kelvin.clip(max=ceiling_k))


def garbled(top, rows):
    def change(shot):
        shot.kelvin[top : top + rows] = shot.random.uniform(0, 2621, shot.kelvin[:rows].shape)

    return change


def spot(row, column, side, kelvin):
    return lambda shot: shot.kelvin[row : row + side, column : column + side].fill(kelvin)


def smoke_returns(near_m, far_m):
    """A depth sensor whose beams come back from smoke."""

    def change(shot):
        shot.depth_m = np.minimum(
            shot.depth_m, shot.random.uniform(near_m, far_m, shot.depth_m.shape)
        )

    return change


def stamped(change):
    return lambda shot: setattr(shot, "stamp_s", change(shot.stamp_s))


def scaled(kelvin_per_count):
    return lambda shot: setattr(shot, "kelvin_per_count", kelvin_per_count)


def draw(seed):
    """A random trial, the names of its faults, and whether the robot can see all through it."""
    random = np.random.default_rng(seed)
    mounts = [MONO, STEREO, FRONT_AND_REAR][random.integers(3)]
    height = placed(z=random.uniform(-0.1, 0.4))
    speed_m_s, turn_deg_s = random.choice([0, 0.3]), random.choice([0, 0, -8, 8])
    flames = []
    for side in random.permutation([-1, 1])[: random.integers(3)]:
        bearing = side * random.uniform(0.12, 0.35) + math.pi * (random.random() < 0.25)
        x_m, y_m = random.uniform(4.5, 8) * np.array([math.cos(bearing), math.sin(bearing)])
        lit_s = random.choice([0, random.uniform(0, 4)])
        flames.append(Flame(x_m, y_m, random.uniform(0.25, 0.5), lit_s))
    fields = {
        "mounts": {name: height @ mount for name, mount in mounts.items()},
        "flames": tuple(flames),
        "seconds": 7.0,
        "base": lambda t_s: placed(x=speed_m_s * t_s, yaw=turn_deg_s * t_s),
        "has_depth": random.random() < 0.3,
        "seed": seed,
    }
    names = list(random.choice(list(_KINDS), random.integers(4), replace=False))
    faults, cameras = [], list(random.permutation(list(mounts)))
    for name in names:
        found = _KINDS[name](random, cameras[random.integers(len(cameras))], random.uniform(0.5, 3))
        faults += [found] if callable(found) else []
        fields |= {} if callable(found) else found
    trial = Trial(**fields, faults=tuple(faults))
    for name in random.choice(list(_MISLEADING), random.integers(3), replace=False):
        trial, names = _MISLEADING[name](random, trial), [*names, name]
    return trial, names, _BLINDING.isdisjoint(names)


def _raised(random, trial):
    flames = (replace(flame, raised_m=random.uniform(0, 0.5)) for flame in trial.flames)
    return replace(trial, flames=tuple(flames))


def _smoke_returns(random, trial):
    near_m = random.uniform(0.8, 2.5)
    fault = smoke_returns(near_m, near_m + random.choice([0.01, 1]))
    return replace(
        trial, has_depth=True, faults=(*trial.faults, during(0, math.inf, None, fault, True))
    )


def _in_line(random, trial):
    """A second fire, behind the first and half hidden by it."""
    scale, aside_m = random.uniform(1.2, 1.35), random.choice([-1, 1]) * random.uniform(0.4, 0.7)
    behind = [
        Flame(f.x_m * scale, f.y_m * scale + aside_m, f.radius_m, f.lit_s) for f in trial.flames[:1]
    ]
    return replace(trial, flames=(*trial.flames, *behind))


_MISLEADING = {
    "twist": lambda r, trial: replace(trial, twist=placed(0, 0, 0, *r.uniform(-0.85, 0.85, 3))),
    "mirror": lambda r, trial: replace(trial, reflectance=r.uniform(0.08, 0.45)),
    "raised": _raised,
    "smoke returns": _smoke_returns,
    "in line": _in_line,
}
"""What moves a fire along its ray."""


def _floor(random, *_):
    z_m, climb_m_s = random.uniform(-6, 6), random.choice([0, 0.3, -0.3])
    base_height_m = random.uniform(0, 0.25)
    return {"world": lambda t_s: placed(z=z_m + climb_m_s * t_s), "base_height_m": base_height_m}


def _clock_step(random, _, at_s):
    step_s = random.choice([-1, 1]) * 10 ** random.uniform(0, 6)
    return {"clock": lambda t_s: t_s + step_s * (t_s >= at_s)}


def _wild_stamp(random, camera, at_s):
    wild_s = random.choice([ZERO_S, random.uniform(-1e6, 1e6), at_s + random.uniform(1, 5)])
    return during(at_s, at_s + 0.2, camera, stamped(lambda _: wild_s))


_KINDS = {
    "dead": lambda _, camera, at_s: during(at_s, math.inf, camera, dead),
    "frozen": lambda _, camera, at_s: during(at_s, math.inf, camera, frozen()),
    "blank": lambda _, camera, at_s: during(at_s, math.inf, camera, blank),
    "covered": lambda _, camera, at_s: during(at_s, math.inf, camera, covered),
    "wet": lambda _, camera, at_s: during(at_s, math.inf, camera, wet),
    "body frame": lambda *_: {"frame_is_body": True},
    "z down": lambda *_: {"world": lambda _: placed(roll=180)},
    "shutter": lambda r, camera, at_s: during(at_s, at_s + r.uniform(0.4, 1), camera, frozen()),
    "clipped": lambda r, camera, _: during(0, math.inf, camera, clipped(r.uniform(400, 460)), True),
    "garbled": lambda r, camera, at_s: during(
        at_s, at_s + 0.2, camera, garbled(r.integers(85), r.integers(1, 10))
    ),
    "spark": lambda r, camera, at_s: during(
        at_s, at_s + r.uniform(0.2, 0.7), camera, spot(r.integers(90), r.integers(30, 100), 2, 900)
    ),
    "mount": lambda r, *_: {"mount_error": placed(yaw=r.uniform(-1, 1), pitch=r.uniform(-1, 1))},
    "floor": _floor,
    "clock step": _clock_step,
    "wild stamp": _wild_stamp,
}
_BLINDING = {"dead", "frozen", "blank", "covered", "wet", "body frame", "z down"}


def violations(seed):
    """Run a random trial, and say how it breaks the rules, if it does."""
    trial, names, can_see = draw(seed)
    outcome, found = run(trial), set()
    for beat_s, grid in outcome.beats:
        for flame in trial.flames:
            if is_lethal(grid, flame.x_m, flame.y_m):
                continue
            if outcome.first_seen_s.get(flame, math.inf) < beat_s:
                found.add("a fire that was seen is not lethal")
            if any(_was_in_view(trial, flame, camera, beat_s) for camera in trial.mounts):
                found.add("a fire in a camera's view is not lethal")
    is_beating = outcome.beats_after(trial.seconds - 0.5)
    if can_see and not is_beating:
        found.add("the heartbeat has stopped for no reason")
    if is_beating and outcome.lethal_m2 > sum(_most_m2(trial, names, f) for f in trial.flames):
        found.add(f"{outcome.lethal_m2:.1f} m² are lethal")
    return [f"seed {seed} ({', '.join(names) or 'no fault'}): {what}" for what in sorted(found)]


def _was_in_view(trial, flame, camera, t_s):
    """Well inside the image for so long that a fault of that camera must have been noticed."""
    times_s = np.linspace(t_s - NOTICE_S, t_s, 5)
    return all(
        flame.burns(s) and flame.is_in_view(trial.camera_pose(camera, s), 0.6) for s in times_s
    )


def _most_m2(trial, names, flame):
    """Twice the ground on which a fire that one camera sees could be lethal, were it 15 m away."""
    emissivity = 1.0 if "clipped" in names else 0.25
    lethal_m = flame.radius_m * math.sqrt(emissivity * 56.3e3 / 2500)
    ranges_m = [math.dist(trial.base(t_s)[:3, 3], flame.centre_m) for t_s in (0, trial.seconds)]
    far_m = 15 * lethal_m / min(ranges_m)
    return 2 * (15 * far_m + math.pi / 2 * far_m**2)
