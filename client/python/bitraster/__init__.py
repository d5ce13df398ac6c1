"""A differentiable renderer that gives the same bits on every run and every device."""

from bitraster import ops, shapes
from bitraster.camera import Camera
from bitraster.errors import (
    BitrasterError,
    BlankImageWarning,
    InvalidArgumentError,
    LimitError,
    MeshFileError,
    OutOfRangeError,
    UnavailableError,
    VersionError,
)
from bitraster.graph import Data, Value
from bitraster.mesh import Attribute, Lighting, Mesh, SoftMask, Texture, concatenate, pose
from bitraster.mesh_files import load_mesh
from bitraster.renderer import Renderer, connect, local
from bitraster.results import Frame, Gradients, MeshGradients, Results
from bitraster.tensors import Resident

__all__ = [
    "Attribute",
    "BitrasterError",
    "BlankImageWarning",
    "Camera",
    "Data",
    "Frame",
    "Gradients",
    "InvalidArgumentError",
    "Lighting",
    "LimitError",
    "Mesh",
    "MeshFileError",
    "MeshGradients",
    "OutOfRangeError",
    "Renderer",
    "Resident",
    "Results",
    "SoftMask",
    "Texture",
    "UnavailableError",
    "Value",
    "VersionError",
    "concatenate",
    "connect",
    "load_mesh",
    "local",
    "ops",
    "pose",
    "shapes",
]
