"""Random changes to a batch of camera frames."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2.functional import gaussian_blur

from fold_trainer.recipe import Augmentation

_GREY = 127.5
_CUTOUT_AREA, _CUTOUT_ASPECTS = 0.1, (0.3, 3)


def augment(
    pixels: Tensor,
    settings: Augmentation,
    rng: np.random.Generator,
    batch_size: int | None = None,
    subset: slice = slice(None),
) -> Tensor:
    """(B, cameras, height, width, 3) uint8 to the same in float32.

    `pixels` may be the `subset` of a batch of `batch_size`. Random values are drawn for the whole
    batch, so a sample's augmentation does not depend on how the batch is split.
    """
    images = pixels.float()
    batch, cameras, *_ = images.shape
    draws = (batch, cameras if settings.each_camera else 1)

    def sample_uniform(low: float, high: float, *shape: int) -> np.ndarray:
        return rng.uniform(low, high, (batch_size or batch, *shape))[subset]

    def about_one(limit: float, channels: int = 1) -> Tensor:
        return images.new_tensor(1 + sample_uniform(-limit, limit, draws[1], 1, 1, channels))

    if settings.crop < 1 or settings.rotation_deg or settings.zoom or settings.shift:
        moved = images[:, : draws[1]]
        jitter = sample_uniform(-1, 1, draws[1], 6).reshape(-1, 6)
        moved[:] = _reframe(moved.flatten(0, 1), settings, jitter).unflatten(0, draws)
    strengths = (settings.brightness, settings.contrast, settings.saturation)
    brightness, contrast, saturation = map(about_one, strengths)
    # All three are linear in the colour, so they come to one gain and one offset.
    gain, (red, green, blue) = brightness * contrast, images.split(1, -1)
    offset = (red + green).add_(blue).mul_(gain * (1 - saturation) / 3).add_(_GREY * (1 - contrast))
    images.mul_(gain * saturation).add_(offset)
    if settings.hue:  # a turn about the grey axis
        angles = 2 * np.pi * sample_uniform(-settings.hue, settings.hue, draws[1], 1, 1)
        images = images @ images.new_tensor(
            Rotation.from_rotvec(angles * np.ones(3) / 3**0.5).as_matrix()
        )
    is_blurred = sample_uniform(0, 1, draws[1]) < settings.blur_chance
    blurred = torch.as_tensor(is_blurred).expand(batch, cameras)
    if blurred.any():
        planes = images[blurred].movedim(-1, -3)
        images[blurred] = gaussian_blur(planes, [5, 5], [settings.blur_sigma_px]).movedim(-3, -1)
    if settings.gamma:
        images.clamp_(min=0).div_(255).pow_(about_one(settings.gamma)).mul_(255)
    if settings.channel_gain:
        images.mul_(about_one(settings.channel_gain, 3))
    if settings.pixel_noise:
        for image, seed in zip(images, sample_uniform(0, 2**53), strict=True):
            seeded = torch.Generator(images.device).manual_seed(int(seed))
            image += torch.empty_like(image).normal_(
                0, 255 * settings.pixel_noise, generator=seeded
            )
    cutouts = sample_uniform(0, 1, cameras, 5)
    for sample, camera in np.argwhere(cutouts[..., 0] < settings.cutout_chance):
        _cut_out(images[sample, camera], cutouts[sample, camera, 1:])
    return images.clamp_(0, 255)


def _reframe(images: Tensor, settings: Augmentation, jitter: np.ndarray) -> Tensor:
    """Crop (n, height, width, 3) at a random position, size and angle, back to the same size.

    `jitter` is (n, 6), uniform in [-1, 1]: angle, zoom, crop position (x, y) and shift (x, y).
    """
    _, height, width, _ = images.shape
    angle = np.radians(settings.rotation_deg) * jitter[:, 0]
    kept = settings.crop / (1 + settings.zoom * jitter[:, 1])
    cos, sin = kept * np.cos(angle), kept * np.sin(angle)
    x, y = ((1 - settings.crop) * jitter[:, 2:4] + 2 * settings.shift * jitter[:, 4:]).T
    affine = np.array([[cos, -sin * height / width, x], [sin * width / height, cos, y]])
    planes = images.movedim(-1, 1)
    grid = functional.affine_grid(images.new_tensor(affine).movedim(-1, 0), [*planes.shape], False)
    # A black edge would tell the network how far the image was moved.
    return functional.grid_sample(planes, grid, "bilinear", "border", False).movedim(1, -1)


def _cut_out(image: Tensor, uniform: np.ndarray) -> None:
    """`uniform` is (4,) in [0, 1]: area, log aspect ratio, and the corner's row and column."""
    area = _CUTOUT_AREA * uniform[0]
    aspect = np.exp(np.interp(uniform[1], (0, 1), np.log(_CUTOUT_ASPECTS)))
    size = np.sqrt([area / aspect, area * aspect])
    corner = (1 - size) * uniform[2:]
    (top, left), (bottom, right) = (np.array([corner, corner + size]) * image.shape[:2]).astype(int)
    image[top:bottom, left:right] = _GREY
