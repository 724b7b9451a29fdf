"""Compiles `raycast.cu` for a device, and renders batches of exported scenes with it."""

import ctypes
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fold_core.errors import FoldbotError
from fold_core.garments import GARMENT_TYPES
from fold_core.robot import CAMERAS
from fold_sim_bridge import sensor
from fold_sim_bridge.embedded import export
from fold_sim_bridge.embedded.scene import SHADOW_HALF_WIDTH_M, SHADOW_MAP_PX
from fold_sim_bridge.table_textures import TEXTURE_PX

type Tensors = Mapping[str, Tensor]

_TILE_ROWS, _TILE_COLUMNS = 24, 32
_SOLID_COUNT = export.ARM_SOLID_COUNT + export.OBJECT_SOLID_COUNT
_MASK_WORDS = -(-(export.MAX_FACES + _SOLID_COUNT) // 32)
_RESIZE_SIGMA_PX = 0.9  # the Gaussian that is nearest to the filter of `letterbox`
_RESIZE_NOISE_GAIN = 0.31  # how much of a frame's noise that filter leaves
# The fields of a `Sensor` that changes nothing: sigma, noise, saturation, offset and three gains.
IDEAL_SENSOR = np.array([_RESIZE_SIGMA_PX, 0, 1, 0, 1, 1, 1], np.float32)
_SENSOR_JITTER = np.array([0.12, 0, 0.15, 8, 0.06, 0.06, 0.06])
_EXPOSURE_JITTER = 0.1


def sample_sensors(is_degraded: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (B, cameras, 7) sensors: all jittered, and as at `wild` where `is_degraded` (B,)."""
    shape = len(is_degraded), len(CAMERAS)
    sensors = IDEAL_SENSOR + _SENSOR_JITTER * rng.uniform(-1, 1, (*shape, len(IDEAL_SENSOR)))
    strengths = np.where(is_degraded[:, None], rng.random((3, *shape)), 0)
    sensors[..., 0] = np.hypot(sensors[..., 0], sensor.MAX_BLUR_PX * strengths[0])
    sensors[..., 1] = _RESIZE_NOISE_GAIN * sensor.MAX_NOISE * strengths[1]
    drifts = _EXPOSURE_JITTER + sensor.MAX_EXPOSURE_DRIFT * strengths[2]
    sensors[..., 4:] *= 1 + (drifts * rng.uniform(-1, 1, shape))[..., None]
    return sensors.astype(np.float32)


class Renderer:
    def __init__(self, image_size: tuple[int, int], device: torch.device) -> None:
        """`image_size` is the network's (height, width). Rays are cast at twice that."""
        height, width = image_size
        if 4 * height != 3 * width or width % 8 or width > 128:
            raise FoldbotError(
                f"distill renders 4:3 frames up to 128x96, but the checkpoint takes "
                f"{width}x{height}. Use a `small` or `medium` checkpoint, or the flywheel"
            )
        self._image_size, self._device = image_size, device
        self._library = _compile_library(2 * height, 2 * width, device)
        faces = np.stack([export.export_faces(each) for each in GARMENT_TYPES])
        self._faces = torch.as_tensor(faces, device=device)

    def render(
        self,
        geometry: Tensors,
        appearances: Tensors,
        scene_indices: Tensor,
        fabric_indices: Tensor,
        sensors: Tensor,
        seed: int,
    ) -> Tensor:
        """Return (B, cameras, height, width, 3) uint8 for B geometries.

        Each takes its fabric from row `fabric_indices` of `appearances`, which must be of its own
        garment type, and all else from row `scene_indices`.
        """
        count, (height, width) = len(scene_indices), self._image_size
        vertices, shapes = geometry["vertices"], appearances["shapes"][scene_indices]
        object_poses = appearances["object_poses"][scene_indices]
        _hide_objects_on_cloth(object_poses, shapes[:, export.ARM_SOLID_COUNT :], vertices)
        camera_poses = appearances["camera_poses"][scene_indices]
        pixels = vertices.new_empty((count, len(CAMERAS), height, width, 3), dtype=torch.uint8)
        mask_shape = count, len(CAMERAS) + 1, _TILE_ROWS, _TILE_COLUMNS, _MASK_WORDS
        arrays = [  # in the order of `Job`
            vertices.contiguous(),
            self._faces[appearances["garment"][fabric_indices]],
            appearances["texture_coordinates"][fabric_indices],
            torch.cat([geometry["arm_poses"], object_poses], 1),
            shapes,
            _compose_poses(geometry["mount_poses"], camera_poses),
            appearances["half_heights"][scene_indices],
            appearances["environment"][scene_indices],
            sensors.contiguous(),
            appearances["table_texture"],
            appearances["fabric_texture"],
            scene_indices,
            fabric_indices,
            torch.empty_like(vertices),
            vertices.new_empty((count, export.MAX_FACES, 9)),
            vertices.new_zeros(mask_shape, dtype=torch.int32),
            vertices.new_empty((count, len(CAMERAS), 2 * height, 2 * width), dtype=torch.int32),
            pixels,
        ]
        job = np.array([*(array.data_ptr() for array in arrays), count, seed], np.int64)
        stream = torch.cuda.current_stream().cuda_stream if self._device.type == "cuda" else 0
        if error := self._library.render(job.ctypes, ctypes.c_void_p(stream)):
            raise FoldbotError(f"the ray caster failed with CUDA error {error}")
        return pixels


def _compose_poses(parents: Tensor, children: Tensor) -> Tensor:
    rotations = parents[..., 3:].unflatten(-1, (3, 3))
    positions = parents[..., :3] + (rotations @ children[..., :3, None])[..., 0]
    composed = rotations @ children[..., 3:].unflatten(-1, (3, 3))
    return torch.cat([positions, composed.flatten(-2)], -1)


def _hide_objects_on_cloth(poses: Tensor, shapes: Tensor, vertices: Tensor) -> None:
    """Move those under the table, in place: an appearance was laid out around another cloth."""
    distances_m = (poses[:, :, None, :2] - vertices[:, None, :, :2]).norm(dim=-1).amin(-1)
    poses[..., 2].masked_fill_(distances_m < shapes[..., 1], -1)


def _compile_library(height: int, width: int, device: torch.device) -> ctypes.CDLL:
    sizes = {
        "HEIGHT": height,
        "WIDTH": width,
        "VERTICES": export.MAX_VERTICES,
        "FACES": export.MAX_FACES,
        "SOLIDS": _SOLID_COUNT,
        "TILE_ROWS": _TILE_ROWS,
        "TILE_COLUMNS": _TILE_COLUMNS,
        "TEXTURE_PX": TEXTURE_PX,
        "SHADOW_MAP_PX": SHADOW_MAP_PX,
        "SHADOW_HALF_WIDTH_M": f"{SHADOW_HALF_WIDTH_M}f",
    }
    command = ["c++", "-x", "c++", "-O2", "-fPIC"]
    if device.type == "cuda":
        major, minor = torch.cuda.get_device_capability(device)
        command = ["nvcc", f"-arch=sm_{major}{minor}", "--use_fast_math", "-Xcompiler=-fPIC"]
    if not shutil.which(command[0]):
        raise FoldbotError(f"distill compiles its renderer with {command[0]}, which is not on PATH")
    command += [f"-D{name}={value}" for name, value in sizes.items()]
    with tempfile.TemporaryDirectory() as directory:
        library_path = str(Path(directory, "raycast.so"))
        command += ["-shared", str(Path(__file__).with_name("raycast.cu")), "-o", library_path]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise FoldbotError(f"{result.stderr[-2000:]}\nraycast.cu did not compile")
        return ctypes.CDLL(library_path)
