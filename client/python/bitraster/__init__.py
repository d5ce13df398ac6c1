"""A differentiable renderer that gives the same bits on every run and every device."""

from bitraster import losses, ops, shapes
from bitraster.camera import Camera
from bitraster.credentials import Credentials
from bitraster.errors import (
    AuthenticationError,
    BitrasterError,
    BlankImageWarning,
    InvalidArgumentError,
    LimitError,
    MeshFileError,
    OutOfRangeError,
    UnavailableError,
    VersionError,
)
from bitraster.fit import Fit, Step
from bitraster.graph import Data, Value
from bitraster.mesh import Attribute, Lighting, Mesh, SoftMask, Texture, concatenate, pose
from bitraster.mesh_files import load_mesh, save_mesh
from bitraster.problem import Adam, LargeSteps, MiniBatch, Problem, Schedule, Sgd
from bitraster.renderer import Renderer, connect, local
from bitraster.results import Frame, Gradients, MeshGradients, Results
from bitraster.tensors import Resident

__all__ = [
    "Adam",
    "Attribute",
    "AuthenticationError",
    "BitrasterError",
    "BlankImageWarning",
    "Camera",
    "Credentials",
    "Data",
    "Fit",
    "Frame",
    "Gradients",
    "InvalidArgumentError",
    "LargeSteps",
    "Lighting",
    "LimitError",
    "Mesh",
    "MeshFileError",
    "MeshGradients",
    "MiniBatch",
    "OutOfRangeError",
    "Problem",
    "Renderer",
    "Resident",
    "Results",
    "Schedule",
    "Sgd",
    "SoftMask",
    "Step",
    "Texture",
    "UnavailableError",
    "Value",
    "VersionError",
    "concatenate",
    "connect",
    "load_mesh",
    "local",
    "losses",
    "ops",
    "pose",
    "save_mesh",
    "shapes",
]
