"""The shape, material and skies of fit_material.py, and Mitsuba 3's path-traced views of them."""

import mitsuba as mi
import numpy as np

import bitraster as br
import bitraster.array as xp
from bitraster.tensors import Array, to_numpy


def default_shape(rows: int = 64) -> br.Mesh:
    """A rounded cube, with UVs by longitude and latitude."""
    v, u = np.mgrid[: rows + 1, : 2 * rows + 1].reshape(2, -1) / [[rows], [2 * rows]]
    ball = _directions(u, v)
    vertices = ball / (ball**4).sum(1, keepdims=True) ** 0.25
    first = (np.arange(rows)[:, None] * (2 * rows + 1) + np.arange(2 * rows)).reshape(-1, 1, 1)
    faces = first + np.array([[0, 1, 2 * rows + 1], [1, 2 * rows + 2, 2 * rows + 1]])
    return br.Mesh(vertices, faces.reshape(-1, 3), uv=np.stack([u, v], 1), normals=vertices**3)


def _directions(u: Array, v: Array) -> Array:
    """Those of a panorama, as `Environment` lays it out."""
    across, down = 2 * np.pi * u, np.pi * v
    return np.stack(
        [-np.sin(down) * np.cos(across), np.cos(down), -np.sin(down) * np.sin(across)], -1
    )


def true_material(side: int = 512) -> br.PbrMaterial:
    """Glossy blue and matt red paint, with a lattice of gold whose roughness varies."""
    v, u = (np.mgrid[:side, :side] + 0.5) / side
    first, second = (np.sin(2 * np.pi * (6 * u + sign * 4 * v)) for sign in (1, -1))
    gold = ((0.3 - np.minimum(np.abs(first), np.abs(second))) * 10).clip(0, 1)[..., None]
    paint = np.where(
        (first * second > 0)[..., None], [0.05, 0.2, 0.55, 0.25], [0.6, 0.12, 0.08, 0.7]
    )
    metal = np.dstack([np.broadcast_to([0.95, 0.7, 0.3], (side, side, 3)), 0.2 + 0.25 * v])
    mixed = paint + gold * (metal - paint)
    surface = np.dstack([np.ones_like(gold), mixed[..., 3:], gold])
    return br.PbrMaterial(base_color_map=mixed[..., :3], metallic_roughness_map=surface)


def skies(height: int = 128) -> list[Array]:
    """Two panoramas, each with a gradient from ground to sky and four lamps."""
    v, u = (np.mgrid[:height, : 2 * height] + 0.5) / [[[height]], [[2 * height]]]
    directions, random, found = _directions(u, v), np.random.default_rng(0), []
    for ground, sky in ([0.3, 0.25, 0.2], [0.6, 0.7, 0.9]), ([0.1, 0.2, 0.1], [0.8, 0.5, 0.3]):
        light = ground + np.subtract(sky, ground) / (1 + np.exp(-8 * directions[..., 1:2]))
        for lamp in _directions(random.random(4), 0.15 + 0.5 * random.random(4)):
            light += random.uniform(12, 25, 3) * np.exp(90 * (directions @ lamp - 1))[..., None]
        found.append(light)
    return found


class Photographer:
    """Renders a mesh with Mitsuba's principled BSDF, with its shadows and up to two bounces."""

    def __init__(
        self, renderer: br.Renderer, shape: br.Mesh, material: br.PbrMaterial, samples: int
    ) -> None:
        mi.set_variant("scalar_rgb")
        mi.set_log_level(mi.LogLevel.Error)
        self._renderer, self._samples = renderer, samples
        color, surface = (to_numpy(image.texture.texels) for image in material.maps().values())
        maps = {"base_color": color, "roughness": surface[..., 1:2], "metallic": surface[..., 2:]}
        properties = mi.Properties()
        properties["bsdf"] = mi.load_dict(
            {"type": "principled"}
            | {
                name: {"type": "bitmap", "bitmap": _bitmap(x), "raw": True}
                for name, x in maps.items()
            }
        )
        # Every corner is a vertex of its own, since Mitsuba has one index for all attributes.
        count = len(to_numpy(shape.faces))
        self._mesh = mi.Mesh("shape", 3 * count, count, properties, True, True)
        normals = (
            br.ops.normals(shape).vertex
            if shape.normals is None
            else br.ops.normalize(br.Attribute.of(shape.normals).values)
        )
        buffers = mi.traverse(self._mesh)
        for name, given in {
            "positions": shape.vertices,
            "texcoords": shape.uv,
            "normals": normals,
        }.items():
            assert given is not None
            rows = br.Attribute.of(given)
            corners = br.ops.gather(
                rows.values, shape.faces if rows.indices is None else rows.indices
            )
            buffers[f"vertex_{name}"] = self._get(corners).ravel()
            buffers["faces"] = np.arange(3 * count, dtype=np.uint32)
            buffers.update()  # New positions reset the normals, so those come last.

    def _get(self, data: br.Data | None) -> Array:
        assert data is not None
        value = xp.asarray(data)
        return self._renderer.evaluate(value)[value]

    def render(self, camera: br.Camera, sky: Array) -> Array:
        """Linear `[B, H, W, 3]` images on black, for a square camera that looks along its axis."""
        turned = np.roll(sky, -sky.shape[1] // 4, 1)  # Mitsuba's panoramas start at -z.
        tracer = {"type": "path", "max_depth": 3, "hide_emitters": True}
        light = {"type": "envmap", "bitmap": _bitmap(turned)}
        scene = mi.load_dict(
            {"type": "scene", "tracer": tracer, "mesh": self._mesh, "light": light}
        )
        focal = self._get(camera.intrinsics).ravel()[0]
        film = {
            "type": "hdrfilm",
            "width": camera.width,
            "height": camera.height,
            "filter": {"type": "box"},
        }
        images = []
        for seed, pose in enumerate(self._get(camera.pose)):
            to_world = np.linalg.inv(np.vstack([pose, [0, 0, 0, 1]])) * [-1, -1, 1, 1]
            sensor = {
                "type": "perspective",
                "fov": float(np.degrees(2 * np.arctan(camera.width / 2 / focal))),
                "to_world": mi.ScalarTransform4f(to_world),
                "film": film,
                "sampler": {"type": "multijitter"},
            }
            images.append(
                np.array(
                    mi.render(scene, sensor=mi.load_dict(sensor), seed=seed, spp=self._samples)
                )
            )
        return np.stack(images)


def _bitmap(texels: Array) -> object:
    return mi.Bitmap(np.ascontiguousarray(texels, np.float32))
