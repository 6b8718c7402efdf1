"""A scene that the first release saved, with the answers it gave. Never regenerate either.

It is a third of a second of the simulator: two fixed cameras, the pool fire and a walker.
"""

from pathlib import Path

import numpy as np
import pytest

from thermal4d_ros import Camera, load_scene

SCENE_V1 = Path(__file__).parent / "scene_v1"


@pytest.mark.parametrize("moment", [0, 1], ids=["first chunk", "last chunk"])
def test_a_version_1_scene_opens_whole_and_gives_its_old_answers(moment, tmp_path):
    old = dict(np.load(SCENE_V1 / "answers.npz"))
    width, height, *intrinsics = old.pop("camera")
    camera = Camera("cam1", int(width), int(height), *intrinsics)
    pose, points_m = old.pop("world_from_camera"), old.pop("points_m")
    stamp_ns = old.pop("stamps_ns")[moment]
    load_scene(SCENE_V1).save(tmp_path)

    for scene in (load_scene(SCENE_V1), load_scene(tmp_path)):
        assert scene.gaussian_counts == {"surfaces": 1300, "movers": 80, "flames": 100}
        assert (scene.world_frame, scene.stamp_ns) == ("map", 1_700_000_000_266_666_667)
        new = scene.render(camera, pose, stamp_ns)._asdict()
        new |= scene.query(points_m, stamp_ns)._asdict()
        for name, values in old.items():
            # Rounding may tip a pixel over a threshold.
            same = np.isclose(new[name], values[moment], rtol=1e-3, atol=5e-3, equal_nan=True)
            assert same.mean() > 0.998, name
