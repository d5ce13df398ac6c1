package bitraster

import (
	"errors"

	"bitraster/pb"
	"google.golang.org/protobuf/proto"
)

// A Loss is a mean within each of B items, such as views, and then over the items. It is a [Value] of
// one element.
//
// The losses that compare take [B, ...] values and a [B or 1, ...] target, which is differentiable
// unless several items share it. Their mask holds [B or 1, ...] weights, with or without the last axis,
// and is all ones if nil.
type Loss struct{ operation *Operation }

// The labels of a loss's outputs.
const (
	totalLabel   = "total"
	perItemLabel = "per_item"
)

func (l Loss) source() source { return l.output(totalLabel).source() }

// PerItem returns the [B] loss of each item.
func (l Loss) PerItem() Value { return l.output(perItemLabel) }

func (l Loss) output(label string) Value {
	if l.operation == nil {
		return failedTensor(errors.New("the Loss is a zero value"))
	}
	return l.operation.Output(label)
}

// A Penalty is what a difference d costs. The zero Penalty is [L2].
type Penalty struct {
	kind  pb.Penalty
	delta float32
}

// L2 returns the penalty d².
func L2() Penalty { return Penalty{} }

// L1 returns the penalty |d|.
func L1() Penalty { return Penalty{kind: pb.Penalty_PENALTY_L1} }

// Huber returns the penalty that is d² / 2 up to delta, and delta (|d| - delta / 2) beyond it.
func Huber(delta float32) Penalty { return Penalty{pb.Penalty_PENALTY_HUBER, delta} }

func (p Penalty) optionalDelta() *float32 {
	if p.kind != pb.Penalty_PENALTY_HUBER {
		return nil
	}
	return &p.delta
}

func (in *Inputs) comparison(values, target, mask Value) *pb.Comparison {
	return &pb.Comparison{Values: in.Name(values), Target: in.Name(target), Mask: in.Name(mask)}
}

// DifferenceLoss returns the mean of mask × penalty(values - target), over all elements.
func DifferenceLoss(values, target, mask Value, penalty Penalty) Loss {
	return Loss{Apply(func(in *Inputs) proto.Message {
		return &pb.DifferenceLoss{
			Comparison: in.comparison(values, target, mask), Penalty: penalty.kind, Delta: penalty.optionalDelta(),
			Total: totalLabel, PerItem: perItemLabel,
		}
	})}
}

// DepthLoss returns the mean of penalty(depth - target), weighted by the mask, over the pixels where
// both [B, H, W] depths are positive.
func DepthLoss(depth, target, mask Value, penalty Penalty) Loss {
	return Loss{Apply(func(in *Inputs) proto.Message {
		return &pb.DepthLoss{
			Comparison: in.comparison(depth, target, mask), Penalty: penalty.kind, Delta: penalty.optionalDelta(),
			Total: totalLabel, PerItem: perItemLabel,
		}
	})}
}

// IoULoss returns 1 minus the intersection over the union of two [B, H, W] coverages.
func IoULoss(alpha, target, mask Value) Loss {
	return Loss{Apply(func(in *Inputs) proto.Message {
		return &pb.IouLoss{Comparison: in.comparison(alpha, target, mask), Total: totalLabel, PerItem: perItemLabel}
	})}
}

// TotalVariationLoss returns the mean absolute difference from the next column, plus that from the next
// row, of [..., H, W, C] images or texels.
func TotalVariationLoss(image Value) Loss {
	return Loss{Apply(func(in *Inputs) proto.Message {
		return &pb.TotalVariationLoss{Image: in.Name(image), Total: totalLabel, PerItem: perItemLabel}
	})}
}

// LaplacianLoss returns the mean squared distance of a vertex's [B?, V, C] values from the mean of its
// neighbours'. If values is nil they are the mesh's vertices, and the loss then also shrinks the mesh.
func LaplacianLoss(mesh Mesh, values Value) Loss {
	if values == nil {
		values = mesh.Vertices
	}
	return Loss{Apply(func(in *Inputs) proto.Message {
		return &pb.LaplacianLoss{Values: in.Name(values), Faces: in.Name(mesh.Faces), Total: totalLabel, PerItem: perItemLabel}
	})}
}

// EdgeLengthLoss returns the mean squared difference of the lengths of a mesh's edges from length.
func EdgeLengthLoss(mesh Mesh, length float32) Loss {
	return Loss{Apply(func(in *Inputs) proto.Message {
		return &pb.EdgeLengthLoss{Vertices: in.Name(mesh.Vertices), Faces: in.Name(mesh.Faces), Length: length, Total: totalLabel, PerItem: perItemLabel}
	})}
}

// NormalConsistencyLoss returns the mean of 1 minus the cosine between the faces' normals, over the edges
// that exactly two faces share.
func NormalConsistencyLoss(mesh Mesh) Loss {
	return Loss{Apply(func(in *Inputs) proto.Message {
		return &pb.NormalConsistencyLoss{Vertices: in.Name(mesh.Vertices), Faces: in.Name(mesh.Faces), Total: totalLabel, PerItem: perItemLabel}
	})}
}
