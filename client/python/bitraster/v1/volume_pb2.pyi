from bitraster.v1 import camera_pb2 as _camera_pb2
from bitraster.v1 import options_pb2 as _options_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Rays(_message.Message):
    __slots__ = ("origins", "directions", "depth_scales")
    ORIGINS_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    DEPTH_SCALES_FIELD_NUMBER: _ClassVar[int]
    origins: str
    directions: str
    depth_scales: str
    def __init__(self, origins: _Optional[str] = ..., directions: _Optional[str] = ..., depth_scales: _Optional[str] = ...) -> None: ...

class Cube(_message.Message):
    __slots__ = ("bound", "near", "far")
    BOUND_FIELD_NUMBER: _ClassVar[int]
    NEAR_FIELD_NUMBER: _ClassVar[int]
    FAR_FIELD_NUMBER: _ClassVar[int]
    bound: float
    near: float
    far: float
    def __init__(self, bound: _Optional[float] = ..., near: _Optional[float] = ..., far: _Optional[float] = ...) -> None: ...

class Marching(_message.Message):
    __slots__ = ("occupancy", "max_steps", "step_growth", "jitter", "seed")
    OCCUPANCY_FIELD_NUMBER: _ClassVar[int]
    MAX_STEPS_FIELD_NUMBER: _ClassVar[int]
    STEP_GROWTH_FIELD_NUMBER: _ClassVar[int]
    JITTER_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    occupancy: str
    max_steps: int
    step_growth: float
    jitter: str
    seed: int
    def __init__(self, occupancy: _Optional[str] = ..., max_steps: _Optional[int] = ..., step_growth: _Optional[float] = ..., jitter: _Optional[str] = ..., seed: _Optional[int] = ...) -> None: ...

class CameraRays(_message.Message):
    __slots__ = ("camera", "origins", "directions", "depth_scales")
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    ORIGINS_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    DEPTH_SCALES_FIELD_NUMBER: _ClassVar[int]
    camera: _camera_pb2.Camera
    origins: str
    directions: str
    depth_scales: str
    def __init__(self, camera: _Optional[_Union[_camera_pb2.Camera, _Mapping]] = ..., origins: _Optional[str] = ..., directions: _Optional[str] = ..., depth_scales: _Optional[str] = ...) -> None: ...

class RayBounds(_message.Message):
    __slots__ = ("rays", "cube", "near", "far")
    RAYS_FIELD_NUMBER: _ClassVar[int]
    CUBE_FIELD_NUMBER: _ClassVar[int]
    NEAR_FIELD_NUMBER: _ClassVar[int]
    FAR_FIELD_NUMBER: _ClassVar[int]
    rays: Rays
    cube: Cube
    near: str
    far: str
    def __init__(self, rays: _Optional[_Union[Rays, _Mapping]] = ..., cube: _Optional[_Union[Cube, _Mapping]] = ..., near: _Optional[str] = ..., far: _Optional[str] = ...) -> None: ...

class PackOccupancy(_message.Message):
    __slots__ = ("grid", "threshold", "occupancy")
    GRID_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    OCCUPANCY_FIELD_NUMBER: _ClassVar[int]
    grid: str
    threshold: float
    occupancy: str
    def __init__(self, grid: _Optional[str] = ..., threshold: _Optional[float] = ..., occupancy: _Optional[str] = ...) -> None: ...

class OccupancyPoints(_message.Message):
    __slots__ = ("levels", "cells", "bound", "seed", "points")
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    CELLS_FIELD_NUMBER: _ClassVar[int]
    BOUND_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    levels: int
    cells: int
    bound: float
    seed: int
    points: str
    def __init__(self, levels: _Optional[int] = ..., cells: _Optional[int] = ..., bound: _Optional[float] = ..., seed: _Optional[int] = ..., points: _Optional[str] = ...) -> None: ...

class UpdateOccupancy(_message.Message):
    __slots__ = ("grid", "densities", "decay", "output")
    GRID_FIELD_NUMBER: _ClassVar[int]
    DENSITIES_FIELD_NUMBER: _ClassVar[int]
    DECAY_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    grid: str
    densities: str
    decay: float
    output: str
    def __init__(self, grid: _Optional[str] = ..., densities: _Optional[str] = ..., decay: _Optional[float] = ..., output: _Optional[str] = ...) -> None: ...

class MarchRays(_message.Message):
    __slots__ = ("rays", "cube", "marching", "max_samples", "needed", "served", "counts", "offsets", "starts", "positions", "directions", "distances", "steps", "ray_ids")
    RAYS_FIELD_NUMBER: _ClassVar[int]
    CUBE_FIELD_NUMBER: _ClassVar[int]
    MARCHING_FIELD_NUMBER: _ClassVar[int]
    MAX_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    NEEDED_FIELD_NUMBER: _ClassVar[int]
    SERVED_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    RAY_IDS_FIELD_NUMBER: _ClassVar[int]
    rays: Rays
    cube: Cube
    marching: Marching
    max_samples: int
    needed: str
    served: str
    counts: str
    offsets: str
    starts: str
    positions: str
    directions: str
    distances: str
    steps: str
    ray_ids: str
    def __init__(self, rays: _Optional[_Union[Rays, _Mapping]] = ..., cube: _Optional[_Union[Cube, _Mapping]] = ..., marching: _Optional[_Union[Marching, _Mapping]] = ..., max_samples: _Optional[int] = ..., needed: _Optional[str] = ..., served: _Optional[str] = ..., counts: _Optional[str] = ..., offsets: _Optional[str] = ..., starts: _Optional[str] = ..., positions: _Optional[str] = ..., directions: _Optional[str] = ..., distances: _Optional[str] = ..., steps: _Optional[str] = ..., ray_ids: _Optional[str] = ...) -> None: ...

class CompositeSamples(_message.Message):
    __slots__ = ("counts", "offsets", "densities", "steps", "features", "distances", "min_transmittance", "background", "color", "alpha", "depth", "weights")
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    DENSITIES_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    MIN_TRANSMITTANCE_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    counts: str
    offsets: str
    densities: str
    steps: str
    features: str
    distances: str
    min_transmittance: float
    background: str
    color: str
    alpha: str
    depth: str
    weights: str
    def __init__(self, counts: _Optional[str] = ..., offsets: _Optional[str] = ..., densities: _Optional[str] = ..., steps: _Optional[str] = ..., features: _Optional[str] = ..., distances: _Optional[str] = ..., min_transmittance: _Optional[float] = ..., background: _Optional[str] = ..., color: _Optional[str] = ..., alpha: _Optional[str] = ..., depth: _Optional[str] = ..., weights: _Optional[str] = ...) -> None: ...

class SampleVoxels(_message.Message):
    __slots__ = ("voxels", "points", "bound", "values")
    VOXELS_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    BOUND_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    voxels: str
    points: str
    bound: float
    values: str
    def __init__(self, voxels: _Optional[str] = ..., points: _Optional[str] = ..., bound: _Optional[float] = ..., values: _Optional[str] = ...) -> None: ...

class RenderVolume(_message.Message):
    __slots__ = ("density", "features", "bound", "camera", "rays", "marching", "min_transmittance", "background", "color", "alpha", "depth")
    DENSITY_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    BOUND_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    RAYS_FIELD_NUMBER: _ClassVar[int]
    MARCHING_FIELD_NUMBER: _ClassVar[int]
    MIN_TRANSMITTANCE_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    density: str
    features: str
    bound: float
    camera: _camera_pb2.Camera
    rays: Rays
    marching: Marching
    min_transmittance: float
    background: str
    color: str
    alpha: str
    depth: str
    def __init__(self, density: _Optional[str] = ..., features: _Optional[str] = ..., bound: _Optional[float] = ..., camera: _Optional[_Union[_camera_pb2.Camera, _Mapping]] = ..., rays: _Optional[_Union[Rays, _Mapping]] = ..., marching: _Optional[_Union[Marching, _Mapping]] = ..., min_transmittance: _Optional[float] = ..., background: _Optional[str] = ..., color: _Optional[str] = ..., alpha: _Optional[str] = ..., depth: _Optional[str] = ...) -> None: ...
