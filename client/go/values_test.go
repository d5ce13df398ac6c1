package bitraster

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"bitraster/pb"
	"google.golang.org/protobuf/proto"
)

func triangle() Mesh {
	return Mesh{
		Vertices: NewTensor([]float32{-1, -1, 0, 1, -1, 0, 0, 1, 0}, 3, 3),
		Faces:    NewTensor([]int32{0, 1, 2}, 1, 3),
		Colors:   Attribute{Values: NewTensor([]float32{1, 0, 0, 0, 1, 0, 0, 0, 1}, 3, 3)},
	}
}

var frontCamera = Camera{Width: 12, Height: 8, Pose: LookAt(Vector(0, 0, 4), nil, nil)}

func colorOf(mesh Mesh) Value { return RenderMesh(mesh, frontCamera, RenderOptions{}).Color }

func floatsOf(t Tensor) []float32 { return must(Values[float32](t)) }

func errorOf[T any](_ T, err error) error { return err }

func checkErrors(t *testing.T, errorsByText map[string]error) {
	t.Helper()
	for want, err := range errorsByText {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func TestAValueIsKnownByIdentity(t *testing.T) {
	client := connect(t, serve(t).address, Options{})
	x, twin, zeros := NewTensor([]float32{1, 3}, 1, 2), NewTensor([]float32{1, 3}, 1, 2), NewTensor([]float32{0, 0}, 1, 2)
	result := must(client.Differentiate(t.Context(), Derivative{
		Of: DifferenceLoss(x, zeros, nil, L2()),
		Upstream: []Upstream{
			{Value: DifferenceLoss(x.Resident(), zeros, nil, L1()), Gradient: Scalar(4)},
			{Value: DifferenceLoss(twin, zeros, nil, L1())},
		},
		WithRespectTo: []Value{x, twin, &x},
	}))
	if got := floatsOf(result.Gradient(x)); !slices.Equal(got, []float32{3, 5}) {
		t.Errorf("two uses of a tensor gave the gradient %v", got)
	}
	if got := floatsOf(result.Gradient(twin)); !slices.Equal(got, []float32{0.5, 0.5}) {
		t.Errorf("an equal tensor has the gradient %v", got)
	}
}

// Checkpoints hold a digest of these names, so one that changes would strand them.
func TestNamesAreFixedAndUnusedOutputsHaveNone(t *testing.T) {
	mesh := triangle()
	program := must(Compile(DifferenceLoss(colorOf(mesh), colorOf(triangle()), nil, L2())))
	want := strings.Fields("attributes attributes#2 degrees degrees#2 eye faces faces#2 vertices vertices#2")
	if got := slices.Sorted(maps.Keys(program.Tensors)); !slices.Equal(got, want) {
		t.Errorf("the tensors are %q", got)
	}
	var outputs []string
	for _, operator := range program.Graph.Operators {
		for _, field := range tensorFields(operator.ProtoReflect(), "") {
			if field.isOutput {
				outputs = append(outputs, field.name)
			}
		}
	}
	if !slices.Equal(outputs, strings.Fields("intrinsics pose color intrinsics#2 color#2 total")) {
		t.Errorf("the outputs are %q", outputs)
	}
	if name := must(program.Name(mesh.Vertices)); name != "vertices" {
		t.Error(name)
	}
}

func TestATensorPrintsWithoutItsData(t *testing.T) {
	if got := fmt.Sprint(triangle().Faces, Scalar(1), Tensor{}); got != "int32[1 3] float32[] invalid(the Tensor is a zero value)" {
		t.Error(got)
	}
}

func TestEveryIndexTypeGivesTheSameBits(t *testing.T) {
	client, mesh := connect(t, serve(t).address, Options{}), triangle()
	want := must(client.Evaluate(t.Context(), colorOf(mesh))).Fingerprint
	for _, mesh.Faces = range []Value{NewTensor([]uint16{0, 1, 2}, 1, 3), NewTensor([]uint32{0, 1, 2}, 1, 3)} {
		for range 2 { // The second call sends only the digest.
			if got := must(client.Evaluate(t.Context(), colorOf(mesh))).Fingerprint; got != want {
				t.Errorf("%v indices gave %s, not %s", mesh.Faces.(Tensor).dtype, got, want)
			}
		}
	}
}

func TestApplyRenamesListsAndNestedOutputs(t *testing.T) {
	client, mesh := connect(t, serve(t).address, Options{}), triangle()
	hard := RenderMesh(mesh, frontCamera, RenderOptions{Silhouette: SilhouetteNone})
	var message *pb.Antialias
	blended := Apply(func(in *Inputs) proto.Message {
		message = &pb.Antialias{
			Mesh:   &pb.MeshView{Vertices: in.Name(mesh.Vertices), Faces: in.Name(mesh.Faces), Camera: in.Camera(frontCamera)},
			FaceId: in.Name(hard.FaceID),
			Images: []*pb.ImageAndOutput{{Image: in.Name(hard.Normal), Output: "first"}, {Image: in.Name(hard.Color), Output: "second"}},
		}
		return message
	})
	message.Reset() // The operation has its own copy.
	got, want := must(client.Evaluate(t.Context(), blended.Output("second"))), must(client.Evaluate(t.Context(), colorOf(mesh)))
	if got.Fingerprint != want.Fingerprint {
		t.Error("antialiasing as a stage gave other bits")
	}
}

func TestMistakesInValuesAreErrors(t *testing.T) {
	withMesh := func(change func(*Mesh)) error {
		mesh := triangle()
		change(&mesh)
		return errorOf(Compile(colorOf(mesh)))
	}
	withCamera := func(c Camera) error { return errorOf(Compile(RenderMesh(triangle(), c, RenderOptions{}).Alpha)) }
	withOperator := func(m proto.Message, label string) error {
		return errorOf(Compile(Apply(func(*Inputs) proto.Message { return m }).Output(label)))
	}
	checkErrors(t, map[string]error{
		"mesh.vertices: the tensor has 2 values, but its shape [3 3] takes 9": withMesh(func(m *Mesh) { m.Vertices = NewTensor([]float32{1, 2}, 3, 3) }),

		"negative length":                 withMesh(func(m *Mesh) { m.Vertices = NewTensor([]float32{1}, -1, -1) }),
		"has 0 values":                    withMesh(func(m *Mesh) { m.Vertices = NewTensor([]float32{}, 1<<32, 1<<32) }),
		"faces: the Tensor is a zero":     withMesh(func(m *Mesh) { m.Faces = Tensor{} }),
		"faces: the value is nil":         withMesh(func(m *Mesh) { m.Faces = (*Tensor)(nil) }),
		"Mesh.Normals has no Values":      withMesh(func(m *Mesh) { m.Normals.Layout = LayoutFace }),
		"both Colors and Textures":        withMesh(func(m *Mesh) { m.Textures = []Texture{{}} }),
		"Texture.Levels is -1":            withMesh(func(m *Mesh) { m.Colors, m.Textures = Attribute{}, []Texture{{Levels: -1}} }),
		"own Normals":                     withMesh(func(m *Mesh) { m.Normals = m.Colors; *m = m.Transformed(Pose(nil, Vector(0, 0, 1), nil)) }),
		"set its Width and Height":        withCamera(Camera{}),
		"Camera.Width is -4":              withCamera(Camera{Width: -4, Height: 4}),
		"both Intrinsics and a Field":     withCamera(Camera{Width: 4, Height: 4, Intrinsics: Vector(1, 1, 1, 1), FieldOfView: Scalar(9)}),
		"only a perspective Camera":       withCamera(Camera{Width: 4, Height: 4, Projection: ProjectionFisheye, FieldOfView: Scalar(9)}),
		"without SilhouetteSoft":          errorOf(Compile(RenderMesh(triangle(), frontCamera, RenderOptions{Soft: SoftMask{Reach: 1}}).Alpha)),
		"values[1]: the value is nil":     errorOf(Compile(Scalar(1), Frame{}.Color)),
		"the Loss is a zero value":        errorOf(Compile(Loss{})),
		"Camera is not an operator":       withOperator(&pb.Camera{}, ""),
		"no operator":                     withOperator((*pb.Normalize)(nil), ""),
		`vectors: "v" is not a name`:      withOperator(&pb.Normalize{Vectors: "v", Output: "unit"}, "unit"),
		`the labels are ["unit"]`:         withOperator(&pb.Normalize{Output: "unit"}, "uint"),
		`two outputs have the label "of"`: withOperator(&pb.Project{Pixels: "of", Depth: "of"}, "of"),
	})
}

func TestMistakesInCallsAreErrors(t *testing.T) {
	client, ctx, mesh := connect(t, serve(t).address, Options{}), t.Context(), triangle()
	color, stranger := colorOf(mesh), triangle().Vertices
	differentiate := func(of Value, wrt ...Value) error {
		return errorOf(client.Differentiate(ctx, Derivative{Of: of, WithRespectTo: wrt}))
	}
	result := must(client.Differentiate(ctx, Derivative{Of: color, WithRespectTo: []Value{mesh.Vertices}}))
	checkErrors(t, map[string]error{
		"WithRespectTo[1]: the value is not in the graph": differentiate(color, mesh.Vertices, stranger),

		"WithRespectTo is empty":       differentiate(color),
		"Of: the value is nil":         differentiate(nil, mesh.Vertices),
		`"faces"`:                      differentiate(color, mesh.Faces),
		"faces: is required":           errorOf(client.Evaluate(ctx, colorOf(Mesh{Vertices: mesh.Vertices}))),
		"not asked for this gradient":  errorOf(Values[float32](result.Gradient(stranger))),
		"not asked for this value":     errorOf(result.Output(color).Image(0)),
		"target: the call was not":     errorOf(client.Evaluate(ctx, DifferenceLoss(color, result.Output(color), nil, L2()))),
		`tensor "x": the call was not`: errorOf(client.Render(ctx, Tensors{"x": result.Output(color).Resident()}, &pb.RenderRequest{})),
		"the Result is nil":            (*Result)(nil).Gradient(mesh.Vertices).Err(),
	})
}
