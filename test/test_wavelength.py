"""A mid-wave rig, from its images to power and temperature."""

import numpy as np
import pytest

from thermal4d_ros import Reconstructor, load_scene, open_source
from thermal4d_ros.frontend.detector import Detector
from thermal4d_ros.outputs.sources import heat_sources
from thermal4d_ros.physics.planck import radiance_from_kelvin
from thermal4d_ros.sim import Robot, Simulation, write_bag

MID_WAVE = Simulation(Robot(start_x_m=1.5), duration_s=0.27, wavelength_um=4.0)


def share_of_true_power(sources):
    power_w = sum(emitter.power_w for emitter in sources.emitters if emitter.flame)
    return power_w / MID_WAVE.truth.power_w(MID_WAVE.times_s[-1])


@pytest.mark.parametrize(("told_um", "low", "high"), [(4.0, 0.9, 1.3), (10.5, 1.5, 2.5)])
def test_the_detector_finds_the_true_power_only_at_the_true_wavelength(told_um, low, high):
    detector = Detector(MID_WAVE.config(wavelength_um=told_um), "robot")
    for t_s in MID_WAVE.times_s:
        sources = detector.screen(MID_WAVE.frames(t_s), None)
    assert low < share_of_true_power(sources) < high


def test_a_saved_scene_keeps_its_wavelength_and_its_temperatures(tmp_path):
    reconstructor = Reconstructor(MID_WAVE.config(threads=1))
    for t_s in MID_WAVE.times_s:
        reconstructor.add_frames(frames := MID_WAVE.frames(t_s), 2)
    assert 0.9 < share_of_true_power(heat_sources(reconstructor.scene, MID_WAVE.config())) < 1.3
    reconstructor.scene.save(tmp_path)
    scene, frame = load_scene(tmp_path), frames[0]
    error_k = np.abs(scene.render(frame.camera, frame.world_from_camera).image - frame.image)
    assert scene.basis.scale.wavelength_um == 4
    assert np.nanmedian(error_k[frame.image < 340]) < 0.4
    assert np.nanmedian(error_k[frame.image > 500]) < 20


def test_shrinking_keeps_the_power_in_the_cameras_own_band(tmp_path):
    config = MID_WAVE.config(sensing={"max_width_px": 20})
    small = next(iter(open_source(write_bag(tmp_path / "bag", MID_WAVE), config)))[0]
    before, after = (
        radiance_from_kelvin(f.image, 4).mean() for f in (MID_WAVE.frames(0)[0], small)
    )
    assert after == pytest.approx(before, 1e-3)
