package bitraster

import (
	"bitraster/pb"
	"google.golang.org/protobuf/proto"
)

// Pose returns the [B?, 3, 4] matrices that scale, then rotate, then translate. The rotation holds
// [B?, 4] quaternions (w, x, y, z) of any length but zero, and the others are [B?, 3]. A nil argument
// leaves its step out.
func Pose(rotation, translation, scale Value) Value {
	return Apply(func(in *Inputs) proto.Message {
		return &pb.Pose{Rotation: in.Name(rotation), Translation: in.Name(translation), Scale: in.Name(scale), Matrix: "matrix"}
	}).Output("matrix")
}

// Transform returns [B?, V, 3] points, moved by [B?, 3 or 4, 4] affine matrices such as those of [Pose].
// A matrix multiplies column vectors, so its translation is its last column.
func Transform(points, matrix Value) Value {
	return Apply(func(in *Inputs) proto.Message {
		return &pb.Transform{Points: in.Name(points), Matrix: in.Name(matrix), Output: "points"}
	}).Output("points")
}
