package bitraster

import (
	"image"
	"image/color"
	"slices"
	"testing"

	"bitraster/pb"
)

func TestAPictureHasTheServersBytes(t *testing.T) {
	client := connect(t, serve(t).address, Options{})
	levels := make([]float32, 2*300)
	for i := range levels {
		levels[i] = float32(i-45) / 510 // Every tie, and some beyond each end.
	}
	floats := NewTensor(levels, 1, 2, 300)
	request := &pb.RenderRequest{Outputs: []*pb.OutputRequest{{Name: "x", Dtype: pb.DataType_DATA_TYPE_UINT8}}}
	narrowed := must(client.Render(t.Context(), Tensors{"x": floats}, request)).Outputs["x"]
	for _, tensor := range []Tensor{floats, narrowed} {
		if picture := must(tensor.Image(0)).(*image.Gray); !slices.Equal(picture.Pix, narrowed.data) || picture.Rect != image.Rect(0, 0, 300, 2) {
			t.Errorf("the picture of %v differs", tensor.dtype)
		}
	}
}

func TestViewsRowsAndChannelsOfAPicture(t *testing.T) {
	for channels, want := range map[int64]color.Color{1: color.Gray{10}, 3: color.RGBA{30, 31, 32, 255}, 4: color.NRGBA{40, 41, 42, 43}} {
		samples := make([]uint8, 2*2*3*channels)
		for i := range samples {
			samples[i] = uint8(i)
		}
		if got := must(NewTensor(samples, 2, 2, 3, channels).Image(1)).At(1, 1); got != want {
			t.Errorf("%d channels: got %v, want %v", channels, got, want)
		}
	}
}

func TestFromImages(t *testing.T) {
	whole := image.NewNRGBA(image.Rect(0, 0, 4, 4))
	whole.SetNRGBA(2, 3, color.NRGBA{255, 51, 0, 255})
	whole.SetNRGBA(3, 3, color.NRGBA{255, 255, 0, 51})
	colors, alpha := FromImages(image.NewGray(image.Rect(0, 0, 2, 1)), whole.SubImage(image.Rect(2, 3, 4, 4)))
	if got := floatsOf(colors); !slices.Equal(got, []float32{0, 0, 0, 0, 0, 0, 1, 0.2, 0, 0.2, 0.2, 0}) || !slices.Equal(colors.Shape(), []int64{2, 1, 2, 3}) {
		t.Error(got, colors.Shape())
	}
	if got := floatsOf(alpha); !slices.Equal(got, []float32{1, 1, 1, 0.2}) || !slices.Equal(alpha.Shape(), []int64{2, 1, 2}) {
		t.Error(got, alpha.Shape())
	}
}

func TestMistakesInPicturesAreErrors(t *testing.T) {
	from := func(pictures ...image.Image) error {
		colors, _ := FromImages(pictures...)
		return colors.Err()
	}
	pixel := NewTensor([]float32{0}, 1, 1, 1)
	checkErrors(t, map[string]error{
		"no view 1":           errorOf(pixel.Image(1)),
		"no view -1":          errorOf(pixel.Image(-1)),
		"shape [1 1 1 2]":     errorOf(NewTensor([]float32{0, 0}, 1, 1, 1, 2).Image(0)),
		"shape [0 1 1]":       errorOf(NewTensor([]float32{}, 0, 1, 1).Image(0)),
		"has 1 values":        errorOf(NewTensor([]float32{0}, 1, 2, 2).Image(0)),
		"holds int32":         errorOf(NewTensor([]int32{0}, 1, 1, 1).Image(0)),
		"zero value":          errorOf(Tensor{}.Image(0)),
		"no picture":          from(),
		"picture 0 is nil":    from((*image.Gray)(nil)),
		"cannot hold":         from(image.White),
		"picture 1 is 2 by 1": from(must(pixel.Image(0)), image.NewGray(image.Rect(0, 0, 2, 1))),
	})
}
