"""The files that lie beside an OBJ or a PLY file, which refers to them by name."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from bitraster._io.writers.colors import encode_png
from bitraster._io.writers.materials import Picture
from bitraster._io.writers.omissions import Omissions
from bitraster.tensors import Array


class SideFiles:
    """Names and holds the files that go with the one at `path`."""

    def __init__(self, path: Path) -> None:
        self.files: dict[Path, bytes] = {}
        self._path = path
        self._images: dict[str, Array] = {}

    def add(self, ending: str, data: bytes) -> str:
        """Adds a file and returns its name, without the characters that readers take as syntax."""
        name = re.sub(r'^-|[\s#"\\]', "_", self._path.stem) + ending
        self.files[self._path.with_name(name)] = data
        return name

    def add_image(self, pixels: Array) -> str:
        """Adds a PNG, whose name differs from those of the same mesh in another format."""
        for name, other in self._images.items():
            if np.array_equal(pixels, other):
                return name
        ending = f"_{self._path.suffix[1:].lower()}_{len(self._images)}.png"
        name = self.add(ending, encode_png(pixels))
        self._images[name] = pixels
        return name


def note_sampler(picture: Picture, omissions: Omissions, can_clamp: bool) -> bool:
    """Notes the settings that a format without samplers loses, and returns whether to clamp."""
    boundaries = set(picture.boundaries())
    clamps = can_clamp and boundaries <= {"clamp", "zero"}
    written = "clamp" if clamps else "wrap"
    for boundary in sorted(boundaries - {written}):
        omissions.change(f'the texture boundary "{boundary}" becomes "{written}"')
    if picture.sampler.filter != "trilinear":
        omissions.leave_out(f'the texture filter "{picture.sampler.filter}"')
    if picture.sampler.max_level is not None:
        omissions.leave_out("a texture's max_level")
    return clamps
