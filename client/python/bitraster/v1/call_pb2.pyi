from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CallOptions(_message.Message):
    __slots__ = ("numerics_version", "profile", "schedule_seed", "max_piece_views", "devices")
    NUMERICS_VERSION_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_SEED_FIELD_NUMBER: _ClassVar[int]
    MAX_PIECE_VIEWS_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    numerics_version: int
    profile: bool
    schedule_seed: int
    max_piece_views: int
    devices: int
    def __init__(self, numerics_version: _Optional[int] = ..., profile: _Optional[bool] = ..., schedule_seed: _Optional[int] = ..., max_piece_views: _Optional[int] = ..., devices: _Optional[int] = ...) -> None: ...

class Count(_message.Message):
    __slots__ = ("operator_index", "name", "per_view")
    OPERATOR_INDEX_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PER_VIEW_FIELD_NUMBER: _ClassVar[int]
    operator_index: int
    name: str
    per_view: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, operator_index: _Optional[int] = ..., name: _Optional[str] = ..., per_view: _Optional[_Iterable[int]] = ...) -> None: ...

class KernelTime(_message.Message):
    __slots__ = ("name", "seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    seconds: float
    def __init__(self, name: _Optional[str] = ..., seconds: _Optional[float] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("numerics_version", "counts", "device", "device_seconds", "peak_memory_bytes", "kernels", "pieces", "devices", "exchanged_bytes")
    NUMERICS_VERSION_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PEAK_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    KERNELS_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    EXCHANGED_BYTES_FIELD_NUMBER: _ClassVar[int]
    numerics_version: int
    counts: _containers.RepeatedCompositeFieldContainer[Count]
    device: str
    device_seconds: float
    peak_memory_bytes: int
    kernels: _containers.RepeatedCompositeFieldContainer[KernelTime]
    pieces: int
    devices: int
    exchanged_bytes: int
    def __init__(self, numerics_version: _Optional[int] = ..., counts: _Optional[_Iterable[_Union[Count, _Mapping]]] = ..., device: _Optional[str] = ..., device_seconds: _Optional[float] = ..., peak_memory_bytes: _Optional[int] = ..., kernels: _Optional[_Iterable[_Union[KernelTime, _Mapping]]] = ..., pieces: _Optional[int] = ..., devices: _Optional[int] = ..., exchanged_bytes: _Optional[int] = ...) -> None: ...

class Needed(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...
