from bitraster.v1 import arrays_pb2 as _arrays_pb2
from bitraster.v1 import camera_pb2 as _camera_pb2
from bitraster.v1 import distance_pb2 as _distance_pb2
from bitraster.v1 import gaussians_pb2 as _gaussians_pb2
from bitraster.v1 import losses_pb2 as _losses_pb2
from bitraster.v1 import mesh_pb2 as _mesh_pb2
from bitraster.v1 import options_pb2 as _options_pb2
from bitraster.v1 import pbr_pb2 as _pbr_pb2
from bitraster.v1 import spheres_pb2 as _spheres_pb2
from bitraster.v1 import tensor_pb2 as _tensor_pb2
from bitraster.v1 import tets_pb2 as _tets_pb2
from bitraster.v1 import volume_pb2 as _volume_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Decay(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DECAY_UNSPECIFIED: _ClassVar[Decay]
    DECAY_EXPONENTIAL: _ClassVar[Decay]
    DECAY_COSINE: _ClassVar[Decay]
    DECAY_LINEAR: _ClassVar[Decay]
DECAY_UNSPECIFIED: Decay
DECAY_EXPONENTIAL: Decay
DECAY_COSINE: Decay
DECAY_LINEAR: Decay

class Graph(_message.Message):
    __slots__ = ("tensors", "operators")
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    OPERATORS_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    operators: _containers.RepeatedCompositeFieldContainer[Operator]
    def __init__(self, tensors: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., operators: _Optional[_Iterable[_Union[Operator, _Mapping]]] = ...) -> None: ...

class Operator(_message.Message):
    __slots__ = ("concatenate", "normalize", "over", "ramp", "gather", "look_at", "orbit", "field_of_view", "pose", "transform", "project", "extrinsics", "render_mesh", "rasterize", "interpolate", "texture", "antialias", "edge_gradient", "soft_mask", "normals", "shade", "composite", "rasterize_packed", "interpolate_packed", "antialias_packed", "difference_loss", "depth_loss", "iou_loss", "total_variation_loss", "laplacian_loss", "edge_length_loss", "normal_consistency_loss", "ssim", "render_spheres", "render_tets", "filter_tets", "tet_gradients", "march_tets", "eikonal_loss", "tet_normal_loss", "render_volume", "camera_rays", "ray_bounds", "pack_occupancy", "occupancy_points", "update_occupancy", "march_rays", "sample_voxels", "composite_samples", "nearest", "distance_loss", "sample_surface", "k_nearest", "signed_distance", "elementwise", "reduce", "matmul", "reshape", "transpose", "slice", "broadcast", "pad", "take", "scatter_add", "convolve", "pool", "noise", "to_floats", "to_indices", "render_pbr", "rasterize_materials", "shade_pbr", "prefilter_environment", "cast_shadow", "tangents", "render_gaussians")
    CONCATENATE_FIELD_NUMBER: _ClassVar[int]
    NORMALIZE_FIELD_NUMBER: _ClassVar[int]
    OVER_FIELD_NUMBER: _ClassVar[int]
    RAMP_FIELD_NUMBER: _ClassVar[int]
    GATHER_FIELD_NUMBER: _ClassVar[int]
    LOOK_AT_FIELD_NUMBER: _ClassVar[int]
    ORBIT_FIELD_NUMBER: _ClassVar[int]
    FIELD_OF_VIEW_FIELD_NUMBER: _ClassVar[int]
    POSE_FIELD_NUMBER: _ClassVar[int]
    TRANSFORM_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    EXTRINSICS_FIELD_NUMBER: _ClassVar[int]
    RENDER_MESH_FIELD_NUMBER: _ClassVar[int]
    RASTERIZE_FIELD_NUMBER: _ClassVar[int]
    INTERPOLATE_FIELD_NUMBER: _ClassVar[int]
    TEXTURE_FIELD_NUMBER: _ClassVar[int]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    EDGE_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    SOFT_MASK_FIELD_NUMBER: _ClassVar[int]
    NORMALS_FIELD_NUMBER: _ClassVar[int]
    SHADE_FIELD_NUMBER: _ClassVar[int]
    COMPOSITE_FIELD_NUMBER: _ClassVar[int]
    RASTERIZE_PACKED_FIELD_NUMBER: _ClassVar[int]
    INTERPOLATE_PACKED_FIELD_NUMBER: _ClassVar[int]
    ANTIALIAS_PACKED_FIELD_NUMBER: _ClassVar[int]
    DIFFERENCE_LOSS_FIELD_NUMBER: _ClassVar[int]
    DEPTH_LOSS_FIELD_NUMBER: _ClassVar[int]
    IOU_LOSS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_VARIATION_LOSS_FIELD_NUMBER: _ClassVar[int]
    LAPLACIAN_LOSS_FIELD_NUMBER: _ClassVar[int]
    EDGE_LENGTH_LOSS_FIELD_NUMBER: _ClassVar[int]
    NORMAL_CONSISTENCY_LOSS_FIELD_NUMBER: _ClassVar[int]
    SSIM_FIELD_NUMBER: _ClassVar[int]
    RENDER_SPHERES_FIELD_NUMBER: _ClassVar[int]
    RENDER_TETS_FIELD_NUMBER: _ClassVar[int]
    FILTER_TETS_FIELD_NUMBER: _ClassVar[int]
    TET_GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    MARCH_TETS_FIELD_NUMBER: _ClassVar[int]
    EIKONAL_LOSS_FIELD_NUMBER: _ClassVar[int]
    TET_NORMAL_LOSS_FIELD_NUMBER: _ClassVar[int]
    RENDER_VOLUME_FIELD_NUMBER: _ClassVar[int]
    CAMERA_RAYS_FIELD_NUMBER: _ClassVar[int]
    RAY_BOUNDS_FIELD_NUMBER: _ClassVar[int]
    PACK_OCCUPANCY_FIELD_NUMBER: _ClassVar[int]
    OCCUPANCY_POINTS_FIELD_NUMBER: _ClassVar[int]
    UPDATE_OCCUPANCY_FIELD_NUMBER: _ClassVar[int]
    MARCH_RAYS_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_VOXELS_FIELD_NUMBER: _ClassVar[int]
    COMPOSITE_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    NEAREST_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_LOSS_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_SURFACE_FIELD_NUMBER: _ClassVar[int]
    K_NEAREST_FIELD_NUMBER: _ClassVar[int]
    SIGNED_DISTANCE_FIELD_NUMBER: _ClassVar[int]
    ELEMENTWISE_FIELD_NUMBER: _ClassVar[int]
    REDUCE_FIELD_NUMBER: _ClassVar[int]
    MATMUL_FIELD_NUMBER: _ClassVar[int]
    RESHAPE_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_FIELD_NUMBER: _ClassVar[int]
    SLICE_FIELD_NUMBER: _ClassVar[int]
    BROADCAST_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    TAKE_FIELD_NUMBER: _ClassVar[int]
    SCATTER_ADD_FIELD_NUMBER: _ClassVar[int]
    CONVOLVE_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    NOISE_FIELD_NUMBER: _ClassVar[int]
    TO_FLOATS_FIELD_NUMBER: _ClassVar[int]
    TO_INDICES_FIELD_NUMBER: _ClassVar[int]
    RENDER_PBR_FIELD_NUMBER: _ClassVar[int]
    RASTERIZE_MATERIALS_FIELD_NUMBER: _ClassVar[int]
    SHADE_PBR_FIELD_NUMBER: _ClassVar[int]
    PREFILTER_ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    CAST_SHADOW_FIELD_NUMBER: _ClassVar[int]
    TANGENTS_FIELD_NUMBER: _ClassVar[int]
    RENDER_GAUSSIANS_FIELD_NUMBER: _ClassVar[int]
    concatenate: Concatenate
    normalize: Normalize
    over: Over
    ramp: Ramp
    gather: Gather
    look_at: _camera_pb2.LookAt
    orbit: _camera_pb2.Orbit
    field_of_view: _camera_pb2.FieldOfView
    pose: _camera_pb2.Pose
    transform: _camera_pb2.Transform
    project: _camera_pb2.Project
    extrinsics: _camera_pb2.Extrinsics
    render_mesh: _mesh_pb2.RenderMesh
    rasterize: _mesh_pb2.Rasterize
    interpolate: _mesh_pb2.Interpolate
    texture: _mesh_pb2.Texture
    antialias: _mesh_pb2.Antialias
    edge_gradient: _mesh_pb2.EdgeGradient
    soft_mask: _mesh_pb2.SoftMask
    normals: _mesh_pb2.Normals
    shade: _mesh_pb2.Shade
    composite: _mesh_pb2.Composite
    rasterize_packed: _mesh_pb2.RasterizePacked
    interpolate_packed: _mesh_pb2.InterpolatePacked
    antialias_packed: _mesh_pb2.AntialiasPacked
    difference_loss: _losses_pb2.DifferenceLoss
    depth_loss: _losses_pb2.DepthLoss
    iou_loss: _losses_pb2.IouLoss
    total_variation_loss: _losses_pb2.TotalVariationLoss
    laplacian_loss: _losses_pb2.LaplacianLoss
    edge_length_loss: _losses_pb2.EdgeLengthLoss
    normal_consistency_loss: _losses_pb2.NormalConsistencyLoss
    ssim: _losses_pb2.Ssim
    render_spheres: _spheres_pb2.RenderSpheres
    render_tets: _tets_pb2.RenderTets
    filter_tets: _tets_pb2.FilterTets
    tet_gradients: _tets_pb2.TetGradients
    march_tets: _tets_pb2.MarchTets
    eikonal_loss: _tets_pb2.EikonalLoss
    tet_normal_loss: _tets_pb2.TetNormalLoss
    render_volume: _volume_pb2.RenderVolume
    camera_rays: _volume_pb2.CameraRays
    ray_bounds: _volume_pb2.RayBounds
    pack_occupancy: _volume_pb2.PackOccupancy
    occupancy_points: _volume_pb2.OccupancyPoints
    update_occupancy: _volume_pb2.UpdateOccupancy
    march_rays: _volume_pb2.MarchRays
    sample_voxels: _volume_pb2.SampleVoxels
    composite_samples: _volume_pb2.CompositeSamples
    nearest: _distance_pb2.Nearest
    distance_loss: _distance_pb2.DistanceLoss
    sample_surface: _distance_pb2.SampleSurface
    k_nearest: _distance_pb2.KNearest
    signed_distance: _distance_pb2.SignedDistance
    elementwise: _arrays_pb2.Elementwise
    reduce: _arrays_pb2.Reduce
    matmul: _arrays_pb2.Matmul
    reshape: _arrays_pb2.Reshape
    transpose: _arrays_pb2.Transpose
    slice: _arrays_pb2.Slice
    broadcast: _arrays_pb2.Broadcast
    pad: _arrays_pb2.Pad
    take: _arrays_pb2.Take
    scatter_add: _arrays_pb2.ScatterAdd
    convolve: _arrays_pb2.Convolve
    pool: _arrays_pb2.Pool
    noise: _arrays_pb2.Noise
    to_floats: _arrays_pb2.ToFloats
    to_indices: _arrays_pb2.ToIndices
    render_pbr: _pbr_pb2.RenderPbr
    rasterize_materials: _pbr_pb2.RasterizeMaterials
    shade_pbr: _pbr_pb2.ShadePbr
    prefilter_environment: _pbr_pb2.PrefilterEnvironment
    cast_shadow: _pbr_pb2.CastShadow
    tangents: _pbr_pb2.Tangents
    render_gaussians: _gaussians_pb2.RenderGaussians
    def __init__(self, concatenate: _Optional[_Union[Concatenate, _Mapping]] = ..., normalize: _Optional[_Union[Normalize, _Mapping]] = ..., over: _Optional[_Union[Over, _Mapping]] = ..., ramp: _Optional[_Union[Ramp, _Mapping]] = ..., gather: _Optional[_Union[Gather, _Mapping]] = ..., look_at: _Optional[_Union[_camera_pb2.LookAt, _Mapping]] = ..., orbit: _Optional[_Union[_camera_pb2.Orbit, _Mapping]] = ..., field_of_view: _Optional[_Union[_camera_pb2.FieldOfView, _Mapping]] = ..., pose: _Optional[_Union[_camera_pb2.Pose, _Mapping]] = ..., transform: _Optional[_Union[_camera_pb2.Transform, _Mapping]] = ..., project: _Optional[_Union[_camera_pb2.Project, _Mapping]] = ..., extrinsics: _Optional[_Union[_camera_pb2.Extrinsics, _Mapping]] = ..., render_mesh: _Optional[_Union[_mesh_pb2.RenderMesh, _Mapping]] = ..., rasterize: _Optional[_Union[_mesh_pb2.Rasterize, _Mapping]] = ..., interpolate: _Optional[_Union[_mesh_pb2.Interpolate, _Mapping]] = ..., texture: _Optional[_Union[_mesh_pb2.Texture, _Mapping]] = ..., antialias: _Optional[_Union[_mesh_pb2.Antialias, _Mapping]] = ..., edge_gradient: _Optional[_Union[_mesh_pb2.EdgeGradient, _Mapping]] = ..., soft_mask: _Optional[_Union[_mesh_pb2.SoftMask, _Mapping]] = ..., normals: _Optional[_Union[_mesh_pb2.Normals, _Mapping]] = ..., shade: _Optional[_Union[_mesh_pb2.Shade, _Mapping]] = ..., composite: _Optional[_Union[_mesh_pb2.Composite, _Mapping]] = ..., rasterize_packed: _Optional[_Union[_mesh_pb2.RasterizePacked, _Mapping]] = ..., interpolate_packed: _Optional[_Union[_mesh_pb2.InterpolatePacked, _Mapping]] = ..., antialias_packed: _Optional[_Union[_mesh_pb2.AntialiasPacked, _Mapping]] = ..., difference_loss: _Optional[_Union[_losses_pb2.DifferenceLoss, _Mapping]] = ..., depth_loss: _Optional[_Union[_losses_pb2.DepthLoss, _Mapping]] = ..., iou_loss: _Optional[_Union[_losses_pb2.IouLoss, _Mapping]] = ..., total_variation_loss: _Optional[_Union[_losses_pb2.TotalVariationLoss, _Mapping]] = ..., laplacian_loss: _Optional[_Union[_losses_pb2.LaplacianLoss, _Mapping]] = ..., edge_length_loss: _Optional[_Union[_losses_pb2.EdgeLengthLoss, _Mapping]] = ..., normal_consistency_loss: _Optional[_Union[_losses_pb2.NormalConsistencyLoss, _Mapping]] = ..., ssim: _Optional[_Union[_losses_pb2.Ssim, _Mapping]] = ..., render_spheres: _Optional[_Union[_spheres_pb2.RenderSpheres, _Mapping]] = ..., render_tets: _Optional[_Union[_tets_pb2.RenderTets, _Mapping]] = ..., filter_tets: _Optional[_Union[_tets_pb2.FilterTets, _Mapping]] = ..., tet_gradients: _Optional[_Union[_tets_pb2.TetGradients, _Mapping]] = ..., march_tets: _Optional[_Union[_tets_pb2.MarchTets, _Mapping]] = ..., eikonal_loss: _Optional[_Union[_tets_pb2.EikonalLoss, _Mapping]] = ..., tet_normal_loss: _Optional[_Union[_tets_pb2.TetNormalLoss, _Mapping]] = ..., render_volume: _Optional[_Union[_volume_pb2.RenderVolume, _Mapping]] = ..., camera_rays: _Optional[_Union[_volume_pb2.CameraRays, _Mapping]] = ..., ray_bounds: _Optional[_Union[_volume_pb2.RayBounds, _Mapping]] = ..., pack_occupancy: _Optional[_Union[_volume_pb2.PackOccupancy, _Mapping]] = ..., occupancy_points: _Optional[_Union[_volume_pb2.OccupancyPoints, _Mapping]] = ..., update_occupancy: _Optional[_Union[_volume_pb2.UpdateOccupancy, _Mapping]] = ..., march_rays: _Optional[_Union[_volume_pb2.MarchRays, _Mapping]] = ..., sample_voxels: _Optional[_Union[_volume_pb2.SampleVoxels, _Mapping]] = ..., composite_samples: _Optional[_Union[_volume_pb2.CompositeSamples, _Mapping]] = ..., nearest: _Optional[_Union[_distance_pb2.Nearest, _Mapping]] = ..., distance_loss: _Optional[_Union[_distance_pb2.DistanceLoss, _Mapping]] = ..., sample_surface: _Optional[_Union[_distance_pb2.SampleSurface, _Mapping]] = ..., k_nearest: _Optional[_Union[_distance_pb2.KNearest, _Mapping]] = ..., signed_distance: _Optional[_Union[_distance_pb2.SignedDistance, _Mapping]] = ..., elementwise: _Optional[_Union[_arrays_pb2.Elementwise, _Mapping]] = ..., reduce: _Optional[_Union[_arrays_pb2.Reduce, _Mapping]] = ..., matmul: _Optional[_Union[_arrays_pb2.Matmul, _Mapping]] = ..., reshape: _Optional[_Union[_arrays_pb2.Reshape, _Mapping]] = ..., transpose: _Optional[_Union[_arrays_pb2.Transpose, _Mapping]] = ..., slice: _Optional[_Union[_arrays_pb2.Slice, _Mapping]] = ..., broadcast: _Optional[_Union[_arrays_pb2.Broadcast, _Mapping]] = ..., pad: _Optional[_Union[_arrays_pb2.Pad, _Mapping]] = ..., take: _Optional[_Union[_arrays_pb2.Take, _Mapping]] = ..., scatter_add: _Optional[_Union[_arrays_pb2.ScatterAdd, _Mapping]] = ..., convolve: _Optional[_Union[_arrays_pb2.Convolve, _Mapping]] = ..., pool: _Optional[_Union[_arrays_pb2.Pool, _Mapping]] = ..., noise: _Optional[_Union[_arrays_pb2.Noise, _Mapping]] = ..., to_floats: _Optional[_Union[_arrays_pb2.ToFloats, _Mapping]] = ..., to_indices: _Optional[_Union[_arrays_pb2.ToIndices, _Mapping]] = ..., render_pbr: _Optional[_Union[_pbr_pb2.RenderPbr, _Mapping]] = ..., rasterize_materials: _Optional[_Union[_pbr_pb2.RasterizeMaterials, _Mapping]] = ..., shade_pbr: _Optional[_Union[_pbr_pb2.ShadePbr, _Mapping]] = ..., prefilter_environment: _Optional[_Union[_pbr_pb2.PrefilterEnvironment, _Mapping]] = ..., cast_shadow: _Optional[_Union[_pbr_pb2.CastShadow, _Mapping]] = ..., tangents: _Optional[_Union[_pbr_pb2.Tangents, _Mapping]] = ..., render_gaussians: _Optional[_Union[_gaussians_pb2.RenderGaussians, _Mapping]] = ...) -> None: ...

class Concatenate(_message.Message):
    __slots__ = ("parts", "axis", "output")
    class Part(_message.Message):
        __slots__ = ("tensor", "copies")
        TENSOR_FIELD_NUMBER: _ClassVar[int]
        COPIES_FIELD_NUMBER: _ClassVar[int]
        tensor: str
        copies: int
        def __init__(self, tensor: _Optional[str] = ..., copies: _Optional[int] = ...) -> None: ...
    PARTS_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    parts: _containers.RepeatedCompositeFieldContainer[Concatenate.Part]
    axis: int
    output: str
    def __init__(self, parts: _Optional[_Iterable[_Union[Concatenate.Part, _Mapping]]] = ..., axis: _Optional[int] = ..., output: _Optional[str] = ...) -> None: ...

class Normalize(_message.Message):
    __slots__ = ("vectors", "output")
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    vectors: str
    output: str
    def __init__(self, vectors: _Optional[str] = ..., output: _Optional[str] = ...) -> None: ...

class Gather(_message.Message):
    __slots__ = ("values", "indices", "output")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    values: str
    indices: str
    output: str
    def __init__(self, values: _Optional[str] = ..., indices: _Optional[str] = ..., output: _Optional[str] = ...) -> None: ...

class Over(_message.Message):
    __slots__ = ("image", "alpha", "background", "output")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    image: str
    alpha: str
    background: str
    output: str
    def __init__(self, image: _Optional[str] = ..., alpha: _Optional[str] = ..., background: _Optional[str] = ..., output: _Optional[str] = ...) -> None: ...

class Ramp(_message.Message):
    __slots__ = ("start", "end", "steps", "curve", "output")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    CURVE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    start: float
    end: float
    steps: int
    curve: Decay
    output: str
    def __init__(self, start: _Optional[float] = ..., end: _Optional[float] = ..., steps: _Optional[int] = ..., curve: _Optional[_Union[Decay, str]] = ..., output: _Optional[str] = ...) -> None: ...
