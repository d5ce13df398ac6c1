package bitraster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"bitraster/pb"
)

// Evaluate computes values in one call. Look each up with [Result.Output].
func (c *Client) Evaluate(ctx context.Context, values ...Value) (*Result, error) {
	p := newProgram()
	names, err := p.addAll("values", values)
	if err != nil {
		return nil, err
	}
	result, err := c.Render(ctx, p.Tensors, &pb.RenderRequest{Graph: p.Graph, Outputs: distinctOutputs(names)})
	if err != nil {
		return nil, err
	}
	result.names = p.names
	return result, nil
}

// A Derivative says what [Client.Differentiate] computes. It needs Of, Upstream or both.
type Derivative struct {
	// Of is the loss. If it has several elements, the loss is their sum.
	Of Value
	// Upstream holds the gradients of a further loss, which the program computes itself.
	Upstream []Upstream
	// WithRespectTo lists the tensors, or lazy values, whose gradients to return.
	WithRespectTo []Value
	// Outputs lists values to return from the same call, such as the loss or an image.
	Outputs []Value
}

// An Upstream is a loss's gradient with respect to one value. For a value that is itself a loss, that
// is its weight, as a [Scalar].
type Upstream struct {
	Value Value
	// Gradient has the shape of Value. It is all ones if nil.
	Gradient Value
}

// Differentiate computes gradients in one call, which needs no earlier one. Look them up with
// [Result.Gradient], and any outputs with [Result.Output].
func (c *Client) Differentiate(ctx context.Context, d Derivative) (*Result, error) {
	p := newProgram()
	request, err := d.addTo(p)
	if err != nil {
		return nil, err
	}
	result, err := c.Backward(ctx, p.Tensors, request)
	if err != nil {
		return nil, err
	}
	result.names = p.names
	return result, nil
}

func (d Derivative) addTo(p *Program) (*pb.BackwardRequest, error) {
	outputs, err := p.addAll("Derivative.Outputs", d.Outputs)
	if err != nil {
		return nil, err
	}
	request := &pb.BackwardRequest{Graph: p.Graph, Outputs: distinctOutputs(outputs)}
	if d.Of != nil || len(d.Upstream) == 0 {
		name, err := p.add(d.Of, "")
		if err != nil {
			return nil, fmt.Errorf("bitraster: Derivative.Of: %w", err)
		}
		request.Upstream = append(request.Upstream, &pb.Upstream{Tensor: name})
	}
	for i, upstream := range d.Upstream {
		message := &pb.Upstream{}
		message.Tensor, err = p.add(upstream.Value, "")
		if err == nil && upstream.Gradient != nil {
			message.Gradient, err = p.add(upstream.Gradient, "gradient")
		}
		if err != nil {
			return nil, fmt.Errorf("bitraster: Derivative.Upstream[%d]: %w", i, err)
		}
		request.Upstream = append(request.Upstream, message)
	}
	if len(d.WithRespectTo) == 0 {
		return nil, errors.New("bitraster: Derivative.WithRespectTo is empty")
	}
	gradients, err := p.findAll("Derivative.WithRespectTo", d.WithRespectTo)
	request.Gradients = distinctOutputs(gradients)
	return request, err
}

func distinctOutputs(names []string) []*pb.OutputRequest {
	seen := map[string]bool{}
	return Outputs(slices.DeleteFunc(names, func(name string) bool {
		isRepeat := seen[name]
		seen[name] = true
		return isRepeat
	})...)
}

// Output returns the data of a value that the call was asked for. If there is none, the tensor holds an
// error, which [Tensor.Err] and every use of it report.
func (r *Result) Output(v Value) Tensor {
	if r == nil {
		return failedTensor(errNilResult)
	}
	return r.lookUp(r.Outputs, v, "the call was not asked for this value")
}

// Gradient returns the loss's gradient with respect to v, in the shape of v. If there is none, the
// tensor holds an error, which [Tensor.Err] and every use of it report.
func (r *Result) Gradient(v Value) Tensor {
	if r == nil {
		return failedTensor(errNilResult)
	}
	return r.lookUp(r.Gradients, v, "the call was not asked for this gradient: list the value in Derivative.WithRespectTo")
}

var errNilResult = errors.New("the Result is nil, because its call failed")

func (r *Result) lookUp(tensors Tensors, v Value, ifMissing string) Tensor {
	s, err := sourceOf(v)
	if err != nil {
		return failedTensor(err)
	}
	tensor, found := tensors[r.names[s.key()]]
	if !found {
		return failedTensor(errors.New(ifMissing))
	}
	return tensor
}
