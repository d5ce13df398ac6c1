package bitraster

import (
	"errors"
	"fmt"
	"strings"

	"bitraster/pb"
	"google.golang.org/protobuf/proto"
)

var errNotInGraph = errors.New("the value is not in the graph: pass the very value that the computation uses, not one with equal data")

// A Program is a computation as the API's messages describe it. Pass its fields to [Client.Render],
// [Client.Backward], [Client.CheckDeterminism] or [Client.Optimize] for what only those offer, such as
// narrowed outputs and profiles.
type Program struct {
	// Tensors are the inputs.
	Tensors Tensors
	// Graph holds the operators, in the order in which they run.
	Graph *pb.Graph

	names map[valueKey]string
	// uses counts the names that were made from each stem.
	uses map[string]int
	// outputs holds the output fields of each operation in Graph, by label. They stay empty, and so are
	// not computed, until something needs them.
	outputs map[*Operation]map[string]tensorField
}

func newProgram() *Program {
	return &Program{
		Tensors: Tensors{},
		Graph:   &pb.Graph{},
		names:   map[valueKey]string{},
		uses:    map[string]int{},
		outputs: map[*Operation]map[string]tensorField{},
	}
}

// Compile returns the program that computes values.
func Compile(values ...Value) (*Program, error) {
	p := newProgram()
	if _, err := p.addAll("values", values); err != nil {
		return nil, err
	}
	return p, nil
}

// Name returns what the program calls v, which must be one of the values that were compiled, or one
// that they are computed from.
func (p *Program) Name(v Value) (string, error) {
	name, err := p.find(v)
	if err != nil {
		return "", fmt.Errorf("bitraster: %w", err)
	}
	return name, nil
}

func (p *Program) find(v Value) (string, error) {
	s, err := sourceOf(v)
	if err != nil {
		return "", err
	}
	if p == nil || p.names[s.key()] == "" {
		return "", errNotInGraph
	}
	return p.names[s.key()], nil
}

// findInput is find for a value that must be a Tensor.
func (p *Program) findInput(v Value) (string, error) {
	name, err := p.find(v)
	if _, isInput := p.Tensors[name]; err == nil && !isInput {
		return "", fmt.Errorf("the value %q is computed: pass a Tensor that it is computed from", name)
	}
	return name, err
}

// findAll returns the names of values that the program already has. Errors call the list role.
func (p *Program) findAll(role string, values []Value) ([]string, error) {
	return nameEach(role, values, p.find)
}

// addAll adds values to the program, and returns their names. Errors call the list role.
func (p *Program) addAll(role string, values []Value) ([]string, error) {
	return nameEach(role, values, func(v Value) (string, error) { return p.add(v, "") })
}

func nameEach(role string, values []Value, name func(Value) (string, error)) (names []string, err error) {
	names = make([]string, len(values))
	for i, v := range values {
		if names[i], err = name(v); err != nil {
			return nil, fmt.Errorf("bitraster: %s[%d]: %w", role, i, err)
		}
	}
	return names, nil
}

// add returns the name of v. If v is new, it is added with all that it is computed from. The path is
// that of the operator's field that reads it, if one does.
func (p *Program) add(v Value, path string) (string, error) {
	s, err := sourceOf(v)
	if err != nil {
		if path != "" {
			err = fmt.Errorf("%s: %w", path, err)
		}
		return "", err
	}
	if name, found := p.names[s.key()]; found {
		return name, nil
	}
	var name string
	if s.operation == nil {
		name = p.newName(path)
		p.Tensors[name] = s.tensor
	} else {
		if err := p.addOperation(s.operation); err != nil {
			return "", err
		}
		field := p.outputs[s.operation][s.output]
		name = p.newName(field.path)
		field.rename(name)
	}
	p.names[s.key()] = name
	return name, nil
}

func (p *Program) addOperation(o *Operation) error {
	if p.outputs[o] != nil {
		return nil
	}
	operator, outputs := proto.CloneOf(o.operator), map[string]tensorField{}
	for _, field := range tensorFields(operator.ProtoReflect(), "") {
		if field.isOutput {
			outputs[field.name] = field
			field.rename("")
			continue
		}
		name, err := p.add(o.inputs[field.name], field.path)
		if err != nil {
			return err
		}
		field.rename(name)
	}
	p.outputs[o] = outputs
	p.Graph.Operators = append(p.Graph.Operators, operator)
	return nil
}

// newName names a tensor after its field, so that the server's errors are easy to read: "vertices",
// and then "vertices#2". Checkpoints hold a digest of the names, so this rule must not change.
func (p *Program) newName(path string) string {
	parts := strings.Split(path, ".")
	stem := parts[len(parts)-1]
	if stem == "values" && len(parts) > 2 {
		stem = parts[len(parts)-2] // An attribute's own field says more.
	} else if stem == "" {
		stem = "tensor"
	}
	p.uses[stem]++
	if p.uses[stem] == 1 {
		return stem
	}
	return fmt.Sprintf("%s#%d", stem, p.uses[stem])
}
