"""The `thermal4d` command, from a simulated bag to its files."""

import base64
import json
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from test_perceptual import needs_lpips, write_vgg
from typer.testing import CliRunner

from thermal4d_ros import InputError, load_scene
from thermal4d_ros.cli import evaluate, export, stopping
from thermal4d_ros.cli.main import app
from thermal4d_ros.cli.sample import EvenSample
from thermal4d_ros.formats import queries
from thermal4d_ros.frontend.detector import Detector
from thermal4d_ros.refine.refinement import Refinement
from thermal4d_ros.runtime.offline import OfflinePipeline
from thermal4d_ros.runtime.reconstructor import Reconstructor
from thermal4d_ros.scene.folder import move_beside, replacing
from thermal4d_ros.sim import Ring, Robot, Simulation, write_bag

SIMULATION = Simulation(rig=Robot(start_x_m=1.5), duration_s=0.8, width=80, height=60)
QUICK = ("--device=cpu", "--set=training.steps_per_frame=2", "--set=view.chase.width=64")
QUICK += ("--set=threads=1",)  # more only spin on images this small
KELVIN = ("--kelvin-per-count", SIMULATION.kelvin_per_count, *QUICK)


def thermal4d(*arguments):
    """In this process, so that torch loads once."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def process(*arguments):
    command = [sys.executable, "-m", "thermal4d_ros.cli.main", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def outputs(scene):
    """The stamp and bytes of every message, by topic."""
    topics = defaultdict(list)
    with AnyReader([scene / "outputs"]) as reader:
        for connection, stamp_ns, data in reader.messages():
            topics[connection.topic].append((stamp_ns, bytes(data)))
    return topics


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def summary(scene):
    return json.loads((scene / "summary.json").read_text())


def render(scene, folder, poses, t_s):
    camera = SIMULATION.cameras["left"]
    common = {"stamp": SIMULATION.stamp_ns(t_s) / 1e9, "k": camera.k.ravel().tolist()}
    common |= {"width": camera.width, "height": camera.height}
    views = [common | {"name": n, "camera_to_world": p.ravel().tolist()} for n, p in poses.items()]
    (folder / "views.json").write_text(json.dumps(views))
    thermal4d("render", scene, "--views", folder / "views.json", "--out", folder / "views")
    return [dict(np.load(folder / "views" / f"{name}.npz")) for name in poses]


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("input") / "<i>bag", SIMULATION)


@pytest.fixture(scope="module")
def short_bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("input") / "bag", replace(SIMULATION, duration_s=0.33))


@pytest.fixture(scope="module")
def scene(bag, tmp_path_factory):
    folder = tmp_path_factory.mktemp("output") / "scene"
    thermal4d("reconstruct", bag, "--out", folder, *KELVIN)
    return folder


def test_a_scene_holds_the_topics_a_report_and_a_summary(scene):
    names = ["temperature_field", "flame_velocity", "hot_regions", "markers", "heat_sources"]
    names += ["hazard_map", "observed_map", "flux_map", "heartbeat"]
    names += ["heat_sources/rig_status", "hot_region_ages", "smoke_layer"]
    names += [f"views/chase/{name}" for name in ("temperature", "color", "depth", "camera_info")]
    assert set(outputs(scene)) == {f"/thermal4d/{n}" for n in names} | {"/diagnostics", "/tf"}
    totals = summary(scene)
    assert totals["frames_received"] == totals["frames_screened"] == totals["frames_trained"] == 24
    assert totals["duration_s"] == pytest.approx(SIMULATION.times_s[-1], abs=1e-3)
    assert totals["wall_s"] >= totals["timings_s"]["training"] > 0
    report = (scene / "report.html").read_text()
    assert report.count(" src=") == report.count(' src="data:image/png') > 4
    assert not re.search("https?:|href", report)
    field, arrows = (json.loads(view) for view in re.findall("data-view='(.*?)'", report))
    assert len(base64.b64decode(field["ends"])) > 12 * 500
    tails_m, heads_m = np.frombuffer(base64.b64decode(arrows["ends"]), "<f4").reshape(-1, 2, 3).T[2]
    assert 0.5 < np.median(heads_m - tails_m) / 0.05 < 5
    assert "&lt;i&gt;bag" in report
    assert "<i>" not in report
    assert list(scene.parent.iterdir()) == [scene]


def test_render_shows_what_was_there_and_nan_where_no_camera_looked(scene, tmp_path):
    camera, t_s = SIMULATION.cameras["left"], SIMULATION.times_s[8]
    between = (SIMULATION.world_from_camera(name, t_s) for name in SIMULATION.cameras)
    pose = sum(between) / 2
    poses = {"ahead": pose, "behind": pose @ np.diag([-1, 1, -1, 1])}
    ahead, behind = render(scene, tmp_path, poses, t_s)

    true_k, true_m = SIMULATION.view(camera, pose, t_s), SIMULATION.truth.depth_m(camera, pose)
    assert np.isfinite(ahead["kelvin"]).mean() > 0.9
    assert np.nanmedian(np.abs(ahead["kelvin"] - true_k)) < 1
    assert np.mean(ahead["kelvin"][true_k > 550] > 450) > 0.8
    assert np.nanmedian(np.abs(ahead["depth"] / true_m - 1)) < 0.2
    assert np.isnan([behind["kelvin"], behind["depth"]]).all()


def test_query_finds_the_fire_its_flux_and_the_unseen(scene, tmp_path):
    fire_m, t_s = SIMULATION.fire.centre_m, SIMULATION.times_s[-1]
    points_m = np.array([fire_m, fire_m - (1, 0.7, 0), (-1, -2, 1)])
    np.savez(tmp_path / "in.npz", points=points_m, stamps=[SIMULATION.stamp_ns(t_s) / 1e9] * 3)
    thermal4d("query", scene, "--points", tmp_path / "in.npz", "--out", tmp_path / "new/answers")

    answers = dict(np.load(tmp_path / "new/answers"))
    assert set(answers) == {
        "kelvin", "kinetic_kelvin", "velocity", "heat_flux",
        "rate", "time_constant", "equilibrium_kelvin",
    }  # fmt: skip
    assert answers["kelvin"][0] == pytest.approx(SIMULATION.truth.gas_k([fire_m], t_s)[0], abs=300)
    assert answers["velocity"][0, 2] > 0.3
    assert 0.5 < answers["heat_flux"][1] / SIMULATION.truth.flux_w_m2(points_m[1:2], t_s)[0] < 2
    assert all(np.isnan(values[2]).all() for values in answers.values())


def test_cutting_the_bag_changes_no_earlier_output(scene, short_bag, tmp_path):
    thermal4d("reconstruct", short_bag, "--out", tmp_path, *KELVIN)
    cut_ns = SIMULATION.stamp_ns(SIMULATION.times_s[4])
    whole = outputs(scene)
    assert max(whole["/thermal4d/temperature_field"])[0] > cut_ns
    assert outputs(tmp_path) == {t: [m for m in ms if m[0] <= cut_ns] for t, ms in whole.items()}


def test_a_seed_repeats_the_model_and_refining_changes_it(short_bag, tmp_path):
    runs = {"a": ("--seed=1",), "b": ("--seed=1",), "c": ("--seed=2",)}
    runs["d"] = ("--seed=1", "--refine=3")
    for name, options in runs.items():
        thermal4d("reconstruct", short_bag, "--out", tmp_path / name, *KELVIN, *options)
    a, b, c, d = (files(tmp_path / name / "model") for name in runs)
    assert a == b
    assert a not in (c, d)
    assert outputs(tmp_path / "a") == outputs(tmp_path / "b") == outputs(tmp_path / "d")


@pytest.mark.parametrize(
    ("number", "options"), [(signal.SIGINT, ()), (signal.SIGTERM, ("--realtime",))]
)
def test_a_signal_saves_what_there_is(bag, tmp_path, monkeypatch, number, options):
    select, threads, unsent = EvenSample.add, threading.enumerate(), [number]

    def signalled(self, frames):
        if unsent and frames[0].stamp_ns == SIMULATION.stamp_ns(SIMULATION.times_s[1]):
            signal.raise_signal(unsent.pop())
        select(self, frames)

    monkeypatch.setattr(EvenSample, "add", signalled)
    command = ["reconstruct", bag, "--out", tmp_path, "--refine=2", *KELVIN, *options]
    result = CliRunner().invoke(app, list(map(str, command)))
    assert result.exit_code == 128 + number
    assert "Saved the first 0.1 s" in result.output
    assert (summary(tmp_path)["complete"], summary(tmp_path)["frames_received"]) == (False, 4)
    assert load_scene(tmp_path).stamp_ns == SIMULATION.stamp_ns(SIMULATION.times_s[1])
    assert outputs(tmp_path)["/thermal4d/hazard_map"]
    assert "stopped early" in (tmp_path / "report.html").read_text()
    assert set(threading.enumerate()) <= set(threads)
    with pytest.raises(InputError, match="before the last frame"):
        thermal4d(*command, "--resume")


def test_a_second_signal_gives_up_unless_it_is_an_echo(monkeypatch):
    with stopping.Stop() as stop:
        stop.patient = True
        monkeypatch.setattr(stopping, "_ECHO_S", np.inf)
        for _ in range(2):
            signal.raise_signal(signal.SIGTERM)
        assert stop.asked
        monkeypatch.setattr(stopping, "_ECHO_S", -1)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)


def test_a_signal_before_the_first_frame_keeps_the_old_scene(scene, bag, monkeypatch):
    before = files(scene)
    monkeypatch.setattr(EvenSample, "add", lambda *_: signal.raise_signal(signal.SIGTERM))
    result = CliRunner().invoke(app, list(map(str, ["reconstruct", bag, "--out", scene, *KELVIN])))
    assert (result.exit_code, files(scene)) == (143, before)
    assert "nothing was saved" in result.output


def test_an_interrupted_refinement_is_saved_and_resumes(short_bag, bag, tmp_path, monkeypatch):
    command = ["reconstruct", short_bag, "--out", tmp_path, "--refine=6", *KELVIN]
    step, taken = Refinement._step, []

    def interrupted(self, *arguments, **options):
        taken.append(1)
        if len(taken) == 3:
            signal.raise_signal(signal.SIGINT)
        step(self, *arguments, **options)

    monkeypatch.setattr(Refinement, "_step", interrupted)
    result = CliRunner().invoke(app, list(map(str, command)))
    assert (result.exit_code, summary(tmp_path)["refined_steps"]) == (130, 3)
    assert "--resume" in result.output
    before = files(tmp_path)
    for wrong, cause in [
        ([*command, "--seed=3"], "seed differs"),
        ([*command, "--refine=2"], "larger --refine"),
        (["reconstruct", bag, *command[2:]], "not made from"),
    ]:
        with pytest.raises(InputError, match=cause):
            thermal4d(*wrong, "--resume")
    assert files(tmp_path) == before
    thermal4d(*command, "--resume")
    assert (len(taken), summary(tmp_path)["refined_steps"]) == (6, 6)
    assert load_scene(tmp_path).refined_steps == 6
    assert outputs(tmp_path)


def signal_after(monkeypatch, owner, name, times=1):
    """SIGTERM comes when that function first returns."""
    function, unsent = getattr(owner, name), [signal.SIGTERM] * times

    def signalled(*arguments, **options):
        result = function(*arguments, **options)
        while unsent:
            signal.raise_signal(unsent.pop())
        return result

    monkeypatch.setattr(owner, name, signalled)


def stopped(owner, name, *arguments, times=1):
    """What a command says when it is stopped there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stopping, "_ECHO_S", -1)
        signal_after(patch, owner, name, times)
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 143, result.output
    return result.output


@pytest.fixture(scope="module")
def tiny_bag(tmp_path_factory):
    tiny = replace(SIMULATION, duration_s=0.13, width=40, height=30)
    return write_bag(tmp_path_factory.mktemp("input") / "bag", tiny)


def test_a_stopped_run_replaces_only_a_scene_that_lacks_frames_too(scene, tiny_bag, tmp_path):
    folder = tmp_path / "scene"
    command = ["reconstruct", tiny_bag, "--out", folder, *KELVIN]
    for seed in (1, 2):
        stopped(OfflinePipeline, "submit", *command, f"--seed={seed}")
    assert (summary(folder)["complete"], summary(folder)["settings"]["seed"]) == (False, 2)
    assert list(tmp_path.iterdir()) == [folder]

    # A node's save leaves the stopped run's summary in the folder, or there is none.
    load_scene(scene).save(folder)
    for beside in (tmp_path / "scene.partial", tmp_path / "scene.partial-2"):
        before = files(folder)
        assert f"{beside}\n" in stopped(OfflinePipeline, "submit", *command)
        assert files(folder) == before
        assert load_scene(beside).stamp_ns == SIMULATION.stamp_ns(SIMULATION.times_s[0])
        assert not summary(beside)["complete"]
        (folder / "summary.json").unlink(missing_ok=True)


def test_a_stopped_refinement_goes_beside_a_finished_scene_and_resumes_there(tiny_bag, tmp_path):
    folder, fresh, resumed = (tmp_path / f"s{end}" for end in ("", ".partial", ".partial-2"))
    command = ["reconstruct", tiny_bag, *KELVIN, "--out"]
    thermal4d(*command, folder)
    before = files(folder)
    for beside, options in ((fresh, ()), (resumed, ("--resume",))):
        said = stopped(Refinement, "_step", *command, folder, "--refine=3", *options)
        assert f"--out {beside} --resume" in said
        assert files(folder) == before
        assert (summary(beside)["refined_steps"], outputs(beside)) == (1, outputs(folder))
        assert (beside / "report.html").exists()

    stopped(Refinement, "_step", *command, resumed, "--refine=3", "--resume")
    assert load_scene(resumed).refined_steps == 2
    assert set(tmp_path.iterdir()) == {folder, fresh, resumed}
    # Forgetting --resume, and then stopping, does not cost the steps so far.
    assert f"{resumed}.partial" in stopped(OfflinePipeline, "submit", *command, resumed)
    assert load_scene(resumed).refined_steps == 2


def test_a_partial_scene_stays_inside_a_folder_that_it_cannot_leave(scene, tmp_path, monkeypatch):
    folder, rename = shutil.copytree(scene, tmp_path / "scene"), Path.rename

    def within_a_mount(path, place):
        if folder not in Path(place).parents:
            raise OSError("Invalid cross-device link")
        return rename(path, place)

    monkeypatch.setattr(Path, "rename", within_a_mount)
    with replacing(folder) as (new, _):
        (new / "summary.json").write_text("new")
        assert move_beside(new, folder) == folder / "partial"
    assert files(folder) == files(scene) | {Path("partial/summary.json"): b"new"}


def test_a_stopped_evaluate_or_render_leaves_earlier_files_alone(scene, tiny_bag, tmp_path):
    render(scene, tmp_path, {"a": np.eye(4), "b": np.eye(4)}, 0.1)
    rendering = ("render", scene, "--views", tmp_path / "views.json")
    # Once it has trained, evaluate gives up only at a second signal.
    for out, (owner, name), command, times in [
        (tmp_path / "npz", (queries, "write_arrays"), rendering, 1),
        (tmp_path / "png", (evaluate, "write_comparison"), ("evaluate", tiny_bag, *KELVIN), 2),
    ]:
        assert f"are in {out}\n" in stopped(owner, name, *command, "--out", out, times=times)
        (first,) = out.iterdir()
        inode = first.stat().st_ino
        said = stopped(owner, name, *command, "--out", out, times=times)
        assert f"are in {out}.partial\n" in said
        assert [path.stat().st_ino for path in out.iterdir()] == [inode]
        assert Path(f"{out}.partial", first.name).exists()


def test_a_stop_does_not_leave_half_an_export(scene, tmp_path, monkeypatch):
    signal_after(monkeypatch, export, "write_output")
    with stopping.Stop() as stop:
        stop.patient = True  # so that a failure does not end the tests
        thermal4d("export", scene, "--out", tmp_path)
    assert (stop.asked, len(files(tmp_path))) == (False, 6)


def test_realtime_screens_every_frame_and_accounts_for_the_rest(short_bag, tmp_path):
    thermal4d("reconstruct", short_bag, "--out", tmp_path, "--realtime", *KELVIN)
    totals = summary(tmp_path)
    assert totals["frames_screened"] == totals["frames_trained"] + totals["frames_skipped"] == 10
    assert totals["frames_trained"] > 0
    assert "/thermal4d/hazard_map" in outputs(tmp_path)


def test_relative_mode_gives_intensity_and_no_hazard(short_bag, tmp_path):
    scene = tmp_path / "scene"
    thermal4d("reconstruct", short_bag, "--out", scene, "--camera=/left/image_raw", *QUICK)
    (view,) = render(scene, tmp_path, {"left": SIMULATION.world_from_camera("left", 0.2)}, 0.2)
    assert set(view) == {"intensity", "depth"}
    assert np.nanmedian(view["intensity"]) == pytest.approx(293 / 0.04, rel=0.02)
    assert not [t for t in outputs(scene) if any(w in t for w in ("map", "heat", "heart", "hot"))]
    assert (summary(scene)["frames_received"], summary(scene)["frames_screened"]) == (5, 0)


def test_a_scene_is_replaced_only_by_a_run_that_succeeds(scene, short_bag, tmp_path, monkeypatch):
    folder = shutil.copytree(scene, tmp_path / "scene")
    (folder / "notes.txt").write_text("mine")
    before = files(folder)
    with monkeypatch.context() as patch:
        patch.setattr(Reconstructor, "refine", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            thermal4d("reconstruct", short_bag, "--out", folder, "--refine=1", *KELVIN)
    assert files(folder) == before
    assert list(tmp_path.iterdir()) == [folder]

    thermal4d("reconstruct", short_bag, "--out", folder, *KELVIN)
    assert summary(folder)["frames_received"] == 10
    assert len(outputs(folder)["/thermal4d/markers"]) == 2
    assert (folder / "notes.txt").read_text() == "mine"


def test_what_is_not_a_scene_is_left_alone(short_bag):
    before = files(short_bag)
    for out in (short_bag, short_bag / "metadata.yaml"):
        with pytest.raises(InputError, match="not a scene"):
            thermal4d("reconstruct", short_bag, "--out", out, *KELVIN)
    assert files(short_bag) == before


def test_render_and_query_replace_only_their_own_files(scene, tmp_path):
    poses, points = {"a": np.eye(4), "b": np.eye(4)}, tmp_path / "points.npz"
    np.savez(points, points=np.eye(3))
    for _ in range(2):
        render(scene, tmp_path, poses, 0.1)
        thermal4d("query", scene, "--points", points, "--out", tmp_path / "answers.npz")
    (tmp_path / "views/a.npz").unlink()
    np.savez(tmp_path / "views/b.npz", kelvin=0, depth=0, mine=1)
    before = files(tmp_path), files(scene)
    with pytest.raises(InputError, match=r"b\.npz is not an earlier output"):
        render(scene, tmp_path, poses, 0.1)
    for out in (points, tmp_path / "views.json", tmp_path / "views", scene / "manifest.json"):
        with pytest.raises(InputError, match="left alone"):
            thermal4d("query", scene, "--points", points, "--out", out)
    assert (files(tmp_path), files(scene)) == before


@pytest.fixture
def given(monkeypatch):
    """The camera and stamp of every frame that the model or the detector is given."""
    seen = set()

    def watch(owner, name):
        method = getattr(owner, name)

        def watched(self, frames, *rest, **options):
            # The kernels are warmed up on made-up images of stamp 0.
            seen.update((f.camera.name, f.stamp_ns) for f in frames if f.stamp_ns)
            return method(self, frames, *rest, **options)

        monkeypatch.setattr(owner, name, watched)

    watch(Reconstructor, "add_frames")
    watch(Detector, "screen")
    return seen


def scored(scores):
    return {(image["camera"], image["stamp_ns"]) for image in scores["images"]}


def test_evaluate_scores_images_that_training_never_saw(bag, given, tmp_path):
    options = ("--holdout=4", "--window", 280, 1000, "--json", "--out", tmp_path)
    scores = json.loads(thermal4d("evaluate", bag, *KELVIN, *options))

    everything = {
        (n, SIMULATION.stamp_ns(t)) for n in SIMULATION.cameras for t in SIMULATION.times_s
    }
    assert {ns for _, ns in scored(scores)} == set(
        map(SIMULATION.stamp_ns, SIMULATION.times_s[::4])
    )
    assert given == everything - scored(scores)
    assert len(list(tmp_path.glob("*.png"))) == scores["frames_held_out"] == 6
    assert scores["coverage"] > 0.9
    assert scores["psnr_db"] > 28
    assert scores["dve_l2"] is scores["depth_rmse_m"] is scores["lpips"] is None
    assert scores["unit"] == "kelvin"
    assert 0 < scores["mae"] < 5


@needs_lpips
def test_evaluate_adds_lpips_or_fails_before_it_trains(short_bag, given, tmp_path):
    options = (*KELVIN, "--json", "--lpips-model", tmp_path)
    with pytest.raises(InputError, match="cannot load"):
        thermal4d("evaluate", short_bag, *options)
    assert not given
    write_vgg(tmp_path)
    own, wide = (
        json.loads(thermal4d("evaluate", short_bag, *options, *window))["lpips"]
        for window in ((), ("--window", 0, 5000))
    )
    assert own > 2 * wide > 0


def test_evaluate_holds_out_a_camera_and_scores_velocity(given, tmp_path):
    simulation = replace(SIMULATION, rig=Ring(4), duration_s=0.2, rate_hz=30)
    bag, t_s = write_bag(tmp_path / "bag", simulation), simulation.times_s[-1]
    points_m = simulation.fire.centre_m + np.random.default_rng(0).uniform(-1, 1, (50_000, 3))
    velocity = simulation.truth.velocity_m_s(points_m, t_s)
    stamp_s = simulation.stamp_ns(t_s) / 1e9
    np.savez(tmp_path / "truth.npz", points=points_m, stamps=stamp_s, velocity=velocity)
    options = ("--holdout-camera=cam1", "--true-velocity", tmp_path / "truth.npz", "--json")
    scores = json.loads(thermal4d("evaluate", bag, *KELVIN, *options))

    assert {name for name, _ in scored(scores)} == {"cam1"}
    assert {name for name, _ in given} == {"cam0", "cam2", "cam3"}
    assert scores["dve_cosine"] > 0.7
    assert scores["dve_l2"] < 0.8
    assert scores["dve_coverage"] > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--holdout-camera=rear",), "no camera 'rear', only left, right"),
        (("--holdout-camera=left", "--camera=/left/image_raw"), "left to train on"),
        (("--window", 400, 300), "LOW below HIGH"),
    ],
)
def test_evaluate_refuses_what_it_cannot_score(short_bag, options, message):
    with pytest.raises(InputError, match=message):
        thermal4d("evaluate", short_bag, *KELVIN, *options)


@pytest.mark.parametrize(
    ("without", "options", "message"),
    [
        (None, (), "does not exist"),
        (("/left/image_raw", "/right/image_raw"), (), "no images"),
        (("/tf", "/tf_static"), (), "no poses"),
        ((), ("--camera", "/rear/image_raw"), "/rear/image_raw"),
        ((), ("--set", "training.stepz=3"), "training.stepz"),
    ],
    ids=["missing path", "no images", "no poses", "unknown topic", "unknown key"],
)
def test_bad_input_gets_one_line_and_a_failing_status(tmp_path, without, options, message):
    if without is not None:
        write_bag(tmp_path / "bag", replace(SIMULATION, duration_s=0.2), without=without)
    result = process("reconstruct", tmp_path / "bag", "--out", tmp_path / "scene", *options)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert message in line
    assert not (tmp_path / "scene").exists()


def test_a_missing_file_gets_one_line(scene, tmp_path):
    result = process("render", scene, "--views", tmp_path / "views.json", "--out", tmp_path)
    assert result.returncode == 1
    assert result.stderr == f"error: {tmp_path / 'views.json'}: No such file or directory\n"


def test_help_and_the_live_pipeline_load_no_torch():
    code = "import sys, thermal4d_ros.cli.main, thermal4d_ros.runtime.live; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "viser"} & set(loaded)
