package bitraster

import (
	"fmt"

	"bitraster/pb"
)

// An Optimizer is an [Adam], an [SGD] or a [LargeSteps].
type Optimizer interface {
	// configure sets the group's optimiser, and adds any tensors that it reads to the program.
	configure(*pb.ParameterGroup, *Program) error
}

// Adam is the optimiser of Kingma and Ba 2015. The learning rate is about the largest change of an
// element in one step.
type Adam struct {
	// Beta1 and Beta2 are the decays of the moments, below 1. Zero means 0.9 and 0.999, so give a tiny
	// number for no decay.
	Beta1, Beta2 float32
	// Epsilon is added to the root of the second moment. Zero means 1e-8.
	Epsilon float32
}

func (a Adam) message() *pb.Adam {
	return &pb.Adam{Beta1: unlessZero(a.Beta1), Beta2: unlessZero(a.Beta2), Epsilon: unlessZero(a.Epsilon)}
}

func (a Adam) configure(group *pb.ParameterGroup, _ *Program) error {
	group.Optimizer = &pb.ParameterGroup_Adam{Adam: a.message()}
	return nil
}

// SGD is gradient descent. Each step computes m = Momentum × m + gradient, and subtracts the learning
// rate times m.
type SGD struct {
	// Momentum is in [0, 1).
	Momentum float32
}

func (s SGD) configure(group *pb.ParameterGroup, _ *Program) error {
	group.Optimizer = &pb.ParameterGroup_Sgd{Sgd: &pb.Sgd{Momentum: s.Momentum}}
	return nil
}

// LargeSteps moves a mesh's [..., V, C] vertices in smooth steps, which need no regulariser (Nicolet et
// al. 2021). It runs Adam on (I + Smoothing × L) x, where L is the mesh's combinatorial Laplacian.
type LargeSteps struct {
	// Faces holds the mesh's [F, 3] indices of vertices.
	Faces Value
	// Smoothing is how far a step spreads over the mesh, at most 10000. Zero means 19.
	Smoothing float32
	Adam      Adam
}

func (l LargeSteps) configure(group *pb.ParameterGroup, p *Program) error {
	faces, err := p.add(l.Faces, "faces")
	if err != nil {
		return fmt.Errorf("LargeSteps: %w", err)
	}
	settings := &pb.LargeSteps{Faces: faces, Smoothing: unlessZero(l.Smoothing), Adam: l.Adam.message()}
	group.Optimizer = &pb.ParameterGroup_LargeSteps{LargeSteps: settings}
	return nil
}

// A Schedule is a factor on a learning rate, which rises to 1, falls to FinalFactor, and stays there.
// The zero Schedule is always 1.
type Schedule struct {
	// WarmupSteps is for how many steps it rises, in a straight line.
	WarmupSteps uint64
	// DecaySteps is for how many steps it then falls. With 0, it stays at 1.
	DecaySteps uint64
	Decay      Decay
	// FinalFactor must be positive for an exponential decay.
	FinalFactor float32
}

// A Decay is the curve along which a learning rate falls.
type Decay int32

const (
	// DecayExponential, the default, falls by one factor in each step.
	DecayExponential = Decay(pb.Decay_DECAY_EXPONENTIAL)
	// DecayCosine is half a cosine wave.
	DecayCosine = Decay(pb.Decay_DECAY_COSINE)
	// DecayLinear is a straight line.
	DecayLinear = Decay(pb.Decay_DECAY_LINEAR)
)

func (s Schedule) message() *pb.RateSchedule {
	return &pb.RateSchedule{WarmupSteps: s.WarmupSteps, DecaySteps: s.DecaySteps, Decay: pb.Decay(s.Decay), FinalFactor: s.FinalFactor}
}
