"""Gives the USD stage an episode's looks, and takes them off again."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pxr import Gf, Sdf, Usd, UsdShade

_LIGHT = "/World/Light"
_TYPES = Sdf.ValueTypeNames
# The inputs of a UsdPreviewSurface with its UsdUVTexture, and then of Omniverse's own OmniPBR.
_TEXTURES = ("file", "diffuse_texture")
_COLOURS = ("diffuseColor", "diffuse_color_constant")
_ROUGHNESS = ("roughness", "reflection_roughness_constant")


class Painter:
    def __init__(self, stage: Usd.Stage, cameras: Sequence[str]) -> None:
        self._stage, self._cameras = stage, cameras
        self._originals: dict[Sdf.Path, Any] = {}
        self._fabrics: list[UsdShade.Input] = []

    def undo(self) -> None:
        for path, value in self._originals.items():
            attribute = self._stage.GetAttributeAtPath(path)
            attribute.Clear() if value is None else attribute.Set(value)
        self._originals.clear()

    def texture_under(self, root: str) -> str:
        return next((each.Get().resolvedPath for each in self._textures(root)), "")

    def paint(
        self,
        garment: str,
        table: str,
        arms: Sequence[str],
        *,
        shifts_m: np.ndarray,
        turns_wxyz: np.ndarray,
        focal_gains: np.ndarray,
        light_turn_wxyz: np.ndarray,
        table_gain: np.ndarray,
        gloss: float,
        texture: str,
        arm_colour: np.ndarray,
    ) -> str:
        """The first three are prim paths. Returns the parts that were asked for and not found."""
        for path, shift_m, turn, gain in zip(
            self._cameras, shifts_m, turns_wxyz, focal_gains, strict=True
        ):
            place, focal = (
                self._attribute(path, name) for name in ("xformOp:translate", "focalLength")
            )
            self._set(place, type(place.Get())(*(np.array(place.Get()) + shift_m)))
            self._set(focal, focal.Get() * float(gain))
            self._turn(path, turn)
        self._turn(_LIGHT, light_turn_wxyz)
        found: dict[str, Any] = {}
        self._fabrics = self._textures(garment)
        if texture:
            found["garment's texture"] = self._fabrics
            for each in self._fabrics:
                self._set(each.GetAttr(), Sdf.AssetPath(texture))
        if gloss:
            found["garment's roughness"] = some = list(self._inputs(garment, _ROUGHNESS))
            for each in some:
                self._set(each.GetAttr(), max(0.0, each.Get() - gloss))
        if (table_gain != 1).any():
            found["table's texture"] = some = self._textures(table)
            self._tint(some, table_gain, np.zeros(3))
        if len(arm_colour):
            colours = [each for arm in arms for each in self._inputs(arm, _COLOURS)]
            found["arms' yellow"] = some = [c for c in colours if c.Get()[0] > 2 * c.Get()[2] + 0.1]
            for each in some:
                self._set(each.GetAttr(), Gf.Vec3f(*arm_colour))
        return ", ".join(name for name, some in found.items() if not some)

    def flicker(
        self, light_gain: np.ndarray, tint_gain: np.ndarray, tint_offset: np.ndarray
    ) -> None:
        colour = self._attribute(_LIGHT, "inputs:color")
        usual = self._originals.get(colour.GetPath(), colour.Get())
        self._set(colour, Gf.Vec3f(*(np.array(usual) * light_gain)))
        self._tint(self._fabrics, tint_gain, tint_offset / 255)

    def _tint(self, textures: list[UsdShade.Input], gain: np.ndarray, offset: np.ndarray) -> None:
        for texture in textures:
            if texture.GetBaseName() == "file":
                changes = [("scale", _TYPES.Float4, Gf.Vec4f(*gain, 1))]
                changes += [("bias", _TYPES.Float4, Gf.Vec4f(*offset, 0))]
            else:
                changes = [("diffuse_tint", _TYPES.Color3f, Gf.Vec3f(*gain))]
                changes += [("albedo_add", _TYPES.Float, float(offset.mean()))]
            for name, kind, value in changes:
                self._set(
                    UsdShade.Shader(texture.GetPrim()).CreateInput(name, kind).GetAttr(), value
                )

    def _textures(self, root: str) -> list[UsdShade.Input]:
        """Those that give colour, and not normals or roughness."""
        return [
            each
            for each in self._inputs(root, _TEXTURES)
            if each.GetBaseName() != "file" or each.GetPrim().GetPath() in self._feeding(each)
        ]

    def _feeding(self, texture: UsdShade.Input) -> set[Sdf.Path]:
        """The shaders that the colour of this one's material is connected to."""
        material = texture.GetPrim()
        while material.GetParent() and not material.IsA(UsdShade.Material):
            material = material.GetParent()
        colours = [each.GetAttribute("inputs:diffuseColor") for each in Usd.PrimRange(material)]
        return {path.GetPrimPath() for each in colours if each for path in each.GetConnections()}

    def _inputs(self, root: str, names: Sequence[str]) -> Iterator[UsdShade.Input]:
        """Of all shaders under a prim, where they have a value."""
        if root and (top := self._stage.GetPrimAtPath(root)):
            for prim in Usd.PrimRange(top):
                inputs = (
                    map(UsdShade.Shader(prim).GetInput, names) if prim.IsA(UsdShade.Shader) else ()
                )
                yield from (each for each in inputs if each and each.Get() is not None)

    def _turn(self, path: str, turn_wxyz: np.ndarray) -> None:
        if orient := self._attribute(path, "xformOp:orient"):
            self._set(orient, type(orient.Get())(*turn_wxyz.tolist()) * orient.Get())

    def _attribute(self, path: str, name: str) -> Usd.Attribute:
        return self._stage.GetPrimAtPath(path).GetAttribute(name)

    def _set(self, attribute: Usd.Attribute, value: Any) -> None:
        self._originals.setdefault(attribute.GetPath(), attribute.Get())
        attribute.Set(value)
