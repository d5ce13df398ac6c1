"""Lazy values know the shapes and types that the server gives them."""

import copy
import dataclasses
import itertools
import pickle
import random

import numpy as np
import pytest
import torch

import bitraster as br
import bitraster.torch
from bitraster import ops
from bitraster._graph.fields import Role, operator_field
from bitraster._graph.graph import Graph
from bitraster._graph.values import Node
from bitraster.v1 import graph_pb2
from tests.e2e.helpers import noise
from tests.e2e.operator_cases import CASES

pytestmark = pytest.mark.filterwarnings(
    "ignore::bitraster.BlankImageWarning", "ignore::bitraster.SampleBudgetWarning"
)

CUBE = br.shapes.cube()
CAMERA = br.Camera.orbit(CUBE, views=2, height=5, width=7)
KINDS = [field.name for field in graph_pb2.Operator.DESCRIPTOR.fields]
EVERY_CASE = pytest.mark.parametrize("case", CASES, ids=[case.kind for case in CASES])
SIZES = [
    {},
    dict(zip("BCFGHIKLMNRVWXYZ", [2, 5, 7, 8, 10, 9, 9, 1, 11, 3, 4, 12, 8, 2, 3, 4], strict=True)),
    dict(zip("BCFGHIKLMNRVWXYZ", [6, 1, 3, 4, 1, 2, 1, 3, 3, 4, 3, 4, 2, 6, 6, 2], strict=True)),
]


def fields_within(field):
    yield field
    for child in [field.item(0)] if field.role is Role.LIST else field.children.values():
        yield from fields_within(child)


def fresh_outputs(call):
    """Each on a node of its own, since the server checks only the inputs that an output needs."""
    node = next(iter(call.values().values())).node
    for field in fields_within(operator_field(node.kind)):
        if field.role is Role.OUTPUT and (0 not in field.path or field.path[0] in node.settings):
            yield Node(node.kind, **node.settings).output(*field.path)


def assert_as_on_the_server(renderer, values):
    results = renderer.evaluate(*values)
    for value in values:
        assert (value.shape, value.dtype) == (results[value].shape, results[value].dtype), value
        assert all(type(size) is int for size in value.shape)


def is_accepted(renderer, value):
    """If the server accepts the value, the client must give it the server's shape."""
    try:
        result = renderer.evaluate(value)[value]
    except br.InvalidArgumentError:
        return False
    inputs = {path: np.shape(x) for path, x in value.node.inputs()}
    assert (value.shape, value.dtype) == (result.shape, result.dtype), (value.path, inputs)
    return True


def test_every_operator_has_a_case_and_every_tensor_a_role():
    assert {case.kind for case in CASES} == set(KINDS)
    for field in (x for kind in KINDS for x in fields_within(operator_field(kind))):
        if field._descriptor.type == field._descriptor.TYPE_STRING:
            assert field.role is not Role.SCALAR, (field.kind, field.label)


@EVERY_CASE
def test_every_output_at_several_sizes(renderer, case):
    for sizes, pick in itertools.product(SIZES, (max, min)):  # With a view axis, and without.
        shapes = {path: pick(item.shapes(), key=len) for path, item in case.inputs.items()}
        call = case._call(sizes | {"B": 1} if pick is min else sizes, shapes)
        assert_as_on_the_server(renderer, list(call.values().values()))
        assert sum(is_accepted(renderer, value) for value in fresh_outputs(call))


@EVERY_CASE
def test_whatever_the_server_accepts_has_a_shape(renderer, case):
    """One input at a time gains, loses or resizes an axis."""
    rng = random.Random(case.kind)
    accepted = 0
    for sizes in SIZES[:2]:
        shapes = {path: rng.choice(item.shapes()) for path, item in case.inputs.items()}
        call = case._call(sizes, shapes)
        calls = [call]
        for path, x in call.arrays.items():
            changed = [x[None], np.stack([x] * 2), np.stack([x] * 3)]
            changed += [x[0], x[:1], x[..., 0], x[..., :1]] if x.ndim else []
            calls += [call.replace({path: array}) for array in changed]
        for changed_call in calls:
            values = list(fresh_outputs(changed_call))
            for value in values[:1] + rng.sample(values[1:], min(1, len(values) - 1)):
                accepted += is_accepted(renderer, value)
    assert accepted


def test_settings_that_change_shapes(renderer):
    points, rows = noise(0, 2, 5, 3), noise(1, 4, 3)
    balls = br.Spheres(rows, np.ones(4))
    assert_as_on_the_server(
        renderer,
        [
            CUBE.instanced(noise(2, 3, 4, 4)).vertices,
            CUBE.instanced(noise(2, 2, 3, 3, 4)).vertices,
            CUBE.instanced(noise(2, 1, 1, 3, 4)).vertices,
            br.concatenate([rows, rows, points, rows]),
            br.concatenate([points, points[..., :1]], axis=-1),
            br.concatenate([points, points], axis=np.int64(-3)),
            br.pose(),
            br.spheres.render(balls, CAMERA.replace(far=9), background=np.ones((7, 3))).color,
            br.volume.render(br.Volume(points), CAMERA, background=np.ones((1, 5, 7, 3))).color,
            ops.render_mesh(CUBE, CAMERA, background=np.ones((9, 9))).alpha,  # It is not read.
            br.pose(noise(3, 1, 1, 4), rows[0]),
            br.pose(noise(3, 1, 1, 1, 4), points),
            ops.gather(points, np.zeros((6, 7), int)),
            ops.gather(points, 1),
            br.losses.total_variation(noise(4, 2, 3, 4, 4, 1)).per_item,
            br.losses.total_variation(points).per_item,
            br.volume.occupancy_points(np.zeros((2, 8, 8, 8))),
            br.distance.nearest(rows, CUBE).barycentrics,
            br.distance.sample_surface(CUBE, torch.tensor(5)).vertices,
            br.spheres.render(balls, CAMERA.replace(far=9), nearest=3).sphere_id,
        ],
    )


def test_values_go_wherever_the_client_needs_a_shape(renderer):
    def evaluated(value):
        return renderer.evaluate(value)[value]

    camera = CAMERA.replace(far=20)
    poses = br.Camera.orbit(CUBE, views=3, height=1, width=1).pose
    directions = ops.normalize(noise(0, 4, 3))
    radii = br.losses.l2(noise(1, 4, 2), noise(2, 4, 2)).per_item
    grid = br.volume.update_occupancy(np.ones((1, 4, 4, 4)), np.ones((1, 4, 4, 4)))
    density = br.volume.sample(np.ones((2, 2, 2)), noise(3, 2, 3, 4, 3))
    colors = ops.normals(CUBE).vertex

    def color(scene):
        return ops.render_mesh(scene, camera).color

    uses = [
        (camera.pose, lambda x: CUBE.transformed(x).vertices),
        (poses, lambda x: color(CUBE.instanced(x))),
        (directions, lambda x: color(CUBE.instanced(br.pose(translation=x)))),
        (colors, lambda x: color(br.Mesh.join([CUBE.replace(attributes=x)] * 2))),
        (colors, lambda x: color(br.Mesh.join([CUBE.replace(vertices=x), CUBE]))),
        (directions, lambda x: br.distance.loss(*[br.distance.batch([x, x])] * 2).per_item),
        (radii, lambda x: br.spheres.render(br.Spheres(directions, x), camera).color),
        (grid, br.volume.occupancy_points),
        (density, lambda x: br.volume.render(br.Volume(x), camera).color),
    ]
    for value, use in uses:
        lazy, eager = use(value), use(evaluated(value))
        assert lazy.shape == evaluated(lazy).shape
        assert np.array_equal(evaluated(lazy), evaluated(eager))


def test_lazy_indices_cannot_be_joined():
    vertices, tets = br.tets.grid(1)
    surface = br.tets.surface(br.Tets(vertices, tets, vertices[:, 0]), max_vertices=9, max_faces=8)
    with pytest.raises(br.InvalidArgumentError, match="lazy faces cannot be joined"):
        br.Mesh.join([surface, surface])


MISFITS = [
    (ops.normalize(np.ones((4, 2))), r"normalize: vectors: has shape \[4, 2\]; expected \[\*A, 3"),
    (ops.normalize(ops.normalize([1, 2])), r"normalize: vectors: has shape \[2\]"),
    (ops.normalize([[1, 2, 3], [4]]), "normalize: vectors is not a rectangular array"),
    (CUBE.transformed(np.eye(3)).vertices, r"transform: matrix: has shape \[3, 3\]"),
    (br.pose(np.ones((2, 4)), np.ones((3, 3))), r"pose: translation: has leading axes \[3\]"),
    (br.concatenate([np.ones((2, 3)), np.ones((2, 4))]), r"concatenate: parts\[1\].tensor: "),
    (br.concatenate([np.ones(3)]), r"concatenate: parts\[0\].tensor: \[3\] has too few axes"),
    (br.concatenate([np.ones(3)], 0), "concatenate: axis: counts from the end"),
    (br.concatenate([]), r"concatenate: parts\[0\].tensor: is required"),
    (
        ops.render_mesh(CUBE.replace(vertices=np.ones((3, 8, 3))), CAMERA).alpha,
        "render_mesh: mesh.camera.pose: .* with B = 3",
    ),
    (ops.render_mesh(CUBE, CAMERA, background=[0, 1]).color, "render_mesh: background: .* C = 3"),
    (ops.render_mesh(CUBE, CAMERA.replace(height=-1)).alpha, "mesh.camera.height cannot be -1"),
    (ops.over(np.ones((2, 3)), np.ones(2), np.ones((4, 3))), "over: background: "),
    (br.losses.l2(np.ones((2, 3)), np.ones((2, 4))).total, "difference_loss: comparison.target: "),
    (
        br.volume.composite(
            br.volume.march(br.volume.rays(CAMERA), max_samples=4), np.ones(4)
        ).color,
        "composite_samples: color: its axis C needs features",
    ),
]


@pytest.mark.parametrize(("value", "message"), MISFITS, ids=[message for _, message in MISFITS])
def test_shapes_that_do_not_fit(renderer, value, message):
    for _ in range(2):
        with pytest.raises(br.InvalidArgumentError, match=message):
            _ = value.shape
    assert "Value" in repr(value)
    assert not is_accepted(renderer, value)


def test_inputs_and_outputs_cannot_change_places():
    with pytest.raises(br.InvalidArgumentError, match="normalize: output: is an output"):
        Node("normalize", output=np.ones(3))
    for name in ("vectors", "missing"):
        value = Node("normalize", vectors=np.ones(3)).output(name)
        for use in (Graph().name, lambda x: x.shape, lambda x: x.dtype):
            with pytest.raises(br.InvalidArgumentError, match=f"normalize: {name}: is not an out"):
                use(value)


class ShapeOnly:
    """An array whose elements cannot be read."""

    reads = 0

    @property
    def shape(self):
        self.reads += 1
        return (4, 3)

    def __array__(self, *arguments, **options):
        raise AssertionError("the array was converted")


def test_inference_is_lazy_and_cached_and_reads_no_elements():
    array = ShapeOnly()
    first = ops.normalize(array)
    moved = br.Mesh(first, CUBE.faces).transformed(br.pose(translation=[1, 2, 3])).vertices
    joined = br.concatenate([first, moved])
    assert array.reads == 0
    assert (joined.shape, moved.shape, first.shape) == ((8, 3), (4, 3), (4, 3))
    assert array.reads == 1
    assert ops.normalize(torch.empty(9, 3, device="meta")).shape == (9, 3)
    assert ops.normalize(br.Resident(np.ones((2, 3)))).shape == (2, 3)


def test_long_and_branching_chains():
    value = noise(0, 2, 3)
    for _ in range(5000):
        value = ops.normalize(value)
    for _ in range(100):  # 2^100 paths lead through these.
        value = ops.over(value, np.ones(2), value)
    assert value.shape == (2, 3)
    graph = Graph()
    graph.name(value)
    assert len(graph.operators) == 5100


def test_a_chain_deeper_than_the_recursion_limit_runs_in_this_process(renderer):
    value = torch.tensor(noise(0, 2, 3))
    for _ in range(1000):
        value = ops.normalize(value)
    with br.embedded("cpu") as embedded:
        (result,) = bitraster.torch.evaluate(embedded, value)
    assert np.array_equal(result.numpy(), renderer.evaluate(value)[value])


def test_values_can_be_copied_and_given_a_shape(renderer):
    value = ops.render_mesh(CUBE, CAMERA).color
    expected = renderer.evaluate(value).fingerprint
    for other in (pickle.loads(pickle.dumps(value)), copy.deepcopy(value)):
        assert other.shape == value.shape == (2, 5, 7, 3)
        assert renderer.evaluate(other).fingerprint == expected
    assert pickle.loads(pickle.dumps(value)).shape == (2, 5, 7, 3)  # With its shape cached.
    mesh, other = copy.deepcopy((CUBE, value))
    assert mesh.vertices in renderer.gradients({other: None}, [mesh.vertices])
    assert dataclasses.replace(value, path=("alpha",)).shape == (2, 5, 7)
    assert br.Value(value.node, value.path, (1, 2)).shape == (1, 2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        value.shape = ()
