package bitraster

import (
	"bitraster/pb"
	"google.golang.org/protobuf/proto"
)

const defaultFieldOfView = 40

// A Projection is how a camera maps points to pixels.
type Projection int32

const (
	// ProjectionPerspective, the default, puts a point in column fx x / z + cx.
	ProjectionPerspective = Projection(pb.Projection_PROJECTION_PERSPECTIVE)
	// ProjectionOrthographic puts a point in column fx x + cx.
	ProjectionOrthographic = Projection(pb.Projection_PROJECTION_ORTHOGRAPHIC)
	// ProjectionFisheye is OpenCV's fisheye model: a point lies as many focal lengths from the centre as
	// it is radians from the axis.
	ProjectionFisheye = Projection(pb.Projection_PROJECTION_FISHEYE)
	// ProjectionClipSpace takes vertices as [B?, V, 4] OpenGL clip positions. The camera then has only a
	// size and YDown.
	ProjectionClipSpace = Projection(pb.Projection_PROJECTION_CLIP_SPACE)
)

// A Camera is a batch of B views that have one image size. All its values are differentiable.
//
// Its axes are OpenCV's, with x to the right, y down and z forward. Row 0 is the top, and the first
// pixel's centre is at (0.5, 0.5).
type Camera struct {
	// Width and Height are in pixels, and at most 16384.
	Width, Height int
	// Pose holds [B?, 3 or 4, 4] matrices from world to camera, such as those of [LookAt] and [Orbit]. If
	// it is nil, the camera is at the origin and looks along +z.
	Pose Value
	// Intrinsics holds [B?, 4] values of fx, fy, cx and cy, in pixels. A perspective camera may have a
	// FieldOfView in its place.
	Intrinsics Value
	// FieldOfView holds [B?] angles from the top of the image to the bottom, in degrees. A perspective
	// camera with neither this nor Intrinsics sees 40 degrees.
	FieldOfView Value
	// Distortion, if not nil, holds OpenCV's coefficients. In perspective they are [B?, 4, 5 or 8]: k1,
	// k2, p1, p2, then k3, then k4, k5, k6. A fisheye's are [B?, 4]: k1 to k4.
	Distortion Value
	Projection Projection
	// Near and Far bound the visible depths, in world units. A Far of 0 means no limit.
	Near, Far float32
	// YDown, in clip space, puts row 0 at y = -w, as in Vulkan.
	YDown bool
}

// Camera returns the message for c, for an operator's field.
func (in *Inputs) Camera(c Camera) *pb.Camera {
	height, width := in.count("Camera.Height", c.Height), in.count("Camera.Width", c.Width)
	if height == 0 || width == 0 {
		in.fail("the Camera is %d by %d pixels: set its Width and Height", c.Width, c.Height)
	}
	isPerspective := c.Projection == 0 || c.Projection == ProjectionPerspective
	switch {
	case c.FieldOfView != nil && c.Intrinsics != nil:
		in.fail("the Camera has both Intrinsics and a FieldOfView")
	case c.FieldOfView != nil && !isPerspective:
		in.fail("only a perspective Camera can have a FieldOfView")
	case c.Intrinsics == nil && isPerspective:
		if c.FieldOfView == nil {
			c.FieldOfView = Scalar(defaultFieldOfView)
		}
		c.Intrinsics = Apply(func(in *Inputs) proto.Message {
			return &pb.FieldOfView{Degrees: in.Name(c.FieldOfView), Height: height, Width: width, Intrinsics: "intrinsics"}
		}).Output("intrinsics")
	}
	return &pb.Camera{
		Height:     height,
		Width:      width,
		Projection: pb.Projection(c.Projection),
		Intrinsics: in.Name(c.Intrinsics),
		Pose:       in.Name(c.Pose),
		Distortion: in.Name(c.Distortion),
		Near:       c.Near,
		Far:        c.Far,
		YDown:      c.YDown,
	}
}

// LookAt returns the [B?, 3, 4] poses of cameras at eye that look at target, with up appearing upward.
// Each argument is [B?, 3]. A nil target is the origin, and a nil up is +y.
func LookAt(eye, target, up Value) Value {
	return Apply(func(in *Inputs) proto.Message {
		return &pb.LookAt{Eye: in.Name(eye), Target: in.Name(target), Up: in.Name(up), Pose: "pose"}
	}).Output("pose")
}

// Orbit returns the [B?, 3, 4] poses of cameras that circle a [B?, 3] target, with +y up. The other
// arguments are [B?]. The azimuth runs from +z towards +x and the elevation towards +y, both in degrees.
// All but the distance may be nil, which stands for zero.
func Orbit(target, distance, azimuth, elevation Value) Value {
	return Apply(func(in *Inputs) proto.Message {
		return &pb.Orbit{Target: in.Name(target), Distance: in.Name(distance), Azimuth: in.Name(azimuth), Elevation: in.Name(elevation), Pose: "pose"}
	}).Output("pose")
}
