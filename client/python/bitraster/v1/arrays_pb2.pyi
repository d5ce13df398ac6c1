from bitraster.v1 import options_pb2 as _options_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Elementwise(_message.Message):
    __slots__ = ("function", "operands", "output")
    class Function(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        FUNCTION_UNSPECIFIED: _ClassVar[Elementwise.Function]
        FUNCTION_COPY: _ClassVar[Elementwise.Function]
        FUNCTION_STOP_GRADIENT: _ClassVar[Elementwise.Function]
        FUNCTION_NEGATIVE: _ClassVar[Elementwise.Function]
        FUNCTION_ABS: _ClassVar[Elementwise.Function]
        FUNCTION_SIGN: _ClassVar[Elementwise.Function]
        FUNCTION_FLOOR: _ClassVar[Elementwise.Function]
        FUNCTION_CEIL: _ClassVar[Elementwise.Function]
        FUNCTION_ROUND: _ClassVar[Elementwise.Function]
        FUNCTION_SQRT: _ClassVar[Elementwise.Function]
        FUNCTION_EXP: _ClassVar[Elementwise.Function]
        FUNCTION_EXPM1: _ClassVar[Elementwise.Function]
        FUNCTION_LOG: _ClassVar[Elementwise.Function]
        FUNCTION_LOG1P: _ClassVar[Elementwise.Function]
        FUNCTION_SIN: _ClassVar[Elementwise.Function]
        FUNCTION_COS: _ClassVar[Elementwise.Function]
        FUNCTION_TAN: _ClassVar[Elementwise.Function]
        FUNCTION_ASIN: _ClassVar[Elementwise.Function]
        FUNCTION_ACOS: _ClassVar[Elementwise.Function]
        FUNCTION_ATAN: _ClassVar[Elementwise.Function]
        FUNCTION_TANH: _ClassVar[Elementwise.Function]
        FUNCTION_SIGMOID: _ClassVar[Elementwise.Function]
        FUNCTION_ADD: _ClassVar[Elementwise.Function]
        FUNCTION_SUBTRACT: _ClassVar[Elementwise.Function]
        FUNCTION_MULTIPLY: _ClassVar[Elementwise.Function]
        FUNCTION_DIVIDE: _ClassVar[Elementwise.Function]
        FUNCTION_REMAINDER: _ClassVar[Elementwise.Function]
        FUNCTION_POW: _ClassVar[Elementwise.Function]
        FUNCTION_ATAN2: _ClassVar[Elementwise.Function]
        FUNCTION_MINIMUM: _ClassVar[Elementwise.Function]
        FUNCTION_MAXIMUM: _ClassVar[Elementwise.Function]
        FUNCTION_EQUAL: _ClassVar[Elementwise.Function]
        FUNCTION_NOT_EQUAL: _ClassVar[Elementwise.Function]
        FUNCTION_LESS: _ClassVar[Elementwise.Function]
        FUNCTION_LESS_EQUAL: _ClassVar[Elementwise.Function]
        FUNCTION_GREATER: _ClassVar[Elementwise.Function]
        FUNCTION_GREATER_EQUAL: _ClassVar[Elementwise.Function]
        FUNCTION_WHERE: _ClassVar[Elementwise.Function]
        FUNCTION_CLIP: _ClassVar[Elementwise.Function]
    FUNCTION_UNSPECIFIED: Elementwise.Function
    FUNCTION_COPY: Elementwise.Function
    FUNCTION_STOP_GRADIENT: Elementwise.Function
    FUNCTION_NEGATIVE: Elementwise.Function
    FUNCTION_ABS: Elementwise.Function
    FUNCTION_SIGN: Elementwise.Function
    FUNCTION_FLOOR: Elementwise.Function
    FUNCTION_CEIL: Elementwise.Function
    FUNCTION_ROUND: Elementwise.Function
    FUNCTION_SQRT: Elementwise.Function
    FUNCTION_EXP: Elementwise.Function
    FUNCTION_EXPM1: Elementwise.Function
    FUNCTION_LOG: Elementwise.Function
    FUNCTION_LOG1P: Elementwise.Function
    FUNCTION_SIN: Elementwise.Function
    FUNCTION_COS: Elementwise.Function
    FUNCTION_TAN: Elementwise.Function
    FUNCTION_ASIN: Elementwise.Function
    FUNCTION_ACOS: Elementwise.Function
    FUNCTION_ATAN: Elementwise.Function
    FUNCTION_TANH: Elementwise.Function
    FUNCTION_SIGMOID: Elementwise.Function
    FUNCTION_ADD: Elementwise.Function
    FUNCTION_SUBTRACT: Elementwise.Function
    FUNCTION_MULTIPLY: Elementwise.Function
    FUNCTION_DIVIDE: Elementwise.Function
    FUNCTION_REMAINDER: Elementwise.Function
    FUNCTION_POW: Elementwise.Function
    FUNCTION_ATAN2: Elementwise.Function
    FUNCTION_MINIMUM: Elementwise.Function
    FUNCTION_MAXIMUM: Elementwise.Function
    FUNCTION_EQUAL: Elementwise.Function
    FUNCTION_NOT_EQUAL: Elementwise.Function
    FUNCTION_LESS: Elementwise.Function
    FUNCTION_LESS_EQUAL: Elementwise.Function
    FUNCTION_GREATER: Elementwise.Function
    FUNCTION_GREATER_EQUAL: Elementwise.Function
    FUNCTION_WHERE: Elementwise.Function
    FUNCTION_CLIP: Elementwise.Function
    class Operand(_message.Message):
        __slots__ = ("tensor", "constant")
        TENSOR_FIELD_NUMBER: _ClassVar[int]
        CONSTANT_FIELD_NUMBER: _ClassVar[int]
        tensor: str
        constant: float
        def __init__(self, tensor: _Optional[str] = ..., constant: _Optional[float] = ...) -> None: ...
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    function: Elementwise.Function
    operands: _containers.RepeatedCompositeFieldContainer[Elementwise.Operand]
    output: str
    def __init__(self, function: _Optional[_Union[Elementwise.Function, str]] = ..., operands: _Optional[_Iterable[_Union[Elementwise.Operand, _Mapping]]] = ..., output: _Optional[str] = ...) -> None: ...

class Reduce(_message.Message):
    __slots__ = ("values", "reduction", "axes", "keep_axes", "output", "positions")
    class Reduction(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        REDUCTION_UNSPECIFIED: _ClassVar[Reduce.Reduction]
        REDUCTION_SUM: _ClassVar[Reduce.Reduction]
        REDUCTION_MEAN: _ClassVar[Reduce.Reduction]
        REDUCTION_MIN: _ClassVar[Reduce.Reduction]
        REDUCTION_MAX: _ClassVar[Reduce.Reduction]
        REDUCTION_PRODUCT: _ClassVar[Reduce.Reduction]
    REDUCTION_UNSPECIFIED: Reduce.Reduction
    REDUCTION_SUM: Reduce.Reduction
    REDUCTION_MEAN: Reduce.Reduction
    REDUCTION_MIN: Reduce.Reduction
    REDUCTION_MAX: Reduce.Reduction
    REDUCTION_PRODUCT: Reduce.Reduction
    VALUES_FIELD_NUMBER: _ClassVar[int]
    REDUCTION_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    KEEP_AXES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    values: str
    reduction: Reduce.Reduction
    axes: _containers.RepeatedScalarFieldContainer[int]
    keep_axes: bool
    output: str
    positions: str
    def __init__(self, values: _Optional[str] = ..., reduction: _Optional[_Union[Reduce.Reduction, str]] = ..., axes: _Optional[_Iterable[int]] = ..., keep_axes: _Optional[bool] = ..., output: _Optional[str] = ..., positions: _Optional[str] = ...) -> None: ...

class Matmul(_message.Message):
    __slots__ = ("a", "b", "output")
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    a: str
    b: str
    output: str
    def __init__(self, a: _Optional[str] = ..., b: _Optional[str] = ..., output: _Optional[str] = ...) -> None: ...

class Reshape(_message.Message):
    __slots__ = ("values", "kept_axes", "shape", "output")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    KEPT_AXES_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    values: str
    kept_axes: int
    shape: _containers.RepeatedScalarFieldContainer[int]
    output: str
    def __init__(self, values: _Optional[str] = ..., kept_axes: _Optional[int] = ..., shape: _Optional[_Iterable[int]] = ..., output: _Optional[str] = ...) -> None: ...

class Transpose(_message.Message):
    __slots__ = ("values", "axes", "output")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    values: str
    axes: _containers.RepeatedScalarFieldContainer[int]
    output: str
    def __init__(self, values: _Optional[str] = ..., axes: _Optional[_Iterable[int]] = ..., output: _Optional[str] = ...) -> None: ...

class Slice(_message.Message):
    __slots__ = ("values", "axes", "output")
    class Axis(_message.Message):
        __slots__ = ("start", "stop", "step", "index", "is_new")
        START_FIELD_NUMBER: _ClassVar[int]
        STOP_FIELD_NUMBER: _ClassVar[int]
        STEP_FIELD_NUMBER: _ClassVar[int]
        INDEX_FIELD_NUMBER: _ClassVar[int]
        IS_NEW_FIELD_NUMBER: _ClassVar[int]
        start: int
        stop: int
        step: int
        index: int
        is_new: bool
        def __init__(self, start: _Optional[int] = ..., stop: _Optional[int] = ..., step: _Optional[int] = ..., index: _Optional[int] = ..., is_new: _Optional[bool] = ...) -> None: ...
    VALUES_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    values: str
    axes: _containers.RepeatedCompositeFieldContainer[Slice.Axis]
    output: str
    def __init__(self, values: _Optional[str] = ..., axes: _Optional[_Iterable[_Union[Slice.Axis, _Mapping]]] = ..., output: _Optional[str] = ...) -> None: ...

class Broadcast(_message.Message):
    __slots__ = ("values", "shape", "output")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    values: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    output: str
    def __init__(self, values: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., output: _Optional[str] = ...) -> None: ...

class Pad(_message.Message):
    __slots__ = ("values", "widths", "mode", "constant", "output")
    class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MODE_UNSPECIFIED: _ClassVar[Pad.Mode]
        MODE_CONSTANT: _ClassVar[Pad.Mode]
        MODE_EDGE: _ClassVar[Pad.Mode]
        MODE_REFLECT: _ClassVar[Pad.Mode]
        MODE_WRAP: _ClassVar[Pad.Mode]
    MODE_UNSPECIFIED: Pad.Mode
    MODE_CONSTANT: Pad.Mode
    MODE_EDGE: Pad.Mode
    MODE_REFLECT: Pad.Mode
    MODE_WRAP: Pad.Mode
    class Widths(_message.Message):
        __slots__ = ("before", "after")
        BEFORE_FIELD_NUMBER: _ClassVar[int]
        AFTER_FIELD_NUMBER: _ClassVar[int]
        before: int
        after: int
        def __init__(self, before: _Optional[int] = ..., after: _Optional[int] = ...) -> None: ...
    VALUES_FIELD_NUMBER: _ClassVar[int]
    WIDTHS_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    values: str
    widths: _containers.RepeatedCompositeFieldContainer[Pad.Widths]
    mode: Pad.Mode
    constant: float
    output: str
    def __init__(self, values: _Optional[str] = ..., widths: _Optional[_Iterable[_Union[Pad.Widths, _Mapping]]] = ..., mode: _Optional[_Union[Pad.Mode, str]] = ..., constant: _Optional[float] = ..., output: _Optional[str] = ...) -> None: ...

class Take(_message.Message):
    __slots__ = ("values", "indices", "axis", "along_axis", "output")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    ALONG_AXIS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    values: str
    indices: str
    axis: int
    along_axis: bool
    output: str
    def __init__(self, values: _Optional[str] = ..., indices: _Optional[str] = ..., axis: _Optional[int] = ..., along_axis: _Optional[bool] = ..., output: _Optional[str] = ...) -> None: ...

class ScatterAdd(_message.Message):
    __slots__ = ("values", "indices", "updates", "axis", "along_axis", "output")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    ALONG_AXIS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    values: str
    indices: str
    updates: str
    axis: int
    along_axis: bool
    output: str
    def __init__(self, values: _Optional[str] = ..., indices: _Optional[str] = ..., updates: _Optional[str] = ..., axis: _Optional[int] = ..., along_axis: _Optional[bool] = ..., output: _Optional[str] = ...) -> None: ...

class SlidingWindow(_message.Message):
    __slots__ = ("row_stride", "column_stride", "row_padding", "column_padding")
    ROW_STRIDE_FIELD_NUMBER: _ClassVar[int]
    COLUMN_STRIDE_FIELD_NUMBER: _ClassVar[int]
    ROW_PADDING_FIELD_NUMBER: _ClassVar[int]
    COLUMN_PADDING_FIELD_NUMBER: _ClassVar[int]
    row_stride: int
    column_stride: int
    row_padding: int
    column_padding: int
    def __init__(self, row_stride: _Optional[int] = ..., column_stride: _Optional[int] = ..., row_padding: _Optional[int] = ..., column_padding: _Optional[int] = ...) -> None: ...

class Convolve(_message.Message):
    __slots__ = ("image", "weights", "window", "row_dilation", "column_dilation", "groups", "output")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    ROW_DILATION_FIELD_NUMBER: _ClassVar[int]
    COLUMN_DILATION_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    image: str
    weights: str
    window: SlidingWindow
    row_dilation: int
    column_dilation: int
    groups: int
    output: str
    def __init__(self, image: _Optional[str] = ..., weights: _Optional[str] = ..., window: _Optional[_Union[SlidingWindow, _Mapping]] = ..., row_dilation: _Optional[int] = ..., column_dilation: _Optional[int] = ..., groups: _Optional[int] = ..., output: _Optional[str] = ...) -> None: ...

class Pool(_message.Message):
    __slots__ = ("image", "pooling", "rows", "columns", "window", "output")
    class Pooling(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        POOLING_UNSPECIFIED: _ClassVar[Pool.Pooling]
        POOLING_MEAN: _ClassVar[Pool.Pooling]
        POOLING_MAX: _ClassVar[Pool.Pooling]
    POOLING_UNSPECIFIED: Pool.Pooling
    POOLING_MEAN: Pool.Pooling
    POOLING_MAX: Pool.Pooling
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    POOLING_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    image: str
    pooling: Pool.Pooling
    rows: int
    columns: int
    window: SlidingWindow
    output: str
    def __init__(self, image: _Optional[str] = ..., pooling: _Optional[_Union[Pool.Pooling, str]] = ..., rows: _Optional[int] = ..., columns: _Optional[int] = ..., window: _Optional[_Union[SlidingWindow, _Mapping]] = ..., output: _Optional[str] = ...) -> None: ...

class Noise(_message.Message):
    __slots__ = ("distribution", "shape", "like", "seed", "is_fixed", "output")
    class Distribution(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        DISTRIBUTION_UNSPECIFIED: _ClassVar[Noise.Distribution]
        DISTRIBUTION_UNIFORM: _ClassVar[Noise.Distribution]
        DISTRIBUTION_NORMAL: _ClassVar[Noise.Distribution]
    DISTRIBUTION_UNSPECIFIED: Noise.Distribution
    DISTRIBUTION_UNIFORM: Noise.Distribution
    DISTRIBUTION_NORMAL: Noise.Distribution
    DISTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    LIKE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    IS_FIXED_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    distribution: Noise.Distribution
    shape: _containers.RepeatedScalarFieldContainer[int]
    like: str
    seed: int
    is_fixed: bool
    output: str
    def __init__(self, distribution: _Optional[_Union[Noise.Distribution, str]] = ..., shape: _Optional[_Iterable[int]] = ..., like: _Optional[str] = ..., seed: _Optional[int] = ..., is_fixed: _Optional[bool] = ..., output: _Optional[str] = ...) -> None: ...

class ToFloats(_message.Message):
    __slots__ = ("indices", "output")
    INDICES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    indices: str
    output: str
    def __init__(self, indices: _Optional[str] = ..., output: _Optional[str] = ...) -> None: ...

class ToIndices(_message.Message):
    __slots__ = ("values", "output")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    values: str
    output: str
    def __init__(self, values: _Optional[str] = ..., output: _Optional[str] = ...) -> None: ...
