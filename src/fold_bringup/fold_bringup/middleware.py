"""The DDS settings that every node gets. It uses only ROS and the standard library."""

import os
from contextlib import suppress
from pathlib import Path

from ament_index_python import get_package_share_path

_PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
_MIN_UDP_BUFFER_BYTES = 4 * 2**20  # Linux doubles it, which holds three 1280x720 frames


def ros_environment(network: str, *, has_external_cameras: bool = False) -> dict[str, str]:
    """Return the environment variables of a node. `network` is loopback or subnet.

    `has_external_cameras` means that frames come from a program that lacks our Fast DDS profile.
    """
    uses_udp = has_external_cameras and _uses_our_profile() and _has_large_udp_buffers()
    profile_name = f"fastdds_udp_{network}.xml" if uses_udp else f"fastdds_{network}.xml"
    defaults = {
        _PROFILE_VARIABLE: str(get_package_share_path("fold_bringup") / "config" / profile_name),
        "OPENBLAS_NUM_THREADS": "1",  # our matrices are tiny, and idle threads spin
        "RCUTILS_CONSOLE_OUTPUT_FORMAT": "[{severity}] {message}",
    }
    variables = {name: os.environ.get(name, value) for name, value in defaults.items()}
    # Always set: sourcing Jazzy exports SUBNET, so that value does not show what the user wants.
    if network == "subnet":
        discovery_range = "SUBNET"
    else:
        discovery_range = "SYSTEM_DEFAULT" if uses_udp else "LOCALHOST"  # that is, the profile's
    return variables | {"ROS_AUTOMATIC_DISCOVERY_RANGE": discovery_range}


def get_middleware_warning(*, has_external_cameras: bool = False) -> str | None:
    """Return a warning if this machine's DDS settings may lose frames or expose the graph."""
    implementation = _get_implementation()
    if not implementation.startswith("rmw_fastrtps"):
        warning = (
            f"RMW_IMPLEMENTATION={implementation}, but foldbot supports only Fast DDS: its "
            "settings for large messages do not apply, so camera frames may be lost"
        )
        if implementation != "rmw_cyclonedds_cpp":  # which obeys ROS_AUTOMATIC_DISCOVERY_RANGE
            warning += ", and network:=loopback may not keep other machines from the arms"
        return f"{warning}. Unset it"
    if has_external_cameras and _uses_our_profile() and not _has_large_udp_buffers():
        return (
            "net.core.rmem_max is small, so raw frames from a reliable publisher may be late, and "
            "those from a best-effort one lost. Run: "
            f"sudo sysctl -w net.core.rmem_max={_MIN_UDP_BUFFER_BYTES}"
        )
    return None


def _get_implementation() -> str:
    return os.environ.get("RMW_IMPLEMENTATION") or "rmw_fastrtps_cpp"


def _uses_our_profile() -> bool:
    return _get_implementation().startswith("rmw_fastrtps") and _PROFILE_VARIABLE not in os.environ


def _has_large_udp_buffers() -> bool:
    with suppress(FileNotFoundError):  # some kernels hide it from containers
        return int(Path("/proc/sys/net/core/rmem_max").read_text()) >= _MIN_UDP_BUFFER_BYTES
    return False
