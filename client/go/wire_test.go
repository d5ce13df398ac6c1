package bitraster

import (
	"testing"

	"bitraster/pb"
)

// BenchmarkWire times whole calls over TCP on one host, with resident inputs.
func BenchmarkWire(b *testing.B) {
	client := connect(b, serve(b).address, Options{})
	tensors := Tensors{
		"vertices": NewTensor([]float32{-1, -1, 0, 1, 1, -1, 0, 1, 0, 1, 0, 1}, 3, 4).Resident(),
		"faces":    NewTensor([]int32{0, 1, 2}, 1, 3),
		"colors":   NewTensor([]float32{1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1, 1}, 3, 4).Resident(),
	}
	render := func(height, width uint32) func(*testing.B) {
		camera := &pb.Camera{Height: height, Width: width, Projection: pb.Projection_PROJECTION_CLIP_SPACE}
		request := &pb.RenderRequest{Outputs: Outputs("color"), Graph: Graph(&pb.RenderMesh{
			Mesh:       &pb.MeshView{Vertices: "vertices", Faces: "faces", Camera: camera},
			Attributes: &pb.Attribute{Values: "colors"},
			Color:      "color",
		})}
		return func(b *testing.B) {
			b.SetBytes(int64(len(must(client.Render(b.Context(), tensors, request)).Outputs["color"].data)))
			for b.Loop() {
				must(client.Render(b.Context(), tensors, request))
			}
		}
	}
	b.Run("32MiB", render(1024, 2048))
	b.Run("small", render(32, 32))
	b.Run("empty", func(b *testing.B) {
		for b.Loop() {
			must(client.ServerInfo(b.Context()))
		}
	})
}
