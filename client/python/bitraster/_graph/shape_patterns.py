"""The generic shape rule: match the inputs against their patterns, and fill in the output's.

options.proto defines the patterns' notation. shape_rules.py holds the operators that need more.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import Any, TypeAlias

from bitraster._graph.fields import Field, Role, operator_field
from bitraster.errors import InvalidArgumentError

Shape: TypeAlias = tuple[int, ...]
_Axes: TypeAlias = tuple[int | str, ...]


class Inference:
    """The search for one output's shape.

    Attributes:
        output: The field whose shape is wanted.
        inputs: The field and shape of each input that has not been matched yet, by label.
        sizes: The size of each letter so far. A name such as "*R" has a tuple of sizes.
    """

    def __init__(
        self,
        output: Field,
        scalars: Iterable[tuple[Field, object]],
        inputs: Iterable[tuple[Field, Shape]],
    ) -> None:
        self.output = output
        self.inputs = {field.label: (field, shape) for field, shape in inputs}
        self.sizes: dict[str, Any] = {}
        self._scalars = {field.label: (field, value) for field, value in scalars}
        self._has_view_axis = False
        for field in _axis_fields(output.kind):
            # A nested message may be absent, so there only a size that is given counts.
            if len(field.path) == 1 or field.label in self._scalars:
                self.sizes[field.axis] = self.setting(field.label, int(field.default))

    def setting(self, label: str, default: Any = None) -> Any:
        """The scalar at `label` as the server will read it, or `default` if it is not given."""
        if label not in self._scalars:
            return default
        field, value = self._scalars[label]
        return field.convert(value)

    def length(self, label: str) -> int:
        """How many items of the list at `label` there are, up to the last that has a scalar."""
        paths = (field.path for field, _ in self._scalars.values())
        return max((int(path[1]) + 1 for path in paths if path[0] == label), default=0)

    def numbers(self, label: str) -> list[int]:
        """The list of scalars at `label`."""
        return [self.setting(f"{label}[{i}]") for i in range(self.length(label))]

    def labels(self, *prefixes: str) -> list[str]:
        """The labels of the unmatched inputs that start with any of `prefixes`."""
        return [label for label in self.inputs if label.startswith(prefixes)]

    def ignore(self, *prefixes: str) -> None:
        """Leaves out inputs that the server does not read, and so accepts in any shape."""
        for label in self.labels(*prefixes):
            del self.inputs[label]

    def match(self, label: str, pattern: str | None = None) -> tuple[Field, Shape]:
        """Matches a required input against `pattern`, or its own, and returns it with its shape."""
        if label not in self.inputs:
            raise InvalidArgumentError(f"{self.output.kind}: {label}: is required")
        field, shape = self.inputs.pop(label)
        alternatives = _parse(field.pattern if pattern is None else pattern)
        for axes in alternatives:
            if self._bind(axes, shape):
                return field, shape
        expected = " or ".join(f"[{', '.join(map(str, axes))}]" for axes in alternatives)
        known = ", ".join(
            f"{name} = {list(size) if isinstance(size, tuple) else size}"
            for name, size in self.sizes.items()
            if any(name in axes or f"{name}?" in axes for axes in alternatives)
        )
        raise field.error(
            f"has shape {list(shape)}; expected {expected}{f' with {known}' if known else ''}"
        )

    def result(self, pattern: str | None = None) -> Shape:
        """Matches the remaining inputs, and fills in `pattern`, or else the output's own.

        Of several alternatives, it takes the last one whose axes are all known.
        """
        for label in list(self.inputs):
            self.match(label)
        for axes in reversed(_parse(self.output.pattern if pattern is None else pattern)):
            shape: list[int] = []
            for axis in axes:
                if isinstance(axis, int):
                    shape.append(axis)
                elif axis == "B" or axis == "B?":
                    if axis == "B" or self._has_view_axis:
                        shape.append(self.sizes.get("B", 1))
                elif axis in self.sizes:
                    shape += self.sizes[axis] if axis[0] == "*" else [self.sizes[axis]]
                else:
                    break
            else:
                return tuple(shape)
        setters = [
            field.label
            for field in _fields_within(operator_field(self.output.kind))
            if axis == field.axis
            or (field.role is Role.INPUT and axis in re.split("[,|]", field.pattern))
        ]
        raise self.output.error(f"its axis {axis} needs {' or '.join(setters) or 'a shape rule'}")

    def _bind(self, axes: _Axes, shape: Shape) -> bool:
        """Whether `shape` fits `axes`. Only if it does are its sizes recorded."""
        sizes: tuple[int | Shape, ...] = shape
        has_view_axis = False
        if axes and axes[0] == "B?":
            has_view_axis = len(shape) == len(axes)
            view_axis = ("_" if shape[0] == 1 else "B",) if has_view_axis else ()
            axes = (*view_axis, *axes[1:])
        for i, axis in enumerate(axes):
            if isinstance(axis, str) and axis[0] == "*":
                end = len(shape) - (len(axes) - 1 - i)
                if end < i:
                    return False
                sizes = (*shape[:i], shape[i:end], *shape[end:])
        if len(sizes) != len(axes):
            return False
        bound = self.sizes.copy()
        for axis, size in zip(axes, sizes, strict=True):
            if axis == "_" or axis == "*":
                continue
            if size != (axis if isinstance(axis, int) else bound.setdefault(axis, size)):
                return False
        self.sizes = bound
        self._has_view_axis |= has_view_axis
        return True


@functools.cache
def _parse(pattern: str) -> tuple[_Axes, ...]:
    """The axes of each alternative. An input's pattern may have one starred axis at most."""
    return tuple(
        tuple(int(axis) if axis.isdigit() else axis for axis in shape.split(",") if axis)
        for shape in pattern.split("|")
    )


def _fields_within(message: Field) -> list[Field]:
    """All of its fields at any depth, except those within lists."""
    return [x for child in message.children.values() for x in (child, *_fields_within(child))]


@functools.cache
def _axis_fields(kind: str) -> list[Field]:
    return [field for field in _fields_within(operator_field(kind)) if field.axis]
