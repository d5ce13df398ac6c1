package bitraster

import (
	"slices"
	"testing"

	"bitraster/pb"
)

func TestArithmeticAndItsGradient(t *testing.T) {
	client := connect(t, serve(t).address, Options{})
	x := NewTensor([]float32{1, 2, 3, 4}, 2, 2)
	gram := Matmul(Transpose(x, 1, 0), x)
	corners := Take(Reshape(gram, -1), NewTensor([]int32{0, -1}, 2), 0)
	loss := Reduce(pb.Reduce_REDUCTION_SUM, Divide(Subtract(Add(corners, corners), Scalar(1)), Scalar(4)))
	result := must(client.Differentiate(t.Context(), Derivative{Of: Multiply(loss, Scalar(3)), WithRespectTo: []Value{x}}))
	if got := floatsOf(result.Gradient(x)); !slices.Equal(got, []float32{3, 6, 9, 12}) {
		t.Errorf("the gradient is %v", got)
	}
	checkErrors(t, map[string]error{
		"sqrt: element [0, 0] is NaN": errorOf(client.Evaluate(t.Context(), Elementwise(pb.Elementwise_FUNCTION_SQRT, Subtract(x, Scalar(2))))),
		"cannot broadcast":            errorOf(client.Evaluate(t.Context(), Add(x, Vector(1, 2, 3)))),
		"operand 1 is nil":            errorOf(client.Evaluate(t.Context(), Add(x, nil))),
	})
}

func TestAFitResizesAndNamesItsRows(t *testing.T) {
	client, ctx := connect(t, serve(t).address, Options{}), t.Context()
	x, labels := Vector(0, 4), Vector(10, 11, 12)
	fit := must(client.Minimize(ctx, Problem{
		Losses:     []Value{Reduce(pb.Reduce_REDUCTION_MEAN, x)},
		Parameters: []Parameter{{Tensor: x}},
		Batch:      &MiniBatch{Tensors: []Value{labels}, Size: 1},
		Previews:   []Value{labels},
	}, FitOptions{}))
	defer fit.Close()
	name, batched := must(fit.Name(x)), must(fit.Name(labels))
	sources := Tensors{"sources": NewTensor([]int32{0, 0, 0, 1, 1, 1}, 3, 2)}
	if err := fit.Resize(ctx, sources, []*pb.RowSources{{Tensor: name, Sources: "sources"}}); err != nil {
		t.Fatal(err)
	}
	fit.Close() // The resize is replayed.
	seen := must(fit.FetchBatched(ctx, Outputs(name, batched)))
	if got := floatsOf(seen[name]); !slices.Equal(got, []float32{0, 2, 4}) {
		t.Errorf("the resized parameter is %v", got)
	}
	err := fit.Run(ctx, 1, func(step *pb.StepRecord) {
		if got := floatsOf(seen[batched]); !slices.Equal(got, []float32{10 + float32(step.Rows[0])}) {
			t.Errorf("the step drew %v, and the preview had %v", step.Rows, got)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}
