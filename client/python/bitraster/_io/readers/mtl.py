"""Reads the MTL files of an OBJ file."""

from __future__ import annotations

import dataclasses
import math
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bitraster._io.color_spaces import to_linear
from bitraster._io.readers.contents import Reading
from bitraster._io.readers.images import Images, as_floats, find_file, warn_of_missing
from bitraster._io.readers.text import statements
from bitraster.assets import Map, Material
from bitraster.mesh import GREY, Texture

_ROLES = {"map_kd": "base_color", "map_ke": "emissive", "norm": "normal"}
_COLOR_MAPS = ("map_kd", "map_ke", "map_ka", "map_ks", "refl")
_OTHER_MAPS = ("bump", "disp", "decal", "norm", "refl")
_NUMBER = r"\s+[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?(?!\S)"
_OPTION = re.compile(
    rf"(?<!\S)-(?:[ost](?:{_NUMBER}){{1,3}}|mm(?:{_NUMBER}){{1,2}}|(?:bm|boost|texres){_NUMBER}"
    r"|(?:blendu|blendv|cc|clamp|imfchan|type|colorspace)\s+\S+)",
    re.IGNORECASE,
)


def name_in(text: str) -> str:
    """The name in a statement. A `#` starts a comment only if it stands alone: `Material #1`."""
    return " ".join(re.split(r"(?:^|\s)#+(?:\s|$)", text, maxsplit=1)[0].split())


def _uncommented(name: str) -> str:
    return name.partition("#")[0].strip()


def _is_number(word: str) -> bool:
    try:
        return math.isfinite(float(word))
    except ValueError:
        return False


def _file_names(text: str) -> list[str]:
    """The names that some text may mean, since a `#` may or may not start a comment."""
    return [name_in(text), text.strip(), name_in(_uncommented(text))]


@dataclass
class _Definition:
    """A material's statements by lower-case keyword: the keyword as written, line and text."""

    file: Path
    name: str
    lines: dict[str, tuple[str, int, str]] = field(default_factory=dict)

    def take_color(self, keyword: str, default: float, reading: Reading) -> list[float]:
        """Removes a statement, and returns its red, green and blue. One number stands for all."""
        if keyword in self.lines:
            written, number, text = self.lines.pop(keyword)
            words = _uncommented(text).split()[:3]
            if len(words) in (1, 3) and all(map(_is_number, words)):
                return [float(word) for word in words] * (3 // len(words))
            place = f"{written} {text.strip()[:40]} ({self.file.name}, line {number})"
            reading.warn("colours that are not three numbers are left out", place)
        return [default] * 3

    def take_number(self, keyword: str, default: float) -> float:
        """Removes a statement that ends in a number, as `d -halo 0.5` does, and returns that."""
        words = _uncommented(self.lines[keyword][2]).split() if keyword in self.lines else []
        if not words or not _is_number(words[-1]):
            return default
        del self.lines[keyword]
        return float(words[-1])


class Library:
    """The materials of an OBJ's `mtllib` statements. Images are read when a material is used."""

    def __init__(self, libraries: list[str], reading: Reading) -> None:
        self._reading, self._images = reading, Images(reading)
        self._definitions: dict[str, _Definition] = {}
        self.is_complete = True
        for text in dict.fromkeys(libraries):
            for file in self._find(text):
                self._read(file)

    def _find(self, text: str) -> list[Path]:
        """A statement holds one name, which may have spaces, or several."""
        folder = self._reading.file.parent
        words = re.findall(r'"[^"]*"|(?:\\ |\S)+', _uncommented(text))
        words = [word.replace("\\ ", " ") for word in words]
        files = {word: find_file(folder, [word]) for word in words}
        missing = [word for word, file in files.items() if file is None]
        if missing and (whole := find_file(folder, _file_names(text))):
            return [whole]
        for name in [name_in(text)] if len(missing) == len(files) > 0 else missing:
            warn_of_missing(name, self._reading)
            self.is_complete = False
        return [file for file in files.values() if file]

    def _read(self, file: Path) -> None:
        lines: dict[str, tuple[str, int, str]] = {}
        for number, keyword, text in statements(file.read_bytes()):
            if keyword.lower() == "newmtl":
                name = name_in(text)
                lines = self._definitions[name].lines if name in self._definitions else {}
                self._definitions[name] = _Definition(file, name, lines)
            else:
                lines[keyword.lower()] = keyword, number, text

    @property
    def names(self) -> list[str]:
        return list(self._definitions)

    def has_image(self, name: str) -> bool:
        return "map_kd" in self._definitions[name].lines

    def has_color(self, name: str) -> bool:
        return name in self._definitions and "kd" in self._definitions[name].lines

    def resolve(self, name: str) -> str:
        """The defined name that `name` means, where one of the two may end in a comment."""
        for candidate in (name, _uncommented(name)):
            if candidate in self._definitions:
                return candidate
        matches = [known for known in self._definitions if _uncommented(known) == name]
        return matches[0] if len(matches) == 1 else name

    def material(self, name: str) -> Material:
        reading = self._reading
        if name not in self._definitions:
            # Exporters write these names for faces that have no material.
            if self.is_complete and name.lower() not in ("", "none", "(null)", "default"):
                reading.warn("materials that no MTL file defines are left out", repr(name))
            return reading.plain_material(name)
        source = self._definitions[name]
        source = dataclasses.replace(source, lines=dict(source.lines))
        maps, normal_scale = self._take_maps(source)
        extras: dict[str, object] = {}
        if "base_color" in maps and "kd" in source.lines:
            # Most exporters write a Kd that their own renderer ignores if there is a map.
            extras["Kd"] = tint = tuple(source.take_color("kd", 1.0, reading))
            if len(set(tint)) > 1:
                reading.warn("map_Kd is shown without the tint of Kd in materials", repr(name))
        diffuse = source.take_color("kd", 1.0 if "base_color" in maps else GREY, reading)
        red, green, blue = reading.from_display(diffuse).tolist()
        emissive = source.take_color("ke", float("emissive" in maps), reading)
        glow = reading.from_display(emissive).tolist()
        # Exporters disagree on whether Tr is opacity or its opposite, and none means "invisible".
        alpha = source.take_number("d", 1 - source.take_number("tr", 0.0) or 1.0)
        metallic, roughness = source.take_number("pm", 0.0), source.take_number("pr", 1.0)
        for written, _, text in source.lines.values():
            extras[written] = _setting(_uncommented(text))
        is_blended = alpha < 1 or any(role.lower() == "map_d" for role in maps)
        return Material(
            name=name,
            base_color=(red, green, blue, alpha),
            metallic=metallic,
            roughness=roughness,
            emissive=(glow[0], glow[1], glow[2]),
            normal_scale=normal_scale,
            alpha_mode="blend" if is_blended else "opaque",
            maps=maps,
            extras=extras,
        )

    def _take_maps(self, source: _Definition) -> tuple[dict[str, Map], float]:
        """Removes the statements of maps, and returns the maps and the scale of the normal map."""
        maps, normal_scale = {}, 1.0
        for keyword in [k for k in source.lines if k.startswith("map_") or k in _OTHER_MAPS]:
            written, _, text = source.lines.pop(keyword)
            if keyword == "map_aat":  # It switches antialiasing, and names no file.
                continue
            options, rest = _split_options(text)
            if found := self._map(source.file.parent, rest, options, keyword in _COLOR_MAPS):
                maps[_ROLES.get(keyword, written)] = found
            if keyword == "norm":
                normal_scale = float(options.get("-bm", ["1"])[0])
        return maps, normal_scale

    def _map(
        self, folder: Path, text: str, options: dict[str, list[str]], is_color: bool
    ) -> Map | None:
        def pair(option: str, *default: float) -> list[float]:
            given = [float(word) for word in options.get(option, [])[:2]]
            return given + list(default[len(given) :])

        if not name_in(text):
            return None
        (base, gain), reading = pair("-mm", 0, 1), self._reading
        is_linear = is_color and options.get("-colorspace") == ["linear"]
        is_adjusted = (base, gain) != (0, 1) or is_linear
        names, words = _file_names(text), name_in(text).split()
        if words[0].startswith("-") and not find_file(folder, names):
            reading.warn("unknown options of maps are ignored", words[0])
            names += [" ".join(words[-count:]) for count in range(min(len(words), 16), 0, -1)]
        texels = self._images.named(folder, names, is_color and not is_adjusted)
        if texels is None:
            return None
        if is_adjusted:
            texels = as_floats(texels)
            rgb = base + gain * texels[..., :3].astype(np.float64)
            if is_color:
                rgb = reading.from_linear(rgb if is_linear else to_linear(rgb))
            texels[..., :3] = rgb
        if any(pair("-t", 0, 0)):
            reading.warn("the turbulence (-t) of maps is ignored", name_in(text))
        (width, height), (left, bottom) = pair("-s", 1, 1), pair("-o", 0, 0)
        transform = np.array([[width, 0, left], [0, height, 1 - height - bottom]], float)
        return Map(
            texture=Texture(
                texels, boundary="clamp" if options.get("-clamp") == ["on"] else "wrap"
            ),
            transform=None if (transform == np.eye(2, 3)).all() else transform,
        )


def _split_options(text: str) -> tuple[dict[str, list[str]], str]:
    """The options of a map's statement, which may also follow the name, and the other text."""
    options = {}

    def take(match: re.Match[str]) -> str:
        option, *values = match[0].lower().split()
        options[option] = values
        return ""

    return options, _OPTION.sub(take, text).strip()


def _setting(text: str) -> object:
    """A number, a tuple of numbers, or else the text."""
    words = text.split()
    if not words or not all(map(_is_number, words)):
        return text
    return float(text) if len(words) == 1 else tuple(map(float, words))
