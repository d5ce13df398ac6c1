package bitraster

import (
	"cmp"
	"errors"
	"math"

	"bitraster/pb"
	"google.golang.org/protobuf/proto"
)

// A Densification adds, moves and removes Gaussians as a fit runs. It needs either MCMC or
// CloneAndSplit.
type Densification struct {
	// These are parameters of the shapes [N, 3], [N, 4], [N, 3] and [N]. Render the exponential of
	// LogScales, and the sigmoid of LogitOpacities.
	Means, Rotations, LogScales, LogitOpacities Value
	// Others lists every other [Tensor] with a row for each Gaussian, such as the colours.
	Others []Value
	// It acts after each step between Start and Stop whose number is a multiple of Every. An Every of 0
	// means 100.
	Start, Stop, Every uint64
	// MaxCount is the most Gaussians that it may make. 0 means a million.
	MaxCount int
	// MinOpacity is the opacity below which a Gaussian counts as transparent. 0 means 0.005.
	MinOpacity float32
	// Seed chooses the random numbers.
	Seed          uint64
	MCMC          *MCMC
	CloneAndSplit *CloneAndSplit
}

// MCMC moves transparent Gaussians onto opaque ones, and adds more there (Kheradmand et al. 2024).
type MCMC struct {
	// Growth is the share of their number that is added each time. 0 means 0.05, and a negative number
	// none.
	Growth float32
	// Noise is how far transparent Gaussians wander, as a factor on their covariance and on the means'
	// learning rate. 0 means 500000, which suits a scene of size 1, and a negative number none.
	Noise float32
}

// CloneAndSplit adds Gaussians where the loss pulls hardest on their centres (Kerbl et al. 2023).
type CloneAndSplit struct {
	// Probe is the [Tensor] of [B, N, 2] zeros that was rendered as ScreenOffsets or as AbsoluteProbe.
	Probe Value
	// Radii is that output of the same render, whose images have this Height and Width.
	Radii         Value
	Height, Width int
	// Threshold is the mean length of a centre's gradient above which it acts. 0 means 0.0002.
	Threshold float32
	// A Gaussian with a scale above SplitScale is split, and not cloned. One with a scale above MaxScale
	// is removed after the first ResetEvery steps, unless MaxScale is 0.
	SplitScale, MaxScale float32
	// ResetEvery is how often all are made nearly transparent. 0 means 3000 steps, and a negative number
	// never.
	ResetEvery int
}

// unlessZeroOrNone gives nil for 0, which stands for a default, and 0 for a negative number.
func unlessZeroOrNone(x float32) *float32 {
	if x == 0 {
		return nil
	}
	x = max(x, 0)
	return &x
}

func (d *Densification) addTo(p *Program) (*pb.Densification, error) {
	if (d.MCMC == nil) == (d.CloneAndSplit == nil) || d.MaxCount < 0 || d.MaxCount > math.MaxInt32 {
		return nil, errors.New("bitraster: a Densification needs either MCMC or CloneAndSplit, and a MaxCount in range")
	}
	geometry := []Value{d.Means, d.Rotations, d.LogScales, d.LogitOpacities}
	names, err := nameEach("Densification's tensors", append(geometry, d.Others...), p.findInput)
	if err != nil {
		return nil, err
	}
	message := &pb.Densification{
		Means: names[0], Rotations: names[1], LogScales: names[2], LogitOpacities: names[3], Others: names[4:],
		Start: &d.Start, Stop: d.Stop, Every: unlessZero(d.Every),
		MaxCount: uint32(cmp.Or(d.MaxCount, 1_000_000)), MinOpacity: unlessZero(d.MinOpacity), Seed: d.Seed,
	}
	if m := d.MCMC; m != nil {
		message.Strategy = &pb.Densification_Mcmc{Mcmc: &pb.Mcmc{Growth: unlessZeroOrNone(m.Growth), Noise: unlessZeroOrNone(m.Noise)}}
		return message, nil
	}
	strategy, err := d.CloneAndSplit.addTo(p)
	message.Strategy = &pb.Densification_CloneAndSplit{CloneAndSplit: strategy}
	return message, err
}

func (c *CloneAndSplit) addTo(p *Program) (*pb.CloneAndSplit, error) {
	probe, err := nameEach("CloneAndSplit.Probe", []Value{c.Probe}, p.findInput)
	if err != nil {
		return nil, err
	}
	radii, err := p.addAll("CloneAndSplit.Radii", []Value{c.Radii})
	if err != nil {
		return nil, err
	}
	message := &pb.CloneAndSplit{
		Probe: probe[0], Radii: radii[0], Height: uint32(max(c.Height, 0)), Width: uint32(max(c.Width, 0)),
		Threshold: unlessZero(c.Threshold), SplitScale: c.SplitScale, MaxScale: c.MaxScale,
	}
	if c.ResetEvery != 0 {
		message.ResetEvery = proto.Uint64(uint64(max(c.ResetEvery, 0)))
	}
	return message, nil
}
