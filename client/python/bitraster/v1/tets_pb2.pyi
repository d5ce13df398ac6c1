from bitraster.v1 import camera_pb2 as _camera_pb2
from bitraster.v1 import options_pb2 as _options_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TetGrid(_message.Message):
    __slots__ = ("vertices", "tets", "sdf")
    VERTICES_FIELD_NUMBER: _ClassVar[int]
    TETS_FIELD_NUMBER: _ClassVar[int]
    SDF_FIELD_NUMBER: _ClassVar[int]
    vertices: str
    tets: str
    sdf: str
    def __init__(self, vertices: _Optional[str] = ..., tets: _Optional[str] = ..., sdf: _Optional[str] = ...) -> None: ...

class TetOpacity(_message.Message):
    __slots__ = ("sharpness", "alpha_threshold")
    SHARPNESS_FIELD_NUMBER: _ClassVar[int]
    ALPHA_THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    sharpness: str
    alpha_threshold: float
    def __init__(self, sharpness: _Optional[str] = ..., alpha_threshold: _Optional[float] = ...) -> None: ...

class RenderTets(_message.Message):
    __slots__ = ("grid", "opacity", "features", "camera", "background", "color", "alpha", "depth", "normal", "hit_count")
    GRID_FIELD_NUMBER: _ClassVar[int]
    OPACITY_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    NORMAL_FIELD_NUMBER: _ClassVar[int]
    HIT_COUNT_FIELD_NUMBER: _ClassVar[int]
    grid: TetGrid
    opacity: TetOpacity
    features: str
    camera: _camera_pb2.Camera
    background: str
    color: str
    alpha: str
    depth: str
    normal: str
    hit_count: str
    def __init__(self, grid: _Optional[_Union[TetGrid, _Mapping]] = ..., opacity: _Optional[_Union[TetOpacity, _Mapping]] = ..., features: _Optional[str] = ..., camera: _Optional[_Union[_camera_pb2.Camera, _Mapping]] = ..., background: _Optional[str] = ..., color: _Optional[str] = ..., alpha: _Optional[str] = ..., depth: _Optional[str] = ..., normal: _Optional[str] = ..., hit_count: _Optional[str] = ...) -> None: ...

class FilterTets(_message.Message):
    __slots__ = ("grid", "opacity", "kept")
    GRID_FIELD_NUMBER: _ClassVar[int]
    OPACITY_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    grid: TetGrid
    opacity: TetOpacity
    kept: str
    def __init__(self, grid: _Optional[_Union[TetGrid, _Mapping]] = ..., opacity: _Optional[_Union[TetOpacity, _Mapping]] = ..., kept: _Optional[str] = ...) -> None: ...

class TetGradients(_message.Message):
    __slots__ = ("grid", "gradients")
    GRID_FIELD_NUMBER: _ClassVar[int]
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    grid: TetGrid
    gradients: str
    def __init__(self, grid: _Optional[_Union[TetGrid, _Mapping]] = ..., gradients: _Optional[str] = ...) -> None: ...

class MarchTets(_message.Message):
    __slots__ = ("grid", "attributes", "max_vertices", "max_faces", "mesh_vertices", "mesh_faces", "mesh_attributes", "counts")
    GRID_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    MAX_VERTICES_FIELD_NUMBER: _ClassVar[int]
    MAX_FACES_FIELD_NUMBER: _ClassVar[int]
    MESH_VERTICES_FIELD_NUMBER: _ClassVar[int]
    MESH_FACES_FIELD_NUMBER: _ClassVar[int]
    MESH_ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    grid: TetGrid
    attributes: str
    max_vertices: int
    max_faces: int
    mesh_vertices: str
    mesh_faces: str
    mesh_attributes: str
    counts: str
    def __init__(self, grid: _Optional[_Union[TetGrid, _Mapping]] = ..., attributes: _Optional[str] = ..., max_vertices: _Optional[int] = ..., max_faces: _Optional[int] = ..., mesh_vertices: _Optional[str] = ..., mesh_faces: _Optional[str] = ..., mesh_attributes: _Optional[str] = ..., counts: _Optional[str] = ...) -> None: ...

class EikonalLoss(_message.Message):
    __slots__ = ("grid", "total", "per_item")
    GRID_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    PER_ITEM_FIELD_NUMBER: _ClassVar[int]
    grid: TetGrid
    total: str
    per_item: str
    def __init__(self, grid: _Optional[_Union[TetGrid, _Mapping]] = ..., total: _Optional[str] = ..., per_item: _Optional[str] = ...) -> None: ...

class TetNormalLoss(_message.Message):
    __slots__ = ("grid", "total", "per_item")
    GRID_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    PER_ITEM_FIELD_NUMBER: _ClassVar[int]
    grid: TetGrid
    total: str
    per_item: str
    def __init__(self, grid: _Optional[_Union[TetGrid, _Mapping]] = ..., total: _Optional[str] = ..., per_item: _Optional[str] = ...) -> None: ...
