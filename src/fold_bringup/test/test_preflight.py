"""Launch arguments and `params_file`, resolved to nodes without starting any."""

import pytest
import yaml

from fold_bringup.arguments import Arguments
from fold_bringup.launch_arguments import LAUNCH_ARGUMENTS
from fold_bringup.middleware import get_middleware_warning
from fold_bringup.preflight import resolve_nodes
from fold_core.errors import FoldbotError
from fold_core.results import FIRST_TEST_SEED


def resolve_by_name(**configurations):
    return {node.name: node for node in resolve_nodes(configurations)[1]}


@pytest.fixture
def write_params(tmp_path):
    def write(sections):
        content = {name: {"ros__parameters": values} for name, values in sections.items()}
        (tmp_path / "params.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        return str(tmp_path / "params.yaml")

    return write


def test_every_declared_argument_has_a_type_and_a_valid_default():
    assert LAUNCH_ARGUMENTS.keys() == Arguments.model_fields.keys()
    assert Arguments.from_configurations({}).seed == FIRST_TEST_SEED


@pytest.mark.parametrize(
    ("configurations", "expected_message"),
    [
        ({"bag": "somewhere"}, "never played to another robot"),
        ({"dagger": "true"}, "operator:=teacher"),
        ({"nodes": "robot"}, "only with network:=subnet"),
        ({"robot": "external"}, "name the policy"),
        ({"garment": "sock"}, "garment.*top_long"),
        ({"namespace": "rig-1"}, "launch argument: namespace"),
        ({"param_file": "a.yaml"}, "did you mean 'params_file'"),
        ({"params_file": "/no/such.yaml"}, "params_file: cannot read /no/such.yaml"),
        ({"use_sim_time": "maybe"}, "launch argument: use_sim_time"),
        ({"use_sim_time": "true", "robot": "so101"}, "use_sim_time:=true does not suit"),
        ({"use_sim_time": "True", "robot": "emulated"}, "use_sim_time:=true does not suit"),
    ],
)
def test_a_bad_argument_is_named(configurations, expected_message):
    with pytest.raises(FoldbotError, match=expected_message):
        resolve_nodes(configurations)


@pytest.mark.parametrize(
    "section", ["executor", "/executor", "/rig/executor", "/**", "/*/executor"]
)
def test_a_section_matches_by_relative_name_full_name_or_wildcard(write_params, section):
    path = write_params({section: {"top_long": {"candidates": 3}}})

    nodes = resolve_by_name(params_file=path, namespace="rig")

    assert nodes["executor"].parameters["top_long.candidates"] == 3


@pytest.mark.parametrize(
    ("mapping", "expected"), [("{}", {}), ("reset_service: /reset", {"hold_timeout": False})]
)
def test_only_an_external_simulator_may_hold_without_a_timeout(tmp_path, mapping, expected):
    path = tmp_path / "mapping.yaml"
    path.write_text(mapping)

    nodes = resolve_by_name(robot="external", checkpoint="shipped", mapping=str(path))

    assert nodes["executor"].default_parameters == expected


def test_an_including_files_own_arguments_are_ignored():
    assert resolve_by_name(gz_params_file="gz.yaml", map="a.yaml") == resolve_by_name()


def test_sections_of_other_nodes_and_namespaces_are_ignored(write_params):
    path = write_params({"/other/policy": {"device": "cuda"}, "replay": {"bag": "x"}, "amcl": {}})

    assert resolve_by_name(params_file=path, namespace="rig") == resolve_by_name(namespace="rig")


def test_the_file_overrides_a_default_and_an_argument_overrides_the_file(write_params):
    path = write_params({"policy": {"device": "cuda", "policy_delay_s": 1}})

    parameters = resolve_by_name(params_file=path, device="auto")["policy"].parameters

    assert parameters["device"] == "auto"
    assert repr(parameters["policy_delay_s"]) == "1.0"


def test_a_parameter_that_mirrors_an_argument_reaches_every_node_that_needs_it(write_params):
    sections = {"executor": {"record": True}, "recorder": {"bag_dir": "mine"}}
    path = write_params(sections | {"simulator": {"rate_hz": 20}})

    nodes = resolve_by_name(params_file=path)

    assert nodes["recorder"].parameters["bag_dir"] == "mine"
    assert nodes["executor"].parameters["rate_hz"] == 20


def test_the_file_cannot_open_the_network_or_set_the_clock(write_params):
    path = write_params({"/**": {"network": "subnet", "use_sim_time": True}})

    arguments, nodes = resolve_nodes({"params_file": path})

    assert arguments.network == "loopback"
    assert not any(node.parameters["use_sim_time"] for node in nodes)


@pytest.mark.parametrize(
    ("sections", "expected_message"),
    [
        ({"policy": {"device": "tpu"}}, "params.yaml: device"),
        ({"policy": {"chekpoint": "mine"}}, "unknown parameter 'chekpoint'"),
        ({"executor": {"top_long.candidates": 0}}, "top_long: candidates"),
        ({"executor": {"top_long.candidate": 2}}, "did you mean 'candidates'"),
        ({"executor": {"top_lon.candidates": 2}}, "unknown parameter 'top_lon.candidates'"),
        ({"executor": {"has_policy": False}}, "has_policy is False, but the launch arguments"),
        ({"executor": {"robot": "so101"}}, "robot is 'so101', but the launch arguments"),
        ({"executor": {"rate_hz": 20}, "simulator": {"rate_hz": 30}}, "They must be equal"),
        ({"policy": {"checkpoint": None}}, "checkpoint is None"),
    ],
)
def test_a_bad_parameter_is_named(write_params, sections, expected_message):
    with pytest.raises(FoldbotError, match=expected_message):
        resolve_nodes({"params_file": write_params(sections)})


@pytest.mark.parametrize("text", ["policy: {device: cpu}", "ros__parameters: {a: 1}", "[1, 2]"])
def test_a_file_without_node_sections_is_refused(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text)

    with pytest.raises(FoldbotError, match="ros__parameters"):
        resolve_nodes({"params_file": str(tmp_path / "params.yaml")})


def test_a_file_saved_on_windows_gives_the_same_nodes(tmp_path):
    text = "# Réglages\npolicy:\n  ros__parameters:\n    device: cpu\n"
    (tmp_path / "params.yaml").write_text(text, "utf-8-sig", newline="\r\n")

    nodes = resolve_by_name(params_file=str(tmp_path / "params.yaml"))

    assert nodes == resolve_by_name(device="cpu")


@pytest.mark.parametrize(
    ("pushed", "namespace", "expected_name"),
    [("/", "", "/policy"), ("/cell", "rig/", "/cell/rig/policy"), ("/cell", "/rig", "/rig/policy")],
)
def test_the_namespace_is_relative_to_a_pushed_one(pushed, namespace, expected_name):
    nodes = resolve_by_name(ros_namespace=pushed, namespace=namespace)

    assert nodes["policy"].full_name == expected_name


@pytest.mark.parametrize(
    ("implementation", "expected_phrases"),
    [
        ("", []),
        ("rmw_fastrtps_cpp", []),
        ("rmw_cyclonedds_cpp", ["only Fast DDS"]),
        ("rmw_zenoh_cpp", ["only Fast DDS", "network:=loopback"]),
    ],
)
def test_another_middleware_gets_a_warning(monkeypatch, implementation, expected_phrases):
    monkeypatch.setenv("RMW_IMPLEMENTATION", implementation)

    warning = get_middleware_warning() or ""

    phrases = [phrase for phrase in ("only Fast DDS", "network:=loopback") if phrase in warning]
    assert phrases == expected_phrases
