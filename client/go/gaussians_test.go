package bitraster

import (
	"math"
	"testing"

	"bitraster/pb"
)

func TestGaussiansAreDrawnAndDensified(t *testing.T) {
	client := connect(t, serve(t).address, Options{})
	means, rotations := NewTensor([]float32{0, 0, 3}, 1, 3), NewTensor([]float32{1, 0, 0, 0}, 1, 4)
	logScales, logits := NewTensor([]float32{0, 0, 0}, 1, 3), NewTensor([]float32{0}, 1)
	colors, probe := NewTensor([]float32{0.8}, 1, 1), NewTensor([]float32{0, 0}, 1, 1, 2)
	scene := Gaussians{
		Means: means, Rotations: rotations, Features: colors,
		Scales:    Elementwise(pb.Elementwise_FUNCTION_EXP, logScales),
		Opacities: Elementwise(pb.Elementwise_FUNCTION_SIGMOID, logits),
	}
	camera := Camera{Height: 1, Width: 2, Intrinsics: NewTensor([]float32{3, 3, 0.5, 0.5}, 4)}
	frame := RenderGaussians(scene, camera, GaussianOptions{Blur: -1, ScreenOffsets: probe})
	drawn := must(Values[float32](must(client.Evaluate(t.Context(), frame.Color)).Output(frame.Color)))
	if math.Abs(float64(drawn[0])-0.4) > 1e-6 || math.Abs(float64(drawn[1])-0.4*math.Exp(-0.5)) > 1e-6 {
		t.Errorf("drew %v", drawn)
	}

	for strategy, frame := range map[*Densification]GaussianFrame{
		{MCMC: &MCMC{Growth: 1}}: RenderGaussians(scene, camera, GaussianOptions{}),
		{CloneAndSplit: &CloneAndSplit{Probe: probe, Radii: frame.Radii, Height: 1, Width: 2, SplitScale: 0.1}}: frame,
	} {
		strategy.Means, strategy.Rotations, strategy.LogScales, strategy.LogitOpacities = means, rotations, logScales, logits
		strategy.Others, strategy.Stop, strategy.Every = []Value{colors}, 5, 2
		target := NewTensor([]float32{0, 1}, 1, 1, 2, 1)
		problem := Problem{Losses: []Value{DifferenceLoss(frame.Color, target, nil, L2())}, Densification: strategy}
		for _, tensor := range []Value{means, rotations, logScales, logits} {
			problem.Parameters = append(problem.Parameters, Parameter{Tensor: tensor, LearningRate: 1e-3})
		}
		fit := must(client.Minimize(t.Context(), problem, FitOptions{}))
		if err := fit.Run(t.Context(), 6, nil); err != nil {
			t.Fatal(err)
		}
		if found := must(Values[float32](must(fit.Evaluate(t.Context(), colors)).Output(colors))); len(found) != 4 {
			t.Errorf("%+v ended with the colours %v, and not with four", strategy, found)
		}
		fit.Close()
	}
}
