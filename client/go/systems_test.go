package bitraster

import (
	"math"
	"testing"

	"bitraster/pb"
	"google.golang.org/protobuf/proto"
)

// Each system shows one pixel something whose value and derivative are known.
func TestEverySystem(t *testing.T) {
	client := connect(t, serve(t).address, Options{})
	tensors := Tensors{
		"lens":    NewTensor([]float32{1, 1, 0.5, 0.5}, 4),
		"pose":    NewTensor([]float32{1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3}, 3, 4),
		"point":   NewTensor([]float32{0, 0, 0}, 1, 3),
		"one":     NewTensor([]float32{1}, 1),
		"corners": NewTensor([]float32{-1, -1, -1, 3, -1, -1, -1, 3, -1, 0, 0, 1}, 4, 3),
		"tet":     NewTensor([]int32{0, 1, 2, 3}, 1, 4),
		"face":    NewTensor([]int32{0, 1, 2}, 1, 3),
		"sdf":     NewTensor([]float32{1, 1, 1, -1}, 4),
		"density": NewTensor([]float32{1, 1, 1, 1, 1, 1, 1, 1}, 2, 2, 2),
	}
	camera := &pb.Camera{Height: 1, Width: 1, Intrinsics: "lens", Pose: "pose", Far: 4}
	weight := math.Exp(0.5)
	for _, c := range []struct {
		operator     proto.Message
		wrt          string
		value, slope float64
	}{
		{&pb.RenderSpheres{Positions: "point", Radii: "one", Camera: camera, Gamma: proto.Float32(1), Alpha: "out"},
			"one", weight / (1 + weight), weight / 4 / (1 + weight) / (1 + weight)},
		{&pb.RenderTets{Grid: &pb.TetGrid{Vertices: "corners", Tets: "tet", Sdf: "sdf"}, Opacity: &pb.TetOpacity{Sharpness: "one"}, Camera: camera, Alpha: "out"},
			"one", 1 - math.Exp(-1), math.Exp(-1)},
		{&pb.RenderVolume{Density: "density", View: &pb.RenderVolume_Camera{Camera: camera}, Alpha: "out"},
			"density", 1 - math.Exp(-2), 2 * math.Exp(-2)},
		{&pb.Nearest{Queries: &pb.Primitives{Vertices: "point"}, Targets: &pb.Primitives{Vertices: "corners", Indices: "face"}, Distances: "out"},
			"point", 1, 2},
	} {
		request := &pb.BackwardRequest{Graph: Graph(c.operator), Upstream: []*pb.Upstream{{Tensor: "out"}}, Gradients: Outputs(c.wrt), Outputs: Outputs("out")}
		result := must(client.Backward(t.Context(), tensors, request))
		value, slope := float64(must(Values[float32](result.Outputs["out"]))[0]), 0.0
		for _, term := range must(Values[float32](result.Gradients[c.wrt])) {
			slope += float64(term)
		}
		if math.Abs(value-c.value) > 1e-3 || math.Abs(slope-c.slope) > 1e-3 {
			t.Errorf("%T: got %v and %v, want %v and %v", c.operator, value, slope, c.value, c.slope)
		}
	}
}
