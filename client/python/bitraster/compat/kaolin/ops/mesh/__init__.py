"""Operations on a batch of meshes that share their faces."""

from bitraster.compat.kaolin._checks import report_missing
from bitraster.compat.kaolin.ops.mesh._inside import check_sign
from bitraster.compat.kaolin.ops.mesh.mesh import (
    average_face_vertex_features,
    compute_vertex_normals,
    index_vertices_by_faces,
    uniform_laplacian,
)
from bitraster.compat.kaolin.ops.mesh.trianglemesh import face_areas, face_normals, sample_points

__all__ = [
    "average_face_vertex_features",
    "check_sign",
    "compute_vertex_normals",
    "face_areas",
    "face_normals",
    "index_vertices_by_faces",
    "sample_points",
    "uniform_laplacian",
]
__getattr__ = report_missing(__name__)
