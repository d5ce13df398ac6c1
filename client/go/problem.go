package bitraster

import (
	"context"
	"errors"
	"fmt"
	"math"

	"bitraster/pb"
)

// A Problem is what a fit minimises, and over which tensors.
type Problem struct {
	// Losses are the terms to add. Each is a [Loss], or any value of one element.
	Losses []Value
	// Weights has one for each of the Losses. If it is nil, each is 1.
	Weights []float32
	// Parameters are the tensors to fit. There must be at least one.
	Parameters []Parameter
	// Batch is nil if every step sees every view.
	Batch *MiniBatch
	// Previews lists values for [Fit.Evaluate] that the losses are not computed from. Steps do not
	// compute them.
	Previews []Value
	// Densification is nil, or adds and removes Gaussians as the fit runs.
	Densification *Densification
}

// A Parameter is a tensor to fit, and how.
type Parameter struct {
	// Tensor holds the starting values. It must be a [Tensor] that the losses are computed from.
	Tensor       Value
	LearningRate float32
	// Optimizer is the zero [Adam] if nil.
	Optimizer Optimizer
	Schedule  Schedule
	// Bounds, if not nil, clamps each element after each step.
	Bounds *Bounds
	// UnitQuaternions scales each row of a [..., 4] tensor to unit length after each step.
	UnitQuaternions bool
}

// Bounds are the least and the greatest value of a parameter's elements. Either may be infinite.
type Bounds struct{ Min, Max float32 }

// A MiniBatch lets each step see only some of the views. Each pass over them is in a new order, and
// those that do not fill a last step are left out of that pass.
type MiniBatch struct {
	// Tensors lists every [Tensor] that has a row for each view, such as the target images and the
	// angles of an [Orbit]. One that no loss reads must be among the problem's Previews too.
	Tensors []Value
	// Size is how many rows each step sees.
	Size int
	// Seed chooses the order.
	Seed uint64
	// KeepBytes keeps those of the Tensors that hold uint8, and are no parameters, as bytes on the device.
	// They then take a quarter of the memory, but cannot be replaced or resized.
	KeepBytes bool
}

// Minimize starts a fit of a problem. Take steps with [Fit.Run], read the parameters with
// [Fit.Evaluate], and close the fit when done.
func (c *Client) Minimize(ctx context.Context, problem Problem, options FitOptions) (*Fit, error) {
	p := newProgram()
	message, err := problem.addTo(p)
	if err != nil {
		return nil, err
	}
	fit, err := c.Optimize(ctx, p.Tensors, message, options)
	if err != nil {
		return nil, err
	}
	fit.program = p
	return fit, nil
}

// Evaluate returns parameters as they now are, or other values as the next step will compute them. Look
// each up with [Result.Output]. They must be part of the [Problem] that [Client.Minimize] was given.
// The result has no fingerprint and no report.
func (f *Fit) Evaluate(ctx context.Context, values ...Value) (*Result, error) {
	if f.program == nil {
		return nil, errors.New("bitraster: a fit from Optimize has names and no values: use Fetch")
	}
	names, err := f.program.findAll("values", values)
	if errors.Is(err, errNotInGraph) {
		return nil, fmt.Errorf("%w, or list it in Problem.Previews", err)
	} else if err != nil {
		return nil, err
	}
	outputs, err := f.Fetch(ctx, distinctOutputs(names))
	if err != nil {
		return nil, err
	}
	return &Result{Outputs: outputs, names: f.program.names}, nil
}

// Name returns what a fit from [Client.Minimize] calls v, for [Fit.Replace], [Fit.Resize],
// [Fit.StepWith] and [Fit.Fetch].
func (f *Fit) Name(v Value) (string, error) { return f.program.Name(v) }

func (problem Problem) addTo(p *Program) (*pb.Problem, error) {
	if problem.Weights != nil && len(problem.Weights) != len(problem.Losses) {
		return nil, fmt.Errorf("bitraster: the Problem has %d Weights for %d Losses", len(problem.Weights), len(problem.Losses))
	}
	losses, err := p.addAll("Problem.Losses", problem.Losses)
	if err != nil {
		return nil, err
	}
	if _, err := p.addAll("Problem.Previews", problem.Previews); err != nil {
		return nil, err
	}
	message := &pb.Problem{Graph: p.Graph}
	for i, name := range losses {
		term := &pb.LossTerm{Tensor: name}
		if problem.Weights != nil {
			term.Weight = &problem.Weights[i]
		}
		message.Losses = append(message.Losses, term)
	}
	for i, parameter := range problem.Parameters {
		group, err := parameter.addTo(p)
		if err != nil {
			return nil, fmt.Errorf("bitraster: Problem.Parameters[%d]: %w", i, err)
		}
		message.Parameters = append(message.Parameters, group)
	}
	if batch := problem.Batch; batch != nil {
		if batch.Size < 1 || batch.Size > math.MaxInt32 {
			return nil, fmt.Errorf("bitraster: MiniBatch.Size is %d, which is out of range", batch.Size)
		}
		names, err := nameEach("MiniBatch.Tensors", batch.Tensors, p.findInput)
		if err != nil {
			return nil, err
		}
		message.Batch = &pb.MiniBatch{Tensors: names, Size: uint32(batch.Size), Seed: batch.Seed, KeepBytes: batch.KeepBytes}
	}
	if problem.Densification != nil {
		message.Densification, err = problem.Densification.addTo(p)
	}
	return message, err
}

func (parameter Parameter) addTo(p *Program) (*pb.ParameterGroup, error) {
	name, err := p.findInput(parameter.Tensor)
	if err != nil {
		return nil, err
	}
	group := &pb.ParameterGroup{
		Tensors:         []string{name},
		LearningRate:    parameter.LearningRate,
		Schedule:        parameter.Schedule.message(),
		UnitQuaternions: parameter.UnitQuaternions,
	}
	if bounds := parameter.Bounds; bounds != nil {
		if !math.IsInf(float64(bounds.Min), -1) {
			group.Min = &bounds.Min
		}
		if !math.IsInf(float64(bounds.Max), 1) {
			group.Max = &bounds.Max
		}
	}
	if isNil(parameter.Optimizer) {
		return group, nil
	}
	return group, parameter.Optimizer.configure(group, p)
}
