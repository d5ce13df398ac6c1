from bitraster.v1 import call_pb2 as _call_pb2
from bitraster.v1 import fit_pb2 as _fit_pb2
from bitraster.v1 import graph_pb2 as _graph_pb2
from bitraster.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RenderRequest(_message.Message):
    __slots__ = ("graph", "outputs", "options")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    graph: _graph_pb2.Graph
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.OutputRequest]
    options: _call_pb2.CallOptions
    def __init__(self, graph: _Optional[_Union[_graph_pb2.Graph, _Mapping]] = ..., outputs: _Optional[_Iterable[_Union[_tensor_pb2.OutputRequest, _Mapping]]] = ..., options: _Optional[_Union[_call_pb2.CallOptions, _Mapping]] = ...) -> None: ...

class RenderResponse(_message.Message):
    __slots__ = ("outputs", "fingerprint", "report")
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Result]
    fingerprint: str
    report: _call_pb2.Report
    def __init__(self, outputs: _Optional[_Iterable[_Union[_tensor_pb2.Result, _Mapping]]] = ..., fingerprint: _Optional[str] = ..., report: _Optional[_Union[_call_pb2.Report, _Mapping]] = ...) -> None: ...

class Upstream(_message.Message):
    __slots__ = ("tensor", "gradient")
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    GRADIENT_FIELD_NUMBER: _ClassVar[int]
    tensor: str
    gradient: str
    def __init__(self, tensor: _Optional[str] = ..., gradient: _Optional[str] = ...) -> None: ...

class BackwardRequest(_message.Message):
    __slots__ = ("graph", "upstream", "gradients", "outputs", "options", "skip_missing_gradients")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    UPSTREAM_FIELD_NUMBER: _ClassVar[int]
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SKIP_MISSING_GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    graph: _graph_pb2.Graph
    upstream: _containers.RepeatedCompositeFieldContainer[Upstream]
    gradients: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.OutputRequest]
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.OutputRequest]
    options: _call_pb2.CallOptions
    skip_missing_gradients: bool
    def __init__(self, graph: _Optional[_Union[_graph_pb2.Graph, _Mapping]] = ..., upstream: _Optional[_Iterable[_Union[Upstream, _Mapping]]] = ..., gradients: _Optional[_Iterable[_Union[_tensor_pb2.OutputRequest, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[_tensor_pb2.OutputRequest, _Mapping]]] = ..., options: _Optional[_Union[_call_pb2.CallOptions, _Mapping]] = ..., skip_missing_gradients: _Optional[bool] = ...) -> None: ...

class BackwardResponse(_message.Message):
    __slots__ = ("gradients", "fingerprint", "report", "outputs", "output_fingerprint")
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    gradients: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Result]
    fingerprint: str
    report: _call_pb2.Report
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Result]
    output_fingerprint: str
    def __init__(self, gradients: _Optional[_Iterable[_Union[_tensor_pb2.Result, _Mapping]]] = ..., fingerprint: _Optional[str] = ..., report: _Optional[_Union[_call_pb2.Report, _Mapping]] = ..., outputs: _Optional[_Iterable[_Union[_tensor_pb2.Result, _Mapping]]] = ..., output_fingerprint: _Optional[str] = ...) -> None: ...

class RenderStreamRequest(_message.Message):
    __slots__ = ("request", "chunk")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    request: RenderRequest
    chunk: bytes
    def __init__(self, request: _Optional[_Union[RenderRequest, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class RenderStreamResponse(_message.Message):
    __slots__ = ("needed", "response", "chunk")
    NEEDED_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    needed: _call_pb2.Needed
    response: RenderResponse
    chunk: bytes
    def __init__(self, needed: _Optional[_Union[_call_pb2.Needed, _Mapping]] = ..., response: _Optional[_Union[RenderResponse, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class BackwardStreamRequest(_message.Message):
    __slots__ = ("request", "chunk")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    request: BackwardRequest
    chunk: bytes
    def __init__(self, request: _Optional[_Union[BackwardRequest, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class BackwardStreamResponse(_message.Message):
    __slots__ = ("needed", "response", "chunk")
    NEEDED_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    needed: _call_pb2.Needed
    response: BackwardResponse
    chunk: bytes
    def __init__(self, needed: _Optional[_Union[_call_pb2.Needed, _Mapping]] = ..., response: _Optional[_Union[BackwardResponse, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class CheckDeterminismRequest(_message.Message):
    __slots__ = ("render", "backward", "runs", "against_cpu")
    RENDER_FIELD_NUMBER: _ClassVar[int]
    BACKWARD_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    AGAINST_CPU_FIELD_NUMBER: _ClassVar[int]
    render: RenderRequest
    backward: BackwardRequest
    runs: int
    against_cpu: bool
    def __init__(self, render: _Optional[_Union[RenderRequest, _Mapping]] = ..., backward: _Optional[_Union[BackwardRequest, _Mapping]] = ..., runs: _Optional[int] = ..., against_cpu: _Optional[bool] = ...) -> None: ...

class Difference(_message.Message):
    __slots__ = ("device", "operator_index", "tensor", "is_gradient", "element", "expected", "actual", "ulps", "element_count")
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_INDEX_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    IS_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    ELEMENT_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    ACTUAL_FIELD_NUMBER: _ClassVar[int]
    ULPS_FIELD_NUMBER: _ClassVar[int]
    ELEMENT_COUNT_FIELD_NUMBER: _ClassVar[int]
    device: str
    operator_index: int
    tensor: str
    is_gradient: bool
    element: _containers.RepeatedScalarFieldContainer[int]
    expected: float
    actual: float
    ulps: int
    element_count: int
    def __init__(self, device: _Optional[str] = ..., operator_index: _Optional[int] = ..., tensor: _Optional[str] = ..., is_gradient: _Optional[bool] = ..., element: _Optional[_Iterable[int]] = ..., expected: _Optional[float] = ..., actual: _Optional[float] = ..., ulps: _Optional[int] = ..., element_count: _Optional[int] = ...) -> None: ...

class CheckDeterminismResponse(_message.Message):
    __slots__ = ("runs", "difference", "output_fingerprint", "gradient_fingerprint", "report")
    RUNS_FIELD_NUMBER: _ClassVar[int]
    DIFFERENCE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    GRADIENT_FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    runs: int
    difference: Difference
    output_fingerprint: str
    gradient_fingerprint: str
    report: _call_pb2.Report
    def __init__(self, runs: _Optional[int] = ..., difference: _Optional[_Union[Difference, _Mapping]] = ..., output_fingerprint: _Optional[str] = ..., gradient_fingerprint: _Optional[str] = ..., report: _Optional[_Union[_call_pb2.Report, _Mapping]] = ...) -> None: ...

class GetServerInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DeviceInfo(_message.Message):
    __slots__ = ("id", "name", "memory_limit_bytes", "memory_in_use_bytes", "fallback_reason")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_IN_USE_BYTES_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_REASON_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    memory_limit_bytes: int
    memory_in_use_bytes: int
    fallback_reason: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., memory_limit_bytes: _Optional[int] = ..., memory_in_use_bytes: _Optional[int] = ..., fallback_reason: _Optional[str] = ...) -> None: ...

class GetServerInfoResponse(_message.Message):
    __slots__ = ("version", "numerics_version", "devices", "architectures", "operators")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NUMERICS_VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    ARCHITECTURES_FIELD_NUMBER: _ClassVar[int]
    OPERATORS_FIELD_NUMBER: _ClassVar[int]
    version: str
    numerics_version: int
    devices: _containers.RepeatedCompositeFieldContainer[DeviceInfo]
    architectures: str
    operators: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[str] = ..., numerics_version: _Optional[int] = ..., devices: _Optional[_Iterable[_Union[DeviceInfo, _Mapping]]] = ..., architectures: _Optional[str] = ..., operators: _Optional[_Iterable[str]] = ...) -> None: ...
