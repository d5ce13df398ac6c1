"""The operators' fields, as the options in the proto files describe them."""

from __future__ import annotations

import enum
import functools
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message_factory import GetMessageClass

from bitraster.errors import InvalidArgumentError
from bitraster.v1 import graph_pb2, options_pb2

Path: TypeAlias = tuple[str | int, ...]
"""Field names and list positions, from an operator's message down to one field."""


class Role(enum.Enum):
    """What a field holds."""

    SCALAR = enum.auto()  # A number, a flag or an enum.
    MESSAGE = enum.auto()
    LIST = enum.auto()
    INPUT = enum.auto()
    OUTPUT = enum.auto()


_TENSOR_OPTIONS: list[tuple[Any, Role, bool]] = [
    (options_pb2.float_input, Role.INPUT, False),
    (options_pb2.index_input, Role.INPUT, True),
    (options_pb2.float_output, Role.OUTPUT, False),
    (options_pb2.index_output, Role.OUTPUT, True),
]


class Field:
    """An operator's message, or one field at one path within it.

    There is one object for each path, so cache keys can compare fields by identity.

    Attributes:
        kind: The operator's name, such as "render_mesh".
        path: Where the field lies in the operator's message.
        label: The path as errors print it, such as "textures[0].texels".
        full_label: The same after the operator's name, such as "texture: textures[0].texels".
        role: What it holds.
        is_index: Whether a tensor is int32. Otherwise it is float32.
        pattern: A tensor's shape, in the notation of options.proto.
        axis: The letter of the axis whose size a scalar sets, if any.
        default: The value of a scalar that is not given.
        plain_types: The types whose equal values give a scalar the same bytes, signed zeros apart.
        children: A message's fields, by name.
    """

    def __init__(self, kind: str, path: Path, descriptor: Any) -> None:
        self.kind, self.path, self._descriptor = kind, path, descriptor
        self.label = _label(path)
        self.full_label = f"{kind}: {self.label}"
        self.is_index, self.pattern = False, ""
        self.plain_types: tuple[type, ...] = ()
        self.children: dict[str, Field] = {}
        self._items: dict[int, Field] = {}  # As many as the longest list so far has had.
        self._is_item = bool(path) and isinstance(path[-1], int)

        options = descriptor.GetOptions()
        self.axis: str = options.Extensions[options_pb2.axis]
        self.default: float = options.Extensions[options_pb2.default_value]
        if _is_repeated(descriptor) and not self._is_item:
            self.role = Role.LIST
        elif descriptor.message_type is not None:
            self.role = Role.MESSAGE
            for child in descriptor.message_type.fields:
                self.children[child.name] = Field(kind, (*path, child.name), child)
        else:
            self.role, self.plain_types = Role.SCALAR, _plain_types(descriptor)
            for option, role, is_index in _TENSOR_OPTIONS:
                if options.HasExtension(option):
                    self.role, self.is_index = role, is_index
                    self.pattern = options.Extensions[option]

    def item(self, position: int) -> Field:
        """The element of a list at `position`."""
        return self._items.get(position) or self._items.setdefault(
            position, Field(self.kind, (*self.path, position), self._descriptor)
        )

    def find_output(self, path: Path) -> Field:
        """The output field at `path` in this operator's message."""
        field: Field | None = self
        for step in path:
            if field is not None and isinstance(step, int):
                field = field.item(step) if field.role is Role.LIST else None
            elif field is not None:
                field = field.children.get(str(step))
        if field is None or field.role is not Role.OUTPUT:
            raise InvalidArgumentError(f"{self.kind}: {_label(path)}: is not an output")
        return field

    def error(self, problem: str) -> InvalidArgumentError:
        """An error that names the operator and this field, as the server's errors do."""
        return InvalidArgumentError(f"{self.full_label}: {problem}")

    def create(self, message: Any) -> None:
        """Makes this message field present in an operator's `message`, even if it stays empty."""
        _follow(message, self.path).SetInParent()

    def assign(self, message: Any, value: object) -> None:
        """Sets this scalar, or this tensor's name, in an operator's `message`."""
        self._set(_follow(message, self.path[: -2 if self._is_item else -1]), value)

    def encode(self, value: object) -> bytes:
        """The bytes that `value` becomes in this scalar field."""
        return bytes(self._alone(value).SerializeToString())

    def convert(self, value: object) -> Any:
        """The number or flag that the server will read for `value`. An enum keeps its name."""
        converted = getattr(self._alone(value), self._descriptor.name)
        if self._descriptor.enum_type is not None:
            return value
        return converted[0] if self._is_item else converted

    def _alone(self, value: object) -> Any:
        parent = GetMessageClass(self._descriptor.containing_type)()
        self._set(parent, value)
        return parent

    def _set(self, parent: Any, value: object) -> None:
        descriptor = self._descriptor
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value.item()  # `torch.compile` turns a NumPy scalar into such an array.
        if descriptor.enum_type is not None:
            value = _enum_number(descriptor, value)
        try:
            if self._is_item:
                getattr(parent, descriptor.name).append(value)
            else:
                setattr(parent, descriptor.name, value)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{self.label} cannot be {value!r}: {error}") from None


@functools.cache
def operator_field(kind: str) -> Field:
    """The message of the operator named `kind`, with all of its fields."""
    return Field(kind, (), graph_pb2.Operator.DESCRIPTOR.fields_by_name[kind])


def _is_repeated(descriptor: Any) -> bool:
    """Protobuf 6.31 added the first way to ask, and 7 removed the second."""
    if hasattr(descriptor, "is_repeated"):
        return bool(descriptor.is_repeated)
    return bool(descriptor.label == descriptor.LABEL_REPEATED)


def _label(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:]


def _plain_types(descriptor: Any) -> tuple[type, ...]:
    if descriptor.enum_type is not None:
        return (str,)
    if descriptor.type == descriptor.TYPE_BOOL:
        return (bool,)
    is_real = descriptor.type in (descriptor.TYPE_FLOAT, descriptor.TYPE_DOUBLE)
    return (float, int) if is_real else (int,)


def _follow(message: Any, path: Path) -> Any:
    """The message at `path`. A position just past the end of a list adds an element."""
    for step in path:
        if isinstance(step, int) and step == len(message):
            message.add()
        message = message[step] if isinstance(step, int) else getattr(message, step)
    return message


def _enum_number(descriptor: Any, name: object) -> int:
    values = descriptor.enum_type.values
    prefix = values[0].name.removesuffix("UNSPECIFIED")
    numbers: dict[object, int] = {v.name.removeprefix(prefix).lower(): v.number for v in values[1:]}
    if name not in numbers:
        # Python's option `silhouette` is the field `silhouette.method`.
        option = (
            "silhouette" if descriptor.enum_type.name == "SilhouetteMethod" else descriptor.name
        )
        raise InvalidArgumentError(
            f"{option} is {name!r}; choose from {', '.join(map(repr, numbers))}"
        )
    return numbers[name]
