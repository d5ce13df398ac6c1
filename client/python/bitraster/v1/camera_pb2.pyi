from bitraster.v1 import options_pb2 as _options_pb2
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Projection(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PROJECTION_UNSPECIFIED: _ClassVar[Projection]
    PROJECTION_PERSPECTIVE: _ClassVar[Projection]
    PROJECTION_ORTHOGRAPHIC: _ClassVar[Projection]
    PROJECTION_CLIP_SPACE: _ClassVar[Projection]
    PROJECTION_FISHEYE: _ClassVar[Projection]
PROJECTION_UNSPECIFIED: Projection
PROJECTION_PERSPECTIVE: Projection
PROJECTION_ORTHOGRAPHIC: Projection
PROJECTION_CLIP_SPACE: Projection
PROJECTION_FISHEYE: Projection

class Camera(_message.Message):
    __slots__ = ("height", "width", "projection", "intrinsics", "pose", "near", "far", "y_down", "distortion")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    PROJECTION_FIELD_NUMBER: _ClassVar[int]
    INTRINSICS_FIELD_NUMBER: _ClassVar[int]
    POSE_FIELD_NUMBER: _ClassVar[int]
    NEAR_FIELD_NUMBER: _ClassVar[int]
    FAR_FIELD_NUMBER: _ClassVar[int]
    Y_DOWN_FIELD_NUMBER: _ClassVar[int]
    DISTORTION_FIELD_NUMBER: _ClassVar[int]
    height: int
    width: int
    projection: Projection
    intrinsics: str
    pose: str
    near: float
    far: float
    y_down: bool
    distortion: str
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ..., projection: _Optional[_Union[Projection, str]] = ..., intrinsics: _Optional[str] = ..., pose: _Optional[str] = ..., near: _Optional[float] = ..., far: _Optional[float] = ..., y_down: _Optional[bool] = ..., distortion: _Optional[str] = ...) -> None: ...

class LookAt(_message.Message):
    __slots__ = ("eye", "target", "up", "pose")
    EYE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    UP_FIELD_NUMBER: _ClassVar[int]
    POSE_FIELD_NUMBER: _ClassVar[int]
    eye: str
    target: str
    up: str
    pose: str
    def __init__(self, eye: _Optional[str] = ..., target: _Optional[str] = ..., up: _Optional[str] = ..., pose: _Optional[str] = ...) -> None: ...

class Orbit(_message.Message):
    __slots__ = ("target", "distance", "azimuth", "elevation", "pose")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    AZIMUTH_FIELD_NUMBER: _ClassVar[int]
    ELEVATION_FIELD_NUMBER: _ClassVar[int]
    POSE_FIELD_NUMBER: _ClassVar[int]
    target: str
    distance: str
    azimuth: str
    elevation: str
    pose: str
    def __init__(self, target: _Optional[str] = ..., distance: _Optional[str] = ..., azimuth: _Optional[str] = ..., elevation: _Optional[str] = ..., pose: _Optional[str] = ...) -> None: ...

class FieldOfView(_message.Message):
    __slots__ = ("degrees", "height", "width", "intrinsics")
    DEGREES_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    INTRINSICS_FIELD_NUMBER: _ClassVar[int]
    degrees: str
    height: int
    width: int
    intrinsics: str
    def __init__(self, degrees: _Optional[str] = ..., height: _Optional[int] = ..., width: _Optional[int] = ..., intrinsics: _Optional[str] = ...) -> None: ...

class Pose(_message.Message):
    __slots__ = ("rotation", "translation", "scale", "matrix")
    ROTATION_FIELD_NUMBER: _ClassVar[int]
    TRANSLATION_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    MATRIX_FIELD_NUMBER: _ClassVar[int]
    rotation: str
    translation: str
    scale: str
    matrix: str
    def __init__(self, rotation: _Optional[str] = ..., translation: _Optional[str] = ..., scale: _Optional[str] = ..., matrix: _Optional[str] = ...) -> None: ...

class Extrinsics(_message.Message):
    __slots__ = ("rotation_matrix", "rotation_vector", "translation", "pose")
    ROTATION_MATRIX_FIELD_NUMBER: _ClassVar[int]
    ROTATION_VECTOR_FIELD_NUMBER: _ClassVar[int]
    TRANSLATION_FIELD_NUMBER: _ClassVar[int]
    POSE_FIELD_NUMBER: _ClassVar[int]
    rotation_matrix: str
    rotation_vector: str
    translation: str
    pose: str
    def __init__(self, rotation_matrix: _Optional[str] = ..., rotation_vector: _Optional[str] = ..., translation: _Optional[str] = ..., pose: _Optional[str] = ...) -> None: ...

class Project(_message.Message):
    __slots__ = ("points", "camera", "pixels", "depth")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    PIXELS_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    points: str
    camera: Camera
    pixels: str
    depth: str
    def __init__(self, points: _Optional[str] = ..., camera: _Optional[_Union[Camera, _Mapping]] = ..., pixels: _Optional[str] = ..., depth: _Optional[str] = ...) -> None: ...

class Transform(_message.Message):
    __slots__ = ("points", "matrix", "instanced", "output")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    MATRIX_FIELD_NUMBER: _ClassVar[int]
    INSTANCED_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    points: str
    matrix: str
    instanced: bool
    output: str
    def __init__(self, points: _Optional[str] = ..., matrix: _Optional[str] = ..., instanced: _Optional[bool] = ..., output: _Optional[str] = ...) -> None: ...
