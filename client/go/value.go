package bitraster

import (
	"errors"
	"reflect"
)

// A Value is an array in a computation: a [Tensor], whose data the program holds, or the lazy result
// of a function such as [RenderMesh] or [DifferenceLoss], which a server computes when a call needs it.
//
// Values are immutable, and are known by identity. Using one twice sends it once and gives it one
// gradient, while two calls of [NewTensor] make two values even if their data is equal. A nil Value
// leaves an optional input out.
//
// Functions that build values return no error. A mistake is reported by the call that uses them.
type Value interface {
	source() source
}

// source says where a value comes from: it is an output of operation, or else it is tensor.
type source struct {
	tensor    Tensor
	operation *Operation
	output    string
}

func (s source) source() source { return s }

// valueKey is equal for two values only if they are the same value.
type valueKey struct {
	tensor    *tensorIdentity
	operation *Operation
	output    string
}

func (s source) key() valueKey { return valueKey{s.tensor.identity, s.operation, s.output} }

// sourceOf fails for a value that is nil, or that stands for an earlier mistake.
func sourceOf(v Value) (source, error) {
	if isNil(v) {
		return source{}, errors.New("the value is nil")
	}
	s := v.source()
	if s.operation != nil {
		return s, s.operation.err
	}
	return s, s.tensor.check()
}

// isNil reports whether an interface is nil, or holds a nil pointer.
func isNil(x any) bool {
	value := reflect.ValueOf(x)
	return x == nil || value.Kind() == reflect.Pointer && value.IsNil()
}

// failedTensor returns a tensor that reports err wherever it is used.
func failedTensor(err error) Tensor { return Tensor{err: err} }
