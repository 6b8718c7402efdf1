"""Moving solids against the simulator's walking figure."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
import torch

from thermal4d_ros import Reconstructor, load_scene
from thermal4d_ros.outputs.bodies import bodies
from thermal4d_ros.outputs.regions import RegionTracker
from thermal4d_ros.outputs.sources import heat_sources
from thermal4d_ros.scene.deformation import Deformation
from thermal4d_ros.sim import Ring, Robot, Simulation, Walker, body_pose
from thermal4d_ros.sim.room import AMBIENT_K, CABINET

STEREO = Simulation(Robot(speed_m_s=0, start_x_m=1.5), None, duration_s=3, walker=Walker())
RING = replace(STEREO, rig=Ring(), duration_s=2, width=96, height=72)
SHORT = replace(STEREO, duration_s=0.6, width=96, height=72)


@dataclass(frozen=True)
class Halting(Walker):
    def position_m(self, t_s):
        return super().position_m(min(t_s, 0.6))

    def solids(self, t_s):
        return super().solids(min(t_s, 0.6))


@cache
def walked(simulation):
    """The scene, and the regions after each set."""
    config = simulation.config()
    reconstructor, tracker, regions = Reconstructor(config), RegionTracker(config), []
    for t_s in simulation.times_s:
        reconstructor.add_frames(simulation.frames(t_s), 4)
        scene = reconstructor.scene
        regions.append(tracker.update(heat_sources(scene, config), bodies(scene)))
    return scene, regions


def run(simulation, steps=4, **settings):
    reconstructor = Reconstructor(simulation.config(**settings))
    for t_s in simulation.times_s:
        reconstructor.add_frames(simulation.frames(t_s), steps)
    return reconstructor


def figure_error_k(simulation, scene, t_s):
    """Mean error on the figure, from beside the first camera."""
    name, camera = next(iter(simulation.cameras.items()))
    pose = body_pose(0.1, -0.3, z_m=0.1) @ simulation.world_from_camera(name, t_s)
    figure = simulation.truth.depth_m(camera, pose, t_s) < replace(
        simulation, walker=None
    ).truth.depth_m(camera, pose)
    view = scene.render(replace(camera, name="aside"), pose, simulation.stamp_ns(t_s))
    return np.abs(np.nan_to_num(view.image) - simulation.view(camera, pose, t_s))[figure].mean()


@pytest.mark.parametrize(
    ("simulation", "most"), [(RING, 0.2), (STEREO, 0.3)], ids=["ring", "stereo"]
)
def test_a_figure_is_one_region_with_its_true_place_and_velocity(simulation, most):
    walker, errors, ids = simulation.walker, [], set()
    for t_s, regions in list(zip(simulation.times_s, walked(simulation)[1], strict=True))[15:]:
        body = next(region for region in regions if region.moving)
        assert np.linalg.norm((body.centre_m - walker.position_m(t_s))[:2]) < 0.25
        assert 300 < body.peak_k < 315
        assert not body.flame
        errors.append(np.linalg.norm(body.spread_velocity_m_s - walker.velocity_m_s(t_s)))
        ids.add(body.id)
    assert np.median(errors) < most * walker.speed_m_s
    assert len(ids) == 1


def test_a_query_finds_the_figure_where_it_was_and_no_trail():
    scene, walker, times_s = walked(STEREO)[0], STEREO.walker, STEREO.times_s[15::3]
    path_m = np.array([walker.position_m(t_s) for t_s in times_s])
    then = scene.query(path_m, [STEREO.stamp_ns(t_s) for t_s in times_s])
    assert np.median(then.kelvin) == pytest.approx(303, abs=1.5)
    errors = np.linalg.norm(then.velocity - [walker.velocity_m_s(t_s) for t_s in times_s], axis=1)
    assert np.median(errors) < 0.35 * walker.speed_m_s
    left_m = np.array([walker.position_m(t_s) for t_s in np.linspace(0, 2, 30)])
    assert scene.query(left_m).kelvin == pytest.approx(AMBIENT_K, abs=1)


def test_a_figure_that_passes_a_heat_source_takes_nothing_from_it():
    powers_w = [
        sum(r.power_w for r in regions if not r.moving and r.peak_k > CABINET.kelvin - 3)
        for regions in walked(STEREO)[1]
    ]
    assert min(powers_w[5:]) > 0.6 * powers_w[5] > 0


def test_a_figure_shows_from_the_first_stamp_to_the_last_in_a_saved_scene(tmp_path):
    walked(STEREO)[0].save(tmp_path)
    scene = load_scene(tmp_path)
    # At first it is taken for a surface, which the final surfaces no longer hold.
    assert figure_error_k(STEREO, scene, 0.0) < 4
    assert figure_error_k(STEREO, scene, STEREO.times_s[-10]) < 3


def test_a_figure_that_stops_loses_its_velocity_and_then_becomes_a_surface():
    simulation = replace(SHORT, walker=Halting(), duration_s=3.2)
    scene, torso_m = run(simulation, 2, movers={"settle_s": 0.8}).scene, [Halting().position_m(1)]
    resting = scene.query(torso_m, [simulation.stamp_ns(2.3)])
    assert np.linalg.norm(resting.velocity) < 0.1
    assert not bodies(scene)
    assert [*resting.kelvin, *scene.query(torso_m).kelvin] == pytest.approx([303, 303], abs=3)


def test_one_camera_draws_a_figure_but_claims_no_place_for_it():
    reconstructor = Reconstructor(SHORT.config())
    for t_s in SHORT.times_s:
        frame = SHORT.frames(t_s)[0]
        reconstructor.add_frames([frame], 4)
    view = reconstructor.scene.render(frame.camera, frame.world_from_camera)
    assert (view.moving > 0.5).sum() > 30
    assert np.median(np.abs(view.image - frame.image)[view.moving > 0.5]) < 1.5
    assert not bodies(reconstructor.scene)


def test_a_figure_that_is_only_half_seeded_does_not_take_off():
    walker = Walker((3.6, 2.2), 0.5, speed_m_s=1.2)
    movers = run(replace(SHORT, rate_hz=10, walker=walker), 2).scene.newest.movers
    *level_m_s, up_m_s = movers.velocity_m_s.median(0).values.tolist()
    assert np.linalg.norm(level_m_s) > 0.5 * walker.speed_m_s
    assert abs(up_m_s) < 0.3 * walker.speed_m_s


def test_a_figure_that_vanishes_leaves_no_movers():
    reconstructor, empty = run(SHORT, 2), replace(SHORT, walker=None, duration_s=2.2)
    assert reconstructor.scene.gaussian_counts["movers"] > 100
    for t_s in empty.times_s[len(SHORT.times_s) :]:
        reconstructor.add_frames(empty.frames(t_s), 2)
    assert reconstructor.scene.gaussian_counts["movers"] == 0


def test_without_kelvin_a_setting_says_whether_motion_is_solid():
    counts = []
    for solid in (False, True):
        reconstructor = Reconstructor(SHORT.config(movers={"solid_without_kelvin": solid}))
        for t_s in SHORT.times_s:
            reconstructor.add_frames([replace(f, radiometric=False) for f in SHORT.frames(t_s)], 0)
        counts.append(reconstructor.scene.gaussian_counts)
    assert counts[0]["flames"] > counts[0]["movers"]
    assert counts[1]["movers"] > counts[1]["flames"] == 0


def test_movers_are_capped_and_persist_only_if_asked():
    assert 0 < run(SHORT, 0, movers={"max_gaussians": 40}).scene.gaussian_counts["movers"] <= 40
    for persistent in (True, False):
        scene = run(SHORT, 0, movers={"persistent": persistent}).scene
        earlier = scene.history.at(scene.time_s() - 0.2).movers.ids
        assert torch.isin(scene.newest.movers.ids, earlier).any() == persistent


def test_therhilo_trains_on_the_second_stream_and_is_not_needed_to_render(tmp_path):
    weights = []
    for flip in (False, True):
        reconstructor = Reconstructor(SHORT.config(movers={"therhilo_width": 8}))
        for t_s in SHORT.times_s[:4]:
            frames = SHORT.frames(t_s)
            frames = (
                [replace(f, encoder_image=f.image[::-1].copy()) for f in frames] if flip else frames
            )
            reconstructor.add_frames(frames, 4)
        reconstructor.scene.save(tmp_path / str(flip))
        scene = load_scene(tmp_path / str(flip))
        weights.append(torch.cat([w.flatten() for w in scene.encoder.values()]))
    assert not torch.equal(*weights)
    scene.encoder, pose = {}, (frames[0].camera, frames[0].world_from_camera)
    np.testing.assert_equal(scene.render(*pose), reconstructor.scene.render(*pose))


def test_the_planes_wrap_round_and_learn_a_smooth_motion():
    torch.manual_seed(0)
    field, places = Deformation(32, 0), torch.rand(400, 3) * 0.3 - 0.15
    rows = field.new_rows()
    wanted = torch.column_stack([-places[:, 1], places[:, 0]]) * 10
    optimiser = torch.optim.Adam([rows, *field.parameters()], 0.01)
    for _ in range(100):
        optimiser.zero_grad()
        error = (field(places, rows, None)[:, :2] - wanted).square().mean()
        error.backward()
        optimiser.step()
    assert error < 0.02 * wanted.square().mean()
    far = field(places + torch.tensor([3.0, -7, 1]), rows, None)
    torch.testing.assert_close(far, field(places, rows, None), atol=1e-3, rtol=0)
    assert field.roughness(rows, [rows]) < field.roughness(rows, [field.new_rows()])


def test_refinement_sharpens_the_figure_and_resumes_from_a_saved_scene(tmp_path):
    simulation = replace(RING, duration_s=0.5)
    reconstructor, sets = run(simulation, 2), [simulation.frames(t_s) for t_s in simulation.times_s]

    def error_k(scene):
        return np.mean([figure_error_k(simulation, scene, t_s) for t_s in simulation.times_s[3:]])

    def interrupt():
        if reconstructor.scene.refined_steps == 30:
            raise KeyboardInterrupt

    online_k = error_k(reconstructor.scene)
    with pytest.raises(KeyboardInterrupt):
        reconstructor.refine(sets, 90, interrupt)
    reconstructor.scene.save(tmp_path)
    scene, steps = load_scene(tmp_path), []
    interrupted_k = error_k(scene)
    Reconstructor(simulation.config(), scene=scene).refine(sets, 90, lambda: steps.append(1))
    assert len(steps) == 60
    assert error_k(scene) < interrupted_k < online_k
    assert error_k(scene) < 0.85 * online_k
