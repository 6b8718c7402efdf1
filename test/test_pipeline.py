"""The rules of the pipelines, with the real detector and the real model."""

import signal
import threading
from collections import defaultdict
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pytest

from thermal4d_ros.errors import InputError
from thermal4d_ros.hazard.detector import Detector
from thermal4d_ros.pipeline import trainer_process
from thermal4d_ros.pipeline.lean import for_live
from thermal4d_ros.pipeline.live import MAX_CALLS, MAX_UNSCREENED_SETS, LivePipeline
from thermal4d_ros.pipeline.modelling import Modelling
from thermal4d_ros.pipeline.offline import OfflinePipeline
from thermal4d_ros.pipeline.realtime import RealtimePipeline
from thermal4d_ros.pipeline.timing import Stopwatch
from thermal4d_ros.scene.storage import load_scene
from thermal4d_ros.sensing.transforms import TransformTree
from thermal4d_ros.sim import Robot, Simulation, body_pose

SIMULATION = Simulation(rig=Robot(start_x_m=1.5), duration_s=0.8, width=64, height=48)
PATIENCE_S = 600  # only ever reached by a deadlock, or kernels compiling on a very slow machine


def config(**settings):
    return SIMULATION.config(
        training={"steps_per_frame": 1, "live_steps_per_frame": 1},
        view={"chase": {"width": 32, "height": 24}},
        outputs={"views_rate_hz": 5},
        threads=1,
        **{"device": "cpu"} | settings,
    )


@pytest.fixture(scope="module")
def sets():
    return [SIMULATION.frames(t_s) for t_s in SIMULATION.times_s]


class Collector:
    """A sink that keeps everything, by kind; `hooks` run as a kind arrives."""

    def __init__(self):
        self.got = defaultdict(list)
        self.hooks = {}
        self._arrived = threading.Condition()

    def _take(self, kind, product):
        self.hooks.get(kind, lambda: None)()
        with self._arrived:
            self.got[kind].append(product)
            self._arrived.notify_all()

    def wait_for(self, kind, count):
        with self._arrived:
            assert self._arrived.wait_for(lambda: len(self.got[kind]) >= count, PATIENCE_S)

    def stamps(self, kind):
        return [product.stamp_ns for product in self.got[kind]]

    def heat_sources(self, sources):
        self._take(sources.sender, sources)

    def fields(self, fields):
        self._take("fields", fields)

    def view(self, view):
        self._take("view", view)

    def maps(self, hazard, observed, flux):
        self._take("hazard", hazard)

    def heartbeat(self, stamp_ns):
        self._take("heartbeat", stamp_ns)

    def diagnostics(self, stamp_ns, stats):
        self._take("diagnostics", stats)


def stamps(sets):
    return [frames[0].stamp_ns for frames in sets]


def fail():
    raise RuntimeError("disk on fire")


@pytest.fixture
def sink():
    return Collector()


@pytest.fixture
def live(sink):
    with closing(LivePipeline(config(), sink)) as pipeline:
        yield pipeline


@contextmanager
def busy(live):
    """Holds the worker, as a long training step would."""
    started, release = threading.Event(), threading.Event()
    live.call(lambda scene: (started.set(), release.wait(PATIENCE_S)))
    assert started.wait(PATIENCE_S)
    try:
        yield
    finally:
        release.set()


def train(live, sink, frames):
    """Submit frames that are due for fields, and wait for them."""
    fields = len(sink.got["fields"])
    live.submit(frames)
    sink.wait_for("fields", fields + 1)
    sink.wait_for("view", 1)


def test_offline_makes_every_product_at_its_rate(sets, sink):
    pipeline = OfflinePipeline(config(), sink)
    for frames in sets:
        pipeline.submit(frames)

    assert sink.stamps("detector") == stamps(sets)
    assert sink.stamps("model") == sink.stamps("fields") == sink.stamps("view") == stamps(sets[::3])
    stats = pipeline.stats
    assert stats.frames_received == stats.frames_screened == stats.frames_trained == 2 * len(sets)
    fire = max(sink.got["fields"][-1].regions, key=lambda region: region.power_w)
    assert np.linalg.norm(fire.centre_m - SIMULATION.fire.centre_m) < 0.6
    grid = sink.got["hazard"][0]
    column, row = (SIMULATION.fire.centre_m[:2] - grid.origin_xy_m) // grid.resolution_m
    assert (grid.stamp_ns, grid.cells[int(row), int(column)]) == (sets[0][0].stamp_ns, 100)


def test_relative_mode_says_nothing_of_hazard(sets, sink):
    pipeline = OfflinePipeline(config(), sink)
    for frames in sets[:2]:
        pipeline.submit([replace(frame, radiometric=False) for frame in frames])

    assert set(sink.got) == {"fields", "view"}
    assert not sink.got["view"][0].radiometric
    assert pipeline.recording.grids() is None
    assert (pipeline.stats.frames_screened, pipeline.stats.radiometric) == (0, False)


def test_when_time_jumps_back_the_model_starts_afresh_and_the_map_does_not(sets, sink):
    pipeline = OfflinePipeline(config(), sink)
    maps = []
    for frames in (sets[0], sets[-1], sets[0]):
        pipeline.submit(frames)
        maps.append(pipeline.recording.grids()[0].cells)

    first, _, again = sink.got["view"]
    np.testing.assert_array_equal(again.image, first.image)
    assert (maps[2] >= maps[1]).all()
    assert not np.array_equal(maps[1], maps[0])
    assert pipeline.stats.resets == 1


@pytest.mark.parametrize("kind", [OfflinePipeline, RealtimePipeline])
def test_a_jump_of_the_map_restarts_the_model_and_marks_fires_at_both_places(sets, sink, kind):
    transforms, new_from_old = TransformTree(), body_pose(0, -20, np.pi / 2)
    transforms.note_jump(sets[1][0].stamp_ns, new_from_old)
    looking_away = [
        replace(frame, world_from_camera=new_from_old @ frame.world_from_camera)
        for frame in SIMULATION.frames(SIMULATION.times_s[1], body_pose(1.5, 0, np.pi))
    ]
    with closing(kind(config(), sink)) as pipeline:
        pipeline.submit(sets[0], transforms)
        sink.wait_for("fields", 1)
        pipeline.submit(looking_away, transforms)
        scene = pipeline.finish().scene
    hazard, observed = pipeline.recording.grids()

    def cell(grid, point_m):
        column, row = (np.array(point_m[:2]) - grid.origin_xy_m) // grid.resolution_m
        return grid.cells[int(row), int(column)]

    fire_m = SIMULATION.fire.centre_m
    assert cell(hazard, fire_m) == cell(hazard, new_from_old @ [*fire_m, 1]) == 100
    assert cell(observed, (3.0, 0.3)) == -1
    assert np.isnan(scene.query([(3.0, 0.3, 0.8)]).kelvin).all()


def test_the_detector_sees_every_set_while_training_skips_to_the_newest(sets, sink, live):
    with busy(live):
        for frames in sets:
            live.submit(frames)
        sink.wait_for("detector", len(sets))
        assert live.stats.frames_trained == 0
    live.close()

    assert sink.stamps("detector") == stamps(sets)
    assert sink.stamps("fields") == stamps(sets[-1:])
    stats = live.stats
    assert (stats.frames_trained, stats.frames_skipped) == (2, 2 * len(sets) - 2)
    assert (stats.frames_screened, stats.errors, stats.warnings) == (2 * len(sets), (), ())


def test_views_follow_the_robot_while_training_is_busy_but_not_for_long(sets, sink, live):
    train(live, sink, sets[0])
    with busy(live):
        live.submit(sets[6])
        sink.wait_for("view", 2)
        live.submit([replace(f, stamp_ns=f.stamp_ns + 10**9) for f in sets[6]])
        sink.wait_for("detector", 3)
        live._outputs.close(PATIENCE_S)
    assert sink.stamps("view") == stamps([sets[0], sets[6]])
    first, second = (view.world_from_camera[0, 3] for view in sink.got["view"])
    assert second - first == pytest.approx(SIMULATION.rig.speed_m_s * 0.4, abs=0.02)


def test_lean_settings_apply_live_on_a_cpu_and_leave_given_ones_alone():
    lean = for_live(config(flames={"max_gaussians": 9000}))
    assert (lean.flames.max_gaussians, lean.threads, lean.calibration.poses) == (9000, 1, False)
    full = SIMULATION.config(training={"lean": False})
    assert for_live(full) == full


def test_velocity_survives_skipping(sink):
    simulation = replace(SIMULATION, width=160, height=120)
    with closing(LivePipeline(config(), sink)) as live:
        train(live, sink, simulation.frames(0))
        with busy(live):
            for t_s in simulation.times_s[1:7]:
                live.submit(simulation.frames(t_s))

    flow = sink.got["fields"][-1].velocity
    true_m_s = np.nanmean(simulation.truth.velocity_m_s(flow.points_m, t_s), axis=0)
    assert flow.velocity_m_s.mean(axis=0) == pytest.approx(true_m_s, abs=0.8)


def test_the_detector_gets_the_models_sources_but_none_from_its_future(
    sets, sink, live, monkeypatch
):
    given, screen = [], Detector.screen

    def watched(detector, frames, model=None):
        given.append(model and model.stamp_ns)
        return screen(detector, frames, model)

    monkeypatch.setattr(Detector, "screen", watched)
    train(live, sink, sets[0])
    sink.wait_for("detector", 1)
    release = threading.Event()
    sink.hooks["detector"] = lambda: release.wait(PATIENCE_S)
    live.submit(sets[1])
    live.submit(sets[2])
    train(live, sink, sets[3])
    live.submit(sets[6])
    sink.wait_for("model", 3)
    release.set()
    live.close()

    assert given[1:3] == stamps(sets[:1]) * 2
    assert given[3] == sets[3][0].stamp_ns


def test_queues_are_bounded_and_count_what_they_lose(sets, sink, live):
    held, release = threading.Event(), threading.Event()
    sink.hooks["detector"] = lambda: (held.set(), release.wait(PATIENCE_S))
    with busy(live):
        live.submit(sets[0])
        assert held.wait(PATIENCE_S)
        for index in range(1, MAX_UNSCREENED_SETS + 4):
            live.submit([replace(frame, stamp_ns=frame.stamp_ns + index) for frame in sets[0]])
        calls = [live.call(lambda scene: "done") for _ in range(MAX_CALLS + 1)]
        release.set()
    live.close()

    assert live.stats.frames_unscreened == 2 * 3
    assert sink.stamps("detector")[-1] == live.stats.received_stamp_ns
    assert [call.result() for call in calls[:-1]] == ["done"] * MAX_CALLS
    with pytest.raises(InputError, match="busy"):
        calls[-1].result()


@pytest.mark.parametrize(("kind", "stage"), [("fields", "outputs"), ("detector", "detector")])
def test_a_failed_stage_is_reported(sets, sink, live, kind, stage):
    sink.hooks[kind] = fail
    live.submit(sets[0])
    live.close()
    assert live.stats.errors == (f"{stage} failed: RuntimeError: disk on fire",)


def test_a_stage_goes_on_after_a_failure_and_remembers_it(sets, sink, live):
    sink.hooks["detector"] = lambda: (sink.hooks.clear(), fail())
    live.submit(sets[0])
    live.submit(sets[1])
    live.close()
    assert sink.stamps("detector") == stamps(sets[1:2])
    assert (live.stats.errors, live.stats.warnings) == ((), ("detector failures so far: 1",))


def test_the_detector_runs_even_if_the_model_cannot_start(sets, sink):
    with closing(LivePipeline(config(device="cuda:99"), sink)) as live:
        live.submit(sets[0])
        with pytest.raises(InputError, match="cuda"):
            live.call(lambda scene: None).result(PATIENCE_S)
    assert sink.stamps("detector") == stamps(sets[:1])
    assert live.stats.errors[0].startswith("model start failed")


def test_calls_share_one_thread_and_keep_their_errors(live):
    threads = {live.call(lambda scene: threading.get_ident()).result(PATIENCE_S) for _ in range(3)}
    assert len(threads - {threading.get_ident()}) == 1
    with pytest.raises(RuntimeError, match="disk on fire"):
        live.call(lambda scene: fail()).result(PATIENCE_S)
    assert live.stats.errors == ()


def test_save_reset_and_load_happen_in_the_order_asked(sets, sink, live, tmp_path):
    frame = sets[0][0]

    def look(scene):
        return scene.render(frame.camera, frame.world_from_camera).image

    train(live, sink, sets[0])
    with busy(live):
        before = live.call(look)
        saved = live.call(lambda scene: scene.save(tmp_path))
        live.reset()
        emptied = live.call(look)
    saved.result(PATIENCE_S)
    live.load(load_scene(tmp_path, "cpu")).result(PATIENCE_S)

    assert np.isfinite(before.result()).mean() > 0.5
    assert np.isnan(emptied.result()).all()
    np.testing.assert_array_equal(live.call(look).result(PATIENCE_S), before.result())
    sink.wait_for("fields", 2)
    assert len(sink.got["model"]) == 1
    train(live, sink, sets[1])
    assert (live.stats.trained_stamp_ns, live.stats.errors) == (sets[1][0].stamp_ns, ())


def test_live_starts_afresh_when_time_jumps_back(sets, sink, live):
    for frames in (sets[0], sets[-1], sets[0]):
        train(live, sink, frames)
    live.close()
    first, *_, again = sink.got["view"]
    np.testing.assert_array_equal(again.image, first.image)
    assert (again.stamp_ns, live.stats.resets) == (first.stamp_ns, 1)


def test_training_in_its_own_process_gives_the_same_scene_and_survives_a_kill(sets, tmp_path):
    frame, looks = sets[0][0], []
    for apart in (False, True):
        with closing(Modelling(config(), Stopwatch(), tmp_path, True, apart)) as modelling:
            assert all(modelling.train(frames, 1) for frames in sets[:3])
            scene = modelling.reconstructor.scene
            looks.append(
                [scene.render(frame.camera, frame.world_from_camera, s) for s in stamps(sets[:3])]
            )
            if apart:
                modelling._process._process.kill()
                with pytest.raises(RuntimeError, match="restarts"):
                    modelling.train(sets[3], 1)
                assert modelling.train(sets[4], 1)
                assert scene.stamp_ns == sets[4][0].stamp_ns
                assert scene.surfaces.since_s.median() == 0
    np.testing.assert_allclose(*looks, atol=0.01)
    assert modelling._process._process.poll() is not None


def test_a_trainer_that_hangs_is_restarted_and_one_that_fails_gives_its_traceback(
    sets, tmp_path, monkeypatch
):
    with closing(Modelling(config(), Stopwatch(), tmp_path, True, apart=True)) as modelling:
        assert modelling.train(sets[0], 1)
        with pytest.raises(InputError, match="camera's size") as caught:
            modelling.train([replace(sets[1][0], image=sets[1][0].image[1:])], 1)
        assert "reconstructor.py" in str(caught.value.__cause__)

        modelling._process._process.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as patch:
            patch.setattr(trainer_process, "TIMEOUT_S", 0.2)
            with pytest.raises(RuntimeError, match="no answer"):
                modelling.train(sets[1], 1)
        assert modelling.train(sets[2], 1)


def test_a_replay_raises_what_failed_in_a_thread(sets, sink):
    sink.hooks["view"] = fail
    with closing(RealtimePipeline(config(), sink)) as pipeline:
        pipeline.submit(sets[0])
        with pytest.raises(RuntimeError, match="disk on fire"):
            pipeline.finish()
