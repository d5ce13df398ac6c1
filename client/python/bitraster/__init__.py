"""A differentiable renderer that gives the same bits on every run and every device."""

from bitraster import distance, losses, ops, shapes, spheres, tets, volume
from bitraster._graph.graph import Data, Value
from bitraster._io.mesh_files import load_mesh, load_spheres, save_mesh
from bitraster.camera import Camera
from bitraster.credentials import Credentials
from bitraster.distance import Primitives
from bitraster.errors import (
    AuthenticationError,
    BitrasterError,
    BlankImageWarning,
    InvalidArgumentError,
    LimitError,
    MeshFileError,
    OutOfRangeError,
    SampleBudgetWarning,
    UnavailableError,
    VersionError,
)
from bitraster.fit import Fit, Step
from bitraster.mesh import Attribute, Lighting, Mesh, SoftMask, Texture, concatenate, pose
from bitraster.problem import Adam, LargeSteps, MiniBatch, Problem, Schedule, Sgd, Update, ramp
from bitraster.renderer import Renderer, connect, embedded, local
from bitraster.results import Frame, Gradients, Results, SceneGradients
from bitraster.spheres import Spheres
from bitraster.tensors import Resident
from bitraster.tets import Tets
from bitraster.volume import Rays, Volume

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
    "MiniBatch",
    "OutOfRangeError",
    "Primitives",
    "Problem",
    "Rays",
    "Renderer",
    "Resident",
    "Results",
    "SampleBudgetWarning",
    "SceneGradients",
    "Schedule",
    "Sgd",
    "SoftMask",
    "Spheres",
    "Step",
    "Tets",
    "Texture",
    "UnavailableError",
    "Update",
    "Value",
    "VersionError",
    "Volume",
    "concatenate",
    "connect",
    "distance",
    "embedded",
    "load_mesh",
    "load_spheres",
    "local",
    "losses",
    "ops",
    "pose",
    "ramp",
    "save_mesh",
    "shapes",
    "spheres",
    "tets",
    "volume",
]
