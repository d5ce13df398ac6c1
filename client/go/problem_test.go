package bitraster

import (
	"slices"
	"testing"
)

func TestATypedFitPreviewsReplacesAndResumes(t *testing.T) {
	client, ctx := connect(t, serve(t).address, Options{}), t.Context()
	// Each call makes new values, as a new process would.
	start := func(options FitOptions) (fit *Fit, x, target, preview Value) {
		x, target = NewTensor([]float32{0}, 1, 1), NewTensor([]float32{8}, 1, 1)
		preview = DifferenceLoss(x, target, nil, L1())
		fit = must(client.Minimize(ctx, Problem{
			Losses:     []Value{DifferenceLoss(x, target, nil, L2())},
			Parameters: []Parameter{{Tensor: x, LearningRate: 0.25, Optimizer: SGD{}}},
			Previews:   []Value{preview},
		}, options))
		t.Cleanup(fit.Close)
		return fit, x, target, preview
	}
	check := func(fit *Fit, v Value, want float32) {
		t.Helper()
		if got := floatsOf(must(fit.Evaluate(ctx, v)).Output(v)); !slices.Equal(got, []float32{want}) {
			t.Errorf("after step %d: got %v, want %v", fit.Step(), got, want)
		}
	}

	fit, x, _, preview := start(FitOptions{})
	must(0, fit.Run(ctx, 2, nil)) // Each step goes halfway.
	check(fit, x, 6)
	check(fit, preview, 2)

	fit, x, target, _ := start(FitOptions{Checkpoint: must(fit.Checkpoint(ctx))})
	must(0, fit.Replace(ctx, Tensors{must(fit.Name(target)): NewTensor([]float32{0}, 1, 1)}))
	must(0, fit.Run(ctx, 1, nil))
	check(fit, x, 3)
}

func TestMistakesInFitsAreErrors(t *testing.T) {
	client, ctx, mesh := connect(t, serve(t).address, Options{}), t.Context(), triangle()
	color := colorOf(mesh)
	valid := func() Problem {
		return Problem{Losses: []Value{TotalVariationLoss(color)}, Parameters: []Parameter{{Tensor: mesh.Vertices, LearningRate: 0.1}}}
	}
	with := func(change func(*Problem)) error {
		p := valid()
		change(&p)
		return errorOf(client.Minimize(ctx, p, FitOptions{}))
	}
	typed, named := must(client.Minimize(ctx, valid(), FitOptions{})), must(client.Optimize(ctx, inputs(1), problem, FitOptions{}))
	defer typed.Close()
	defer named.Close()
	checkErrors(t, map[string]error{
		"Parameters[0]: the value is not in the graph": with(func(p *Problem) { p.Parameters[0].Tensor = triangle().Vertices }),

		`"color" is computed`:         with(func(p *Problem) { p.Parameters[0].Tensor = color }),
		"2 Weights for 1 Losses":      with(func(p *Problem) { p.Weights = []float32{1, 2} }),
		"faces: the value is nil":     with(func(p *Problem) { p.Parameters[0].Optimizer = LargeSteps{} }),
		"MiniBatch.Size is 0":         with(func(p *Problem) { p.Batch = &MiniBatch{} }),
		"MiniBatch.Tensors[0]":        with(func(p *Problem) { p.Batch = &MiniBatch{Tensors: []Value{frontCamera.Pose}, Size: 1} }),
		"list it in Problem.Previews": errorOf(typed.Evaluate(ctx, colorOf(mesh))),
		"use Fetch":                   errorOf(named.Evaluate(ctx, color)),
		"not in the graph":            errorOf(named.Name(color)),
	})
}
