from bitraster.v1 import camera_pb2 as _camera_pb2
from bitraster.v1 import options_pb2 as _options_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RenderGaussians(_message.Message):
    __slots__ = ("means", "rotations", "scales", "opacities", "features", "harmonics", "camera", "background", "max_degree", "steps_per_degree", "antialiased", "blur", "max_alpha", "min_radius", "screen_offsets", "absolute_probe", "color", "alpha", "depth", "radii", "centres", "conics", "mean_depths")
    MEANS_FIELD_NUMBER: _ClassVar[int]
    ROTATIONS_FIELD_NUMBER: _ClassVar[int]
    SCALES_FIELD_NUMBER: _ClassVar[int]
    OPACITIES_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    HARMONICS_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    MAX_DEGREE_FIELD_NUMBER: _ClassVar[int]
    STEPS_PER_DEGREE_FIELD_NUMBER: _ClassVar[int]
    ANTIALIASED_FIELD_NUMBER: _ClassVar[int]
    BLUR_FIELD_NUMBER: _ClassVar[int]
    MAX_ALPHA_FIELD_NUMBER: _ClassVar[int]
    MIN_RADIUS_FIELD_NUMBER: _ClassVar[int]
    SCREEN_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    ABSOLUTE_PROBE_FIELD_NUMBER: _ClassVar[int]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    RADII_FIELD_NUMBER: _ClassVar[int]
    CENTRES_FIELD_NUMBER: _ClassVar[int]
    CONICS_FIELD_NUMBER: _ClassVar[int]
    MEAN_DEPTHS_FIELD_NUMBER: _ClassVar[int]
    means: str
    rotations: str
    scales: str
    opacities: str
    features: str
    harmonics: str
    camera: _camera_pb2.Camera
    background: str
    max_degree: int
    steps_per_degree: int
    antialiased: bool
    blur: float
    max_alpha: float
    min_radius: float
    screen_offsets: str
    absolute_probe: str
    color: str
    alpha: str
    depth: str
    radii: str
    centres: str
    conics: str
    mean_depths: str
    def __init__(self, means: _Optional[str] = ..., rotations: _Optional[str] = ..., scales: _Optional[str] = ..., opacities: _Optional[str] = ..., features: _Optional[str] = ..., harmonics: _Optional[str] = ..., camera: _Optional[_Union[_camera_pb2.Camera, _Mapping]] = ..., background: _Optional[str] = ..., max_degree: _Optional[int] = ..., steps_per_degree: _Optional[int] = ..., antialiased: _Optional[bool] = ..., blur: _Optional[float] = ..., max_alpha: _Optional[float] = ..., min_radius: _Optional[float] = ..., screen_offsets: _Optional[str] = ..., absolute_probe: _Optional[str] = ..., color: _Optional[str] = ..., alpha: _Optional[str] = ..., depth: _Optional[str] = ..., radii: _Optional[str] = ..., centres: _Optional[str] = ..., conics: _Optional[str] = ..., mean_depths: _Optional[str] = ...) -> None: ...
