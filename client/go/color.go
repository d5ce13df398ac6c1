package bitraster

import "bitraster/pb"

// ToSRGB encodes linear light, such as the Color of a mesh with Materials, for display. Nothing is
// clipped, and the gradient at 0 is finite.
func ToSRGB(linear Value) Value {
	knee := Scalar(0.0031308)
	root := Elementwise(pb.Elementwise_FUNCTION_POW, Elementwise(pb.Elementwise_FUNCTION_MAXIMUM, linear, knee), Scalar(1/2.4))
	isDark := Elementwise(pb.Elementwise_FUNCTION_LESS_EQUAL, linear, knee)
	return Elementwise(pb.Elementwise_FUNCTION_WHERE, isDark, Multiply(Scalar(12.92), linear), Subtract(Multiply(Scalar(1.055), root), Scalar(0.055)))
}

// Reinhard compresses any amount of light into [0, 1], as x / (1 + x). [ToSRGB] comes next.
func Reinhard(linear Value) Value {
	x := Elementwise(pb.Elementwise_FUNCTION_MAXIMUM, linear, Scalar(0))
	return Divide(x, Add(Scalar(1), x))
}
