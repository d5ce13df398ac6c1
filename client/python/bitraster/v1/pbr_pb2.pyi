from bitraster.v1 import mesh_pb2 as _mesh_pb2
from bitraster.v1 import options_pb2 as _options_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AlphaMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ALPHA_MODE_UNSPECIFIED: _ClassVar[AlphaMode]
    ALPHA_MODE_OPAQUE: _ClassVar[AlphaMode]
    ALPHA_MODE_MASK: _ClassVar[AlphaMode]
    ALPHA_MODE_BLEND: _ClassVar[AlphaMode]

class LightKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LIGHT_KIND_UNSPECIFIED: _ClassVar[LightKind]
    LIGHT_KIND_DIRECTIONAL: _ClassVar[LightKind]
    LIGHT_KIND_POINT: _ClassVar[LightKind]
    LIGHT_KIND_SPOT: _ClassVar[LightKind]
ALPHA_MODE_UNSPECIFIED: AlphaMode
ALPHA_MODE_OPAQUE: AlphaMode
ALPHA_MODE_MASK: AlphaMode
ALPHA_MODE_BLEND: AlphaMode
LIGHT_KIND_UNSPECIFIED: LightKind
LIGHT_KIND_DIRECTIONAL: LightKind
LIGHT_KIND_POINT: LightKind
LIGHT_KIND_SPOT: LightKind

class MaterialMap(_message.Message):
    __slots__ = ("texels", "filter", "boundary", "boundary_v", "max_level", "uv_set", "transform")
    TEXELS_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    BOUNDARY_FIELD_NUMBER: _ClassVar[int]
    BOUNDARY_V_FIELD_NUMBER: _ClassVar[int]
    MAX_LEVEL_FIELD_NUMBER: _ClassVar[int]
    UV_SET_FIELD_NUMBER: _ClassVar[int]
    TRANSFORM_FIELD_NUMBER: _ClassVar[int]
    texels: str
    filter: _mesh_pb2.Filter
    boundary: _mesh_pb2.Boundary
    boundary_v: _mesh_pb2.Boundary
    max_level: int
    uv_set: int
    transform: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, texels: _Optional[str] = ..., filter: _Optional[_Union[_mesh_pb2.Filter, str]] = ..., boundary: _Optional[_Union[_mesh_pb2.Boundary, str]] = ..., boundary_v: _Optional[_Union[_mesh_pb2.Boundary, str]] = ..., max_level: _Optional[int] = ..., uv_set: _Optional[int] = ..., transform: _Optional[_Iterable[float]] = ...) -> None: ...

class Material(_message.Message):
    __slots__ = ("base_color", "metallic", "roughness", "emissive", "normal_scale", "occlusion_strength", "base_color_map", "metallic_roughness_map", "normal_map", "occlusion_map", "emissive_map", "srgb_maps", "alpha_mode", "alpha_cutoff", "double_sided", "unlit")
    BASE_COLOR_FIELD_NUMBER: _ClassVar[int]
    METALLIC_FIELD_NUMBER: _ClassVar[int]
    ROUGHNESS_FIELD_NUMBER: _ClassVar[int]
    EMISSIVE_FIELD_NUMBER: _ClassVar[int]
    NORMAL_SCALE_FIELD_NUMBER: _ClassVar[int]
    OCCLUSION_STRENGTH_FIELD_NUMBER: _ClassVar[int]
    BASE_COLOR_MAP_FIELD_NUMBER: _ClassVar[int]
    METALLIC_ROUGHNESS_MAP_FIELD_NUMBER: _ClassVar[int]
    NORMAL_MAP_FIELD_NUMBER: _ClassVar[int]
    OCCLUSION_MAP_FIELD_NUMBER: _ClassVar[int]
    EMISSIVE_MAP_FIELD_NUMBER: _ClassVar[int]
    SRGB_MAPS_FIELD_NUMBER: _ClassVar[int]
    ALPHA_MODE_FIELD_NUMBER: _ClassVar[int]
    ALPHA_CUTOFF_FIELD_NUMBER: _ClassVar[int]
    DOUBLE_SIDED_FIELD_NUMBER: _ClassVar[int]
    UNLIT_FIELD_NUMBER: _ClassVar[int]
    base_color: str
    metallic: str
    roughness: str
    emissive: str
    normal_scale: str
    occlusion_strength: str
    base_color_map: MaterialMap
    metallic_roughness_map: MaterialMap
    normal_map: MaterialMap
    occlusion_map: MaterialMap
    emissive_map: MaterialMap
    srgb_maps: bool
    alpha_mode: AlphaMode
    alpha_cutoff: float
    double_sided: bool
    unlit: bool
    def __init__(self, base_color: _Optional[str] = ..., metallic: _Optional[str] = ..., roughness: _Optional[str] = ..., emissive: _Optional[str] = ..., normal_scale: _Optional[str] = ..., occlusion_strength: _Optional[str] = ..., base_color_map: _Optional[_Union[MaterialMap, _Mapping]] = ..., metallic_roughness_map: _Optional[_Union[MaterialMap, _Mapping]] = ..., normal_map: _Optional[_Union[MaterialMap, _Mapping]] = ..., occlusion_map: _Optional[_Union[MaterialMap, _Mapping]] = ..., emissive_map: _Optional[_Union[MaterialMap, _Mapping]] = ..., srgb_maps: _Optional[bool] = ..., alpha_mode: _Optional[_Union[AlphaMode, str]] = ..., alpha_cutoff: _Optional[float] = ..., double_sided: _Optional[bool] = ..., unlit: _Optional[bool] = ...) -> None: ...

class Appearance(_message.Message):
    __slots__ = ("materials", "face_materials", "uv_sets", "colors", "normals", "flat_shading", "tangents")
    MATERIALS_FIELD_NUMBER: _ClassVar[int]
    FACE_MATERIALS_FIELD_NUMBER: _ClassVar[int]
    UV_SETS_FIELD_NUMBER: _ClassVar[int]
    COLORS_FIELD_NUMBER: _ClassVar[int]
    NORMALS_FIELD_NUMBER: _ClassVar[int]
    FLAT_SHADING_FIELD_NUMBER: _ClassVar[int]
    TANGENTS_FIELD_NUMBER: _ClassVar[int]
    materials: _containers.RepeatedCompositeFieldContainer[Material]
    face_materials: str
    uv_sets: _containers.RepeatedCompositeFieldContainer[_mesh_pb2.Attribute]
    colors: _mesh_pb2.Attribute
    normals: _mesh_pb2.Attribute
    flat_shading: bool
    tangents: _mesh_pb2.Attribute
    def __init__(self, materials: _Optional[_Iterable[_Union[Material, _Mapping]]] = ..., face_materials: _Optional[str] = ..., uv_sets: _Optional[_Iterable[_Union[_mesh_pb2.Attribute, _Mapping]]] = ..., colors: _Optional[_Union[_mesh_pb2.Attribute, _Mapping]] = ..., normals: _Optional[_Union[_mesh_pb2.Attribute, _Mapping]] = ..., flat_shading: _Optional[bool] = ..., tangents: _Optional[_Union[_mesh_pb2.Attribute, _Mapping]] = ...) -> None: ...

class ShadowOptions(_message.Message):
    __slots__ = ("size", "blur", "bias", "bounds")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    BLUR_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    BOUNDS_FIELD_NUMBER: _ClassVar[int]
    size: int
    blur: int
    bias: float
    bounds: str
    def __init__(self, size: _Optional[int] = ..., blur: _Optional[int] = ..., bias: _Optional[float] = ..., bounds: _Optional[str] = ...) -> None: ...

class Light(_message.Message):
    __slots__ = ("kind", "color", "to_light", "position", "target", "range", "inner_angle", "outer_angle", "shadow", "visibility")
    KIND_FIELD_NUMBER: _ClassVar[int]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    TO_LIGHT_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    RANGE_FIELD_NUMBER: _ClassVar[int]
    INNER_ANGLE_FIELD_NUMBER: _ClassVar[int]
    OUTER_ANGLE_FIELD_NUMBER: _ClassVar[int]
    SHADOW_FIELD_NUMBER: _ClassVar[int]
    VISIBILITY_FIELD_NUMBER: _ClassVar[int]
    kind: LightKind
    color: str
    to_light: str
    position: str
    target: str
    range: float
    inner_angle: float
    outer_angle: float
    shadow: ShadowOptions
    visibility: str
    def __init__(self, kind: _Optional[_Union[LightKind, str]] = ..., color: _Optional[str] = ..., to_light: _Optional[str] = ..., position: _Optional[str] = ..., target: _Optional[str] = ..., range: _Optional[float] = ..., inner_angle: _Optional[float] = ..., outer_angle: _Optional[float] = ..., shadow: _Optional[_Union[ShadowOptions, _Mapping]] = ..., visibility: _Optional[str] = ...) -> None: ...

class Environment(_message.Message):
    __slots__ = ("texels", "cube", "size", "prefiltered", "rotation", "multiple_scattering")
    TEXELS_FIELD_NUMBER: _ClassVar[int]
    CUBE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    PREFILTERED_FIELD_NUMBER: _ClassVar[int]
    ROTATION_FIELD_NUMBER: _ClassVar[int]
    MULTIPLE_SCATTERING_FIELD_NUMBER: _ClassVar[int]
    texels: str
    cube: bool
    size: int
    prefiltered: str
    rotation: str
    multiple_scattering: bool
    def __init__(self, texels: _Optional[str] = ..., cube: _Optional[bool] = ..., size: _Optional[int] = ..., prefiltered: _Optional[str] = ..., rotation: _Optional[str] = ..., multiple_scattering: _Optional[bool] = ...) -> None: ...

class RenderPbr(_message.Message):
    __slots__ = ("mesh", "raster", "silhouette", "appearance", "lights", "environment", "background", "max_layers", "color", "alpha", "depth", "face_id", "barycentrics", "normal", "position")
    MESH_FIELD_NUMBER: _ClassVar[int]
    RASTER_FIELD_NUMBER: _ClassVar[int]
    SILHOUETTE_FIELD_NUMBER: _ClassVar[int]
    APPEARANCE_FIELD_NUMBER: _ClassVar[int]
    LIGHTS_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    MAX_LAYERS_FIELD_NUMBER: _ClassVar[int]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    FACE_ID_FIELD_NUMBER: _ClassVar[int]
    BARYCENTRICS_FIELD_NUMBER: _ClassVar[int]
    NORMAL_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    mesh: _mesh_pb2.MeshView
    raster: _mesh_pb2.RasterOptions
    silhouette: _mesh_pb2.SilhouetteOptions
    appearance: Appearance
    lights: _containers.RepeatedCompositeFieldContainer[Light]
    environment: Environment
    background: str
    max_layers: int
    color: str
    alpha: str
    depth: str
    face_id: str
    barycentrics: str
    normal: str
    position: str
    def __init__(self, mesh: _Optional[_Union[_mesh_pb2.MeshView, _Mapping]] = ..., raster: _Optional[_Union[_mesh_pb2.RasterOptions, _Mapping]] = ..., silhouette: _Optional[_Union[_mesh_pb2.SilhouetteOptions, _Mapping]] = ..., appearance: _Optional[_Union[Appearance, _Mapping]] = ..., lights: _Optional[_Iterable[_Union[Light, _Mapping]]] = ..., environment: _Optional[_Union[Environment, _Mapping]] = ..., background: _Optional[str] = ..., max_layers: _Optional[int] = ..., color: _Optional[str] = ..., alpha: _Optional[str] = ..., depth: _Optional[str] = ..., face_id: _Optional[str] = ..., barycentrics: _Optional[str] = ..., normal: _Optional[str] = ..., position: _Optional[str] = ...) -> None: ...

class RasterizeMaterials(_message.Message):
    __slots__ = ("mesh", "raster", "appearance", "face_id", "base_color", "opacity", "metallic", "roughness", "occlusion", "emissive", "normal", "position", "to_eye", "barycentrics", "barycentric_slopes", "depth")
    MESH_FIELD_NUMBER: _ClassVar[int]
    RASTER_FIELD_NUMBER: _ClassVar[int]
    APPEARANCE_FIELD_NUMBER: _ClassVar[int]
    FACE_ID_FIELD_NUMBER: _ClassVar[int]
    BASE_COLOR_FIELD_NUMBER: _ClassVar[int]
    OPACITY_FIELD_NUMBER: _ClassVar[int]
    METALLIC_FIELD_NUMBER: _ClassVar[int]
    ROUGHNESS_FIELD_NUMBER: _ClassVar[int]
    OCCLUSION_FIELD_NUMBER: _ClassVar[int]
    EMISSIVE_FIELD_NUMBER: _ClassVar[int]
    NORMAL_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    TO_EYE_FIELD_NUMBER: _ClassVar[int]
    BARYCENTRICS_FIELD_NUMBER: _ClassVar[int]
    BARYCENTRIC_SLOPES_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    mesh: _mesh_pb2.MeshView
    raster: _mesh_pb2.RasterOptions
    appearance: Appearance
    face_id: str
    base_color: str
    opacity: str
    metallic: str
    roughness: str
    occlusion: str
    emissive: str
    normal: str
    position: str
    to_eye: str
    barycentrics: str
    barycentric_slopes: str
    depth: str
    def __init__(self, mesh: _Optional[_Union[_mesh_pb2.MeshView, _Mapping]] = ..., raster: _Optional[_Union[_mesh_pb2.RasterOptions, _Mapping]] = ..., appearance: _Optional[_Union[Appearance, _Mapping]] = ..., face_id: _Optional[str] = ..., base_color: _Optional[str] = ..., opacity: _Optional[str] = ..., metallic: _Optional[str] = ..., roughness: _Optional[str] = ..., occlusion: _Optional[str] = ..., emissive: _Optional[str] = ..., normal: _Optional[str] = ..., position: _Optional[str] = ..., to_eye: _Optional[str] = ..., barycentrics: _Optional[str] = ..., barycentric_slopes: _Optional[str] = ..., depth: _Optional[str] = ...) -> None: ...

class ShadePbr(_message.Message):
    __slots__ = ("base_color", "metallic", "roughness", "normal", "to_eye", "position", "occlusion", "emissive", "lights", "environment", "image")
    BASE_COLOR_FIELD_NUMBER: _ClassVar[int]
    METALLIC_FIELD_NUMBER: _ClassVar[int]
    ROUGHNESS_FIELD_NUMBER: _ClassVar[int]
    NORMAL_FIELD_NUMBER: _ClassVar[int]
    TO_EYE_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    OCCLUSION_FIELD_NUMBER: _ClassVar[int]
    EMISSIVE_FIELD_NUMBER: _ClassVar[int]
    LIGHTS_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    base_color: str
    metallic: str
    roughness: str
    normal: str
    to_eye: str
    position: str
    occlusion: str
    emissive: str
    lights: _containers.RepeatedCompositeFieldContainer[Light]
    environment: Environment
    image: str
    def __init__(self, base_color: _Optional[str] = ..., metallic: _Optional[str] = ..., roughness: _Optional[str] = ..., normal: _Optional[str] = ..., to_eye: _Optional[str] = ..., position: _Optional[str] = ..., occlusion: _Optional[str] = ..., emissive: _Optional[str] = ..., lights: _Optional[_Iterable[_Union[Light, _Mapping]]] = ..., environment: _Optional[_Union[Environment, _Mapping]] = ..., image: _Optional[str] = ...) -> None: ...

class PrefilterEnvironment(_message.Message):
    __slots__ = ("texels", "cube", "size", "prefiltered")
    TEXELS_FIELD_NUMBER: _ClassVar[int]
    CUBE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    PREFILTERED_FIELD_NUMBER: _ClassVar[int]
    texels: str
    cube: bool
    size: int
    prefiltered: str
    def __init__(self, texels: _Optional[str] = ..., cube: _Optional[bool] = ..., size: _Optional[int] = ..., prefiltered: _Optional[str] = ...) -> None: ...

class CastShadow(_message.Message):
    __slots__ = ("vertices", "faces", "appearance", "light", "position", "visibility")
    VERTICES_FIELD_NUMBER: _ClassVar[int]
    FACES_FIELD_NUMBER: _ClassVar[int]
    APPEARANCE_FIELD_NUMBER: _ClassVar[int]
    LIGHT_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    VISIBILITY_FIELD_NUMBER: _ClassVar[int]
    vertices: str
    faces: str
    appearance: Appearance
    light: Light
    position: str
    visibility: str
    def __init__(self, vertices: _Optional[str] = ..., faces: _Optional[str] = ..., appearance: _Optional[_Union[Appearance, _Mapping]] = ..., light: _Optional[_Union[Light, _Mapping]] = ..., position: _Optional[str] = ..., visibility: _Optional[str] = ...) -> None: ...

class Tangents(_message.Message):
    __slots__ = ("vertices", "faces", "uv", "tangents")
    VERTICES_FIELD_NUMBER: _ClassVar[int]
    FACES_FIELD_NUMBER: _ClassVar[int]
    UV_FIELD_NUMBER: _ClassVar[int]
    TANGENTS_FIELD_NUMBER: _ClassVar[int]
    vertices: str
    faces: str
    uv: _mesh_pb2.Attribute
    tangents: str
    def __init__(self, vertices: _Optional[str] = ..., faces: _Optional[str] = ..., uv: _Optional[_Union[_mesh_pb2.Attribute, _Mapping]] = ..., tangents: _Optional[str] = ...) -> None: ...
