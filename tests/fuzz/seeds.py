"""Small, valid calls of every operator and every method, in the form that requests.cc reads."""

import io

import numpy as np
from google.protobuf.proto import serialize_length_prefixed

import bitraster as br
from bitraster import losses, ops
from bitraster._graph.graph import Graph
from bitraster._graph.values import Node, float_leaves
from bitraster.array._nodes import elementwise
from bitraster.tensors import Packed
from bitraster.v1 import fit_pb2, graph_pb2, service_pb2
from bitraster.v1.arrays_pb2 import Elementwise
from tests.e2e.helpers import noise
from tests.e2e.operator_cases import CASES
from tests.e2e.scenes import ball, cloud, fog, views

RENDER, BACKWARD, BACKWARD_STREAM, OPTIMIZE, CHECK, HEADERS = range(6)
MAX_SEED_SIZE = 16384  # The fuzzer would cut a longer one short.
INTEGERS = {"sphere_id", "pixel_count", "hit_count", "kept", "ids"}
MESH = br.shapes.blob(0)
CAMERA = br.Camera.orbit(MESH, height=6, width=9, views=2)


def mesh_values():
    lighting = br.Lighting(
        ambient=[0.1] * 3,
        directions=noise(1, 2, 3),
        colors=noise(2, 2, 3),
        specular=[0.4] * 3,
        shininess=9,
        harmonics=noise(3, 4, 3),
    )
    uv, texels = noise(1, len(MESH.vertices), 2), noise(2, 4, 5, 3)
    cube_map = br.Texture(noise(2, 6, 2, 2, 1), boundary="cube")
    for silhouette in ("antialias", "edge", "soft"):
        images = ops.render_mesh(MESH, CAMERA, silhouette=silhouette, background=[0, 1, 0])
        yield [images.color, images.alpha, images.depth]
    yield [
        ops.render_mesh(
            br.Mesh(MESH.vertices, MESH.faces, uv=uv, textures=[texels]), CAMERA, lighting=lighting
        ).color
    ]
    yield [
        ops.render_mesh(
            br.Mesh(MESH.vertices, MESH.faces, uv=MESH.vertices, textures=[cube_map]), CAMERA
        ).color
    ]
    posed = MESH.instanced(br.pose(noise(1, 2, 4), noise(2, 2, 3)))
    yield [ops.render_mesh(posed, br.Camera.look_at([1, 2, 3], height=7, width=5)).color]
    raster = ops.rasterize(MESH, CAMERA, peel=ops.rasterize(MESH, CAMERA).face_id)
    albedo = ops.texture(
        [texels], ops.interpolate(raster, uv), ops.slopes(raster, uv), face_id=raster.face_id
    )
    normal = ops.normalize(ops.interpolate(raster, ops.normals(MESH).vertex))
    image = ops.composite(raster, ops.shade(albedo, normal, lighting, normal), [1, 1, 1])
    yield [
        ops.antialias(raster, image).image,
        ops.edge_gradient(raster, image).image,
        ops.soft_mask(raster),
    ]
    packed = Node("rasterize", **raster.face_id.node.settings)
    yield [packed.output("packed"), packed.output("packed_slopes"), ops.gather(uv, MESH.faces)]
    a, b = noise(1, 2, 3, 3, 2), noise(2, 2, 3, 3, 2)
    yield [
        x.total
        for x in (
            losses.huber(a, b, b),
            losses.depth(a, b),
            losses.iou(a, b),
            losses.total_variation(a),
        )
    ]
    yield [f(MESH).total for f in (losses.laplacian, losses.edge_length, losses.normal_consistency)]


def array_values():
    """Chains that are fused, and each elementwise function."""
    x, y = br.array.asarray(noise(1, 3, 5)), br.array.asarray(noise(2, 5))
    functions = [name.removeprefix("FUNCTION_").lower() for name in Elementwise.Function.keys()[1:]]
    unary, binary = functions[: functions.index("add")], functions[functions.index("add") : -2]
    for name in unary:
        yield [elementwise(name, abs(x) / 2 + 0.1) * y + x]
    for name in binary:
        yield [br.array.where(x, elementwise(name, x * x, y), br.array.clip(x, y, 1))]
    yield [br.array.matmul(noise(1, 17, 9), noise(2, 9, 18)).sum(0)]


def system_values():
    camera, field, voxels, grid = views(2, 5, 7), ball(2, 2), fog(3, 5), noise(1, 1, 4, 4, 4)
    for scene, view in ((cloud(5, 5), camera), (cloud(3, 1), views(1, 5, 7, "orthographic"))):
        images = br.spheres.render(
            scene,
            view,
            cutoff=0.1,
            average_gradients=True,
            nearest=2,
            background=noise(1, *scene.features.shape[1:]),
        )
        yield [images.color, images.depth]
        yield [
            images.alpha,
            images.sphere_id,
            images.pixel_count,
            images.hit_count,
            images.left_out,
        ]
    images = br.tets.render(field, camera)
    yield [images.color, images.depth, images.normal]
    yield [
        br.tets.eikonal(field).total,
        br.tets.normal_consistency(field).total,
        br.tets.visible(field),
    ]
    mesh = br.tets.surface(
        field.replace(sharpness=br.ramp(1, 2, 3)),
        max_vertices=20,
        max_faces=30,
        attributes=field.vertices,
    )
    yield [ops.render_mesh(mesh, camera).color]
    probed = br.volume.sample(voxels.density, br.volume.occupancy_points(grid))
    occupancy = br.volume.occupancy(br.volume.update_occupancy(grid, probed), 0)
    yield list(
        vars(
            br.volume.render(voxels.replace(occupancy=occupancy), camera, max_steps=8, seed=1)
        ).values()
    )
    rays = br.Rays(noise(1, 3, 3), np.eye(3), np.ones(3))
    samples = br.volume.march(
        rays, occupancy, max_samples=40, max_steps=33, step_growth=0.2, jitter=[0, 1, 0.5]
    )
    blended = br.volume.composite(
        samples, np.ones(40), br.volume.sample(voxels.features, samples.positions)
    )
    yield [*vars(blended).values(), br.volume.bounds(rays).near]
    points, faces = (
        br.Primitives(noise(1, 40, 3), first=[0, 2]),
        br.Primitives(MESH.vertices, MESH.faces, [0, 7]),
    )
    yield [*vars(br.distance.nearest(points, faces)).values()]
    yield [
        br.distance.loss(br.distance.edges(MESH), points.vertices).total,
        br.distance.chamfer(faces, points, samples=5).total,
    ]


def encode(method, *messages):
    stream = io.BytesIO()
    for message in messages:
        serialize_length_prefixed(message, stream)
    return bytes([method]) + stream.getvalue()


def tensors_of(graph, with_data=True):
    described = [tensor.describe(name, with_data) for name, tensor in graph.tensors.items()]
    for tensor in described[1:]:  # A digest would reject nearly every mutation of the data.
        tensor.digest = ""
    return described


def call_seeds(values):
    graph = Graph()
    names = [graph.name(value) for value in values]
    message = graph_pb2.Graph(operators=graph.operators.values(), tensors=tensors_of(graph))
    outputs = [{"name": name} for name in names]
    yield encode(RENDER, service_pb2.RenderRequest(graph=message, outputs=outputs))
    leaves = {graph.name(leaf): None for value in values for leaf in float_leaves(value)}
    backward = service_pb2.BackwardRequest(
        graph=message,
        upstream=[
            {"tensor": graph.name(value)} for value in values if value.path[-1] not in INTEGERS
        ],
        gradients=[{"name": name} for name in leaves],
        skip_missing_gradients=True,
    )
    yield encode(BACKWARD, backward)
    yield encode(CHECK, service_pb2.CheckDeterminismRequest(backward=backward, runs=2))
    chunk = backward.graph.tensors[-1].data
    backward.graph.tensors[-1].data = b""
    part = service_pb2.BackwardStreamRequest
    yield encode(BACKWARD_STREAM, part(request=backward), part(chunk=chunk))


def backward_seed(call, upstream):
    return encode(BACKWARD, call.request_for(upstream=upstream))


def case_seeds(case):
    """A forward call to every output, and a backward call from those that have a gradient."""
    call = case.call()
    yield encode(RENDER, call.request_for(outputs=case.outputs))
    if case.differentiable:
        yield backward_seed(call, case.differentiable.split())


def alias_seeds():
    """Calls with one tensor in two roles, and a single upstream gradient.

    Aliases matter most where outputs have different sources, so those seeds are of operators with
    several. Lights and cameras would add hundreds, and are left to the mutator.
    """
    seen = set()
    for case in CASES:
        outputs = case.differentiable.split()
        for a, b, call in case.pairs() if len(outputs) > 1 else ():
            if (case.kind, a, b) in seen or {"lighting", "camera", "background"} & {*a, *b}:
                continue
            seen.add((case.kind, a, b))
            # Of the two arrays, rays accept only their own directions.
            shared = call.arrays[b if b[-1] == "directions" else a]
            yield backward_seed(call.replace({a: shared, b: shared}), outputs[:1])


def fit_seed(problem):
    graph, message = problem.compile()
    message.graph.tensors.extend(tensors_of(graph))
    parameter = message.parameters[0].tensors[0]
    count = graph.tensors[parameter].shape[0]
    pairs = np.arange(2 * count + 2).reshape(-1, 2) % (count + 1) - 1
    sources = Packed.of(pairs, "sources", indices=True).describe("sources", with_data=True)
    rows = [
        {"tensor": name, "sources": "sources"}
        for name, tensor in graph.tensors.items()
        if tensor.shape[:1] == (count,) and tensor.dtype == "float32"
    ]
    commands = [
        {"start": {"problem": message}},
        {"run": {"steps": 2}},
        {"step": 1, "fetch": {"outputs": [{"name": message.losses[0].tensor}]}},
        {"adjust": {"weights": [2]}},
        {"replace": {"tensors": [message.graph.tensors[-1]]}},
        {"fetch": {"outputs": [{"name": parameter}], "batched": True}},
        {"resize": {"tensors": [sources], "rows": rows}},
        {"run": {"steps": 1, "upstream": [message.graph.tensors[0]]}},
        {"checkpoint": {}},
    ]
    return encode(OPTIMIZE, *(fit_pb2.OptimizeRequest(**command) for command in commands))


def problems():
    color = ops.render_mesh(MESH, CAMERA).color
    parameters = [
        br.LargeSteps(MESH.vertices, 0.01, faces=MESH.faces, smoothing=1),
        br.Sgd(MESH.attributes, 0.1),
    ]
    yield br.Problem({"l2": losses.l2(color, np.zeros((1, 6, 9, 3)))}, parameters)
    x, y = noise(1, 3, 4), noise(2, 3, 4)
    adam = br.Adam(x, 0.1, unit_quaternions=True, schedule=br.Schedule(decay_steps=3))
    yield br.Problem({"l1": losses.l1(x, y)}, [adam], batch=br.MiniBatch([x, y], 2))
    y = y[:, :3]
    yield br.Problem(
        {"l2": losses.l2(x, x), "ramp": br.ramp(1, 2, 3)},
        [adam],
        updates=[br.Update(y, ops.normalize(y), 2)],
    )


def header_seeds():
    for headers in (
        "x-request-id\nmine-7\n",
        "x-request-id\ngrün\tund blau\nx-request-id\n\n",
        "authorization\nBearer 0123456789abcdef\ngrpc-timeout\n1n\n",
        "grpc-encoding\ngzip\nx-request-id-bin\nAAE\nuser-agent\nfuzzer\n",
    ):
        yield bytes([HEADERS]) + headers.encode()


def request_seeds():
    return [
        *(
            seed
            for values in (*array_values(), *mesh_values(), *system_values())
            for seed in call_seeds(values)
        ),
        *(seed for case in CASES for seed in case_seeds(case) if len(seed) <= MAX_SEED_SIZE),
        *(seed for seed in alias_seeds() if len(seed) <= MAX_SEED_SIZE),
        *map(fit_seed, problems()),
        *header_seeds(),
    ]
