package bitraster

import (
	"errors"
	"fmt"
	"image"
	"math"

	"bitraster/pb"
)

// Image returns one view of a [B, H, W] or [B, H, W, C] tensor of float32 or uint8 as a picture. That is
// an [*image.Gray] for one channel, an opaque [*image.RGBA] for three, and an [*image.NRGBA] for four.
// Floats are clamped to [0, 1] and rounded to 8 bits, with no conversion to sRGB.
func (t Tensor) Image(view int) (image.Image, error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	channels := int64(0)
	if len(t.shape) == 3 {
		channels = 1
	} else if len(t.shape) == 4 {
		channels = t.shape[3]
	}
	if channels != 1 && channels != 3 && channels != 4 || len(t.data) == 0 {
		return nil, fmt.Errorf("bitraster: shape %v is not that of pictures, which are [B H W] or [B H W C] with 1, 3 or 4 channels", t.shape)
	}
	if view < 0 || int64(view) >= t.shape[0] {
		return nil, fmt.Errorf("bitraster: there is no view %d in a tensor of shape %v", view, t.shape)
	}
	size := len(t.data) / int(t.shape[0])
	samples, err := eightBits(Tensor{dtype: t.dtype, shape: t.shape[1:], data: t.data[view*size:][:size]})
	if err != nil {
		return nil, err
	}
	bounds := image.Rect(0, 0, int(t.shape[2]), int(t.shape[1]))
	switch channels {
	case 1:
		return &image.Gray{Pix: samples, Stride: bounds.Dx(), Rect: bounds}, nil
	case 4:
		return &image.NRGBA{Pix: samples, Stride: 4 * bounds.Dx(), Rect: bounds}, nil
	}
	picture := image.NewRGBA(bounds)
	for i := range len(samples) / 3 {
		copy(picture.Pix[4*i:], samples[3*i:][:3])
		picture.Pix[4*i+3] = math.MaxUint8
	}
	return picture, nil
}

// eightBits narrows a tensor's elements as a server does.
func eightBits(t Tensor) ([]uint8, error) {
	if t.dtype == pb.DataType_DATA_TYPE_UINT8 {
		return Values[uint8](t)
	}
	floats, err := Values[float32](t)
	samples := make([]uint8, len(floats))
	for i, x := range floats {
		if x > 0 { // Also leaves NaN at 0.
			samples[i] = uint8(math.RoundToEven(float64(min(x, 1) * math.MaxUint8)))
		}
	}
	return samples, err
}

// FromImages converts B pictures of one size to [B, H, W, 3] colours and [B, H, W] coverage, as float32
// from 0 to 1, for targets, textures or backgrounds. The colours are multiplied by the coverage, like
// those of a render on black, and are not converted from sRGB. If the pictures cannot be converted,
// both tensors hold the error.
func FromImages(pictures ...image.Image) (color, alpha Tensor) {
	size, err := commonSize(pictures)
	if err != nil {
		return failedTensor(err), failedTensor(err)
	}
	count := len(pictures) * size.X * size.Y
	colors, alphas := make([]float32, 0, 3*count), make([]float32, 0, count)
	for _, picture := range pictures {
		corner := picture.Bounds().Min
		for y := range size.Y {
			for x := range size.X {
				r, g, b, a := picture.At(corner.X+x, corner.Y+y).RGBA()
				colors = append(colors, float32(r)/math.MaxUint16, float32(g)/math.MaxUint16, float32(b)/math.MaxUint16)
				alphas = append(alphas, float32(a)/math.MaxUint16)
			}
		}
	}
	views, height, width := int64(len(pictures)), int64(size.Y), int64(size.X)
	return NewTensor(colors, views, height, width, 3), NewTensor(alphas, views, height, width)
}

func commonSize(pictures []image.Image) (size image.Point, err error) {
	if len(pictures) == 0 {
		return size, errors.New("FromImages was given no picture")
	}
	for i, picture := range pictures {
		if isNil(picture) {
			return size, fmt.Errorf("FromImages: picture %d is nil", i)
		}
		own := picture.Bounds().Size()
		if i > 0 && own != size {
			return size, fmt.Errorf("FromImages: picture %d is %d by %d pixels, but picture 0 is %d by %d", i, own.X, own.Y, size.X, size.Y)
		}
		size = own
	}
	// An image.Uniform, for one, has no end.
	if elements := 3 * float64(len(pictures)) * float64(size.X) * float64(size.Y); size.X < 1 || size.Y < 1 || elements > math.MaxInt32 {
		return size, fmt.Errorf("FromImages: a tensor cannot hold %d pictures of %d by %d pixels", len(pictures), size.X, size.Y)
	}
	return size, nil
}
