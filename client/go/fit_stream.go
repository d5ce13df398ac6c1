package bitraster

import (
	"context"
	"math"

	"bitraster/pb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// A server reports steps after each turn on its device. A turn is about 20 ms long, and these bound it.
const (
	maxTurnSeconds  = 0.04
	maxStepsPerTurn = 64
)

// connected runs action on an open stream, which outlives ctx unless ctx ends during the action.
func (f *Fit) connected(ctx context.Context, action func() error) error {
	f.furthestReplay = 0
	return f.retrier.do(ctx, func(ctx context.Context) (err error) {
		isNew := f.stream == nil
		streamCtx, cancel := context.WithoutCancel(ctx), context.CancelFunc(nil)
		if isNew {
			streamCtx, cancel = context.WithCancel(streamCtx)
		} else {
			cancel = f.stream.cancel
		}
		stop := context.AfterFunc(ctx, cancel)
		if isNew {
			if err = f.open(streamCtx, cancel); err != nil {
				f.Close()
			}
		}
		if err == nil {
			err = f.replayChanges()
		}
		if err == nil {
			err = action()
		}
		if !stop() || isBreak(err) {
			f.Close()
		}
		return err
	})
}

// remedyFor is for a fit that has started, and so has work to lose.
func (f *Fit) remedyFor(err error) remedy {
	code, hasEnded := status.Code(err), f.stream == nil
	switch {
	case !hasEnded && reasonOf(err) == pb.ErrorReason_ERROR_REASON_BUSY:
		return waitHere
	case hasEnded && (code == codes.ResourceExhausted || code == codes.DeadlineExceeded):
		// The server is full, or gRPC is out of memory there, or it found this client stalled.
		return keepTrying
	case isBreak(err):
		return keepTrying
	default:
		return giveUp
	}
}

func (f *Fit) open(ctx context.Context, cancel context.CancelFunc) (err error) {
	f.serverChanges = 0
	f.stream = &stream[*pb.OptimizeResponse]{
		cancel:   cancel,
		newReply: func() *pb.OptimizeResponse { return &pb.OptimizeResponse{} },
		newChunk: func(b []byte) proto.Message { return &pb.OptimizeRequest{Part: &pb.OptimizeRequest_Chunk{Chunk: b}} },
	}
	if f.stream.call, err = f.retrier.newStream(ctx, "Optimize"); err != nil {
		return err
	}
	start := &pb.StartCommand{Problem: f.problem, CheckpointSize: uint64(len(f.options.Checkpoint)), Options: f.options.Call}
	_, err = f.exchange(command{request: &pb.OptimizeRequest{Part: &pb.OptimizeRequest_Start{Start: start}}, tensors: f.tensors})
	return err
}

func (f *Fit) replayChanges() error {
	for ; f.serverChanges < len(f.changes); f.serverChanges++ {
		if _, err := f.catchUpAndExchange(f.changes[f.serverChanges]); err != nil {
			return err
		}
	}
	return nil
}

// atItsStep also keeps the checkpoint of a server that is shutting down, if it is of this very step.
func (f *Fit) atItsStep(c command) (outcome, error) {
	result, err := f.catchUpAndExchange(c)
	if err != nil && len(result.checkpoint) > 0 && result.done.Step == f.step {
		f.keep(result.checkpoint)
	}
	return result, err
}

func (f *Fit) catchUpAndExchange(c command) (outcome, error) {
	if step := c.request.GetStep(); step > f.serverStep {
		if result, err := f.exchange(command{request: runCommand(step-f.serverStep, nil)}); err != nil {
			f.retrier.excuseOnce(err)
			return result, err
		}
	}
	return f.exchange(c)
}

func (f *Fit) exchange(c command) (outcome, error) {
	result, err := f.transmit(c)
	if err != nil {
		f.Close()
		return outcome{}, err
	}
	f.serverStep = result.done.Step
	return result, errorOfDone(result.done)
}

func (f *Fit) transmit(c command) (result outcome, err error) {
	// If the server died while the fit was idle, this fails, and the command is not to blame.
	if f.stream.send(c.request) {
		f.retrier.wasSent = true
	}
	for result.done == nil {
		message, err := f.stream.receive(c.tensors)
		if err != nil {
			return result, err
		}
		if message.GetNeeded() != nil && c.request.GetStart() != nil {
			f.stream.sendChunks(f.options.Checkpoint)
		}
		if records := message.GetProgress().GetSteps(); len(records) > 0 {
			f.takeRecords(records, c.onStep)
		}
		result.done = message.GetDone()
	}
	if result.checkpoint, err = f.stream.receiveBytes(int64(result.done.CheckpointSize)); err != nil {
		return result, err
	}
	return result, f.stream.receiveData(c.request.GetFetch().GetOutputs(), result.done.Outputs)
}

// takeRecords reports one turn's steps. Progress renews the fit's patience, and clears its strike
// once it is past every step that the dead server may have been running.
func (f *Fit) takeRecords(records []*pb.StepRecord, onStep func(*pb.StepRecord)) {
	before, last := f.step, records[len(records)-1]
	if onStep != nil {
		for _, record := range records {
			onStep(record)
		}
	}
	if f.step > before {
		f.furthestReplay = 0
		f.retrier.renewPatience()
		f.retrier.hasStrike = f.retrier.hasStrike && f.step < f.suspectStep
		f.retrier.hasExcused = f.retrier.hasExcused && f.retrier.hasStrike
	} else if last.Step > f.furthestReplay {
		f.furthestReplay = last.Step
		f.retrier.renewPatience()
	}
	if !f.retrier.hasStrike {
		nextTurn := uint64(len(records))
		if last.Seconds > 0 {
			nextTurn = max(nextTurn, uint64(min(math.Ceil(maxTurnSeconds/last.Seconds), maxStepsPerTurn)))
		}
		f.suspectStep = f.step + nextTurn
	}
}
