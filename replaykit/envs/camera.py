"""Rendering a MuJoCo model's camera without a window."""

import importlib
import os
import sys
from typing import Any

import numpy as np

from replaykit.errors import UsageError

IMAGE_SIZE = 64


class Camera:
    """Renders square images through the backend that MUJOCO_GL names: EGL by default on Linux."""

    def __init__(self, model: Any, data: Any, camera: int, size: int = IMAGE_SIZE) -> None:
        import mujoco

        self.model, self.data, self.size = model, data, size
        self.context = _create_gl_context()
        self.context.make_current()
        # Finer shadows are invisible at this size, and ten times slower in software.
        model.vis.quality.shadowsize, model.vis.quality.offsamples = 4 * size, 0
        self.scene, self.options = mujoco.MjvScene(model, 1000), mujoco.MjvOption()
        self.view = mujoco.MjvCamera()
        self.view.type, self.view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera
        self.render_context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.render_context)

    def render(self) -> np.ndarray:
        """The current image, as uint8 [height, width, 3]."""
        import mujoco

        categories = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self.model, self.data, self.options, None, self.view, categories, self.scene
        )
        return self._render_scene()

    def segment_sky_and_floor(self) -> tuple[np.ndarray, np.ndarray]:
        """Boolean masks [height, width] of the last image: empty pixels, and those of planes."""
        import mujoco

        flags = [mujoco.mjtRndFlag.mjRND_SEGMENT.value, mujoco.mjtRndFlag.mjRND_IDCOLOR.value]
        self.scene.flags[flags] = 1
        ids = self._render_scene() @ np.array([1, 2**8, 2**16]) - 1
        self.scene.flags[flags] = 0
        geoms = self.scene.geoms[: self.scene.ngeom]
        planes = [geom.segid for geom in geoms if geom.type == mujoco.mjtGeom.mjGEOM_PLANE]
        return ids < 0, np.isin(ids, planes)

    def _render_scene(self) -> np.ndarray:
        import mujoco

        self.context.make_current()
        pixels, viewport = (
            np.empty((self.size, self.size, 3), np.uint8),
            mujoco.MjrRect(0, 0, self.size, self.size),
        )
        mujoco.mjr_render(viewport, self.scene, self.render_context)
        mujoco.mjr_readPixels(pixels, None, viewport, self.render_context)
        return pixels[::-1].copy()

    def __del__(self) -> None:
        # Freed under another camera's context, these would delete that camera's buffers.
        if hasattr(self, "render_context") and not sys.is_finalizing():
            self.context.make_current()
            self.render_context.free()
            self.context.free()


def _create_gl_context() -> Any:
    default = {"linux": "egl", "darwin": "cgl"}.get(sys.platform, "glfw")
    backend = os.environ.get("MUJOCO_GL") or default
    try:
        return importlib.import_module(f"mujoco.{backend}").GLContext(IMAGE_SIZE, IMAGE_SIZE)
    except Exception as error:  # A missing system library surfaces as almost any type.
        raise UsageError(
            f"cannot render through {backend} ({error}): install libegl1 and libgl1-mesa-dri, or "
            "install libosmesa6 and set MUJOCO_GL=osmesa"
        ) from None
