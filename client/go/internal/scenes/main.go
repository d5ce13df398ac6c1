// Scenes prints the fingerprints of renders, gradients and fits that use each setting of the typed API.
// tests/e2e/test_go_client.py computes the same with the Python client, and compares them.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math"

	br "bitraster"
	"bitraster/pb"
	"google.golang.org/protobuf/proto"
)

const (
	width, height = 24, 16
	fitSteps      = 6
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// pattern fills a shape with sixteenths from 0 to 1, which every language rounds alike.
func pattern(shape ...int64) br.Tensor {
	count := int64(1)
	for _, length := range shape {
		count *= length
	}
	values := make([]float32, count)
	for i := range values {
		values[i] = float32((7*i+3)%17) / 16
	}
	return br.NewTensor(values, shape...)
}

// octahedron has one face that is wound the other way, so that culling and two-sided light matter.
func octahedron() br.Mesh {
	return br.Mesh{
		Vertices: br.NewTensor([]float32{1, 0, 0, -1, 0, 0, 0, 1.25, 0, 0, -1, 0, 0, 0, 1, 0, 0, -0.75}, 6, 3),
		Faces:    br.NewTensor([]int32{0, 4, 2, 2, 1, 4, 1, 3, 4, 3, 0, 4, 2, 0, 5, 1, 2, 5, 3, 1, 5, 0, 3, 5}, 8, 3),
		Colors:   br.Attribute{Values: pattern(6, 3)},
	}
}

func frontCamera() br.Camera {
	return br.Camera{Width: width, Height: height, Pose: br.LookAt(br.Vector(1, 1, 4), nil, nil)}
}

type printer struct {
	ctx    context.Context
	client *br.Client
}

// render prints the fingerprints of every image, and of gradients with respect to the vertices and more.
func (p printer) render(name string, mesh br.Mesh, camera br.Camera, options br.RenderOptions, more ...br.Value) {
	f := br.RenderMesh(mesh, camera, options)
	images := must(p.client.Evaluate(p.ctx, f.Color, f.Alpha, f.Depth, f.FaceID, f.Barycentrics, f.Normal, f.Position))
	gradients := must(p.client.Differentiate(p.ctx, br.Derivative{
		Of:            f.Depth,
		Upstream:      []br.Upstream{{Value: f.Color, Gradient: pattern(images.Output(f.Color).Shape()...)}},
		WithRespectTo: append([]br.Value{mesh.Vertices}, more...),
	}))
	fmt.Println(name, images.Fingerprint, gradients.Fingerprint)
}

func (p printer) cameras() {
	mesh, none := octahedron(), br.RenderOptions{}
	eye, target, up, degrees := br.Vector(1, 2, 4), br.Vector(0, 0.25, 0), br.Vector(1, 4, 0), br.Scalar(50)
	p.render("look_at", mesh, br.Camera{Width: width, Height: height, Pose: br.LookAt(eye, target, up), FieldOfView: degrees}, none, eye, target, up, degrees)
	distance, azimuth, elevation := br.Scalar(4), br.Vector(10, 100), br.Scalar(25)
	p.render("orbit", mesh, br.Camera{Width: width, Height: height, Pose: br.Orbit(target, distance, azimuth, elevation), Near: 3.25, Far: 4.25}, none, target, distance, azimuth, elevation)

	camera := br.Camera{
		Width: width, Height: height,
		Intrinsics: br.Vector(20, 22, 11, 9),
		Pose:       br.NewTensor([]float32{1, 0, 0, 0.25, 0, 1, 0, 0, 0, 0, 1, 3}, 3, 4),
		Distortion: br.Vector(0.125, -0.0625, 0.03125, 0.015625),
	}
	p.render("lens", mesh, camera, none, camera.Intrinsics, camera.Pose, camera.Distortion)
	camera.Projection = br.ProjectionFisheye
	p.render("fisheye", mesh, camera, none, camera.Distortion)
	camera.Projection, camera.Distortion, camera.Intrinsics = br.ProjectionOrthographic, nil, br.Vector(6, 6, 12, 8)
	p.render("orthographic", mesh, camera, none)

	rotation, translation, scale := br.Vector(4, 1, 2, 0), br.Vector(0.25, 0, 0.5), br.Vector(1, 0.5, 1.25)
	p.render("transformed", mesh.Transformed(br.Pose(rotation, translation, scale)), frontCamera(), none, mesh.Vertices, rotation, translation, scale)
}

func (p printer) surfaces() {
	mesh, camera, none := octahedron(), frontCamera(), br.RenderOptions{}
	lighting := &br.Lighting{
		Ambient: br.Vector(0.25, 0.125, 0.5), Directions: pattern(2, 3), Colors: pattern(1, 2, 3),
		Specular: br.Vector(0.5, 0.25, 0.25), Shininess: br.Scalar(8), Harmonics: pattern(4, 3), TwoSided: true,
	}
	background := br.Vector(0.5, 0.25, 1)
	p.render("lit", mesh, camera, br.RenderOptions{Lighting: lighting, FlatShading: true, Background: background},
		lighting.Ambient, lighting.Directions, lighting.Colors, lighting.Specular, lighting.Shininess, lighting.Harmonics, background)
	p.render("edge", mesh, camera, br.RenderOptions{Silhouette: br.SilhouetteEdge, Cull: br.CullBack})
	p.render("hard", mesh, camera, br.RenderOptions{Silhouette: br.SilhouetteNone, Cull: br.CullFront})
	p.render("soft", mesh, camera, br.RenderOptions{Silhouette: br.SilhouetteSoft, Soft: br.SoftMask{Sharpness: 50, Reach: 0.25, MaxFaces: 2}})

	mesh.Colors = br.Attribute{Values: pattern(8, 2), Layout: br.LayoutFace}
	mesh.Normals = br.Attribute{Values: pattern(8, 3, 3), Layout: br.LayoutCorner}
	p.render("layouts", mesh, camera, none, mesh.Colors.Values)

	mesh.Colors, mesh.Normals = br.Attribute{}, br.Attribute{}
	mesh.UV = br.Attribute{
		Values:  br.NewTensor([]float32{-1, -0.5, 2.5, -1, 0.5, 2}, 3, 2),
		Indices: br.NewTensor([]int32{0, 1, 2, 1, 2, 0, 2, 0, 1, 0, 2, 1, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2}, 8, 3),
	}
	mesh.Textures = []br.Texture{
		{Texels: pattern(8, 8, 3), Levels: 2},
		{Texels: pattern(4, 8, 3), Filter: br.FilterBilinear, Boundary: br.BoundaryMirror, BoundaryV: br.BoundaryWrap},
		{Texels: pattern(4, 4, 3), Filter: br.FilterNearest, Boundary: br.BoundaryClamp},
		{Texels: pattern(8, 4, 3), Filter: br.FilterOneLevel, Boundary: br.BoundaryZero},
	}
	mesh.FaceMaterials = br.NewTensor([]int32{0, 1, 2, 3, 0, 1, 2, 3}, 8)
	p.render("textured", mesh, camera, none, mesh.UV.Values, mesh.Textures[0].Texels, mesh.Textures[1].Texels)
}

func (p printer) materials() {
	mesh, camera := octahedron(), frontCamera()
	image := func(channels int64) br.Map { return br.Map{Texture: br.Texture{Texels: pattern(4, 8, channels)}} }
	placed := br.Map{Texture: br.Texture{Texels: pattern(8, 8, 4), Filter: br.FilterAnisotropic}, UVSet: 1, Transform: []float32{2, 0, 0.25, 0.5, 1, 0}}
	mesh.UV, mesh.MoreUV = br.Attribute{Values: pattern(6, 2)}, []br.Attribute{{Values: pattern(8, 3, 2), Layout: br.LayoutCorner}}
	mesh.Tangents = br.Attribute{Values: pattern(6, 4)}
	mesh.Materials = []br.Material{
		{
			BaseColor: br.Vector(1, 0.5, 0.25, 0.75), Metallic: br.Scalar(0.5), Roughness: br.Scalar(0.75), Emissive: br.Vector(0.25, 0, 0),
			NormalScale: br.Scalar(0.5), OcclusionStrength: br.Scalar(0.25), BaseColorMap: placed, MetallicRoughnessMap: image(3),
			NormalMap: image(4), OcclusionMap: image(1), EmissiveMap: image(2), SRGBMaps: true, AlphaMode: br.AlphaBlend, DoubleSided: true,
		},
		{BaseColorMap: image(4), AlphaMode: br.AlphaMask, AlphaCutoff: 0.375, Unlit: true},
	}
	mesh.FaceMaterials = br.NewTensor([]int32{0, 0, 1, 0, 0, 0, 1, 0}, 8)
	white := br.Vector(4, 4, 4)
	options := br.RenderOptions{
		Lights: []br.Light{
			{Color: white, ToLight: br.Vector(0, 1, -1), Shadow: &br.Shadow{Size: 32, Blur: -1}},
			{Color: white, Position: br.Vector(2, 0, 2), Range: 4},
			{
				Color: white, Position: br.Vector(-2, -2, 2), Target: br.Vector(0, 0, 0), InnerAngle: 5, OuterAngle: 30,
				Shadow: &br.Shadow{Size: 16, Blur: 3, Bias: 0.125, Bounds: br.Vector(0, 0, 0, 2)},
			},
		},
		Environment: &br.Environment{Texels: pattern(6, 2, 2, 3), Cube: true, Size: 32, Rotation: pattern(3, 3), MultipleScattering: true},
		Background:  br.Vector(0, 0.5, 0),
		MaxLayers:   1,
	}
	p.render("materials", mesh, camera, options, placed.Texels, white, options.Environment.Texels)
	shown := br.ToSRGB(br.Reinhard(br.RenderMesh(mesh, camera, options).Color))
	fmt.Println("display", must(p.client.Evaluate(p.ctx, shown)).Fingerprint)
}

func (p printer) losses() {
	mesh := octahedron()
	f := br.RenderMesh(mesh, frontCamera(), br.RenderOptions{})
	photo, plane := pattern(1, height, width, 3), pattern(1, height, width)
	for name, loss := range map[string]br.Loss{
		"l2":                 br.DifferenceLoss(f.Color, photo, nil, br.L2()),
		"l1":                 br.DifferenceLoss(f.Color, photo, plane, br.L1()),
		"huber":              br.DifferenceLoss(f.Color, photo, nil, br.Huber(0.25)),
		"depth":              br.DepthLoss(f.Depth, plane, plane, br.Huber(3)),
		"iou":                br.IoULoss(f.Alpha, plane, plane),
		"total_variation":    br.TotalVariationLoss(f.Color),
		"laplacian":          br.LaplacianLoss(mesh, nil),
		"edge_length":        br.EdgeLengthLoss(mesh, 0.5),
		"normal_consistency": br.NormalConsistencyLoss(mesh),
	} {
		gradients := must(p.client.Differentiate(p.ctx, br.Derivative{Of: loss, WithRespectTo: []br.Value{mesh.Vertices}}))
		fmt.Println(name, must(p.client.Evaluate(p.ctx, loss, loss.PerItem())).Fingerprint, gradients.Fingerprint)
	}
}

func (p printer) fits() {
	mesh, azimuth, photos := octahedron(), br.Vector(0, 90, 180, 270), pattern(4, height, width, 3)
	camera := br.Camera{Width: width, Height: height, Pose: br.Orbit(nil, br.Scalar(4), azimuth, br.Scalar(20))}
	adam := br.Adam{Beta1: 0.5, Beta2: 0.75, Epsilon: 1e-4}
	for name, parameter := range map[string]br.Parameter{
		"adam":        {Tensor: mesh.Colors.Values, Optimizer: adam, Bounds: &br.Bounds{Min: 0.25, Max: 0.75}},
		"sgd":         {Tensor: mesh.Vertices, Optimizer: br.SGD{Momentum: 0.5}, Bounds: &br.Bounds{Min: float32(math.Inf(-1)), Max: 1}},
		"large_steps": {Tensor: mesh.Vertices, Optimizer: br.LargeSteps{Faces: mesh.Faces, Smoothing: 3, Adam: adam}},
		"defaults":    {Tensor: mesh.Vertices, Optimizer: br.LargeSteps{Faces: mesh.Faces}},
		"schedule":    {Tensor: mesh.Vertices, Schedule: br.Schedule{WarmupSteps: 2, DecaySteps: 3, Decay: br.DecayCosine, FinalFactor: 0.25}},
	} {
		parameter.LearningRate = 0.0625
		fit := must(p.client.Minimize(p.ctx, br.Problem{
			Losses:     []br.Value{br.DifferenceLoss(br.RenderMesh(mesh, camera, br.RenderOptions{}).Color, photos, nil, br.L2()), br.LaplacianLoss(mesh, mesh.Colors.Values)},
			Weights:    []float32{2, 0.125},
			Parameters: []br.Parameter{parameter},
			Batch:      &br.MiniBatch{Tensors: []br.Value{azimuth, photos}, Size: 2, Seed: 5},
		}, br.FitOptions{}))
		var last *pb.StepRecord
		must(0, fit.Run(p.ctx, fitSteps, func(record *pb.StepRecord) { last = record }))
		fit.Close()
		fmt.Println(name, last.Fingerprint)
	}
}

func (p printer) anyOperator() {
	points := octahedron().Vertices
	pixels := br.Apply(func(in *br.Inputs) proto.Message {
		return &pb.Project{Points: in.Name(points), Camera: in.Camera(frontCamera()), Pixels: "pixels"}
	}).Output("pixels")
	gradients := must(p.client.Differentiate(p.ctx, br.Derivative{Of: pixels, WithRespectTo: []br.Value{points}}))
	fmt.Println("project", must(p.client.Evaluate(p.ctx, pixels)).Fingerprint, gradients.Fingerprint)
}

func main() {
	address := flag.String("server", "", "HOST:PORT or unix:PATH")
	flag.Parse()
	p := printer{context.Background(), must(br.New(*address, br.Options{}))}
	p.cameras()
	p.surfaces()
	p.materials()
	p.losses()
	p.fits()
	p.anyOperator()
}
