package bitraster

import (
	"bitraster/pb"
	"google.golang.org/protobuf/proto"
)

// Gaussians is a scene of N Gaussians. Every value is differentiable.
type Gaussians struct {
	// Means holds the [B?, N, 3] centres, in world units.
	Means Value
	// Rotations holds [B?, N, 4] quaternions (w, x, y, z) of any length but zero.
	Rotations Value
	// Scales holds the [B?, N, 3] standard deviations along their own axes, which are not negative.
	Scales Value
	// Opacities is [B?, N], from 0 to 1.
	Opacities Value
	// Features holds [B?, N, C] colours or other values. Give these or Harmonics.
	Features Value
	// Harmonics holds [B?, N, K, C] spherical harmonics, where K is 1, 4, 9, 16 or 25.
	Harmonics Value
}

// GaussianOptions configure [RenderGaussians]. The zero value draws as gsplat 1.5 does, on black.
type GaussianOptions struct {
	// Background is [C] or [B?, H, W, C]. It is differentiable.
	Background Value
	// Antialiased dims each Gaussian by as much as Blur widens it.
	Antialiased bool
	// Blur is the variance that is added to each ellipse, in square pixels. 0 means 0.3, and a negative
	// number none.
	Blur float32
	// MaxAlpha caps a Gaussian's alpha at a pixel. 0 means 0.999.
	MaxAlpha float32
	// MinRadius leaves out the Gaussians that reach no more pixels than this.
	MinRadius float32
	// MaxDegree is the highest degree of the Harmonics to use. With nil, all are used.
	MaxDegree *int
	// StepsPerDegree, unless it is 0, makes a fit start at degree 0 and add one after each so many steps.
	StepsPerDegree uint64
	// ScreenOffsets is nil, or [B?, N, 2] pixels to add to the centres. Give zeros, and their gradient
	// shows where a fit needs more Gaussians.
	ScreenOffsets Value
	// AbsoluteProbe is nil, or any [B?, N, 2] value. Its gradient is that of ScreenOffsets, but sums the
	// absolute value of each pixel's term.
	AbsoluteProbe Value
}

// A GaussianFrame holds the outputs of [RenderGaussians], as lazy values. The last four are 0 for a
// Gaussian that is not drawn.
type GaussianFrame struct {
	Color      Value // [B, H, W, C] blend of the colours, over the background.
	Alpha      Value // [B, H, W] share of the background that is hidden.
	Depth      Value // [B, H, W] mean depth of the means, times Alpha.
	Radii      Value // [B, N, 2] int32 number of pixels that each ellipse reaches along x and y.
	Centres    Value // [B, N, 2] column and row of each ellipse's centre.
	Conics     Value // [B, N, 3] xx, xy and yy of the inverse of each ellipse's covariance.
	MeanDepths Value // [B, N] depth of each mean.
}

// RenderGaussians returns the images of some Gaussians in each of a camera's views. It calls no server:
// pass them to [Client.Evaluate], or to a loss.
func RenderGaussians(scene Gaussians, camera Camera, options GaussianOptions) GaussianFrame {
	o := Apply(func(in *Inputs) proto.Message {
		message := &pb.RenderGaussians{
			Means: in.Name(scene.Means), Rotations: in.Name(scene.Rotations), Scales: in.Name(scene.Scales),
			Opacities: in.Name(scene.Opacities), Features: in.Name(scene.Features), Harmonics: in.Name(scene.Harmonics),
			Camera: in.Camera(camera), Background: in.Name(options.Background),
			Antialiased: options.Antialiased, MaxAlpha: unlessZero(options.MaxAlpha), MinRadius: options.MinRadius,
			Blur: unlessZeroOrNone(options.Blur), StepsPerDegree: options.StepsPerDegree,
			ScreenOffsets: in.Name(options.ScreenOffsets), AbsoluteProbe: in.Name(options.AbsoluteProbe),

			Color: "color", Alpha: "alpha", Depth: "depth", Radii: "radii",
			Centres: "centres", Conics: "conics", MeanDepths: "mean_depths",
		}
		if options.MaxDegree != nil {
			message.MaxDegree = proto.Uint32(in.count("GaussianOptions.MaxDegree", *options.MaxDegree))
		}
		return message
	})
	return GaussianFrame{
		Color:      o.Output("color"),
		Alpha:      o.Output("alpha"),
		Depth:      o.Output("depth"),
		Radii:      o.Output("radii"),
		Centres:    o.Output("centres"),
		Conics:     o.Output("conics"),
		MeanDepths: o.Output("mean_depths"),
	}
}
