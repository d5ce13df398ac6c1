"""The notation of operator_cases.py: tiny calls, whose inputs may also be one tensor.

One `Case` is the whole test of a simple operator. From it, test_operators.py pins its bits and
checks its gradients, test_memory_estimates.py checks its memory, test_aliases.py gives one tensor
several roles, and tests/fuzz/seeds.py seeds the fuzzer. BITRASTER_PIN=1 pins a new case. A pinned
case's data never changes: add a variant instead.

Each input has a pattern such as "B,V,3|V,3": the shapes that it may take, the usual one first.
"""

import itertools
import zlib
from dataclasses import dataclass, field, replace

import numpy as np

from bitraster._graph.graph import Graph
from bitraster._graph.values import Node
from bitraster.v1 import graph_pb2, service_pb2, tensor_pb2
from tests.e2e.helpers import noise
from tests.e2e.scenes import length

# The sizes that a letter may take, the usual one first.
SIZES = {"B": (1, 3, 4, 2, 6), "C": (3, 4, 2, 6), "R": (3, 4), "K": (4,), "G": (4,)}
OTHER_SIZES = (6, 4, 3, 2)


def fractions(seed, shape, sizes):
    """From 0.1 to 0.9, which nearly every input accepts."""
    return np.asarray(np.float32(0.5) + np.float32(0.4) * noise(seed, *shape))


def unit_vectors(seed, shape, sizes):
    vectors = fractions(seed, shape, sizes)
    return vectors / length(vectors)[..., None]


def signed(seed, shape, sizes):
    return noise(seed, *shape)


def poses(seed, shape, sizes):
    matrix = np.float32([[0.9, 0, 0, 0], [0, 0.9, 0, 0], [0, 0, 0.5, 0.7], [0, 0, 0, 0.9]])
    return matrix[: shape[-2]] + fractions(seed, shape, sizes) / 32


def lenses(seed, shape, sizes):
    return fractions(seed, shape, sizes) / 8 + np.float32([sizes["W"], sizes["H"], 0, 0])


def coefficients(seed, shape, sizes):
    return noise(seed, *shape) / 64


def clip_positions(seed, shape, sizes):
    return noise(seed, *shape) * np.float32([1, 1, 0.5, 0.1]) + np.float32([0, 0, 0, 1])


def mip_levels(seed, shape, sizes):
    return 2 * fractions(seed, shape, sizes)


def packed_pixels(seed, shape, sizes):
    """The ids lie halfway between whole numbers, so that a small step changes no face."""
    pixels = fractions(seed, shape, sizes) / 2
    pixels[..., 3] = below("F", -1)(seed, shape[:-1], sizes) + 1.5
    return pixels


def below(limit, lowest=0):
    """Indices below a number, or below the size of a letter. They differ within a row."""

    def indices(seed, shape, sizes):
        count = sizes.get(limit, limit) - lowest
        columns = np.arange(shape[-1]) % count
        if count > 16:  # Shuffling every row would take too long, so each is a run.
            starts = (np.abs(noise(seed, *shape[:-1], 1)) * count).astype(int)
            return np.int32(lowest + (starts + columns) % count)
        order = noise(seed, *shape[:-1], count).argsort(kind="stable")
        return np.int32(lowest + order[..., columns])

    return indices


def filled(value, dtype=np.int32):
    return lambda seed, shape, sizes: np.full(shape, value, dtype)


def checkered(seed, shape, sizes):
    """Neighbours differ by at least 0.2, so their absolute difference has no kink nearby."""
    return fractions(seed, shape, sizes) + np.float32(np.indices(shape).sum(0) % 2)


def counting(seed, shape, sizes):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def alternating(seed, shape, sizes):
    return counting(seed, shape, sizes) % 2


@dataclass(frozen=True, eq=False)
class Input:
    pattern: str
    make: object = fractions

    def shapes(self):
        return [
            [int(axis) if axis.isdigit() else axis for axis in shape.split(",") if axis]
            for shape in self.pattern.split("|")
        ]


@dataclass(frozen=True)
class Size:
    """A setting that is a multiple of a letter's size."""

    letter: str
    times: int = 1


OWN_FACE_IDS = object()  # Is replaced by the face ids of the case's own `mesh`.
OWN_PACKED_RASTER = object()  # Likewise, by the raster of its `positions` and `faces`.


def _map(setting, change, path=()):
    if isinstance(setting, dict):
        return {name: _map(item, change, (*path, name)) for name, item in setting.items()}
    if isinstance(setting, list):
        return [_map(item, change, (*path, i)) for i, item in enumerate(setting)]
    return change(path, setting)


def _unify(first, second, sizes):
    """Sizes of letters that make two shapes equal, or None."""
    if len(first) != len(second):
        return None
    if not first:
        return sizes
    a, b = (
        [x] if isinstance(x, int) else [sizes[x]] if x in sizes else SIZES.get(x, OTHER_SIZES)
        for x in (first[0], second[0])
    )
    for size in (size for size in a if size in b):
        bound = {x: size for x in (first[0], second[0]) if isinstance(x, str)}
        if (found := _unify(first[1:], second[1:], sizes | bound)) is not None:
            return found
    return None


def _path(text):
    return tuple(int(step) if step.isdigit() else step for step in text.split("."))


def label(path):
    return ".".join(map(str, path))


@dataclass(frozen=True)
class CheckedElsewhere:
    """Gradients that finite differences of the case cannot check."""

    names: str
    """Outputs, or labels of inputs, between spaces."""
    reason: str
    test: str
    """The test that checks them, as "file.py::function"."""


@dataclass
class Case:
    kind: str
    differentiable: str
    """The outputs that take an upstream gradient."""
    settings: dict
    other_outputs: str = ""
    variant: str = ""
    """Tells the cases of one operator apart. It is part of the pinned name, so it never changes."""
    no_gradient: str = ""
    """The labels of the float inputs whose gradient is, by definition, missing or zero."""
    checked_elsewhere: CheckedElsewhere | None = None
    gradient_limits: dict = field(default_factory=dict)
    """Options of `check_gradients`, for outputs with too many kinks for its defaults."""
    empty_lists: dict = field(default_factory=dict)
    """For an operator whose scratch lists have a length that depends on the data, and so are not in
    its memory estimate: values that leave them empty, by the label of an input or a setting."""
    inputs: dict = field(init=False)

    def __post_init__(self):
        found = {}
        _map(self.settings, found.__setitem__)
        self.inputs = {path: item for path, item in found.items() if isinstance(item, Input)}

    @property
    def name(self):
        return f"{self.kind}-{self.variant}" if self.variant else self.kind

    @property
    def outputs(self):
        return f"{self.differentiable} {self.other_outputs}".split()

    def without_lists(self):
        def change(path, item):
            value = self.empty_lists.get(label(path))
            if value is None:
                return item
            if not isinstance(item, Input):
                return value
            return Input(item.pattern, filled(value, np.float32))

        return replace(self, settings=_map(self.settings, change))

    def letters(self):
        """The letters that set the sizes of `call`."""
        found = {}
        _map(self.settings, found.__setitem__)
        axes = [axis for item in self.inputs.values() for axis in item.shapes()[0]]
        axes += [item.letter for item in found.values() if isinstance(item, Size)]
        return {axis for axis in axes if isinstance(axis, str)}

    def call(self, **sizes):
        """With a different tensor for each input. A letter that is not given has its usual size."""
        return self._call(sizes, {})

    def random_call(self, seed, **sizes):
        """The same, with any of its shapes for each input. They need not fit together."""
        random = np.random.default_rng(seed)
        choices = {path: item.shapes() for path, item in self.inputs.items()}
        return self._call(sizes, {path: x[random.integers(len(x))] for path, x in choices.items()})

    def pairs(self):
        """For each two inputs that can be one tensor: their paths, and a call where they fit."""
        for (a, first), (b, second) in itertools.combinations(self.inputs.items(), 2):
            for shapes in itertools.product(first.shapes(), second.shapes()):
                if (sizes := _unify(*shapes, {})) is not None:
                    call = self._call(sizes, dict(zip((a, b), shapes, strict=True)))
                    if call.arrays[a].dtype == call.arrays[b].dtype:
                        yield a, b, call
                    break

    def _call(self, bound, shapes):
        sizes = {x: SIZES.get(x, OTHER_SIZES)[0] for x in "BCFGHIKLMNRVWXYZ"} | bound
        arrays = {}
        for path, item in self.inputs.items():
            shape = [sizes.get(axis, axis) for axis in shapes.get(path, item.shapes()[0])]
            arrays[path] = item.make(zlib.crc32(label(path).encode()), shape, sizes)
        return Call(self, sizes, arrays)


@dataclass
class Call:
    case: Case
    sizes: dict
    arrays: dict
    """By the path of their field."""

    def replace(self, arrays):
        return Call(self.case, self.sizes, self.arrays | arrays)

    def values(self):
        """The outputs by name, those that take an upstream gradient first."""

        def fill(path, item):
            if isinstance(item, Size):
                return item.times * self.sizes[item.letter]
            return self.arrays.get(path, item)

        settings = _map(self.case.settings, fill)
        if settings.get("face_id") is OWN_FACE_IDS:
            settings["face_id"] = Node("rasterize", mesh=settings["mesh"]).output("face_id")
        if settings.get("packed") is OWN_PACKED_RASTER:
            size = {"height": self.sizes["H"], "width": self.sizes["W"]}
            mesh = {name: settings[name] for name in ("positions", "faces")}
            settings["packed"] = Node("rasterize_packed", **size, **mesh).output("packed")
        node = Node(self.case.kind, **settings)
        return {name: node.output(*_path(name)) for name in self.case.outputs}

    def request(self):
        """A BackwardRequest with only its graph. A tensor has the name of its first field."""
        graph = Graph()
        for path, array in self.arrays.items():
            graph.name(array, f"in.{label(path)}", array.dtype == np.int32)
        for name, value in self.values().items():
            graph.name(value, name)
        tensors = [tensor.describe(name, True) for name, tensor in graph.tensors.items()]
        for tensor in tensors:
            tensor.digest = ""
        return service_pb2.BackwardRequest(
            graph=graph_pb2.Graph(tensors=tensors, operators=graph.operators.values()),
            skip_missing_gradients=True,
        )

    def request_for(self, outputs=(), upstream=(), **result_options):
        """A RenderRequest or, given outputs whose upstream gradient is ones, a BackwardRequest for
        the gradient of every float input."""
        request = self.request()
        request.outputs.extend(
            tensor_pb2.OutputRequest(name=name, **result_options) for name in outputs
        )
        if not upstream:
            return service_pb2.RenderRequest(graph=request.graph, outputs=request.outputs)
        request.upstream.extend(service_pb2.Upstream(tensor=name) for name in upstream)
        for tensor in request.graph.tensors:
            if tensor.dtype == tensor_pb2.DATA_TYPE_FLOAT32:
                request.gradients.add(name=tensor.name, **result_options)
        return request
