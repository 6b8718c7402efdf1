"""Fixed cameras that stand far apart, against the simulator's true depth."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from thermal4d_ros import Reconstructor
from thermal4d_ros.mapping.observation import Observation
from thermal4d_ros.mapping.surfaces.keyframes import Keyframe
from thermal4d_ros.mapping.surfaces.patches import PatchedImage
from thermal4d_ros.mapping.surfaces.pruning import blinding
from thermal4d_ros.mapping.surfaces.room_axes import room_axes
from thermal4d_ros.mapping.surfaces.seeding import seed_surfaces
from thermal4d_ros.mapping.surfaces.stereo import Depth
from thermal4d_ros.mapping.surfaces.wide_baseline import WideBaselineStereo
from thermal4d_ros.render.geometry import Viewpoint
from thermal4d_ros.sim.rigs import Ring, Robot, body_pose
from thermal4d_ros.sim.room import AMBIENT_K
from thermal4d_ros.sim.simulation import Simulation

RIG = Simulation(Ring(4, arc_deg=160), fire=None, width=128, height=96)
HIDDEN = np.s_[30:70, 50:75]


@cache
def seeded():
    reconstructor = Reconstructor(RIG.config(threads=1))
    for t_s in RIG.times_s[:2]:
        reconstructor.add_frames(RIG.frames(t_s), 0)
    return reconstructor.scene


def keyframes(frames):
    observations = [Observation.of(frame, seeded()) for frame in frames]
    return [Keyframe(o, o.valid.clone(), 4.0) for o in observations]


def surveyed(views):
    survey = WideBaselineStereo(-seeded().basis.origin_m[2])
    assert survey.covers(views)
    assert survey.update(views)
    return survey


def depth_errors(depth, frame):
    truth_m = RIG.truth.depth_m(frame.camera, frame.world_from_camera)
    return (depth.depth_m.cpu() / torch.tensor(truth_m) - 1).abs()


def test_a_view_between_the_cameras_is_true():
    between = replace(RIG, rig=Ring(1))
    camera, pose = between.cameras["cam0"], between.world_from_camera("cam0", 0)
    view = seeded().render(camera, pose)
    errors = np.abs(view.depth_m / RIG.truth.depth_m(camera, pose) - 1)
    assert (errors < 0.05).mean() > 0.75
    assert (errors > 0.25).mean() < 0.02
    assert np.nanmedian(np.abs(view.image - RIG.view(camera, pose, 0))) < 0.4


def test_cameras_that_read_kelvins_apart_still_match():
    frames = [
        replace(frame, image=frame.image + offset_k)
        for frame, offset_k in zip(RIG.frames(0), (1.0, -0.8, 0.5, -1.2), strict=True)
    ]
    views = keyframes(frames)
    depth = surveyed(views).depth(views[1]).depth
    assert depth.depth_confident.float().mean() > 0.5
    assert (depth_errors(depth, frames[1])[depth.depth_confident.cpu()] < 0.05).float().mean() > 0.9


def test_what_a_mover_hid_is_matched_once_it_has_gone_and_only_then():
    frames = RIG.frames(0)
    first = keyframes(frames)
    first[1].static_mask[HIDDEN] = False
    survey = surveyed(first)
    depth, usable, _ = survey.depth(first[1])
    assert not (usable | depth.depth_confident)[HIDDEN].any()

    later = keyframes(RIG.frames(1))
    assert survey.update(later)
    depth, usable, _ = survey.depth(later[1])
    assert usable[HIDDEN].float().mean() > 0.9
    assert depth_errors(depth, frames[1])[HIDDEN].median() < 0.02
    assert not survey.update(keyframes(RIG.frames(60)))

    # Of the walls, the outermost camera sees much alone.
    depth = survey.depth(later[0]).depth
    truth_m = RIG.truth.depth_m(frames[0].camera, frames[0].world_from_camera)
    points_m = later[0].viewpoint.unproject(depth.depth_m.new_tensor(truth_m))
    shared = [k.viewpoint.contains(k.viewpoint.project(points_m)[0]) for k in later[1:]]
    alone = ~torch.stack(shared).any(0) & (points_m[..., 2] + seeded().basis.origin_m[2] > 0.5)
    assert alone.sum() > 500
    assert depth.depth_measured[alone].float().mean() < 0.1

    moved = body_pose(0.1, 0) @ frames[0].world_from_camera
    assert not survey.covers(keyframes([replace(frames[0], world_from_camera=moved)]))


def test_seeds_that_would_veil_another_camera_are_told_apart():
    own = keyframes(RIG.frames(0))[1]
    camera, everywhere = own.viewpoint.camera, own.static_mask
    # A wall that passes just before another camera, which stands in this one's image.
    pose = own.viewpoint.world_from_camera.clone()
    pose[:3, 3] += 2.95 * pose[:3, 2]
    other = Viewpoint(camera, pose)
    wall = Depth(torch.full_like(own.observation.values, 3.0), everywhere, everywhere)
    seeds = seed_surfaces(own, wall, everywhere)
    veils = blinding(seeds, other)
    assert seeds.draw(other).alpha.mean() > 0.9
    assert seeds[~veils].draw(other).alpha.mean() < 0.05
    assert veils.float().mean() < 0.1
    assert not blinding(seeds, own.viewpoint).any()


def test_a_stereo_pair_is_left_to_the_sweep():
    assert not WideBaselineStereo(0.0).covers(keyframes(replace(RIG, rig=Robot()).frames(0)))


@pytest.mark.parametrize("yaw_rad", [0.0, 0.5])
def test_the_axes_turn_with_the_room(yaw_rad):
    turn = body_pose(0, 0, yaw_rad)
    frames = [replace(f, world_from_camera=turn @ f.world_from_camera) for f in RIG.frames(0)]
    axes = room_axes([PatchedImage.of(keyframe) for keyframe in keyframes(frames)]).cpu().numpy()
    assert np.abs(axes @ turn[:3, 0]).max() > np.cos(np.radians(1.5))


@pytest.mark.parametrize("blind", [0, 1, 2])
def test_blank_or_hidden_images_give_no_trusted_depth(blind):
    small = replace(RIG, rig=Ring(2), width=32, height=24)
    views = keyframes([replace(f, image=0 * f.image + AMBIENT_K) for f in small.frames(0)])
    for view in views[:blind]:
        view.static_mask[:] = False
    depth = surveyed(views).depth(views[1]).depth
    assert depth.depth_m.isfinite().all()
    assert not depth.depth_confident.any()


def test_air_before_a_guessed_wall_counts_as_seen_but_not_space_behind_it():
    frame = RIG.frames(0)[0]
    viewpoint = seeded().viewpoint(frame.camera, frame.world_from_camera)
    truth_m = RIG.truth.depth_m(frame.camera, frame.world_from_camera)
    guessed = np.isnan(seeded().render(frame.camera, frame.world_from_camera).depth_m)
    guessed[:, :-20] = False  # the side that no other camera looks at
    known = []
    for share in (0.7, 1.5):
        points_m = viewpoint.unproject(viewpoint.centre_m.new_tensor(share * truth_m)).cpu().numpy()
        known.append(np.isfinite(seeded().query(points_m[guessed] + seeded().origin_m).kelvin))
    assert known[0].mean() > 0.8
    assert known[1].mean() < 0.05
