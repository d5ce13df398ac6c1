from bitraster.v1 import call_pb2 as _call_pb2
from bitraster.v1 import error_pb2 as _error_pb2
from bitraster.v1 import graph_pb2 as _graph_pb2
from bitraster.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Sgd(_message.Message):
    __slots__ = ("momentum",)
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    momentum: float
    def __init__(self, momentum: _Optional[float] = ...) -> None: ...

class Adam(_message.Message):
    __slots__ = ("beta1", "beta2", "epsilon")
    BETA1_FIELD_NUMBER: _ClassVar[int]
    BETA2_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    beta1: float
    beta2: float
    epsilon: float
    def __init__(self, beta1: _Optional[float] = ..., beta2: _Optional[float] = ..., epsilon: _Optional[float] = ...) -> None: ...

class LargeSteps(_message.Message):
    __slots__ = ("faces", "smoothing", "adam")
    FACES_FIELD_NUMBER: _ClassVar[int]
    SMOOTHING_FIELD_NUMBER: _ClassVar[int]
    ADAM_FIELD_NUMBER: _ClassVar[int]
    faces: str
    smoothing: float
    adam: Adam
    def __init__(self, faces: _Optional[str] = ..., smoothing: _Optional[float] = ..., adam: _Optional[_Union[Adam, _Mapping]] = ...) -> None: ...

class RateSchedule(_message.Message):
    __slots__ = ("warmup_steps", "decay_steps", "decay", "final_factor")
    WARMUP_STEPS_FIELD_NUMBER: _ClassVar[int]
    DECAY_STEPS_FIELD_NUMBER: _ClassVar[int]
    DECAY_FIELD_NUMBER: _ClassVar[int]
    FINAL_FACTOR_FIELD_NUMBER: _ClassVar[int]
    warmup_steps: int
    decay_steps: int
    decay: _graph_pb2.Decay
    final_factor: float
    def __init__(self, warmup_steps: _Optional[int] = ..., decay_steps: _Optional[int] = ..., decay: _Optional[_Union[_graph_pb2.Decay, str]] = ..., final_factor: _Optional[float] = ...) -> None: ...

class ParameterGroup(_message.Message):
    __slots__ = ("tensors", "learning_rate", "schedule", "min", "max", "unit_quaternions", "adam", "sgd", "large_steps")
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    UNIT_QUATERNIONS_FIELD_NUMBER: _ClassVar[int]
    ADAM_FIELD_NUMBER: _ClassVar[int]
    SGD_FIELD_NUMBER: _ClassVar[int]
    LARGE_STEPS_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedScalarFieldContainer[str]
    learning_rate: float
    schedule: RateSchedule
    min: float
    max: float
    unit_quaternions: bool
    adam: Adam
    sgd: Sgd
    large_steps: LargeSteps
    def __init__(self, tensors: _Optional[_Iterable[str]] = ..., learning_rate: _Optional[float] = ..., schedule: _Optional[_Union[RateSchedule, _Mapping]] = ..., min: _Optional[float] = ..., max: _Optional[float] = ..., unit_quaternions: _Optional[bool] = ..., adam: _Optional[_Union[Adam, _Mapping]] = ..., sgd: _Optional[_Union[Sgd, _Mapping]] = ..., large_steps: _Optional[_Union[LargeSteps, _Mapping]] = ...) -> None: ...

class LossTerm(_message.Message):
    __slots__ = ("tensor", "weight")
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    tensor: str
    weight: float
    def __init__(self, tensor: _Optional[str] = ..., weight: _Optional[float] = ...) -> None: ...

class MiniBatch(_message.Message):
    __slots__ = ("tensors", "size", "seed", "keep_bytes")
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    KEEP_BYTES_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedScalarFieldContainer[str]
    size: int
    seed: int
    keep_bytes: bool
    def __init__(self, tensors: _Optional[_Iterable[str]] = ..., size: _Optional[int] = ..., seed: _Optional[int] = ..., keep_bytes: _Optional[bool] = ...) -> None: ...

class Update(_message.Message):
    __slots__ = ("tensor", "source", "every")
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    EVERY_FIELD_NUMBER: _ClassVar[int]
    tensor: str
    source: str
    every: int
    def __init__(self, tensor: _Optional[str] = ..., source: _Optional[str] = ..., every: _Optional[int] = ...) -> None: ...

class CloneAndSplit(_message.Message):
    __slots__ = ("probe", "radii", "height", "width", "threshold", "split_scale", "max_scale", "reset_every")
    PROBE_FIELD_NUMBER: _ClassVar[int]
    RADII_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    SPLIT_SCALE_FIELD_NUMBER: _ClassVar[int]
    MAX_SCALE_FIELD_NUMBER: _ClassVar[int]
    RESET_EVERY_FIELD_NUMBER: _ClassVar[int]
    probe: str
    radii: str
    height: int
    width: int
    threshold: float
    split_scale: float
    max_scale: float
    reset_every: int
    def __init__(self, probe: _Optional[str] = ..., radii: _Optional[str] = ..., height: _Optional[int] = ..., width: _Optional[int] = ..., threshold: _Optional[float] = ..., split_scale: _Optional[float] = ..., max_scale: _Optional[float] = ..., reset_every: _Optional[int] = ...) -> None: ...

class Mcmc(_message.Message):
    __slots__ = ("growth", "noise")
    GROWTH_FIELD_NUMBER: _ClassVar[int]
    NOISE_FIELD_NUMBER: _ClassVar[int]
    growth: float
    noise: float
    def __init__(self, growth: _Optional[float] = ..., noise: _Optional[float] = ...) -> None: ...

class Densification(_message.Message):
    __slots__ = ("means", "rotations", "log_scales", "logit_opacities", "others", "start", "stop", "every", "max_count", "min_opacity", "seed", "clone_and_split", "mcmc")
    MEANS_FIELD_NUMBER: _ClassVar[int]
    ROTATIONS_FIELD_NUMBER: _ClassVar[int]
    LOG_SCALES_FIELD_NUMBER: _ClassVar[int]
    LOGIT_OPACITIES_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    EVERY_FIELD_NUMBER: _ClassVar[int]
    MAX_COUNT_FIELD_NUMBER: _ClassVar[int]
    MIN_OPACITY_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    CLONE_AND_SPLIT_FIELD_NUMBER: _ClassVar[int]
    MCMC_FIELD_NUMBER: _ClassVar[int]
    means: str
    rotations: str
    log_scales: str
    logit_opacities: str
    others: _containers.RepeatedScalarFieldContainer[str]
    start: int
    stop: int
    every: int
    max_count: int
    min_opacity: float
    seed: int
    clone_and_split: CloneAndSplit
    mcmc: Mcmc
    def __init__(self, means: _Optional[str] = ..., rotations: _Optional[str] = ..., log_scales: _Optional[str] = ..., logit_opacities: _Optional[str] = ..., others: _Optional[_Iterable[str]] = ..., start: _Optional[int] = ..., stop: _Optional[int] = ..., every: _Optional[int] = ..., max_count: _Optional[int] = ..., min_opacity: _Optional[float] = ..., seed: _Optional[int] = ..., clone_and_split: _Optional[_Union[CloneAndSplit, _Mapping]] = ..., mcmc: _Optional[_Union[Mcmc, _Mapping]] = ...) -> None: ...

class Problem(_message.Message):
    __slots__ = ("graph", "losses", "parameters", "batch", "updates", "densification")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    DENSIFICATION_FIELD_NUMBER: _ClassVar[int]
    graph: _graph_pb2.Graph
    losses: _containers.RepeatedCompositeFieldContainer[LossTerm]
    parameters: _containers.RepeatedCompositeFieldContainer[ParameterGroup]
    batch: MiniBatch
    updates: _containers.RepeatedCompositeFieldContainer[Update]
    densification: Densification
    def __init__(self, graph: _Optional[_Union[_graph_pb2.Graph, _Mapping]] = ..., losses: _Optional[_Iterable[_Union[LossTerm, _Mapping]]] = ..., parameters: _Optional[_Iterable[_Union[ParameterGroup, _Mapping]]] = ..., batch: _Optional[_Union[MiniBatch, _Mapping]] = ..., updates: _Optional[_Iterable[_Union[Update, _Mapping]]] = ..., densification: _Optional[_Union[Densification, _Mapping]] = ...) -> None: ...

class StartCommand(_message.Message):
    __slots__ = ("problem", "checkpoint_size", "options")
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_SIZE_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    problem: Problem
    checkpoint_size: int
    options: _call_pb2.CallOptions
    def __init__(self, problem: _Optional[_Union[Problem, _Mapping]] = ..., checkpoint_size: _Optional[int] = ..., options: _Optional[_Union[_call_pb2.CallOptions, _Mapping]] = ...) -> None: ...

class RunCommand(_message.Message):
    __slots__ = ("steps", "upstream")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    UPSTREAM_FIELD_NUMBER: _ClassVar[int]
    steps: int
    upstream: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    def __init__(self, steps: _Optional[int] = ..., upstream: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ...) -> None: ...

class FetchCommand(_message.Message):
    __slots__ = ("outputs", "batched")
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    BATCHED_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.OutputRequest]
    batched: bool
    def __init__(self, outputs: _Optional[_Iterable[_Union[_tensor_pb2.OutputRequest, _Mapping]]] = ..., batched: _Optional[bool] = ...) -> None: ...

class CheckpointCommand(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class AdjustCommand(_message.Message):
    __slots__ = ("learning_rates", "weights")
    LEARNING_RATES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    learning_rates: _containers.RepeatedScalarFieldContainer[float]
    weights: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, learning_rates: _Optional[_Iterable[float]] = ..., weights: _Optional[_Iterable[float]] = ...) -> None: ...

class ReplaceCommand(_message.Message):
    __slots__ = ("tensors",)
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    def __init__(self, tensors: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ...) -> None: ...

class RowSources(_message.Message):
    __slots__ = ("tensor", "axis", "sources")
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    tensor: str
    axis: int
    sources: str
    def __init__(self, tensor: _Optional[str] = ..., axis: _Optional[int] = ..., sources: _Optional[str] = ...) -> None: ...

class ResizeCommand(_message.Message):
    __slots__ = ("tensors", "rows")
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    rows: _containers.RepeatedCompositeFieldContainer[RowSources]
    def __init__(self, tensors: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., rows: _Optional[_Iterable[_Union[RowSources, _Mapping]]] = ...) -> None: ...

class StopCommand(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class OptimizeRequest(_message.Message):
    __slots__ = ("step", "start", "run", "fetch", "checkpoint", "adjust", "replace", "stop", "chunk", "resize")
    STEP_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    FETCH_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    ADJUST_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    RESIZE_FIELD_NUMBER: _ClassVar[int]
    step: int
    start: StartCommand
    run: RunCommand
    fetch: FetchCommand
    checkpoint: CheckpointCommand
    adjust: AdjustCommand
    replace: ReplaceCommand
    stop: StopCommand
    chunk: bytes
    resize: ResizeCommand
    def __init__(self, step: _Optional[int] = ..., start: _Optional[_Union[StartCommand, _Mapping]] = ..., run: _Optional[_Union[RunCommand, _Mapping]] = ..., fetch: _Optional[_Union[FetchCommand, _Mapping]] = ..., checkpoint: _Optional[_Union[CheckpointCommand, _Mapping]] = ..., adjust: _Optional[_Union[AdjustCommand, _Mapping]] = ..., replace: _Optional[_Union[ReplaceCommand, _Mapping]] = ..., stop: _Optional[_Union[StopCommand, _Mapping]] = ..., chunk: _Optional[bytes] = ..., resize: _Optional[_Union[ResizeCommand, _Mapping]] = ...) -> None: ...

class StepRecord(_message.Message):
    __slots__ = ("step", "loss", "losses", "fingerprint", "seconds", "rows")
    STEP_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    step: int
    loss: float
    losses: _containers.RepeatedScalarFieldContainer[float]
    fingerprint: str
    seconds: float
    rows: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, step: _Optional[int] = ..., loss: _Optional[float] = ..., losses: _Optional[_Iterable[float]] = ..., fingerprint: _Optional[str] = ..., seconds: _Optional[float] = ..., rows: _Optional[_Iterable[int]] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("steps",)
    STEPS_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[StepRecord]
    def __init__(self, steps: _Optional[_Iterable[_Union[StepRecord, _Mapping]]] = ...) -> None: ...

class Done(_message.Message):
    __slots__ = ("step", "error_code", "error_message", "outputs", "checkpoint_size", "learning_rates", "weights", "report", "error_reason")
    STEP_FIELD_NUMBER: _ClassVar[int]
    ERROR_CODE_FIELD_NUMBER: _ClassVar[int]
    ERROR_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    ERROR_REASON_FIELD_NUMBER: _ClassVar[int]
    step: int
    error_code: int
    error_message: str
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Result]
    checkpoint_size: int
    learning_rates: _containers.RepeatedScalarFieldContainer[float]
    weights: _containers.RepeatedScalarFieldContainer[float]
    report: _call_pb2.Report
    error_reason: _error_pb2.ErrorReason
    def __init__(self, step: _Optional[int] = ..., error_code: _Optional[int] = ..., error_message: _Optional[str] = ..., outputs: _Optional[_Iterable[_Union[_tensor_pb2.Result, _Mapping]]] = ..., checkpoint_size: _Optional[int] = ..., learning_rates: _Optional[_Iterable[float]] = ..., weights: _Optional[_Iterable[float]] = ..., report: _Optional[_Union[_call_pb2.Report, _Mapping]] = ..., error_reason: _Optional[_Union[_error_pb2.ErrorReason, str]] = ...) -> None: ...

class OptimizeResponse(_message.Message):
    __slots__ = ("needed", "progress", "done", "chunk")
    NEEDED_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    needed: _call_pb2.Needed
    progress: Progress
    done: Done
    chunk: bytes
    def __init__(self, needed: _Optional[_Union[_call_pb2.Needed, _Mapping]] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., done: _Optional[_Union[Done, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...
