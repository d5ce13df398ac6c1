"""The benchmark scenes. Every array follows from the scene's name and the two mesh files."""

from dataclasses import dataclass, replace

import numpy as np

import bitraster as br

TEXTURE_SIDE = 2048
BARREL = [-0.28, 0.07, 0.002, -0.003]


@dataclass(frozen=True)
class Scene:
    mesh: str
    views: int
    side: int
    seed: int
    textured: bool = False
    soft: bool = False
    lens: bool = False

    def build(self, folder):
        """The mesh and the camera, with every array resident."""
        vertices, faces, uv = _geometry(self.mesh, folder)
        vertices = vertices - (vertices.min(0) + vertices.max(0)) / 2
        vertices /= np.linalg.norm(vertices, axis=1).max()
        random = np.random.default_rng(self.seed)
        mesh = br.Mesh(br.Resident(vertices), br.Resident(faces))
        if self.textured:
            texels = br.Resident(random.random((TEXTURE_SIDE, TEXTURE_SIDE, 3), np.float32))
            uv = br.Attribute(
                br.Resident(uv.values * (1, -1) + (0, 1)), indices=br.Resident(uv.indices)
            )
            mesh = mesh.replace(uv=uv, textures=[texels])
        else:
            mesh = mesh.replace(
                attributes=br.Resident(random.random((len(vertices), 3), np.float32))
            )
        return mesh, self.ring(vertices)

    def step(self, renderer, folder):
        """Returns what the scene builders of systems.py do."""
        mesh, camera = self.build(folder)
        upstream = self.upstream(br.ops.render_mesh(mesh, camera, **self.options))
        return upstream, [mesh.vertices, mesh.textures[0] if self.textured else mesh.attributes], []

    @property
    def options(self):
        return {"silhouette": "soft", "cull": "back", "screen_affine": True} if self.soft else {}

    def upstream(self, images):
        """Noise in [-1, 1) for the colours, and in soft scenes for the mask."""
        shape = (self.views, self.side, self.side, 4 if self.soft else 3)
        noise = np.random.default_rng(1000 + self.seed).random(shape, np.float32)[:, ::-1] * 2 - 1
        upstream = {images.color: br.Resident(noise[..., :3])}
        return upstream | ({images.alpha: br.Resident(noise[..., 3])} if self.soft else {})

    def ring(self, vertices):
        """Cameras 3 away and 20 degrees up, each zoomed until the mesh reaches 95% of the frame."""
        poses, intrinsics = [], []
        for azimuth in np.radians(30 + np.arange(self.views) * 360 / self.views):
            right = np.array([np.cos(azimuth), 0, -np.sin(azimuth)])
            level = np.cross(right, [0, 1, 0])
            forward = -np.cos(np.radians(20)) * level - [0, np.sin(np.radians(20)), 0]
            rotation = np.array([right, np.cross(forward, right), forward])
            x, y, z = (vertices @ rotation.T + [0, 0, 3]).T
            focal = 0.95 * self.side / 2 / np.abs([x / z, y / z]).max()
            poses.append(np.column_stack([rotation, [0, 0, 3]]))
            intrinsics.append([focal, focal, self.side / 2, self.side / 2])
        return br.Camera(
            height=self.side,
            width=self.side,
            pose=br.Resident(poses),
            intrinsics=br.Resident(intrinsics),
            distortion=br.Resident(BARREL) if self.lens else None,
            near=1,
            far=5,
        )


def _geometry(name, folder):
    files = {"spot": "spot.obj", "bunny": "stanford-bunny.obj", "bunny1m": "stanford-bunny.obj"}
    mesh = br.shapes.cube() if name == "cube" else br.load_mesh(folder / files[name])
    vertices, faces = mesh.vertices.astype(np.float64), mesh.faces
    for _ in range(2 if name == "bunny1m" else 0):
        vertices, faces = br.shapes.subdivide(vertices, faces)
    return vertices, faces, mesh.uv


SCENES = {
    "spot-512": Scene("spot", 8, 512, seed=1),
    "bunny-1024": Scene("bunny", 8, 1024, seed=2),
    "bunny1m-2048": Scene("bunny1m", 4, 2048, seed=3),
    "cube-2048": Scene("cube", 1, 2048, seed=4),
    "spot-tex-1024": Scene("spot", 8, 1024, seed=5, textured=True),
    "spot-soft-512": Scene("spot", 4, 512, seed=6, soft=True),
    "bunny-soft-512": Scene("bunny", 4, 512, seed=7, soft=True),
}
# No peer draws these.
LENS_SCENES = {
    f"{name}-lens": replace(SCENES[name], lens=True)
    for name in ("spot-512", "bunny-1024", "cube-2048")
}
