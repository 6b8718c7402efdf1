from pathlib import Path

import pytest

from thermal4d_ros.config import Config
from thermal4d_ros.config.load import config_from_parameters, load_config, parse_assignments
from thermal4d_ros.config.reference import reference_page, settings
from thermal4d_ros.errors import InputError

ROOT = Path(__file__).parents[1]
RIG = ROOT / "config" / "rig.yaml"


def load(tmp_path, text, **overrides):
    (tmp_path / "rig.yaml").write_text(text)
    return load_config(tmp_path / "rig.yaml", overrides)


@pytest.mark.parametrize("paper", ["thermal4d", "fire", "uav"])
def test_each_papers_preset_loads(paper):
    assert load_config(ROOT / "config" / f"{paper}_paper.yaml").losses != Config().losses


def test_the_reference_page_is_current():
    fix = "run: python -m thermal4d_ros.config.reference > docs/configuration.md"
    assert (ROOT / "docs" / "configuration.md").read_text("utf-8") == reference_page(), fix


def test_every_setting_is_documented():
    assert [key for key, field in settings() if not field.description] == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(tmp_path, encoding):
    (tmp_path / "rig.yaml").write_bytes(RIG.read_text().replace("\n", "\r\n").encode(encoding))
    assert load_config(tmp_path / "rig.yaml") == load_config(RIG)


def test_node_sections_override_the_wildcard_and_other_nodes_are_skipped(tmp_path):
    text = """
thermal4d:
  reconstruct: {ros__parameters: {seed: 2}}
/**: {ros__parameters: {seed: 1, world_frame: odom, use_sim_time: true}}
/thermal4d/hazard: {ros__parameters: {hazard.lethal_w_m2: 3000}}
controller_server: {ros__parameters: {controller_frequency: 20.0}}
"""
    config = load(tmp_path, text)
    assert (config.seed, config.world_frame, config.hazard.lethal_w_m2) == (2, "odom", 3000.0)
    assert load(tmp_path, text, seed=5).seed == 5


def test_values_as_people_type_them():
    typed = ["cameras=left, right", "camera.left.preset=Lepton", "kelvin_per_count:=4e-2"]
    typed += ["seed=3.0", "sensing.drop_frozen=off", "ambient_k="]
    config = load_config(None, parse_assignments(typed))
    assert config.cameras == ("left", "right")
    assert config.camera["left"].preset == "lepton"
    assert (config.kelvin_per_count, config.seed, config.ambient_k) == (0.04, 3, None)
    assert config.sensing.drop_frozen is False
    assert config_from_parameters({"cameras": [""], "sensing": None}) == Config()


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("wrld_frame=map", "did you mean 'world_frame'"),
        ("camera.left.celing_k=400", "did you mean 'camera.left.ceiling_k'"),
        ("lethal_w_m2=1", "did you mean 'hazard.lethal_w_m2'"),
        ("zzz=1", "unknown setting 'zzz'; see"),
        ("camera.left=/image", "such as 'camera.left.image_topic'"),
        ("kelvin_per_count=-1", "kelvin_per_count.*greater than 0"),
        ("kelvin_per_count=0,04", "kelvin_per_count.*'0,04'"),
        ("kelvin_per_count=true", "not a switch"),
        ("camera.a.preset=leptn", "camera.a.preset.*'lepton'"),
        ("camera.a.ignore_px=[5,0,2,9]", "left, top, right, bottom"),
        ("camera.a.led_board.readout=up", "camera.a.led_board.leds_px.*required"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        load_config(None, parse_assignments([assignment]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("world_frame: map", "'world_frame' is outside 'ros__parameters'"),
        ("/**:\n  ros_parameters:\n    seed: 1", "ros__parameters"),
        ("", "has no 'ros__parameters'"),
        ("other:\n  ros__parameters:\n    seed: 1", "no section for"),
        ("/**:\n  ros__parameters:\n    seed: 1\n    seed: 2", "line 4.*duplicate"),
        ("/**:\n\tros__parameters: {}", "line 2"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml: No such file"):
        load_config(tmp_path / "absent.yaml")
