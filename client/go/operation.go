package bitraster

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"bitraster/pb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// An Operation is one operator applied to values. [Apply] makes it.
type Operation struct {
	operator *pb.Operator     // Its tensors' names are local, and are replaced when it is compiled.
	inputs   map[string]Value // By local name.
	outputs  []string
	err      error
}

// Inputs names the values that an operator reads, during a call of [Apply].
type Inputs struct {
	values map[string]Value
	err    error
}

// Name returns what to put in an operator's field so that it reads v. For nil it returns "", which
// leaves the field out.
func (in *Inputs) Name(v Value) string {
	if v == nil {
		return ""
	}
	if in.values == nil {
		in.values = map[string]Value{}
	}
	name := "#" + strconv.Itoa(len(in.values))
	in.values[name] = v
	return name
}

// fail records a mistake, unless there is one already.
func (in *Inputs) fail(format string, args ...any) {
	if in.err == nil {
		in.err = fmt.Errorf(format, args...)
	}
}

// count converts a setting that the API holds as an unsigned number.
func (in *Inputs) count(field string, n int) uint32 {
	if int64(n) != int64(uint32(n)) {
		in.fail("%s is %d, which is out of range", field, n)
	}
	return uint32(n)
}

// Apply uses any operator of package pb on values, such as one that has no function here. It calls
// describe once, before it returns. That returns the operator's message, with each input named by
// [Inputs.Name], and with any label of your choice in each output that you want.
func Apply(describe func(*Inputs) proto.Message) *Operation {
	var in Inputs
	var settings proto.Message
	if describe != nil {
		settings = describe(&in)
	}
	if in.err != nil {
		return &Operation{err: in.err}
	}
	if settings == nil || !settings.ProtoReflect().IsValid() {
		return &Operation{err: errors.New("Apply was given no operator")}
	}
	operator, err := wrap(proto.Clone(settings).ProtoReflect())
	if err != nil {
		return &Operation{err: err}
	}
	o := &Operation{operator: operator, inputs: in.values}
	for _, field := range tensorFields(operator.ProtoReflect(), "") {
		switch {
		case field.isOutput && slices.Contains(o.outputs, field.name):
			o.err = fmt.Errorf("%s: two outputs have the label %q", field.path, field.name)
		case field.isOutput:
			o.outputs = append(o.outputs, field.name)
		case o.inputs[field.name] == nil:
			o.err = fmt.Errorf("%s: %q is not a name from Inputs.Name", field.path, field.name)
		}
	}
	return o
}

// Output returns the output that was given this label.
func (o *Operation) Output(label string) Value {
	switch {
	case o == nil:
		return failedTensor(errors.New("the Operation is nil"))
	case o.err == nil && !slices.Contains(o.outputs, label):
		return failedTensor(fmt.Errorf("no output has the label %q: the labels are %q", label, o.outputs))
	}
	return source{operation: o, output: label}
}

// tensorField is a field of an operator that names a tensor.
type tensorField struct {
	path     string // Such as "render_mesh.textures[0].texels".
	name     string
	isOutput bool
	rename   func(string)
}

// tensorFields lists the fields that are set, in the order of their declarations. Every string in an
// operator names a tensor.
func tensorFields(message protoreflect.Message, prefix string) (found []tensorField) {
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if !message.Has(field) {
			continue
		}
		visit := func(path string, value protoreflect.Value, set func(protoreflect.Value)) {
			switch field.Kind() {
			case protoreflect.MessageKind:
				found = append(found, tensorFields(value.Message(), path+".")...)
			case protoreflect.StringKind:
				isOutput := proto.HasExtension(field.Options(), pb.E_FloatOutput) || proto.HasExtension(field.Options(), pb.E_IndexOutput)
				rename := func(name string) { set(protoreflect.ValueOfString(name)) }
				found = append(found, tensorField{path, value.String(), isOutput, rename})
			}
		}
		path := prefix + string(field.Name())
		if !field.IsList() {
			visit(path, message.Get(field), func(v protoreflect.Value) { message.Set(field, v) })
			continue
		}
		list := message.Mutable(field).List()
		for j := range list.Len() {
			visit(fmt.Sprintf("%s[%d]", path, j), list.Get(j), func(v protoreflect.Value) { list.Set(j, v) })
		}
	}
	return found
}
