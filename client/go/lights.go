package bitraster

import "bitraster/pb"

// A Light shines on a mesh that has Materials. With ToLight it is directional, with a Position it is a
// point light, and with a Target too it is a spot light. Its values are differentiable, and [B?, 3].
type Light struct {
	// Color is the irradiance of a surface that faces the light. For a light with a Position, that is
	// at a distance of 1.
	Color Value
	// ToLight is the direction towards a directional light, of any length but zero.
	ToLight Value
	// Position is where the light is, and Target a point that it is aimed at.
	Position, Target Value
	// Range is the distance at which it has faded to nothing. 0 means no limit.
	Range float32
	// A spot light fades between these angles from its axis, in degrees. An OuterAngle of 0 means 45.
	InnerAngle, OuterAngle float32
	// Shadow is nil for a light that casts none. A point light cannot.
	Shadow *Shadow
}

// A Shadow configures a light's filtered depth map.
type Shadow struct {
	// Size is the map's side, in texels. 0 means 1024.
	Size int
	// Blur is the radius of its filter, up to 64 texels. 0 means 2, and a negative number none.
	Blur int
	// Bias is how far behind an occluder its shadow has half its strength, as a share of the diameter
	// of Bounds. 0 means 0.002.
	Bias float32
	// Bounds is the [B?, 4] centre and radius of a sphere that holds the shadows. By default it holds
	// the whole mesh.
	Bounds Value
}

// An Environment lights a mesh that has Materials from all around. Its values are differentiable.
type Environment struct {
	// Texels is a [B?, height, width, 3] panorama of radiance. Row 0 looks along +y, the middle column
	// along +x, and the columns after it turn towards +z.
	Texels Value
	// Cube says that Texels is a [B?, 6, n, n, 3] cube map.
	Cube bool
	// Size is the side of the sharpest cube map that is kept: a power of two from 16 to 1024. With 0,
	// it follows from the texels, up to 256.
	Size int
	// Rotation is nil, or a [B?, 3, 3] matrix from directions in the world to those of the texels.
	Rotation Value
	// MultipleScattering gives back the light that glTF's model loses on rough surfaces.
	MultipleScattering bool
}

func (in *Inputs) light(l Light) *pb.Light {
	message := &pb.Light{
		Color: in.Name(l.Color), ToLight: in.Name(l.ToLight), Position: in.Name(l.Position), Target: in.Name(l.Target),
		Range: l.Range, InnerAngle: l.InnerAngle, OuterAngle: unlessZero(l.OuterAngle),
	}
	if l.Target != nil {
		message.Kind = pb.LightKind_LIGHT_KIND_SPOT
	} else if l.Position != nil {
		message.Kind = pb.LightKind_LIGHT_KIND_POINT
	}
	if s := l.Shadow; s != nil {
		message.Shadow = &pb.ShadowOptions{Size: unlessZero(in.count("Shadow.Size", s.Size)), Bias: unlessZero(s.Bias), Bounds: in.Name(s.Bounds)}
		if blur := in.count("Shadow.Blur", max(s.Blur, 0)); s.Blur != 0 {
			message.Shadow.Blur = &blur
		}
	}
	return message
}

func (in *Inputs) environment(e *Environment) *pb.Environment {
	if e == nil {
		return nil
	}
	return &pb.Environment{
		Texels: in.Name(e.Texels), Cube: e.Cube, Size: in.count("Environment.Size", e.Size),
		Rotation: in.Name(e.Rotation), MultipleScattering: e.MultipleScattering,
	}
}
