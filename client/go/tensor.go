package bitraster

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"bitraster/pb"
)

// Float16 holds the bits of an IEEE 754 binary16 number.
type Float16 uint16

// Element is a type that a tensor can hold. A uint8 stands for a value from 0 to 1.
type Element interface {
	float32 | int32 | Float16 | uint8
}

// Tensor is an immutable, row-major array.
type Tensor struct {
	dtype  pb.DataType
	shape  []int64
	data   []byte
	digest string
}

// Tensors are the inputs or the results of a call, by name.
type Tensors map[string]Tensor

func dataTypeOf[T Element]() pb.DataType {
	switch any(*new(T)).(type) {
	case float32:
		return pb.DataType_DATA_TYPE_FLOAT32
	case int32:
		return pb.DataType_DATA_TYPE_INT32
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
	case pb.DataType_DATA_TYPE_FLOAT16:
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
	tensor := Tensor{dtype: dataTypeOf[T](), shape: slices.Clone(shape), data: data}
	if tensor.dtype == pb.DataType_DATA_TYPE_INT32 {
		return tensor.Resident()
	}
	return tensor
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

// Values returns a copy of the elements, which must be of type T.
func Values[T Element](t Tensor) ([]T, error) {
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
