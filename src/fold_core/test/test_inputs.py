"""What comes in from outside: settings files, joint lists, images and units."""

import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fold_core.errors import FoldbotError
from fold_core.files import replacing, sole_writer
from fold_core.knobs import Knobs
from fold_core.pixels import rgb_pixels
from fold_core.robot import JOINTS, in_joint_order
from fold_core.units import Units


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_people_save_it(tmp_path, encoding):
    path = tmp_path / "knobs.yaml"
    path.write_bytes("# réglages\r\ntemperature: 1e-1\r\ncandidates: '3'  \r\n".encode(encoding))
    assert Knobs.load(path) == Knobs(temperature=0.1, candidates=3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("temprature: 1", "unknown key 'temprature'; did you mean 'temperature'"),
        ("candidates: 0", "candidates: Input should be greater"),
        ("temperature: .nan", "temperature: Input should be"),
        ("candidates: 2\ncandidates: 3", "'candidates' is set twice"),
        ("execute_steps: 29", "must be at most 30"),
        ("a: [", "not valid YAML"),
        ("- 1", "valid dictionary"),
        ("a: 2027-13-01", "not valid YAML: month"),
        ("a: &a [*a]", "nested too deeply"),
        (
            "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "aliases",
        ),
        ("#" * 1_000_001, "over 1 MB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_says_what_is_wrong(tmp_path, text, message):
    (tmp_path / "knobs.yaml").write_text(text)
    with pytest.raises(FoldbotError, match=f"knobs.yaml.*{message}"):
        Knobs.load(tmp_path / "knobs.yaml")


@given(st.permutations([*JOINTS, "head_tilt"]))
def test_joints_are_matched_by_name(names):
    values = [JOINTS.index(name) if name in JOINTS else np.nan for name in names]
    assert in_joint_order(names, values).tolist() == list(range(12))


def test_missing_or_non_finite_joints_are_named():
    with pytest.raises(FoldbotError, match="no position for right_gripper"):
        in_joint_order(JOINTS[:-1], [0] * 11)
    with pytest.raises(FoldbotError, match="left_shoulder_pan is not a finite"):
        in_joint_order(JOINTS, [np.nan] + [0] * 11)


def test_images_with_padded_rows_and_other_channel_orders():
    data = bytes([3, 2, 1, 6, 5, 4, 0, 0, 9, 8, 7, 12, 11, 10, 0, 0])
    image = SimpleNamespace(encoding="bgr8", width=2, height=2, step=8, data=data)
    assert rgb_pixels(image).ravel().tolist() == list(range(1, 13))
    image.data = data[:-1]
    with pytest.raises(FoldbotError, match="has 15 bytes"):
        rgb_pixels(image)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_a_compressed_image_that_is_huge_or_empty_is_refused(suffix):
    def image(width):
        _, data = cv2.imencode(suffix, np.zeros((8, width, 3), np.uint8))
        return SimpleNamespace(format=suffix, data=data.tobytes())

    assert rgb_pixels(image(4096)).shape == (8, 4096, 3)
    for bad in (image(4097), SimpleNamespace(format=suffix, data=b"")):
        with pytest.raises(FoldbotError, match="at most 4096 pixels"):
            rgb_pixels(bad)


@given(st.lists(st.floats(-180, 180), min_size=12, max_size=12))
def test_units_convert_back_exactly(values):
    back = Units.DEGREES.from_radians(Units.DEGREES.to_radians(np.array(values)))
    np.testing.assert_allclose(back, values, atol=1e-11)


@pytest.mark.golden
def test_units_match_the_papers(golden):
    cases = {
        case["kind"]: case
        for case in json.loads((golden / "learning/units.json").read_text())["cases"]
    }
    there, back = cases["real_to_sim"], cases["sim_to_real"]
    radians = Units.DEGREES.to_radians(np.array(there["input"]["real"]))
    np.testing.assert_allclose(radians, there["expected"]["radians"], atol=1e-5, rtol=1e-5)
    real = Units.DEGREES.from_radians(np.array(back["input"]["radians"]))
    np.testing.assert_allclose(real, back["expected"]["real"], atol=1e-5, rtol=1e-5)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_half():
        with replacing(tmp_path / "file") as draft:
            draft.write_text("ne")
            raise KeyboardInterrupt

    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_two_commands_cannot_write_one_folder(tmp_path):
    with sole_writer(tmp_path), pytest.raises(FoldbotError, match="another"), sole_writer(tmp_path):
        pass
