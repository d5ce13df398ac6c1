"""The sRGB curve and tone mapping, as differentiable lazy values.

Light adds up in *linear* values. Images and texels usually hold *display* values, which are sRGB.
"""

from __future__ import annotations

from typing import Literal

from bitraster import array as xp
from bitraster._graph.values import Data, Value
from bitraster.errors import InvalidArgumentError

# Where the curve's straight part ends, on each side (IEC 61966-2-1).
_LINEAR_KNEE, _DISPLAY_KNEE = 0.0031308, 0.04045


def to_srgb(linear: Data) -> Value:
    """Encodes amounts of light for display. Nothing is clipped, and the gradient at 0 is finite.

    Args:
        linear: Linear values of any shape.

    Returns:
        The display values.

    Example:
        >>> grey = br.color.to_srgb([0.18])
        >>> print(renderer.evaluate(grey)[grey].round(3))
        [0.461]
    """
    linear = xp.asarray(linear)
    curved = 1.055 * xp.clip(linear, _LINEAR_KNEE) ** (1 / 2.4) - 0.055
    return xp.where(linear <= _LINEAR_KNEE, 12.92 * linear, curved)


def to_linear(display: Data) -> Value:
    """Decodes display values into amounts of light. It undoes `to_srgb`.

    Args:
        display: sRGB values of any shape.

    Returns:
        The linear values.
    """
    display = xp.asarray(display)
    curved = ((xp.clip(display, _DISPLAY_KNEE) + 0.055) / 1.055) ** 2.4
    return xp.where(display <= _DISPLAY_KNEE, display / 12.92, curved)


def tone_map(
    linear: Data, curve: Literal["reinhard", "aces", "neutral"] = "reinhard", *, exposure: Data = 1
) -> Value:
    """Compresses any amount of light into [0, 1]. The result is linear, so `to_srgb` comes next.

    Args:
        linear: Linear values, with negative ones taken as 0. `"neutral"` needs `[..., 3]` colours.
        curve: `"reinhard"` is `x / (1 + x)`. `"aces"` is Narkowicz's fit to the film curve.
            `"neutral"` is Khronos PBR Neutral, which keeps colours up to 0.8 nearly as they are.
        exposure: A factor on the light, which is differentiable.

    Returns:
        The values, in the same shape.
    """
    x = xp.clip(xp.multiply(linear, exposure), 0)
    if curve == "reinhard":
        return x / (1 + x)
    if curve == "aces":
        return xp.clip(x * (2.51 * x + 0.03) / (x * (2.43 * x + 0.59) + 0.14), 0, 1)
    if curve != "neutral":
        raise InvalidArgumentError(f"curve is {curve!r}; choose from 'reinhard', 'aces', 'neutral'")
    if x.shape[-1:] != (3,):
        raise InvalidArgumentError(f"linear has shape {list(x.shape)}; expected [..., 3]")
    return _pbr_neutral(x)


def _pbr_neutral(color: Value) -> Value:
    reflectance, knee, desaturation = 0.04, 0.76, 0.15
    least = xp.clip(xp.min(color, axis=-1, keepdims=True), max=2 * reflectance)
    color = color - (least - least * least / (4 * reflectance))
    peak = xp.clip(xp.max(color, axis=-1, keepdims=True), knee)
    new_peak = 1 - (1 - knee) ** 2 / (peak + 1 - 2 * knee)
    kept = 1 / (desaturation * (peak - new_peak) + 1)
    return color * (new_peak / peak * kept) + new_peak * (1 - kept)
