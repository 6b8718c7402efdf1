"""`thermal4d view`, with a real server on the loopback."""

import shutil
import socket
from contextlib import closing
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from test_scene_v1 import SCENE_V1

from thermal4d_ros import Config, load_scene
from thermal4d_ros.cli.viewer import FIELD, Viewer
from thermal4d_ros.scene.dynamic_frame import DynamicFrame


@pytest.fixture
def viewed(tmp_path):
    scene = load_scene(shutil.copytree(SCENE_V1, tmp_path / "scene"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with closing(Viewer(scene, Config(), port)) as viewer:
        yield viewer, scene


def change(viewer, control, value):
    control.value = value
    for _ in range(2):  # viser calls back from another thread
        viewer.update()


def test_the_controls_change_what_is_shown(viewed):
    viewer, scene = viewed
    assert viewer.url.startswith("http://127.0.0.1:")
    assert b"<html" in build_opener(ProxyHandler({})).open(viewer.url).read()
    surfaces = viewer.shown["surfaces"]
    change(viewer, viewer.time, 0.067)
    flames = scene.flame_gaussians(scene.basis.origin_ns + 66_666_667)
    centres_m = viewer.shown["moving"].centers[-len(flames.means_m) :] + scene.origin_m
    assert centres_m == pytest.approx(flames.means_m, abs=1e-4)
    assert viewer.shown["surfaces"] is surfaces

    change(viewer, viewer.kind, FIELD)
    change(viewer, viewer.arrows, True)
    assert set(viewer.shown) == {"field", "velocity"}
    assert np.median(np.diff(viewer.shown["velocity"].points[..., 2])) > 0
    dim = viewer.shown["field"].colors.mean()
    change(viewer, viewer.high, 300.0)
    assert viewer.shown["field"].colors.mean() > dim + 20
    assert "300 K" in viewer.legend.content
    change(viewer, viewer.high, 0.0)
    assert "300 K" in viewer.legend.content


def test_a_fire_out_of_view_is_shown_as_its_box(viewed):
    viewer, scene = viewed
    (fire,) = scene.newest.emitters
    quiet = DynamicFrame.empty(scene.device)
    scene.history.append(replace(quiet, birth_s=scene.time_s(), remembered=(fire,)))
    change(viewer, viewer.arrows, True)
    corners_m = viewer.shown["fires"].points.reshape(-1, 3) + scene.origin_m
    assert corners_m.mean(0) == pytest.approx(fire.position_m, abs=1e-4)
    assert np.ptp(corners_m, axis=0) == pytest.approx(fire.extent_m, abs=1e-4)
    assert "out of view" in viewer.status.content


def test_damage_that_the_slider_reaches_is_named_and_shows_no_scene(viewed):
    viewer, scene = viewed
    first = scene.history.files[0]
    first.write_bytes(b"damaged")
    change(viewer, viewer.time, 0.0)
    assert first.name in viewer.status.content
    assert not viewer.shown
