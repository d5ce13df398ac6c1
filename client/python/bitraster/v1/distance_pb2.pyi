from bitraster.v1 import options_pb2 as _options_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Primitives(_message.Message):
    __slots__ = ("vertices", "indices", "first")
    VERTICES_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    vertices: str
    indices: str
    first: str
    def __init__(self, vertices: _Optional[str] = ..., indices: _Optional[str] = ..., first: _Optional[str] = ...) -> None: ...

class Nearest(_message.Message):
    __slots__ = ("queries", "targets", "distances", "ids", "closest", "barycentrics")
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    CLOSEST_FIELD_NUMBER: _ClassVar[int]
    BARYCENTRICS_FIELD_NUMBER: _ClassVar[int]
    queries: Primitives
    targets: Primitives
    distances: str
    ids: str
    closest: str
    barycentrics: str
    def __init__(self, queries: _Optional[_Union[Primitives, _Mapping]] = ..., targets: _Optional[_Union[Primitives, _Mapping]] = ..., distances: _Optional[str] = ..., ids: _Optional[str] = ..., closest: _Optional[str] = ..., barycentrics: _Optional[str] = ...) -> None: ...

class DistanceLoss(_message.Message):
    __slots__ = ("a", "b", "total", "per_item")
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    PER_ITEM_FIELD_NUMBER: _ClassVar[int]
    a: Primitives
    b: Primitives
    total: str
    per_item: str
    def __init__(self, a: _Optional[_Union[Primitives, _Mapping]] = ..., b: _Optional[_Union[Primitives, _Mapping]] = ..., total: _Optional[str] = ..., per_item: _Optional[str] = ...) -> None: ...

class SampleSurface(_message.Message):
    __slots__ = ("mesh", "count", "seed", "points", "first", "face_ids")
    MESH_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    FACE_IDS_FIELD_NUMBER: _ClassVar[int]
    mesh: Primitives
    count: int
    seed: int
    points: str
    first: str
    face_ids: str
    def __init__(self, mesh: _Optional[_Union[Primitives, _Mapping]] = ..., count: _Optional[int] = ..., seed: _Optional[int] = ..., points: _Optional[str] = ..., first: _Optional[str] = ..., face_ids: _Optional[str] = ...) -> None: ...

class KNearest(_message.Message):
    __slots__ = ("queries", "targets", "count", "distances", "ids")
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    queries: Primitives
    targets: Primitives
    count: int
    distances: str
    ids: str
    def __init__(self, queries: _Optional[_Union[Primitives, _Mapping]] = ..., targets: _Optional[_Union[Primitives, _Mapping]] = ..., count: _Optional[int] = ..., distances: _Optional[str] = ..., ids: _Optional[str] = ...) -> None: ...

class SignedDistance(_message.Message):
    __slots__ = ("queries", "mesh", "distances")
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    MESH_FIELD_NUMBER: _ClassVar[int]
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    queries: Primitives
    mesh: Primitives
    distances: str
    def __init__(self, queries: _Optional[_Union[Primitives, _Mapping]] = ..., mesh: _Optional[_Union[Primitives, _Mapping]] = ..., distances: _Optional[str] = ...) -> None: ...
