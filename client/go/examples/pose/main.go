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

func cube() bitraster.Mesh {
	var corners, colors []float32
	for i := range 8 {
		for _, bit := range []int{i >> 2, i >> 1 & 1, i & 1} {
			corners = append(corners, float32(2*bit-1))
			colors = append(colors, float32(bit))
		}
	}
	faces := []int32{0, 1, 3, 0, 3, 2, 4, 6, 7, 4, 7, 5, 0, 4, 5, 0, 5, 1, 2, 3, 7, 2, 7, 6, 0, 2, 6, 0, 6, 4, 1, 5, 7, 1, 7, 3}
	return bitraster.Mesh{
		Vertices: bitraster.NewTensor(corners, 8, 3),
		Faces:    bitraster.NewTensor(faces, 12, 3),
		Colors:   bitraster.Attribute{Values: bitraster.NewTensor(colors, 8, 3)},
	}
}

func estimate(ctx context.Context, client *bitraster.Client) error {
	mesh := cube()
	camera := bitraster.Camera{Width: side, Height: side, Pose: bitraster.LookAt(bitraster.Vector(3, 2, 5), nil, nil)}
	upright := bitraster.RenderMesh(mesh, camera, bitraster.RenderOptions{})
	photo, err := client.Evaluate(ctx, upright.Color)
	if err != nil {
		return err
	}

	rotation := bitraster.Vector(1, 0.125, -0.125, 0.0625)
	turned := bitraster.RenderMesh(mesh.Transformed(bitraster.Pose(rotation, nil, nil)), camera, bitraster.RenderOptions{})
	fit, err := client.Minimize(ctx, bitraster.Problem{
		Losses:     []bitraster.Value{bitraster.DifferenceLoss(turned.Color, photo.Output(upright.Color), nil, bitraster.L2())},
		Parameters: []bitraster.Parameter{{Tensor: rotation, LearningRate: 0.01, UnitQuaternions: true}},
	}, bitraster.FitOptions{})
	if err != nil {
		return err
	}
	defer fit.Close()
	var last *pb.StepRecord
	if err := fit.Run(ctx, 200, func(record *pb.StepRecord) { last = record }); err != nil {
		return err
	}
	found, err := fit.Evaluate(ctx, rotation)
	if err != nil {
		return err
	}
	q, err := bitraster.Values[float32](found.Output(rotation))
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
