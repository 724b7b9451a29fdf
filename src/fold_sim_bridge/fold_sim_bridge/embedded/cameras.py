"""Draws the three cameras with MuJoCo's OpenGL renderer."""

import atexit
from collections.abc import Sequence

import mujoco
import numpy as np

from fold_core.errors import FoldbotError
from fold_core.robot import CAMERAS


class Cameras:
    """One OpenGL context for the simulator's life, reloaded whenever the model changes."""

    def __init__(self, width: int, height: int) -> None:
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        try:
            self._gl = mujoco.GLContext(width, height)
        except ImportError as error:  # MuJoCo's word for a missing library or driver
            raise FoldbotError(
                "the simulator needs OpenGL. Run: sudo apt install libegl1 libegl-mesa0 "
                f"libopengl0\n{error}"
            ) from None
        self._model: mujoco.MjModel | None = None
        self._context: mujoco.MjrContext | None = None
        self._options, self._camera = mujoco.MjvOption(), mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        atexit.register(self.close)  # runs before MuJoCo's own hook closes the EGL display

    def render(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        *,
        garment: bool,
        repainted: bool,
        names: Sequence[str] = CAMERAS,
    ) -> list[np.ndarray]:
        self._gl.make_current()
        texture_ids = range(model.ntex)
        if model is not self._model:
            self._load(model)
        elif repainted:
            for texture_id in texture_ids:
                mujoco.mjr_uploadTexture(model, self._context, texture_id)
        self._options.flexgroup[0] = garment
        everything = mujoco.mjtCatBit.mjCAT_ALL
        images = []
        for name in names:
            self._camera.fixedcamid = model.camera(name).id
            mujoco.mjv_updateScene(
                model, data, self._options, None, self._camera, everything, self._scene
            )
            mujoco.mjr_render(self._viewport, self._scene, self._context)
            pixels = np.empty((self._viewport.height, self._viewport.width, 3), np.uint8)
            mujoco.mjr_readPixels(pixels, None, self._viewport, self._context)
            images.append(np.ascontiguousarray(pixels[::-1]))  # OpenGL's rows run bottom to top
        return images

    def _load(self, model: mujoco.MjModel) -> None:
        if self._context:
            self._context.free()
        model.vis.global_.offwidth = self._viewport.width
        model.vis.global_.offheight = self._viewport.height
        self._model = model
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(model, maxgeom=200)
        for effect in ("REFLECTION", "SKYBOX", "HAZE"):
            self._scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{effect}")] = False
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = model.light_castshadow.any()

    def close(self) -> None:
        atexit.unregister(self.close)
        self._gl.make_current()
        if self._context:
            self._context.free()
        self._gl.free()
