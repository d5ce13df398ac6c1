from bitraster.v1 import camera_pb2 as _camera_pb2
from bitraster.v1 import options_pb2 as _options_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RenderSpheres(_message.Message):
    __slots__ = ("positions", "radii", "features", "opacities", "camera", "background", "gamma", "background_depth", "cutoff", "average_gradients", "nearest", "color", "alpha", "depth", "sphere_id", "hit_count", "pixel_count", "left_out")
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    RADII_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    OPACITIES_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_DEPTH_FIELD_NUMBER: _ClassVar[int]
    CUTOFF_FIELD_NUMBER: _ClassVar[int]
    AVERAGE_GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    NEAREST_FIELD_NUMBER: _ClassVar[int]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    SPHERE_ID_FIELD_NUMBER: _ClassVar[int]
    HIT_COUNT_FIELD_NUMBER: _ClassVar[int]
    PIXEL_COUNT_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    positions: str
    radii: str
    features: str
    opacities: str
    camera: _camera_pb2.Camera
    background: str
    gamma: float
    background_depth: float
    cutoff: float
    average_gradients: bool
    nearest: int
    color: str
    alpha: str
    depth: str
    sphere_id: str
    hit_count: str
    pixel_count: str
    left_out: str
    def __init__(self, positions: _Optional[str] = ..., radii: _Optional[str] = ..., features: _Optional[str] = ..., opacities: _Optional[str] = ..., camera: _Optional[_Union[_camera_pb2.Camera, _Mapping]] = ..., background: _Optional[str] = ..., gamma: _Optional[float] = ..., background_depth: _Optional[float] = ..., cutoff: _Optional[float] = ..., average_gradients: _Optional[bool] = ..., nearest: _Optional[int] = ..., color: _Optional[str] = ..., alpha: _Optional[str] = ..., depth: _Optional[str] = ..., sphere_id: _Optional[str] = ..., hit_count: _Optional[str] = ..., pixel_count: _Optional[str] = ..., left_out: _Optional[str] = ...) -> None: ...
