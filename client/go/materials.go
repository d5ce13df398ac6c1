package bitraster

import "bitraster/pb"

// A Material is one of glTF 2.0's metallic-roughness model. Each factor multiplies its map, and both
// are differentiable. A factor that is nil is 1, except that Metallic and Emissive are 0 if they have no
// map either. Colours are linear.
type Material struct {
	// BaseColor is [B?, 3], or [B?, 4] with alpha.
	BaseColor Value
	// Metallic is [B?], from 0 for a dielectric to 1 for a metal. Roughness is [B?], from 0 to 1.
	Metallic, Roughness Value
	// Emissive is the [B?, 3] radiance that the surface gives off.
	Emissive Value
	// NormalScale and OcclusionStrength are [B?], and say how much their maps count.
	NormalScale, OcclusionStrength Value
	// The maps have glTF's channels: roughness in green and metalness in blue, and occlusion in red.
	BaseColorMap, MetallicRoughnessMap, NormalMap, OcclusionMap, EmissiveMap Map
	// SRGBMaps says that the colours of BaseColorMap and EmissiveMap are sRGB, as in an image file.
	SRGBMaps  bool
	AlphaMode AlphaMode
	// AlphaCutoff is the least alpha that AlphaMask draws. 0 means 0.5.
	AlphaCutoff float32
	// DoubleSided draws back faces too, with their normals reversed.
	DoubleSided bool
	// Unlit shows the base colour as it is, whatever the light.
	Unlit bool
}

// A Map is one of a material's images, of 1 to 4 channels. The zero Map stands for none.
type Map struct {
	Texture
	// UVSet is 0 for the mesh's UV, and counts its MoreUV from 1.
	UVSet int
	// Transform is nil, or the rows of a 2 by 3 matrix from (u, v, 1) of that set to the image.
	Transform []float32
}

// An AlphaMode says what a material's alpha means.
type AlphaMode int32

const (
	// AlphaOpaque, the default, ignores it.
	AlphaOpaque = AlphaMode(pb.AlphaMode_ALPHA_MODE_OPAQUE)
	// AlphaMask cuts the surface away where it is below the cutoff.
	AlphaMask = AlphaMode(pb.AlphaMode_ALPHA_MODE_MASK)
	// AlphaBlend lets what lies behind show through.
	AlphaBlend = AlphaMode(pb.AlphaMode_ALPHA_MODE_BLEND)
)

func (in *Inputs) appearance(mesh Mesh, flatShading bool) *pb.Appearance {
	message := &pb.Appearance{
		FaceMaterials: in.Name(mesh.FaceMaterials),
		Colors:        in.attribute("Mesh.Colors", mesh.Colors),
		Normals:       in.attribute("Mesh.Normals", mesh.Normals),
		FlatShading:   flatShading,
		Tangents:      in.attribute("Mesh.Tangents", mesh.Tangents),
	}
	for _, uv := range append([]Attribute{mesh.UV}, mesh.MoreUV...) {
		if set := in.attribute("Mesh.UV", uv); set != nil {
			message.UvSets = append(message.UvSets, set)
		} else if len(mesh.MoreUV) > 0 {
			in.fail("with MoreUV, each of the Mesh's sets of UVs needs Values")
		}
	}
	for _, m := range mesh.Materials {
		message.Materials = append(message.Materials, &pb.Material{
			BaseColor:            in.Name(m.BaseColor),
			Metallic:             in.Name(m.Metallic),
			Roughness:            in.Name(m.Roughness),
			Emissive:             in.Name(m.Emissive),
			NormalScale:          in.Name(m.NormalScale),
			OcclusionStrength:    in.Name(m.OcclusionStrength),
			BaseColorMap:         in.materialMap(m.BaseColorMap),
			MetallicRoughnessMap: in.materialMap(m.MetallicRoughnessMap),
			NormalMap:            in.materialMap(m.NormalMap),
			OcclusionMap:         in.materialMap(m.OcclusionMap),
			EmissiveMap:          in.materialMap(m.EmissiveMap),
			SrgbMaps:             m.SRGBMaps,
			AlphaMode:            pb.AlphaMode(m.AlphaMode),
			AlphaCutoff:          unlessZero(m.AlphaCutoff),
			DoubleSided:          m.DoubleSided,
			Unlit:                m.Unlit,
		})
	}
	return message
}

func (in *Inputs) materialMap(m Map) *pb.MaterialMap {
	if m.Texels == nil {
		return nil
	}
	t := in.texture(m.Texture)
	return &pb.MaterialMap{
		Texels: t.Texels, Filter: t.Filter, Boundary: t.Boundary, BoundaryV: t.BoundaryV, MaxLevel: t.MaxLevel,
		UvSet: in.count("Map.UVSet", m.UVSet), Transform: m.Transform,
	}
}
