package bitraster

import (
	"bitraster/pb"
	"google.golang.org/protobuf/proto"
)

// A Frame holds the images of [RenderMesh], as lazy values. Only those that are used are computed.
//
// Where no face is seen, Color is the background, FaceID is -1 and the rest are 0. Every float image is
// differentiable within faces, but only Color, Alpha and Normal have a gradient at silhouettes.
type Frame struct {
	Color        Value // [B, H, W, C] colours or texels, lit, over the background.
	Alpha        Value // [B, H, W] coverage.
	Depth        Value // [B, H, W] camera z at the pixel's centre, in world units.
	FaceID       Value // [B, H, W] int32 indices of the nearest face.
	Barycentrics Value // [B, H, W, 3] weights of that face's corners.
	Normal       Value // [B, H, W, 3] normals in world space.
	Position     Value // [B, H, W, 3] positions in world space.
}

// RenderOptions configure [RenderMesh]. The zero value draws both sides of each face, unlit and
// antialiased, on black.
type RenderOptions struct {
	// Background is [C] or [B?, H, W, C]. It is differentiable.
	Background Value
	// Lighting is nil for a mesh that shows its colours as they are.
	Lighting *Lighting
	// FlatShading computes a normal for each face, not for each vertex.
	FlatShading bool
	Cull        Cull
	Silhouette  Silhouette
	// Soft sets the halo of SilhouetteSoft.
	Soft SoftMask
	// Lights and Environment light a mesh that has Materials, in place of Lighting.
	Lights      []Light
	Environment *Environment
	// MaxLayers is how many blended surfaces are drawn at a pixel, up to 32. 0 means 4.
	MaxLayers int
}

// Lighting is light in world space, which casts no shadows. Each value is differentiable and may be
// nil, but there must be some light.
type Lighting struct {
	// Ambient is [B?, C] light that reaches every surface equally.
	Ambient Value
	// Directions holds [B?, L, 3] vectors of any length, which point towards each directional light.
	Directions Value
	// Colors holds the [B?, L, C] colours of those lights.
	Colors Value
	// Specular is the surface's [B?, C] Blinn-Phong colour, and Shininess its [B?] exponent.
	Specular, Shininess Value
	// Harmonics is the environment's [B?, K, C] radiance in K = 1, 4 or 9 real spherical harmonics, in
	// the order 1, y, z, x, xy, yz, 3z² - 1, xz, x² - y².
	Harmonics Value
	// TwoSided turns each normal to face the camera, which lights back faces too.
	TwoSided bool
}

// Cull says which faces are not drawn.
type Cull int32

const (
	// CullNone, the default, draws both sides.
	CullNone = Cull(pb.Cull_CULL_NONE)
	// CullBack leaves out faces that appear clockwise.
	CullBack = Cull(pb.Cull_CULL_BACK)
	// CullFront leaves out faces that appear counter-clockwise.
	CullFront = Cull(pb.Cull_CULL_FRONT)
)

// Silhouette says how silhouettes get a gradient.
type Silhouette int32

const (
	// SilhouetteAntialias, the default, blends one pixel along them.
	SilhouetteAntialias = Silhouette(pb.SilhouetteMethod_SILHOUETTE_METHOD_ANTIALIAS)
	// SilhouetteEdge leaves the images hard, and also handles surfaces that intersect.
	SilhouetteEdge = Silhouette(pb.SilhouetteMethod_SILHOUETTE_METHOD_EDGE)
	// SilhouetteSoft gives Alpha the halo of DIB-R.
	SilhouetteSoft = Silhouette(pb.SilhouetteMethod_SILHOUETTE_METHOD_SOFT)
	// SilhouetteNone gives them no gradient, so Alpha has none.
	SilhouetteNone = Silhouette(pb.SilhouetteMethod_SILHOUETTE_METHOD_NONE)
)

// A SoftMask sets the halo of [SilhouetteSoft]. Its distances are in normalised device coordinates,
// where the image is 2 wide and 2 high.
type SoftMask struct {
	// Sharpness makes a face at distance D cover a pixel by exp(-Sharpness D²). 0 means 7000.
	Sharpness float32
	// Reach is how far beyond its bounding box a face counts. 0 means 0.02.
	Reach float32
	// MaxFaces is how many faces count at one pixel, by lowest index. 0 means all of them.
	MaxFaces int
}

// RenderMesh returns the images of a mesh in each of a camera's views. It calls no server: pass them to
// [Client.Evaluate], or to a loss.
func RenderMesh(mesh Mesh, camera Camera, options RenderOptions) Frame {
	o := Apply(func(in *Inputs) proto.Message {
		if len(mesh.Materials) > 0 || len(options.Lights) > 0 || options.Environment != nil || options.MaxLayers != 0 {
			return in.renderMaterials(mesh, camera, options)
		}
		message := &pb.RenderMesh{
			Mesh:        &pb.MeshView{Vertices: in.Name(mesh.Vertices), Faces: in.Name(mesh.Faces), Camera: in.Camera(camera)},
			Raster:      &pb.RasterOptions{Cull: pb.Cull(options.Cull)},
			Silhouette:  in.silhouette(options.Silhouette, options.Soft),
			Attributes:  in.attribute("Mesh.Colors", mesh.Colors),
			Normals:     in.attribute("Mesh.Normals", mesh.Normals),
			FlatShading: options.FlatShading,
			Lighting:    in.lighting(options.Lighting),
			Background:  in.Name(options.Background),

			Color: "color", Alpha: "alpha", Depth: "depth", FaceId: "face_id",
			Barycentrics: "barycentrics", Normal: "normal", Position: "position",
		}
		if len(mesh.Textures) > 0 {
			if mesh.Colors.Values != nil {
				in.fail("the Mesh has both Colors and Textures")
			}
			message.Uv, message.FaceMaterials = in.attribute("Mesh.UV", mesh.UV), in.Name(mesh.FaceMaterials)
			for _, texture := range mesh.Textures {
				message.Textures = append(message.Textures, in.texture(texture))
			}
		}
		return message
	})
	return Frame{
		Color:        o.Output("color"),
		Alpha:        o.Output("alpha"),
		Depth:        o.Output("depth"),
		FaceID:       o.Output("face_id"),
		Barycentrics: o.Output("barycentrics"),
		Normal:       o.Output("normal"),
		Position:     o.Output("position"),
	}
}

func (in *Inputs) renderMaterials(mesh Mesh, camera Camera, options RenderOptions) *pb.RenderPbr {
	if len(mesh.Materials) == 0 || len(mesh.Textures) > 0 || options.Lighting != nil {
		in.fail("Lights, Environment and MaxLayers need a Mesh with Materials, which takes no Textures or Lighting")
	}
	message := &pb.RenderPbr{
		Mesh:        &pb.MeshView{Vertices: in.Name(mesh.Vertices), Faces: in.Name(mesh.Faces), Camera: in.Camera(camera)},
		Raster:      &pb.RasterOptions{Cull: pb.Cull(options.Cull)},
		Silhouette:  in.silhouette(options.Silhouette, options.Soft),
		Appearance:  in.appearance(mesh, options.FlatShading),
		Environment: in.environment(options.Environment),
		Background:  in.Name(options.Background),
		MaxLayers:   unlessZero(in.count("RenderOptions.MaxLayers", options.MaxLayers)),

		Color: "color", Alpha: "alpha", Depth: "depth", FaceId: "face_id",
		Barycentrics: "barycentrics", Normal: "normal", Position: "position",
	}
	for _, light := range options.Lights {
		message.Lights = append(message.Lights, in.light(light))
	}
	return message
}

func (in *Inputs) silhouette(method Silhouette, soft SoftMask) *pb.SilhouetteOptions {
	message := &pb.SilhouetteOptions{Method: pb.SilhouetteMethod(method)}
	if soft != (SoftMask{}) {
		if method != SilhouetteSoft {
			in.fail("RenderOptions.Soft has no effect without SilhouetteSoft")
		}
		message.Soft = &pb.SoftMaskOptions{
			Sharpness: unlessZero(soft.Sharpness),
			Reach:     unlessZero(soft.Reach),
			MaxFaces:  in.count("SoftMask.MaxFaces", soft.MaxFaces),
		}
	}
	return message
}

func (in *Inputs) lighting(l *Lighting) *pb.Lighting {
	if l == nil {
		return nil
	}
	return &pb.Lighting{
		Ambient:    in.Name(l.Ambient),
		Directions: in.Name(l.Directions),
		Colors:     in.Name(l.Colors),
		Specular:   in.Name(l.Specular),
		Shininess:  in.Name(l.Shininess),
		Harmonics:  in.Name(l.Harmonics),
		TwoSided:   l.TwoSided,
	}
}

// unlessZero leaves a setting of zero to the server's default.
func unlessZero[T float32 | uint32 | uint64](setting T) *T {
	if setting == 0 {
		return nil
	}
	return &setting
}
