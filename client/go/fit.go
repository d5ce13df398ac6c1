package bitraster

import (
	"context"
	"maps"
	"time"

	"bitraster/pb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	maxChanges     = 16
	maxStepsPerRun = 1000 // Checkpoints are taken between runs.
)

// FitOptions configure a Fit. The zero value is usable.
type FitOptions struct {
	// Checkpoint, from the same problem, is where to resume.
	Checkpoint []byte
	// CheckpointEvery bounds the work that a broken connection costs. It is 10 s by default.
	CheckpointEvery time.Duration
	// Patience is how long to wait, without progress, for a server that is up and has room. It is 2
	// minutes by default.
	Patience time.Duration
	Call     *pb.CallOptions
}

// Fit is a fit on a server. It keeps a checkpoint and the changes made since, so after a break it
// brings any server to exactly where the last one was. It is not safe for concurrent use.
type Fit struct {
	retrier *retrier
	problem *pb.Problem
	tensors Tensors
	options FitOptions
	program *Program // Nil unless the fit comes from Minimize.

	step           uint64
	changes        []command
	checkpointedAt time.Time
	stream         *stream[*pb.OptimizeResponse]
	serverStep     uint64
	serverChanges  int // How many of the changes the server has.

	// furthestReplay is the highest step that a server has replayed since the fit last moved on.
	furthestReplay uint64
	// suspectStep is the last step that the server may be running, or was running when it died.
	suspectStep uint64
}

type command struct {
	request *pb.OptimizeRequest
	tensors Tensors
	onStep  func(*pb.StepRecord)
}

type outcome struct {
	done       *pb.Done
	checkpoint []byte
}

// Optimize starts a fit on tensors, which become those of the problem's graph. Close it when done.
func (c *Client) Optimize(ctx context.Context, tensors Tensors, problem *pb.Problem, options FitOptions) (*Fit, error) {
	problem, graph := withGraph(problem, func(p *pb.Problem, g *pb.Graph) { p.Graph = g })
	var err error
	if graph.Tensors, err = tensors.describe(never); err != nil {
		return nil, err
	}
	if options.Checkpoint != nil && len(options.Checkpoint) == 0 {
		return nil, status.Error(codes.InvalidArgument, "the checkpoint is truncated: it is empty")
	}
	if options.CheckpointEvery == 0 {
		options.CheckpointEvery = 10 * time.Second
	}
	if options.Patience == 0 {
		options.Patience = 2 * time.Minute
	}
	f := &Fit{retrier: c.newRetrier(), problem: problem, tensors: maps.Clone(tensors), options: options, checkpointedAt: time.Now()}
	if err := f.connected(ctx, func() error { return nil }); err != nil {
		return nil, err
	}
	f.step = f.serverStep
	f.retrier.patience, f.retrier.remedyFor = options.Patience, f.remedyFor
	return f, nil
}

// Step returns how many steps have been taken.
func (f *Fit) Step() uint64 { return f.step }

// Close frees the fit on the server.
func (f *Fit) Close() {
	if f.stream != nil {
		f.stream.cancel()
	}
	f.stream = nil
}

// Run takes steps, and gives each to onStep, which may be nil and must not use the fit. If one
// diverges the error is OutOfRange, and the fit stays at its last good step.
func (f *Fit) Run(ctx context.Context, steps uint64, onStep func(*pb.StepRecord)) error {
	for end := f.step + steps; f.step < end; {
		if time.Since(f.checkpointedAt) >= f.options.CheckpointEvery {
			if _, err := f.Checkpoint(ctx); err != nil {
				return err
			}
		}
		err := f.connected(ctx, func() error {
			run := runCommand(min(end-f.step, maxStepsPerRun), nil)
			_, err := f.atItsStep(command{request: f.here(run), onStep: func(record *pb.StepRecord) {
				f.step = record.Step
				if onStep != nil {
					onStep(record)
				}
			}})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// StepWith takes one step, adding the gradients of a loss of your own, each named as its tensor.
func (f *Fit) StepWith(ctx context.Context, upstream Tensors) (record *pb.StepRecord, err error) {
	described, err := upstream.describe(never)
	if err != nil {
		return nil, err
	}
	err = f.change(ctx, command{f.here(runCommand(1, described)), upstream, func(r *pb.StepRecord) { record = r }})
	return record, err
}

// Fetch returns parameters, or any tensors as the next step will compute them.
func (f *Fit) Fetch(ctx context.Context, outputs []*pb.OutputRequest) (Tensors, error) {
	return f.fetch(ctx, &pb.FetchCommand{Outputs: outputs})
}

// FetchBatched is [Fit.Fetch], except that the mini-batch's inputs come with only the next step's rows.
// Targets then match the computed values, as [Fit.StepWith] needs.
func (f *Fit) FetchBatched(ctx context.Context, outputs []*pb.OutputRequest) (Tensors, error) {
	return f.fetch(ctx, &pb.FetchCommand{Outputs: outputs, Batched: true})
}

func (f *Fit) fetch(ctx context.Context, fetch *pb.FetchCommand) (Tensors, error) {
	result, err := f.send(ctx, command{request: f.here(&pb.OptimizeRequest{Part: &pb.OptimizeRequest_Fetch{Fetch: fetch}})})
	return tensorsOf(fetch.Outputs, result.done.GetOutputs()), err
}

// Adjust sets every group's learning rate, or every term's weight. A nil list changes nothing.
func (f *Fit) Adjust(ctx context.Context, learningRates, weights []float32) error {
	adjust := proto.CloneOf(&pb.AdjustCommand{LearningRates: learningRates, Weights: weights})
	return f.change(ctx, command{request: f.here(&pb.OptimizeRequest{Part: &pb.OptimizeRequest_Adjust{Adjust: adjust}})})
}

// Replace puts tensors in place of targets, or other float inputs that are not parameters.
func (f *Fit) Replace(ctx context.Context, tensors Tensors) error {
	described, err := tensors.describe(never)
	if err != nil {
		return err
	}
	replace := &pb.OptimizeRequest{Part: &pb.OptimizeRequest_Replace{Replace: &pb.ReplaceCommand{Tensors: described}}}
	return f.change(ctx, command{request: f.here(replace), tensors: tensors})
}

// Resize gives any inputs, parameters and indices too, other sizes, as [pb.ResizeCommand] describes.
// The tensors are their new values, and the sources that rows names. If it fails, nothing has changed.
func (f *Fit) Resize(ctx context.Context, tensors Tensors, rows []*pb.RowSources) error {
	described, err := tensors.describe(never)
	if err != nil {
		return err
	}
	resize := proto.CloneOf(&pb.ResizeCommand{Tensors: described, Rows: rows})
	return f.change(ctx, command{request: f.here(&pb.OptimizeRequest{Part: &pb.OptimizeRequest_Resize{Resize: resize}}), tensors: tensors})
}

// Checkpoint returns all that the next step depends on. The caller must not change the bytes.
func (f *Fit) Checkpoint(ctx context.Context) ([]byte, error) {
	save := &pb.OptimizeRequest{Part: &pb.OptimizeRequest_Checkpoint{Checkpoint: &pb.CheckpointCommand{}}}
	result, err := f.send(ctx, command{request: f.here(save)})
	if err == nil {
		f.keep(result.checkpoint)
	}
	return result.checkpoint, err
}

func (f *Fit) keep(checkpoint []byte) {
	f.options.Checkpoint, f.checkpointedAt = checkpoint, time.Now()
	f.changes, f.serverChanges = nil, 0
}

func runCommand(steps uint64, upstream []*pb.Tensor) *pb.OptimizeRequest {
	return &pb.OptimizeRequest{Part: &pb.OptimizeRequest_Run{Run: &pb.RunCommand{Steps: steps, Upstream: upstream}}}
}

func (f *Fit) here(request *pb.OptimizeRequest) *pb.OptimizeRequest {
	request.Step = proto.Uint64(f.step)
	return request
}

func (f *Fit) send(ctx context.Context, c command) (result outcome, err error) {
	err = f.connected(ctx, func() (err error) {
		result, err = f.atItsStep(c)
		return err
	})
	return result, err
}

func (f *Fit) change(ctx context.Context, c command) error {
	if len(f.changes) >= maxChanges {
		if _, err := f.Checkpoint(ctx); err != nil {
			return err
		}
	}
	result, err := f.send(ctx, c)
	if err == nil {
		f.step = result.done.Step
		f.changes = append(f.changes, command{request: c.request, tensors: maps.Clone(c.tensors)})
		f.serverChanges++
	}
	return err
}
