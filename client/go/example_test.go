package bitraster_test

import (
	"bytes"
	"context"
	"fmt"
	"image/png"
	"log"

	"bitraster"
	"bitraster/pb"
	"google.golang.org/protobuf/proto"
)

// A render, and the gradient of the triangle's area in the picture.
func Example() {
	client, err := bitraster.New(serverAddress(), bitraster.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	vertices := bitraster.NewTensor([]float32{-1, -1, 0, 1, -1, 0, 0, 1, 0}, 3, 3)
	mesh := bitraster.Mesh{Vertices: vertices, Faces: bitraster.NewTensor([]uint16{0, 1, 2}, 1, 3)}
	camera := bitraster.Camera{Width: 64, Height: 64, Pose: bitraster.LookAt(bitraster.Vector(0, 0, 4), nil, nil)}
	frame := bitraster.RenderMesh(mesh, camera, bitraster.RenderOptions{})
	result, err := client.Differentiate(context.Background(), bitraster.Derivative{
		Of:            frame.Alpha,
		WithRespectTo: []bitraster.Value{vertices},
		Outputs:       []bitraster.Value{frame.Color},
	})
	if err != nil {
		log.Fatal(err)
	}
	picture, err := result.Output(frame.Color).Image(0)
	if err != nil {
		log.Fatal(err)
	}
	gradient, err := bitraster.Values[float32](result.Gradient(vertices))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(picture.Bounds(), picture.At(32, 32))
	fmt.Printf("Raising the top corner gains %.0f pixels for each unit.\n", gradient[7])
	// Output:
	// (0,0)-(64,64) {204 204 204 255}
	// Raising the top corner gains 462 pixels for each unit.
}

func ExampleTensor_Image() {
	client := newClient()
	defer client.Close()

	mesh := bitraster.Mesh{
		Vertices: bitraster.NewTensor([]float32{-1, -1, 0, 1, -1, 0, 0, 1, 0}, 3, 3),
		Faces:    bitraster.NewTensor([]int32{0, 1, 2}, 1, 3),
		Colors:   bitraster.Attribute{Values: bitraster.NewTensor([]float32{1, 0.5, 0}, 1, 3), Layout: bitraster.LayoutFace},
	}
	azimuths := bitraster.Vector(0, 45)
	camera := bitraster.Camera{Width: 48, Height: 32, Pose: bitraster.Orbit(nil, bitraster.Scalar(4), azimuths, nil)}
	frame := bitraster.RenderMesh(mesh, camera, bitraster.RenderOptions{Background: bitraster.Vector(1, 1, 1)})
	result, err := client.Evaluate(context.Background(), frame.Color)
	if err != nil {
		log.Fatal(err)
	}
	picture, err := result.Output(frame.Color).Image(1)
	if err != nil {
		log.Fatal(err)
	}
	var file bytes.Buffer
	if err := png.Encode(&file, picture); err != nil {
		log.Fatal(err)
	}
	fmt.Println(picture.Bounds(), picture.At(0, 0), picture.At(24, 16))
	// Output: (0,0)-(48,32) {255 255 255 255} {255 128 0 255}
}

// A fit finds where a triangle was when its picture was taken.
func ExampleClient_Minimize() {
	client, ctx := newClient(), context.Background()
	defer client.Close()

	mesh := bitraster.Mesh{
		Vertices: bitraster.NewTensor([]float32{-1, -1, 0, 1, -1, 0, 0, 1, 0}, 3, 3),
		Faces:    bitraster.NewTensor([]int32{0, 1, 2}, 1, 3),
		Colors:   bitraster.Attribute{Values: bitraster.NewTensor([]float32{1, 0, 0, 0, 1, 0, 0, 0, 1}, 3, 3)},
	}
	pictureAt := func(position bitraster.Value) bitraster.Value {
		moved := mesh.Transformed(bitraster.Pose(nil, position, nil))
		return bitraster.RenderMesh(moved, bitraster.Camera{Width: 32, Height: 32}, bitraster.RenderOptions{}).Color
	}
	photo, position := pictureAt(bitraster.Vector(0.3, -0.2, 4.5)), bitraster.Vector(0, 0, 4)
	fit, err := client.Minimize(ctx, bitraster.Problem{
		Losses:     []bitraster.Value{bitraster.DifferenceLoss(pictureAt(position), photo, nil, bitraster.L2())},
		Parameters: []bitraster.Parameter{{Tensor: position, LearningRate: 0.02, Optimizer: bitraster.Adam{}}},
	}, bitraster.FitOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer fit.Close()
	if err := fit.Run(ctx, 200, nil); err != nil {
		log.Fatal(err)
	}
	result, err := fit.Evaluate(ctx, position)
	if err != nil {
		log.Fatal(err)
	}
	found, err := bitraster.Values[float32](result.Output(position))
	fmt.Printf("%.2f %v\n", found, err)
	// Output: [0.30 -0.20 4.50] <nil>
}

// Any operator of package pb works on values. This one finds where points appear.
func ExampleApply() {
	client := newClient()
	defer client.Close()

	points := bitraster.NewTensor([]float32{0, 0, 2, 1, 0, 2}, 2, 3)
	camera := bitraster.Camera{Width: 8, Height: 8, Intrinsics: bitraster.Vector(4, 4, 4, 4)}
	pixels := bitraster.Apply(func(in *bitraster.Inputs) proto.Message {
		return &pb.Project{Points: in.Name(points), Camera: in.Camera(camera), Pixels: "pixels"}
	}).Output("pixels")
	result, err := client.Evaluate(context.Background(), pixels)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(bitraster.Values[float32](result.Output(pixels)))
	// Output: [4 4 6 4] <nil>
}

// A compiled program can go in any request. This one asks for a byte for each pixel, not a float.
func ExampleCompile() {
	client := newClient()
	defer client.Close()

	mesh := bitraster.Mesh{
		Vertices: bitraster.NewTensor([]float32{-9, -9, 2, 9, -9, 2, 0, 9, 2}, 3, 3),
		Faces:    bitraster.NewTensor([]int32{0, 1, 2}, 1, 3),
	}
	alpha := bitraster.RenderMesh(mesh, bitraster.Camera{Width: 2, Height: 2}, bitraster.RenderOptions{}).Alpha
	program, err := bitraster.Compile(alpha)
	if err != nil {
		log.Fatal(err)
	}
	name, err := program.Name(alpha)
	if err != nil {
		log.Fatal(err)
	}
	result, err := client.Render(context.Background(), program.Tensors, &pb.RenderRequest{
		Graph:   program.Graph,
		Outputs: []*pb.OutputRequest{{Name: name, Dtype: pb.DataType_DATA_TYPE_UINT8}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(bitraster.Values[uint8](result.Outputs[name]))
	// Output: [255 255 255 255] <nil>
}

// A request can also be written with messages alone.
func ExampleClient_Render() {
	client := newClient()
	defer client.Close()

	tensors := bitraster.Tensors{"v": bitraster.Vector(0, 3, 4)}
	result, err := client.Render(context.Background(), tensors, &pb.RenderRequest{
		Graph:   bitraster.Graph(&pb.Normalize{Vectors: "v", Output: "unit"}),
		Outputs: bitraster.Outputs("unit"),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(bitraster.Values[float32](result.Outputs["unit"]))
	// Output: [0 0.6 0.8] <nil>
}
