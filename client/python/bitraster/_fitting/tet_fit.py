"""Fits a signed distance field on tetrahedra to photographs, so that any topology can result."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bitraster import losses, ops, tets
from bitraster._fitting import visual_hull
from bitraster._fitting.backgrounds import silhouettes
from bitraster._fitting.views import first_view, per_view_arrays, region_in_view
from bitraster._fitting.visual_hull import Cube
from bitraster._graph.values import Value
from bitraster.camera import Camera
from bitraster.errors import InvalidArgumentError
from bitraster.mesh import Mesh
from bitraster.photographs import Photographs
from bitraster.problem import Adam, MiniBatch, Parameter, Problem, Schedule, ramp
from bitraster.renderer import Renderer
from bitraster.results import Results
from bitraster.tensors import Array, to_numpy

_VIEWS_PER_STEP = 4
_MARGIN_CELLS = 2.5  # How far beyond the hull there are tetrahedra.
_LEAST_DISTANCE = 0.02  # In cells. Nearer to a grid's vertex, the surface would have slivers.
_WEIGHTS = {"eikonal": 0.05, "smooth": 0.5}


@dataclass(frozen=True)
class TetFit:
    """A problem over a field, with the members that `ShapeFit` has for reading its result."""

    problem: Problem
    picture: Value
    background: Array | None
    renderer: Renderer
    camera: Camera
    field: tets.Tets
    colors: Array
    """[V, 3] starting colours of the grid's vertices."""
    is_outer: Array
    """[V] flags of the vertices on the border of the tetrahedra."""
    spacing: float

    def mesh(self, parameters: Results) -> Mesh:
        """Extracts a closed surface with vertex colours, without the parts that no view sees."""
        sdf, least = parameters[self.field.sdf], np.float32(_LEAST_DISTANCE * self.spacing)
        is_inside = (sdf < 0) & ~self.is_outer
        if not is_inside.any():
            raise InvalidArgumentError("the fit left no surface: do the cameras match the images?")
        sdf = np.where(is_inside, np.minimum(sdf, -least), np.maximum(sdf, least))
        field = self.field.replace(sdf=sdf)
        mesh = tets.extract_mesh(self.renderer, field, parameters[self.colors])
        return _seen_parts(self.renderer, mesh, self.camera)


def fit_tets(renderer: Renderer, photos: Photographs, *, steps: int, cells: int) -> TetFit:
    """Builds a problem that starts from the visual hull, or from a ball without silhouettes."""
    camera, masks = photos.camera, silhouettes(photos)
    if masks is None:
        cube = Cube(*region_in_view(camera), cells)
        offsets = np.indices((cells + 1,) * 3) - cells / 2
        distances = np.sqrt(np.square(offsets).sum(0)) - 0.4 * cells
    else:
        cube = visual_hull.cube_around_hull(renderer, camera, masks, cells)
        hull = visual_hull.carve(renderer, camera, masks, cube)
        distances = visual_hull.smoothed(visual_hull.signed_distances(hull))
    used, indices, is_outer = _tets_near_surface(distances)
    sdf = (distances.ravel()[used] * cube.spacing).astype(np.float32)
    colors = np.full((len(used), 3), 0.5, np.float32)
    # A tetrahedron has one colour. Its middle two corners take turns to give it.
    corners = np.where(np.arange(len(indices)) % 2, indices[:, 1], indices[:, 2])
    sharpness = ramp(1 / cube.spacing, 12 / cube.spacing, steps)
    field = tets.Tets(cube.points()[used], indices, sdf, ops.gather(colors, corners), sharpness)

    schedule = Schedule(decay_steps=steps, decay="cosine", final_factor=0.05)
    parameters: list[Parameter] = [
        Adam(sdf, 0.1 * cube.spacing, beta2=0.95, epsilon=1e-11 / cube.spacing, schedule=schedule),
        Adam(colors, 0.05, epsilon=1e-12, min=0, max=1, schedule=schedule),
    ]
    background = None
    if photos.alpha is None:
        background = np.median(photos.color[:, 0], (0, 1)) / 255
        parameters.append(Adam(background, 0.002, min=0, max=1))
    drawn = tets.render(field, camera, background=background)
    terms = {
        "color": losses.l2(drawn.color, photos.color),
        "eikonal": tets.eikonal(field),
        "smooth": tets.normal_consistency(field),
    }
    per_view = [*per_view_arrays(camera), photos.color]
    if masks is not None:
        terms["mask"] = losses.l2(drawn.alpha, masks)
        per_view.append(masks)
    picture = tets.render(field, first_view(camera), background=[1, 1, 1]).color
    batch = MiniBatch(per_view, min(len(photos), _VIEWS_PER_STEP))
    problem = Problem(terms, parameters, weights=_WEIGHTS, batch=batch, previews=[picture])
    return TetFit(
        problem, picture, background, renderer, camera, field, colors, is_outer, cube.spacing
    )


def _tets_near_surface(distances: Array) -> tuple[Array, Array, Array]:
    """The part of a grid within or near a shape, which saves the time of the empty rest.

    Returns:
        The numbers of its V vertices in the grid, its `[N, 4]` tetrahedra as indices of those, and
        `[V]` flags of the vertices on its border.
    """
    _, indices = tets.grid(len(distances) - 1)
    is_kept = (distances.ravel() < _MARGIN_CELLS)[indices].any(1)
    is_outer = np.pad(np.zeros([side - 2 for side in distances.shape], bool), 1, constant_values=1)
    is_outer = is_outer.ravel()
    is_outer[indices[~is_kept]] = True
    used, kept = np.unique(indices[is_kept], return_inverse=True)
    return used, kept.reshape(-1, 4).astype(np.int32), is_outer[used]


def _seen_parts(renderer: Renderer, mesh: Mesh, camera: Camera) -> Mesh:
    """Removes the connected parts that no pixel shows, such as cavities."""
    vertices, faces = to_numpy(mesh.vertices), to_numpy(mesh.faces)
    parts = _part_of_each_vertex(faces, len(vertices))
    is_seen = np.zeros(len(vertices), bool)
    for view in range(len(camera)):
        face_id = ops.rasterize(mesh, camera[view]).face_id
        shown = renderer.evaluate(face_id)[face_id]
        is_seen[parts[faces[shown[shown >= 0], 0]]] = True
    is_kept = is_seen[parts] | ~is_seen.any()
    kept_faces = (np.cumsum(is_kept) - 1)[faces[is_kept[faces[:, 0]]]].astype(np.int32)
    return Mesh(vertices[is_kept], kept_faces, to_numpy(mesh.attributes)[is_kept])


def _part_of_each_vertex(faces: Array, count: int) -> Array:
    """Labels each vertex with the lowest index in its connected part."""
    labels = np.arange(count)
    while True:
        corners = labels[faces]
        if (corners == corners[:, :1]).all():
            return labels
        np.minimum.at(labels, corners, corners.min(1, keepdims=True))
        while (labels[labels] != labels).any():
            labels = labels[labels]
