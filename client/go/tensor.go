package bitraster

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"bitraster/pb"
)

// Float16 holds the bits of an IEEE 754 binary16 number.
type Float16 uint16

// Element is a type that a tensor can hold. A uint8 stands for a value from 0 to 1. The other integers
// are indices.
type Element interface {
	float32 | int32 | Float16 | uint8 | uint16 | uint32
}

// Tensor is an immutable, row-major array. It is a [Value], and a copy of it is the same value.
type Tensor struct {
	dtype  pb.DataType
	shape  []int64
	data   []byte
	digest string

	identity *tensorIdentity
	err      error // Why there is no tensor, as after a lookup that failed.
}

// tensorIdentity tells tensors apart by its address, which is distinct only if it has a size.
type tensorIdentity struct{ _ byte }

func (t Tensor) source() source { return source{tensor: t} }

// Tensors are the inputs or the results of a call, by name.
type Tensors map[string]Tensor

func dataTypeOf[T Element]() pb.DataType {
	switch any(*new(T)).(type) {
	case float32:
		return pb.DataType_DATA_TYPE_FLOAT32
	case int32:
		return pb.DataType_DATA_TYPE_INT32
	case uint16:
		return pb.DataType_DATA_TYPE_UINT16
	case uint32:
		return pb.DataType_DATA_TYPE_UINT32
	case Float16:
		return pb.DataType_DATA_TYPE_FLOAT16
	default:
		return pb.DataType_DATA_TYPE_UINT8
	}
}

func typeName(dtype pb.DataType) string {
	return strings.ToLower(strings.TrimPrefix(dtype.String(), "DATA_TYPE_"))
}

func byteSize(dtype pb.DataType, shape []int64) int64 {
	size := int64(4)
	switch dtype {
	case pb.DataType_DATA_TYPE_FLOAT16, pb.DataType_DATA_TYPE_UINT16:
		size = 2
	case pb.DataType_DATA_TYPE_UINT8:
		size = 1
	}
	for _, length := range shape {
		size *= length
	}
	return size
}

// NewTensor copies values. Without a shape it is a scalar. A call refuses a tensor whose shape does
// not fit its values. Indices are resident, since they seldom change and much is derived from them.
func NewTensor[T Element](values []T, shape ...int64) Tensor {
	data, _ := binary.Append(nil, binary.LittleEndian, values) // Fails only for other types.
	tensor := Tensor{dtype: dataTypeOf[T](), shape: slices.Clone(shape), data: data, identity: new(tensorIdentity)}
	switch tensor.dtype {
	case pb.DataType_DATA_TYPE_INT32, pb.DataType_DATA_TYPE_UINT16, pb.DataType_DATA_TYPE_UINT32:
		return tensor.Resident()
	}
	return tensor
}

// Scalar returns a tensor with no axes.
func Scalar(value float32) Tensor { return NewTensor([]float32{value}) }

// Vector returns a tensor with one axis.
func Vector(values ...float32) Tensor { return NewTensor(values, int64(len(values))) }

// Err reports why the tensor cannot be used: it comes from a lookup that failed, it is the zero Tensor,
// or its shape does not fit its values.
func (t Tensor) Err() error {
	if err := t.check(); err != nil {
		return fmt.Errorf("bitraster: %w", err)
	}
	return nil
}

func (t Tensor) check() error {
	if t.err != nil {
		return t.err
	}
	if t.dtype == pb.DataType_DATA_TYPE_UNSPECIFIED {
		return errors.New("the Tensor is a zero value")
	}
	wanted := 1.0 // A float cannot wrap around.
	for _, length := range t.shape {
		if length < 0 {
			return fmt.Errorf("the tensor's shape %v has a negative length", t.shape)
		}
		wanted *= float64(length)
	}
	if count := int64(len(t.data)) / byteSize(t.dtype, nil); float64(count) != wanted {
		return fmt.Errorf("the tensor has %d values, but its shape %v takes %.0f", count, t.shape, wanted)
	}
	return nil
}

// Resident returns the same tensor, marked so that it is sent once and stays on the device. If a
// server has dropped it, it is sent again.
func (t Tensor) Resident() Tensor {
	hash := sha256.New()
	fmt.Fprint(hash, typeName(t.dtype), strings.ReplaceAll(fmt.Sprint(t.shape), " ", ","))
	hash.Write(t.data)
	t.digest = fmt.Sprintf("sha256:%x", hash.Sum(nil))
	return t
}

// Shape returns the size of each axis.
func (t Tensor) Shape() []int64 { return slices.Clone(t.shape) }

// String describes the tensor without its data, as in "float32[8 3]".
func (t Tensor) String() string {
	if err := t.check(); err != nil {
		return fmt.Sprintf("invalid(%v)", err)
	}
	return fmt.Sprintf("%s%v", typeName(t.dtype), t.shape)
}

// Values returns a copy of the elements, which must be of type T.
func Values[T Element](t Tensor) ([]T, error) {
	if t.err != nil {
		return nil, t.Err()
	}
	if t.dtype != dataTypeOf[T]() {
		return nil, fmt.Errorf("bitraster: the tensor holds %s, not %s", typeName(t.dtype), typeName(dataTypeOf[T]()))
	}
	values := make([]T, len(t.data)/binary.Size(*new(T)))
	_, err := binary.Decode(t.data, binary.LittleEndian, values)
	return values, err
}

// describe lists the tensors in order of name, with the data of those that withData picks.
func (tensors Tensors) describe(withData func(Tensor) bool) ([]*pb.Tensor, error) {
	var messages []*pb.Tensor
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		t := tensors[name]
		if t.err != nil {
			return nil, fmt.Errorf("bitraster: tensor %q: %w", name, t.err)
		}
		if size := byteSize(t.dtype, t.shape); size != int64(len(t.data)) {
			return nil, fmt.Errorf("bitraster: tensor %q has %d bytes, but shape %v takes %d", name, len(t.data), t.shape, size)
		}
		message := &pb.Tensor{Name: name, Dtype: t.dtype, Shape: t.shape, Digest: t.digest}
		if withData(t) {
			message.Data = t.data
		}
		messages = append(messages, message)
	}
	return messages, nil
}

func never(Tensor) bool { return false }
