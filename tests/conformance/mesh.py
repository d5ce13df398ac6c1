"""Our results for the mesh reference files, in the files' own conventions.

The files have row 0 at NDC y = -1, snap to 1/16 pixel, and give depth ties to the highest face. So
clip y is negated, which also mirrors the winding, and the faces are listed in reverse.
"""

import dataclasses

import numpy as np

import bitraster as br
from bitraster import ops

# How closely a float64 implementation matched each kind: values, grad_clip, its silhouette term,
# and other gradients. Three times that is allowed.
FLOAT64_ERRORS = {
    "raster": (8.1e-5, 6.8e-5, None, 6.7e-6),
    "texture": (1.4e-4, 7.6e-5, None, 1.4e-5),
    "antialias": (7.6e-5, 1.8e-4, 5.9e-4, 5.4e-6),
    "dibr": (3.4e-5, 4.1e-4, 5.0e-5, 2.7e-6),
    "edge": (1.2e-5, 8.8e-6, 3.6e-6, 1.8e-6),
}
FLIP_Y = np.array([1, -1, 1, 1], np.float32)


def tolerance(kind, key):
    values, clip, edge, other = FLOAT64_ERRORS[kind]
    if key == "face":
        return 0
    gradients = {"grad_clip": clip, "grad_vertices": clip, "grad_clip_edge": edge}
    return 3 * (gradients.get(key, other) if key.startswith("grad_") else values)


class Case:
    def __init__(self, renderer, kind, data):
        self.renderer, self.kind, self.data = renderer, kind, data
        self.size = dict(zip(("height", "width"), map(int, data["size"]), strict=True))
        self.mesh = br.Mesh(data["clip"] * FLIP_Y, data["faces"][::-1], data.get("attr"))
        self.camera = br.Camera(**self.size, projection="clip_space")
        self.projections = data["proj"].reshape(-1, 4, 4)
        self.perspective = self.projections[0, 3, 2] != 0
        self.raster_options = {"subpixel_bits": 4}
        self.options = {
            "silhouette": kind if kind in ("antialias", "edge") else "none",
            "own_face_only": True,
        }
        self.leaves = {"attr": data.get("attr")}
        if kind == "texture":
            texture = br.Texture(
                data["texture"],
                "trilinear" if data["mip"] else "bilinear",
                "wrap" if data["wrap"] else "clamp",
            )
            self.mesh = self.mesh.replace(
                uv=br.Attribute(data["uv"], indices=data["uv_faces"][::-1]), textures=[texture]
            )
            self.leaves = {"uv": data["uv"], "texture": data["texture"]}
        if kind == "dibr":  # The cap counts by index, so here the order stays.
            self.mesh = self.mesh.replace(faces=data["faces"])
            self.raster_options |= {
                "screen_affine": True,
                "cull": "front" if data["cull"] else "none",
            }
            soft = br.SoftMask(
                sharpness=float(data["sigmainv"]),
                reach=float(data["boxlen"]),
                max_faces=int(data["knum"]),
            )
            self.options = {"silhouette": "soft", "soft": soft}

    def results(self):
        """Yields (key, our array), some keys more than once: fused, and through the stages."""
        yield from self.fused()
        raster = ops.rasterize(self.mesh, self.camera, **self.raster_options)
        yield from self.first_stage(raster)
        yield from (
            self.texture_stage(raster) if self.kind == "texture" else self.later_stages(raster)
        )
        if self.perspective:
            yield from self.world_gradient()

    def upstream(self, color, alpha):
        pairs = {color: self.data["up_image"], alpha: self.data.get("up_mask")}
        return {value: up for value, up in pairs.items() if up is not None}

    def differentiate(self, color, alpha):
        upstream = self.upstream(color, alpha)
        found = self.renderer.gradients(
            upstream, [self.mesh.vertices, *self.leaves.values()], outputs=list(upstream)
        )
        yield from zip(
            ("image", "mask"), (found.outputs[value] for value in upstream), strict=False
        )
        yield "grad_clip", found[self.mesh.vertices] * FLIP_Y
        yield from ((f"grad_{key}", found[leaf]) for key, leaf in self.leaves.items())

    def fused(self):
        images = ops.render_mesh(self.mesh, self.camera, **self.raster_options, **self.options)
        return self.differentiate(images.color, images.alpha)

    def first_stage(self, raster):
        z = ops.interpolate(raster, self.mesh.vertices[..., 2:3])
        found = self.renderer.evaluate(raster.face_id, raster.barycentrics, raster.depth, z)
        face = found[raster.face_id]
        yield (
            "face",
            face
            if self.kind == "dibr"
            else np.where(face < 0, -1, len(self.mesh.faces) - 1 - face),
        )
        yield "bary", found[raster.barycentrics][..., :2]
        if self.perspective:  # From our metric depth to the files' z / w.
            scale, offset = self.projections[:, 2, 2:].T[..., None, None]
            yield (
                "depth",
                np.where(face < 0, 0, offset / np.where(face < 0, 1, found[raster.depth]) - scale),
            )
        else:
            yield "depth", found[z]

    def later_stages(self, raster):
        def with_silhouette(raster, color):
            if self.kind == "dibr":
                return color, ops.soft_mask(raster, self.options["soft"])
            stage = {"antialias": ops.antialias, "edge": ops.edge_gradient}.get(self.kind)
            return (stage(raster, color, own_face_only=True).image if stage else color), None

        color = ops.interpolate(raster, self.mesh.attributes)
        yield from self.differentiate(*with_silhouette(raster, color))
        if self.kind == "raster":
            return
        fixed = self.renderer.evaluate(color, raster.face_id)
        yield "color", fixed[color]
        image, mask = with_silhouette(
            dataclasses.replace(raster, face_id=fixed[raster.face_id]), fixed[color]
        )
        upstream = {mask: self.data["up_mask"]} if mask else {image: self.data["up_image"]}
        yield (
            "grad_clip_edge",
            self.renderer.gradients(upstream, [self.mesh.vertices])[self.mesh.vertices] * FLIP_Y,
        )

    def texture_stage(self, raster):
        between = {"pixel_uv": ops.interpolate(raster, self.mesh.uv)}
        if self.data["mip"]:
            between["pixel_uv_dxy"] = ops.slopes(raster, self.mesh.uv)
        image = ops.texture(self.mesh.textures, *between.values(), face_id=raster.face_id)
        yield from self.differentiate(image, None)
        values = list(between.values())
        found = self.renderer.gradients({image: self.data["up_image"]}, values, outputs=values)
        for key, value in between.items():
            yield key, found.outputs[value]
            yield f"grad_{key}", found[value]

    def world_gradient(self):
        """Through our own camera, mirrored so that its rows are the files'."""
        mesh = self.mesh.replace(vertices=self.data["vertices"])
        view, projection = (FLIP_Y[:, None] * self.data[key] for key in ("view", "proj"))
        camera = br.Camera.from_opengl(view, projection * FLIP_Y, **self.size)
        images = ops.render_mesh(mesh, camera, **self.raster_options, **self.options)
        upstream = self.upstream(images.color, images.alpha)
        yield "grad_vertices", self.renderer.gradients(upstream, [mesh.vertices])[mesh.vertices]


def measure(renderer, kind, data):
    """Each key's worst error and its tolerance."""
    errors = {}
    compared = data.get("stable", np.ones(data["face"].shape, bool))
    for key, ours in Case(renderer, kind, data).results():
        if key not in data:
            continue
        reference = data[key].astype(np.float64)
        difference = ours.reshape(reference.shape) - reference
        if key.startswith("grad_"):
            error = np.linalg.norm(difference) / np.linalg.norm(reference)
        else:
            error = (
                np.count_nonzero(difference[compared])
                if key == "face"
                else np.abs(difference[compared]).max()
            )
        errors[key] = (max(float(error), errors.get(key, (0,))[0]), tolerance(kind, key))
    return errors
