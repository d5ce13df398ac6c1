from bitraster.v1 import options_pb2 as _options_pb2
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Penalty(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PENALTY_UNSPECIFIED: _ClassVar[Penalty]
    PENALTY_L2: _ClassVar[Penalty]
    PENALTY_L1: _ClassVar[Penalty]
    PENALTY_HUBER: _ClassVar[Penalty]
PENALTY_UNSPECIFIED: Penalty
PENALTY_L2: Penalty
PENALTY_L1: Penalty
PENALTY_HUBER: Penalty

class Comparison(_message.Message):
    __slots__ = ("values", "target", "mask")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    values: str
    target: str
    mask: str
    def __init__(self, values: _Optional[str] = ..., target: _Optional[str] = ..., mask: _Optional[str] = ...) -> None: ...

class DifferenceLoss(_message.Message):
    __slots__ = ("comparison", "penalty", "delta", "total", "per_item")
    COMPARISON_FIELD_NUMBER: _ClassVar[int]
    PENALTY_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    PER_ITEM_FIELD_NUMBER: _ClassVar[int]
    comparison: Comparison
    penalty: Penalty
    delta: float
    total: str
    per_item: str
    def __init__(self, comparison: _Optional[_Union[Comparison, _Mapping]] = ..., penalty: _Optional[_Union[Penalty, str]] = ..., delta: _Optional[float] = ..., total: _Optional[str] = ..., per_item: _Optional[str] = ...) -> None: ...

class DepthLoss(_message.Message):
    __slots__ = ("comparison", "penalty", "delta", "total", "per_item")
    COMPARISON_FIELD_NUMBER: _ClassVar[int]
    PENALTY_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    PER_ITEM_FIELD_NUMBER: _ClassVar[int]
    comparison: Comparison
    penalty: Penalty
    delta: float
    total: str
    per_item: str
    def __init__(self, comparison: _Optional[_Union[Comparison, _Mapping]] = ..., penalty: _Optional[_Union[Penalty, str]] = ..., delta: _Optional[float] = ..., total: _Optional[str] = ..., per_item: _Optional[str] = ...) -> None: ...

class IouLoss(_message.Message):
    __slots__ = ("comparison", "total", "per_item")
    COMPARISON_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    PER_ITEM_FIELD_NUMBER: _ClassVar[int]
    comparison: Comparison
    total: str
    per_item: str
    def __init__(self, comparison: _Optional[_Union[Comparison, _Mapping]] = ..., total: _Optional[str] = ..., per_item: _Optional[str] = ...) -> None: ...

class TotalVariationLoss(_message.Message):
    __slots__ = ("image", "total", "per_item")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    PER_ITEM_FIELD_NUMBER: _ClassVar[int]
    image: str
    total: str
    per_item: str
    def __init__(self, image: _Optional[str] = ..., total: _Optional[str] = ..., per_item: _Optional[str] = ...) -> None: ...

class LaplacianLoss(_message.Message):
    __slots__ = ("values", "faces", "total", "per_item")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    FACES_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    PER_ITEM_FIELD_NUMBER: _ClassVar[int]
    values: str
    faces: str
    total: str
    per_item: str
    def __init__(self, values: _Optional[str] = ..., faces: _Optional[str] = ..., total: _Optional[str] = ..., per_item: _Optional[str] = ...) -> None: ...

class EdgeLengthLoss(_message.Message):
    __slots__ = ("vertices", "faces", "length", "total", "per_item")
    VERTICES_FIELD_NUMBER: _ClassVar[int]
    FACES_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    PER_ITEM_FIELD_NUMBER: _ClassVar[int]
    vertices: str
    faces: str
    length: float
    total: str
    per_item: str
    def __init__(self, vertices: _Optional[str] = ..., faces: _Optional[str] = ..., length: _Optional[float] = ..., total: _Optional[str] = ..., per_item: _Optional[str] = ...) -> None: ...

class NormalConsistencyLoss(_message.Message):
    __slots__ = ("vertices", "faces", "total", "per_item")
    VERTICES_FIELD_NUMBER: _ClassVar[int]
    FACES_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    PER_ITEM_FIELD_NUMBER: _ClassVar[int]
    vertices: str
    faces: str
    total: str
    per_item: str
    def __init__(self, vertices: _Optional[str] = ..., faces: _Optional[str] = ..., total: _Optional[str] = ..., per_item: _Optional[str] = ...) -> None: ...

class Ssim(_message.Message):
    __slots__ = ("image", "target", "data_range", "pad", "output")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    DATA_RANGE_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    image: str
    target: str
    data_range: float
    pad: bool
    output: str
    def __init__(self, image: _Optional[str] = ..., target: _Optional[str] = ..., data_range: _Optional[float] = ..., pad: _Optional[bool] = ..., output: _Optional[str] = ...) -> None: ...
