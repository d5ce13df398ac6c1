package bitraster

import (
	"bitraster/pb"
	"google.golang.org/protobuf/proto"
)

const outputLabel = "output"

// Elementwise returns a function of each element of up to three values, which are broadcast together as
// in NumPy. Use [Scalar] for a number. The server runs a chain of these as one kernel.
//
// This package has a function for the commonest operators on arrays. [Apply] gives the others,
// such as [pb.Slice], [pb.Convolve] and [pb.Noise].
func Elementwise(function pb.Elementwise_Function, operands ...Value) Value {
	return Apply(func(in *Inputs) proto.Message {
		message := &pb.Elementwise{Function: function, Output: outputLabel}
		for i, operand := range operands {
			if operand == nil {
				in.fail("Elementwise: operand %d is nil", i)
			}
			message.Operands = append(message.Operands, &pb.Elementwise_Operand{Tensor: in.Name(operand)})
		}
		return message
	}).Output(outputLabel)
}

// Add returns a + b, as [Elementwise] does.
func Add(a, b Value) Value { return Elementwise(pb.Elementwise_FUNCTION_ADD, a, b) }

// Subtract returns a - b, as [Elementwise] does.
func Subtract(a, b Value) Value { return Elementwise(pb.Elementwise_FUNCTION_SUBTRACT, a, b) }

// Multiply returns a × b, as [Elementwise] does.
func Multiply(a, b Value) Value { return Elementwise(pb.Elementwise_FUNCTION_MULTIPLY, a, b) }

// Divide returns a / b, as [Elementwise] does.
func Divide(a, b Value) Value { return Elementwise(pb.Elementwise_FUNCTION_DIVIDE, a, b) }

// Reduce combines the elements along some axes, or along all if none is given. A negative axis counts
// from the end.
func Reduce(reduction pb.Reduce_Reduction, values Value, axes ...int) Value {
	return Apply(func(in *Inputs) proto.Message {
		return &pb.Reduce{Values: in.Name(values), Reduction: reduction, Axes: in.integers("axes", axes...), Output: outputLabel}
	}).Output(outputLabel)
}

// Matmul returns the products of [..., M, K] and [..., K, N] matrices, whose leading axes are broadcast
// together. Either may be a [K] vector.
func Matmul(a, b Value) Value {
	return Apply(func(in *Inputs) proto.Message {
		return &pb.Matmul{A: in.Name(a), B: in.Name(b), Output: outputLabel}
	}).Output(outputLabel)
}

// Reshape returns the same elements in another shape. One size may be -1, for the size that is left.
func Reshape(values Value, shape ...int) Value {
	return Apply(func(in *Inputs) proto.Message {
		return &pb.Reshape{Values: in.Name(values), Shape: in.integers("shape", shape...), Output: outputLabel}
	}).Output(outputLabel)
}

// Transpose reorders axes. For each axis of the result, axes gives the axis of values that it is.
func Transpose(values Value, axes ...int) Value {
	return Apply(func(in *Inputs) proto.Message {
		return &pb.Transpose{Values: in.Name(values), Axes: in.integers("axes", axes...), Output: outputLabel}
	}).Output(outputLabel)
}

// Take picks places along an axis. For [A..., N, C...] values and [I...] indices, it returns
// [A..., I..., C...]. A negative index counts from the end.
func Take(values, indices Value, axis int) Value {
	return Apply(func(in *Inputs) proto.Message {
		return &pb.Take{Values: in.Name(values), Indices: in.Name(indices), Axis: in.integers("axis", axis)[0], Output: outputLabel}
	}).Output(outputLabel)
}

// integers converts settings that the API holds as 32-bit numbers.
func (in *Inputs) integers(field string, numbers ...int) []int32 {
	converted := make([]int32, len(numbers))
	for i, n := range numbers {
		if converted[i] = int32(n); int(converted[i]) != n {
			in.fail("%s holds %d, which is out of range", field, n)
		}
	}
	return converted
}
