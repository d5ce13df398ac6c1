package bitraster

import (
	"errors"

	"bitraster/pb"
)

// A Mesh is a triangle mesh, coloured by Colors, Textures or Materials. With none, it is grey. All its
// floats are differentiable.
type Mesh struct {
	// Vertices holds [B?, V, 3] positions, in world units.
	Vertices Value
	// Faces holds [F, 3] indices of vertices. Front faces appear counter-clockwise.
	Faces Value
	// Colors holds colours, or any other C features.
	Colors Attribute
	// UV holds texture coordinates, with 2 channels, or 3 for cube maps. Only Textures and Materials
	// read them.
	UV Attribute
	// Textures holds one for each material, all with C channels.
	Textures []Texture
	// FaceMaterials holds [F] indices of Textures or Materials. It is required with more than one.
	FaceMaterials Value
	// Normals are in world space. By default they are computed from the vertices.
	Normals Attribute
	// Materials take the place of Textures. Colors, of 3 or 4 channels, then multiply their base colours.
	Materials []Material
	// Tangents have 4 channels, as in glTF. By default they are computed where a normal map needs them.
	Tangents Attribute
	// MoreUV holds the sets of texture coordinates after UV.
	MoreUV []Attribute
}

// Transformed returns the mesh with its vertices moved as by [Transform]. The mesh must have no Normals
// or Tangents of its own, since they would not turn with it.
func (m Mesh) Transformed(matrix Value) Mesh {
	m.Vertices = Transform(m.Vertices, matrix)
	if m.Normals.Values != nil || m.Tangents.Values != nil {
		m.Vertices = failedTensor(errors.New("Mesh.Transformed would not turn the mesh's own Normals or Tangents: leave them out"))
	}
	return m
}

// An Attribute holds values to interpolate across faces. The zero Attribute stands for none.
type Attribute struct {
	// Values has the shape that Layout gives.
	Values Value
	Layout Layout
	// Indices holds the [F, 3] rows of Values for each face's corners, as for UVs with seams. They are
	// the mesh's faces by default. Only the vertex layout takes them.
	Indices Value
}

// A Layout says where an attribute's values lie.
type Layout int32

const (
	// LayoutVertex, the default, is [B?, V, C].
	LayoutVertex = Layout(pb.Layout_LAYOUT_VERTEX)
	// LayoutCorner is [B?, F, 3, C].
	LayoutCorner = Layout(pb.Layout_LAYOUT_CORNER)
	// LayoutFace is [B?, F, C].
	LayoutFace = Layout(pb.Layout_LAYOUT_FACE)
)

func (in *Inputs) attribute(field string, a Attribute) *pb.Attribute {
	if a.Values == nil {
		if a.Indices != nil || a.Layout != 0 {
			in.fail("%s has no Values", field)
		}
		return nil
	}
	return &pb.Attribute{Values: in.Name(a.Values), Layout: pb.Layout(a.Layout), Indices: in.Name(a.Indices)}
}

// A Texture is a material's image, and how it is sampled.
type Texture struct {
	// Texels is [B?, height, width, C], such as the colours from [FromImages]. Row 0 is at v = 0. A cube
	// map is [B?, 6, n, n, C], with its sides in OpenGL's order.
	Texels   Value
	Filter   Filter
	Boundary Boundary
	// BoundaryV is what lies above and below, if that differs from Boundary.
	BoundaryV Boundary
	// Levels limits the number of mip levels, counting the texture itself. With 0, they go down to one
	// texel.
	Levels int
}

// A Filter is how texels are blended.
type Filter int32

const (
	// FilterTrilinear, the default, is bilinear in the two nearest mip levels.
	FilterTrilinear = Filter(pb.Filter_FILTER_TRILINEAR)
	// FilterAnisotropic keeps slanted surfaces sharper than FilterTrilinear, at more cost.
	FilterAnisotropic = Filter(pb.Filter_FILTER_ANISOTROPIC)
	// FilterOneLevel is bilinear in the sharper of the two nearest mip levels.
	FilterOneLevel = Filter(pb.Filter_FILTER_ONE_LEVEL)
	// FilterBilinear blends the four nearest texels.
	FilterBilinear = Filter(pb.Filter_FILTER_BILINEAR)
	// FilterNearest takes the nearest texel, so UVs have no gradient.
	FilterNearest = Filter(pb.Filter_FILTER_NEAREST)
)

// A Boundary is what lies beyond a texture's border.
type Boundary int32

const (
	// BoundaryWrap, the default, repeats the texture.
	BoundaryWrap = Boundary(pb.Boundary_BOUNDARY_WRAP)
	// BoundaryMirror repeats it, with every other copy reflected.
	BoundaryMirror = Boundary(pb.Boundary_BOUNDARY_MIRROR)
	// BoundaryClamp repeats the border's texels.
	BoundaryClamp = Boundary(pb.Boundary_BOUNDARY_CLAMP)
	// BoundaryZero gives zeros.
	BoundaryZero = Boundary(pb.Boundary_BOUNDARY_ZERO)
	// BoundaryCube makes the texture a cube map, whose UVs are directions.
	BoundaryCube = Boundary(pb.Boundary_BOUNDARY_CUBE)
)

func (in *Inputs) texture(t Texture) *pb.TextureMap {
	message := &pb.TextureMap{Texels: in.Name(t.Texels), Filter: pb.Filter(t.Filter), Boundary: pb.Boundary(t.Boundary)}
	if t.BoundaryV != 0 {
		message.BoundaryV = pb.Boundary(t.BoundaryV).Enum()
	}
	if levels := in.count("Texture.Levels", t.Levels); levels > 0 {
		last := levels - 1
		message.MaxLevel = &last
	}
	return message
}
