// Pose estimates the rotation of a coloured cube from one picture of it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math"
	"os"

	"bitraster"
	"bitraster/pb"
)

const side = 64

func cube() bitraster.Tensors {
	var corners, colors []float32
	for i := range 8 {
		for _, bit := range []int{i >> 2, i >> 1 & 1, i & 1} {
			corners = append(corners, float32(2*bit-1))
			colors = append(colors, float32(bit))
		}
	}
	faces := []int32{0, 1, 3, 0, 3, 2, 4, 6, 7, 4, 7, 5, 0, 4, 5, 0, 5, 1, 2, 3, 7, 2, 7, 6, 0, 2, 6, 0, 6, 4, 1, 5, 7, 1, 7, 3}
	return bitraster.Tensors{
		"corners": bitraster.NewTensor(corners, 8, 3),
		"colors":  bitraster.NewTensor(colors, 8, 3),
		"faces":   bitraster.NewTensor(faces, 12, 3),
		"eye":     bitraster.NewTensor([]float32{3, 2, 5}, 3),
		"fov":     bitraster.NewTensor([]float32{40}),
	}
}

func estimate(ctx context.Context, client *bitraster.Client) error {
	camera := &pb.Camera{Height: side, Width: side, Pose: "view", Intrinsics: "lens"}
	graph := bitraster.Graph(
		&pb.LookAt{Eye: "eye", Pose: "view"},
		&pb.FieldOfView{Degrees: "fov", Height: side, Width: side, Intrinsics: "lens"},
		&pb.Pose{Rotation: "rotation", Matrix: "matrix"},
		&pb.Transform{Points: "corners", Matrix: "matrix", Output: "vertices"},
		&pb.RenderMesh{
			Mesh:       &pb.MeshView{Vertices: "vertices", Faces: "faces", Camera: camera},
			Attributes: &pb.Attribute{Values: "colors"},
			Color:      "image",
		},
	)
	tensors := cube()
	tensors["rotation"] = bitraster.NewTensor([]float32{1, 0, 0, 0}, 4)
	photo, err := client.Render(ctx, tensors, &pb.RenderRequest{Graph: graph, Outputs: bitraster.Outputs("image")})
	if err != nil {
		return err
	}

	tensors["photo"] = photo.Outputs["image"]
	tensors["rotation"] = bitraster.NewTensor([]float32{1, 0.125, -0.125, 0.0625}, 4)
	loss := bitraster.Graph(&pb.DifferenceLoss{Comparison: &pb.Comparison{Values: "image", Target: "photo"}, Total: "loss"})
	graph.Operators = append(graph.Operators, loss.Operators...)
	fit, err := client.Optimize(ctx, tensors, &pb.Problem{
		Graph:      graph,
		Losses:     []*pb.LossTerm{{Tensor: "loss"}},
		Parameters: []*pb.ParameterGroup{{Tensors: []string{"rotation"}, LearningRate: 0.01, UnitQuaternions: true}},
	}, bitraster.FitOptions{})
	if err != nil {
		return err
	}
	defer fit.Close()
	var last *pb.StepRecord
	if err := fit.Run(ctx, 200, func(record *pb.StepRecord) { last = record }); err != nil {
		return err
	}
	found, err := fit.Fetch(ctx, bitraster.Outputs("rotation"))
	if err != nil {
		return err
	}
	q, err := bitraster.Values[float32](found["rotation"])
	if err != nil {
		return err
	}
	degrees := 2 * math.Asin(math.Sqrt(float64(q[1]*q[1]+q[2]*q[2]+q[3]*q[3]))) * 180 / math.Pi
	fmt.Printf("picture %s fit %s error %.4f degrees\n", photo.Fingerprint, last.Fingerprint, degrees)
	return nil
}

func main() {
	address := flag.String("server", "127.0.0.1:50051", "HOST:PORT or unix:PATH")
	flag.Parse()
	client, err := bitraster.New(*address, bitraster.Options{Token: os.Getenv("BITRASTER_TOKEN")})
	if err == nil {
		err = estimate(context.Background(), client)
	}
	if err != nil {
		log.Fatal(err)
	}
}
