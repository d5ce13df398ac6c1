"""A differentiable renderer that gives the same bits on every run and every device.

Get a `Renderer` from `local`, `connect` or `embedded`. Give it a scene (a `Mesh`, `Gaussians`,
`Spheres`, `Tets` or a `Volume`) and a `Camera` to get images and gradients, or a `Problem` to run a
whole fit.
`bitraster.ops` has the stages of the mesh renderer, `bitraster.array` has general arithmetic,
and `bitraster.torch` connects all of it to PyTorch's autograd.

In shapes, B is the number of views, H and W are an image's height and width, and V, F and C count
vertices, faces and channels. `B?` is an axis that may be absent or 1. The views then share the
tensor, and its gradient is the sum over the views.

Wherever an array goes, you may give a NumPy array, a list, a PyTorch tensor, a `Resident` or a lazy
`Value`. Numbers become float32, and `uint8` values from 0 to 255 stand for 0 to 1.

The examples in this reference assume `import bitraster as br`, `import numpy as np`, `import torch`
and `renderer = br.local()`.
"""

from bitraster import (
    array,
    assets,
    atlas,
    color,
    distance,
    distributed,
    gaussians,
    losses,
    neural,
    ops,
    pbr,
    rotations,
    shapes,
    skinning,
    spheres,
    tets,
    volume,
)
from bitraster._graph.values import Data, Value
from bitraster._io.environment_files import load_environment, save_environment
from bitraster._io.gaussian_files import load_gaussians, save_gaussians
from bitraster._io.mesh_files import load_mesh, load_spheres
from bitraster._io.save_mesh import save_mesh
from bitraster.camera import Camera, Projected, extrinsics, project
from bitraster.credentials import Credentials
from bitraster.densification import CloneAndSplit, Mcmc
from bitraster.distance import Primitives
from bitraster.errors import (
    AuthenticationError,
    BitrasterError,
    BlankImageWarning,
    FileWarning,
    InvalidArgumentError,
    LimitError,
    MeshFileError,
    OutOfRangeError,
    SampleBudgetWarning,
    UnavailableError,
    VersionError,
)
from bitraster.fit import Fit, Step
from bitraster.gaussians import GaussianModel, Gaussians
from bitraster.lights import DirectionalLight, Environment, PointLight, Shadow, SpotLight
from bitraster.materials import PbrMaterial
from bitraster.mesh import Attribute, Lighting, Mesh, SoftMask, Texture, concatenate, pose
from bitraster.photographs import Photographs, load_photographs
from bitraster.problem import (
    Adam,
    LargeSteps,
    MiniBatch,
    Problem,
    Resize,
    Schedule,
    Sgd,
    Update,
    ramp,
)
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
    "CloneAndSplit",
    "Credentials",
    "Data",
    "DirectionalLight",
    "Environment",
    "FileWarning",
    "Fit",
    "Frame",
    "GaussianModel",
    "Gaussians",
    "Gradients",
    "InvalidArgumentError",
    "LargeSteps",
    "Lighting",
    "LimitError",
    "Mcmc",
    "Mesh",
    "MeshFileError",
    "MiniBatch",
    "OutOfRangeError",
    "PbrMaterial",
    "Photographs",
    "PointLight",
    "Primitives",
    "Problem",
    "Projected",
    "Rays",
    "Renderer",
    "Resident",
    "Resize",
    "Results",
    "SampleBudgetWarning",
    "SceneGradients",
    "Schedule",
    "Sgd",
    "Shadow",
    "SoftMask",
    "Spheres",
    "SpotLight",
    "Step",
    "Tets",
    "Texture",
    "UnavailableError",
    "Update",
    "Value",
    "VersionError",
    "Volume",
    "array",
    "assets",
    "atlas",
    "color",
    "concatenate",
    "connect",
    "distance",
    "distributed",
    "embedded",
    "extrinsics",
    "gaussians",
    "load_environment",
    "load_gaussians",
    "load_mesh",
    "load_photographs",
    "load_spheres",
    "local",
    "losses",
    "neural",
    "ops",
    "pbr",
    "pose",
    "project",
    "ramp",
    "rotations",
    "save_environment",
    "save_gaussians",
    "save_mesh",
    "shapes",
    "skinning",
    "spheres",
    "tets",
    "volume",
]
