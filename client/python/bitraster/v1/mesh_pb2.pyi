from bitraster.v1 import camera_pb2 as _camera_pb2
from bitraster.v1 import options_pb2 as _options_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Layout(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LAYOUT_UNSPECIFIED: _ClassVar[Layout]
    LAYOUT_VERTEX: _ClassVar[Layout]
    LAYOUT_CORNER: _ClassVar[Layout]
    LAYOUT_FACE: _ClassVar[Layout]

class Cull(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CULL_UNSPECIFIED: _ClassVar[Cull]
    CULL_NONE: _ClassVar[Cull]
    CULL_BACK: _ClassVar[Cull]
    CULL_FRONT: _ClassVar[Cull]

class SilhouetteMethod(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SILHOUETTE_METHOD_UNSPECIFIED: _ClassVar[SilhouetteMethod]
    SILHOUETTE_METHOD_ANTIALIAS: _ClassVar[SilhouetteMethod]
    SILHOUETTE_METHOD_EDGE: _ClassVar[SilhouetteMethod]
    SILHOUETTE_METHOD_SOFT: _ClassVar[SilhouetteMethod]
    SILHOUETTE_METHOD_NONE: _ClassVar[SilhouetteMethod]

class Filter(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FILTER_UNSPECIFIED: _ClassVar[Filter]
    FILTER_TRILINEAR: _ClassVar[Filter]
    FILTER_BILINEAR: _ClassVar[Filter]
    FILTER_NEAREST: _ClassVar[Filter]
    FILTER_ONE_LEVEL: _ClassVar[Filter]
    FILTER_ANISOTROPIC: _ClassVar[Filter]

class Boundary(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    BOUNDARY_UNSPECIFIED: _ClassVar[Boundary]
    BOUNDARY_WRAP: _ClassVar[Boundary]
    BOUNDARY_CLAMP: _ClassVar[Boundary]
    BOUNDARY_ZERO: _ClassVar[Boundary]
    BOUNDARY_CUBE: _ClassVar[Boundary]
    BOUNDARY_MIRROR: _ClassVar[Boundary]
LAYOUT_UNSPECIFIED: Layout
LAYOUT_VERTEX: Layout
LAYOUT_CORNER: Layout
LAYOUT_FACE: Layout
CULL_UNSPECIFIED: Cull
CULL_NONE: Cull
CULL_BACK: Cull
CULL_FRONT: Cull
SILHOUETTE_METHOD_UNSPECIFIED: SilhouetteMethod
SILHOUETTE_METHOD_ANTIALIAS: SilhouetteMethod
SILHOUETTE_METHOD_EDGE: SilhouetteMethod
SILHOUETTE_METHOD_SOFT: SilhouetteMethod
SILHOUETTE_METHOD_NONE: SilhouetteMethod
FILTER_UNSPECIFIED: Filter
FILTER_TRILINEAR: Filter
FILTER_BILINEAR: Filter
FILTER_NEAREST: Filter
FILTER_ONE_LEVEL: Filter
FILTER_ANISOTROPIC: Filter
BOUNDARY_UNSPECIFIED: Boundary
BOUNDARY_WRAP: Boundary
BOUNDARY_CLAMP: Boundary
BOUNDARY_ZERO: Boundary
BOUNDARY_CUBE: Boundary
BOUNDARY_MIRROR: Boundary

class MeshView(_message.Message):
    __slots__ = ("vertices", "faces", "camera")
    VERTICES_FIELD_NUMBER: _ClassVar[int]
    FACES_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    vertices: str
    faces: str
    camera: _camera_pb2.Camera
    def __init__(self, vertices: _Optional[str] = ..., faces: _Optional[str] = ..., camera: _Optional[_Union[_camera_pb2.Camera, _Mapping]] = ...) -> None: ...

class Attribute(_message.Message):
    __slots__ = ("values", "layout", "indices")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    values: str
    layout: Layout
    indices: str
    def __init__(self, values: _Optional[str] = ..., layout: _Optional[_Union[Layout, str]] = ..., indices: _Optional[str] = ...) -> None: ...

class RasterOptions(_message.Message):
    __slots__ = ("cull", "subpixel_bits", "screen_affine", "peel")
    CULL_FIELD_NUMBER: _ClassVar[int]
    SUBPIXEL_BITS_FIELD_NUMBER: _ClassVar[int]
    SCREEN_AFFINE_FIELD_NUMBER: _ClassVar[int]
    PEEL_FIELD_NUMBER: _ClassVar[int]
    cull: Cull
    subpixel_bits: int
    screen_affine: bool
    peel: str
    def __init__(self, cull: _Optional[_Union[Cull, str]] = ..., subpixel_bits: _Optional[int] = ..., screen_affine: _Optional[bool] = ..., peel: _Optional[str] = ...) -> None: ...

class SoftMaskOptions(_message.Message):
    __slots__ = ("sharpness", "reach", "max_faces")
    SHARPNESS_FIELD_NUMBER: _ClassVar[int]
    REACH_FIELD_NUMBER: _ClassVar[int]
    MAX_FACES_FIELD_NUMBER: _ClassVar[int]
    sharpness: float
    reach: float
    max_faces: int
    def __init__(self, sharpness: _Optional[float] = ..., reach: _Optional[float] = ..., max_faces: _Optional[int] = ...) -> None: ...

class SilhouetteOptions(_message.Message):
    __slots__ = ("method", "own_face_only", "soft")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    OWN_FACE_ONLY_FIELD_NUMBER: _ClassVar[int]
    SOFT_FIELD_NUMBER: _ClassVar[int]
    method: SilhouetteMethod
    own_face_only: bool
    soft: SoftMaskOptions
    def __init__(self, method: _Optional[_Union[SilhouetteMethod, str]] = ..., own_face_only: _Optional[bool] = ..., soft: _Optional[_Union[SoftMaskOptions, _Mapping]] = ...) -> None: ...

class TextureMap(_message.Message):
    __slots__ = ("texels", "filter", "boundary", "usage", "max_level", "levels", "boundary_v")
    TEXELS_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    BOUNDARY_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    MAX_LEVEL_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    BOUNDARY_V_FIELD_NUMBER: _ClassVar[int]
    texels: str
    filter: Filter
    boundary: Boundary
    usage: str
    max_level: int
    levels: _containers.RepeatedScalarFieldContainer[str]
    boundary_v: Boundary
    def __init__(self, texels: _Optional[str] = ..., filter: _Optional[_Union[Filter, str]] = ..., boundary: _Optional[_Union[Boundary, str]] = ..., usage: _Optional[str] = ..., max_level: _Optional[int] = ..., levels: _Optional[_Iterable[str]] = ..., boundary_v: _Optional[_Union[Boundary, str]] = ...) -> None: ...

class Lighting(_message.Message):
    __slots__ = ("ambient", "directions", "colors", "specular", "shininess", "harmonics", "two_sided")
    AMBIENT_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    COLORS_FIELD_NUMBER: _ClassVar[int]
    SPECULAR_FIELD_NUMBER: _ClassVar[int]
    SHININESS_FIELD_NUMBER: _ClassVar[int]
    HARMONICS_FIELD_NUMBER: _ClassVar[int]
    TWO_SIDED_FIELD_NUMBER: _ClassVar[int]
    ambient: str
    directions: str
    colors: str
    specular: str
    shininess: str
    harmonics: str
    two_sided: bool
    def __init__(self, ambient: _Optional[str] = ..., directions: _Optional[str] = ..., colors: _Optional[str] = ..., specular: _Optional[str] = ..., shininess: _Optional[str] = ..., harmonics: _Optional[str] = ..., two_sided: _Optional[bool] = ...) -> None: ...

class RenderMesh(_message.Message):
    __slots__ = ("mesh", "raster", "silhouette", "attributes", "uv", "textures", "face_materials", "normals", "flat_shading", "lighting", "background", "color", "alpha", "depth", "face_id", "barycentrics", "normal", "position")
    MESH_FIELD_NUMBER: _ClassVar[int]
    RASTER_FIELD_NUMBER: _ClassVar[int]
    SILHOUETTE_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    UV_FIELD_NUMBER: _ClassVar[int]
    TEXTURES_FIELD_NUMBER: _ClassVar[int]
    FACE_MATERIALS_FIELD_NUMBER: _ClassVar[int]
    NORMALS_FIELD_NUMBER: _ClassVar[int]
    FLAT_SHADING_FIELD_NUMBER: _ClassVar[int]
    LIGHTING_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    FACE_ID_FIELD_NUMBER: _ClassVar[int]
    BARYCENTRICS_FIELD_NUMBER: _ClassVar[int]
    NORMAL_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    mesh: MeshView
    raster: RasterOptions
    silhouette: SilhouetteOptions
    attributes: Attribute
    uv: Attribute
    textures: _containers.RepeatedCompositeFieldContainer[TextureMap]
    face_materials: str
    normals: Attribute
    flat_shading: bool
    lighting: Lighting
    background: str
    color: str
    alpha: str
    depth: str
    face_id: str
    barycentrics: str
    normal: str
    position: str
    def __init__(self, mesh: _Optional[_Union[MeshView, _Mapping]] = ..., raster: _Optional[_Union[RasterOptions, _Mapping]] = ..., silhouette: _Optional[_Union[SilhouetteOptions, _Mapping]] = ..., attributes: _Optional[_Union[Attribute, _Mapping]] = ..., uv: _Optional[_Union[Attribute, _Mapping]] = ..., textures: _Optional[_Iterable[_Union[TextureMap, _Mapping]]] = ..., face_materials: _Optional[str] = ..., normals: _Optional[_Union[Attribute, _Mapping]] = ..., flat_shading: _Optional[bool] = ..., lighting: _Optional[_Union[Lighting, _Mapping]] = ..., background: _Optional[str] = ..., color: _Optional[str] = ..., alpha: _Optional[str] = ..., depth: _Optional[str] = ..., face_id: _Optional[str] = ..., barycentrics: _Optional[str] = ..., normal: _Optional[str] = ..., position: _Optional[str] = ...) -> None: ...

class Rasterize(_message.Message):
    __slots__ = ("mesh", "raster", "face_id", "barycentrics", "barycentric_slopes", "depth", "packed", "packed_slopes")
    MESH_FIELD_NUMBER: _ClassVar[int]
    RASTER_FIELD_NUMBER: _ClassVar[int]
    FACE_ID_FIELD_NUMBER: _ClassVar[int]
    BARYCENTRICS_FIELD_NUMBER: _ClassVar[int]
    BARYCENTRIC_SLOPES_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    PACKED_SLOPES_FIELD_NUMBER: _ClassVar[int]
    mesh: MeshView
    raster: RasterOptions
    face_id: str
    barycentrics: str
    barycentric_slopes: str
    depth: str
    packed: str
    packed_slopes: str
    def __init__(self, mesh: _Optional[_Union[MeshView, _Mapping]] = ..., raster: _Optional[_Union[RasterOptions, _Mapping]] = ..., face_id: _Optional[str] = ..., barycentrics: _Optional[str] = ..., barycentric_slopes: _Optional[str] = ..., depth: _Optional[str] = ..., packed: _Optional[str] = ..., packed_slopes: _Optional[str] = ...) -> None: ...

class Interpolate(_message.Message):
    __slots__ = ("attribute", "faces", "face_id", "barycentrics", "barycentric_slopes", "mesh", "image", "slopes")
    ATTRIBUTE_FIELD_NUMBER: _ClassVar[int]
    FACES_FIELD_NUMBER: _ClassVar[int]
    FACE_ID_FIELD_NUMBER: _ClassVar[int]
    BARYCENTRICS_FIELD_NUMBER: _ClassVar[int]
    BARYCENTRIC_SLOPES_FIELD_NUMBER: _ClassVar[int]
    MESH_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    SLOPES_FIELD_NUMBER: _ClassVar[int]
    attribute: Attribute
    faces: str
    face_id: str
    barycentrics: str
    barycentric_slopes: str
    mesh: MeshView
    image: str
    slopes: str
    def __init__(self, attribute: _Optional[_Union[Attribute, _Mapping]] = ..., faces: _Optional[str] = ..., face_id: _Optional[str] = ..., barycentrics: _Optional[str] = ..., barycentric_slopes: _Optional[str] = ..., mesh: _Optional[_Union[MeshView, _Mapping]] = ..., image: _Optional[str] = ..., slopes: _Optional[str] = ...) -> None: ...

class Texture(_message.Message):
    __slots__ = ("textures", "uv", "uv_slopes", "face_id", "face_materials", "level_bias", "image")
    TEXTURES_FIELD_NUMBER: _ClassVar[int]
    UV_FIELD_NUMBER: _ClassVar[int]
    UV_SLOPES_FIELD_NUMBER: _ClassVar[int]
    FACE_ID_FIELD_NUMBER: _ClassVar[int]
    FACE_MATERIALS_FIELD_NUMBER: _ClassVar[int]
    LEVEL_BIAS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    textures: _containers.RepeatedCompositeFieldContainer[TextureMap]
    uv: str
    uv_slopes: str
    face_id: str
    face_materials: str
    level_bias: str
    image: str
    def __init__(self, textures: _Optional[_Iterable[_Union[TextureMap, _Mapping]]] = ..., uv: _Optional[str] = ..., uv_slopes: _Optional[str] = ..., face_id: _Optional[str] = ..., face_materials: _Optional[str] = ..., level_bias: _Optional[str] = ..., image: _Optional[str] = ...) -> None: ...

class ImageAndOutput(_message.Message):
    __slots__ = ("image", "output")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    image: str
    output: str
    def __init__(self, image: _Optional[str] = ..., output: _Optional[str] = ...) -> None: ...

class Antialias(_message.Message):
    __slots__ = ("mesh", "face_id", "images", "own_face_only", "alpha")
    MESH_FIELD_NUMBER: _ClassVar[int]
    FACE_ID_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    OWN_FACE_ONLY_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    mesh: MeshView
    face_id: str
    images: _containers.RepeatedCompositeFieldContainer[ImageAndOutput]
    own_face_only: bool
    alpha: str
    def __init__(self, mesh: _Optional[_Union[MeshView, _Mapping]] = ..., face_id: _Optional[str] = ..., images: _Optional[_Iterable[_Union[ImageAndOutput, _Mapping]]] = ..., own_face_only: _Optional[bool] = ..., alpha: _Optional[str] = ...) -> None: ...

class EdgeGradient(_message.Message):
    __slots__ = ("mesh", "face_id", "images", "own_face_only", "alpha")
    MESH_FIELD_NUMBER: _ClassVar[int]
    FACE_ID_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    OWN_FACE_ONLY_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    mesh: MeshView
    face_id: str
    images: _containers.RepeatedCompositeFieldContainer[ImageAndOutput]
    own_face_only: bool
    alpha: str
    def __init__(self, mesh: _Optional[_Union[MeshView, _Mapping]] = ..., face_id: _Optional[str] = ..., images: _Optional[_Iterable[_Union[ImageAndOutput, _Mapping]]] = ..., own_face_only: _Optional[bool] = ..., alpha: _Optional[str] = ...) -> None: ...

class SoftMask(_message.Message):
    __slots__ = ("mesh", "face_id", "soft", "mask")
    MESH_FIELD_NUMBER: _ClassVar[int]
    FACE_ID_FIELD_NUMBER: _ClassVar[int]
    SOFT_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    mesh: MeshView
    face_id: str
    soft: SoftMaskOptions
    mask: str
    def __init__(self, mesh: _Optional[_Union[MeshView, _Mapping]] = ..., face_id: _Optional[str] = ..., soft: _Optional[_Union[SoftMaskOptions, _Mapping]] = ..., mask: _Optional[str] = ...) -> None: ...

class Normals(_message.Message):
    __slots__ = ("vertices", "faces", "vertex_normals", "face_normals")
    VERTICES_FIELD_NUMBER: _ClassVar[int]
    FACES_FIELD_NUMBER: _ClassVar[int]
    VERTEX_NORMALS_FIELD_NUMBER: _ClassVar[int]
    FACE_NORMALS_FIELD_NUMBER: _ClassVar[int]
    vertices: str
    faces: str
    vertex_normals: str
    face_normals: str
    def __init__(self, vertices: _Optional[str] = ..., faces: _Optional[str] = ..., vertex_normals: _Optional[str] = ..., face_normals: _Optional[str] = ...) -> None: ...

class Shade(_message.Message):
    __slots__ = ("albedo", "normal", "to_eye", "lighting", "image")
    ALBEDO_FIELD_NUMBER: _ClassVar[int]
    NORMAL_FIELD_NUMBER: _ClassVar[int]
    TO_EYE_FIELD_NUMBER: _ClassVar[int]
    LIGHTING_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    albedo: str
    normal: str
    to_eye: str
    lighting: Lighting
    image: str
    def __init__(self, albedo: _Optional[str] = ..., normal: _Optional[str] = ..., to_eye: _Optional[str] = ..., lighting: _Optional[_Union[Lighting, _Mapping]] = ..., image: _Optional[str] = ...) -> None: ...

class Composite(_message.Message):
    __slots__ = ("image", "face_id", "background", "output")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    FACE_ID_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    image: str
    face_id: str
    background: str
    output: str
    def __init__(self, image: _Optional[str] = ..., face_id: _Optional[str] = ..., background: _Optional[str] = ..., output: _Optional[str] = ...) -> None: ...

class RasterizePacked(_message.Message):
    __slots__ = ("positions", "faces", "height", "width", "first_faces", "face_counts", "peel", "skip_bad_faces", "skip_counts", "packed", "packed_slopes", "tested_depth")
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    FACES_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    FIRST_FACES_FIELD_NUMBER: _ClassVar[int]
    FACE_COUNTS_FIELD_NUMBER: _ClassVar[int]
    PEEL_FIELD_NUMBER: _ClassVar[int]
    SKIP_BAD_FACES_FIELD_NUMBER: _ClassVar[int]
    SKIP_COUNTS_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    PACKED_SLOPES_FIELD_NUMBER: _ClassVar[int]
    TESTED_DEPTH_FIELD_NUMBER: _ClassVar[int]
    positions: str
    faces: str
    height: int
    width: int
    first_faces: str
    face_counts: str
    peel: str
    skip_bad_faces: bool
    skip_counts: bool
    packed: str
    packed_slopes: str
    tested_depth: str
    def __init__(self, positions: _Optional[str] = ..., faces: _Optional[str] = ..., height: _Optional[int] = ..., width: _Optional[int] = ..., first_faces: _Optional[str] = ..., face_counts: _Optional[str] = ..., peel: _Optional[str] = ..., skip_bad_faces: _Optional[bool] = ..., skip_counts: _Optional[bool] = ..., packed: _Optional[str] = ..., packed_slopes: _Optional[str] = ..., tested_depth: _Optional[str] = ...) -> None: ...

class InterpolatePacked(_message.Message):
    __slots__ = ("packed", "packed_slopes", "values", "faces", "skip_bad_faces", "image", "slopes")
    PACKED_FIELD_NUMBER: _ClassVar[int]
    PACKED_SLOPES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    FACES_FIELD_NUMBER: _ClassVar[int]
    SKIP_BAD_FACES_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    SLOPES_FIELD_NUMBER: _ClassVar[int]
    packed: str
    packed_slopes: str
    values: str
    faces: str
    skip_bad_faces: bool
    image: str
    slopes: str
    def __init__(self, packed: _Optional[str] = ..., packed_slopes: _Optional[str] = ..., values: _Optional[str] = ..., faces: _Optional[str] = ..., skip_bad_faces: _Optional[bool] = ..., image: _Optional[str] = ..., slopes: _Optional[str] = ...) -> None: ...

class AntialiasPacked(_message.Message):
    __slots__ = ("packed", "image", "positions", "faces", "skip_bad_faces", "output")
    PACKED_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    FACES_FIELD_NUMBER: _ClassVar[int]
    SKIP_BAD_FACES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    packed: str
    image: str
    positions: str
    faces: str
    skip_bad_faces: bool
    output: str
    def __init__(self, packed: _Optional[str] = ..., image: _Optional[str] = ..., positions: _Optional[str] = ..., faces: _Optional[str] = ..., skip_bad_faces: _Optional[bool] = ..., output: _Optional[str] = ...) -> None: ...
