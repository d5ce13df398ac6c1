package bitraster

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"bitraster/pb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func runFit(t *testing.T, client *Client, steps int, options FitOptions) (fingerprints []string, err error) {
	fit := must(client.Optimize(t.Context(), inputs(8), problem, options))
	defer fit.Close()
	err = fit.Run(t.Context(), uint64(steps), func(r *pb.StepRecord) { fingerprints = append(fingerprints, r.Fingerprint) })
	return fingerprints, err
}

func undisturbedFit(t *testing.T, s server, steps int) []string {
	return must(runFit(t, connect(t, s.address, Options{}), steps, FitOptions{}))
}

// failAtSteps ends a fit's stream in place of the first report of each of these steps.
func failAtSteps(failure error, steps ...uint64) relayHooks {
	var count atomic.Int64
	return relayHooks{onReply: func(reply *pb.OptimizeResponse) error {
		if i := int(count.Load()); i < len(steps) && reportsStep(reply, steps[i]) {
			count.Add(1)
			return failure
		}
		return nil
	}}
}

func reportsStep(reply *pb.OptimizeResponse, step uint64) bool {
	return slices.ContainsFunc(reply.GetProgress().GetSteps(), func(r *pb.StepRecord) bool { return r.Step == step })
}

func markBusy(done *pb.Done) {
	done.ErrorCode, done.ErrorMessage, done.ErrorReason = uint32(codes.ResourceExhausted), "nein", pb.ErrorReason_ERROR_REASON_BUSY
}

func TestAFitWaitsForAFullServer(t *testing.T) {
	t.Parallel()
	names := newNameServer(t)
	first, second := names.start(1)[0], names.start(1, "--max_fits=1")[0]
	occupant := must(connect(t, second.address, Options{}).Optimize(t.Context(), inputs(8), problem, FitOptions{}))
	names.list(first, second)
	client := connect(t, names.target(), Options{})
	fit := must(client.Optimize(t.Context(), inputs(8), problem, FitOptions{}))
	impatient := must(client.Optimize(t.Context(), inputs(8), problem, FitOptions{Patience: 300 * time.Millisecond}))
	must(0, fit.Run(t.Context(), 10, nil))
	first.process.Kill()
	first.process.Wait()
	if err := impatient.Run(t.Context(), 1, nil); status.Code(err) != codes.ResourceExhausted {
		t.Error(err)
	}
	time.AfterFunc(500*time.Millisecond, occupant.Close)
	var last string
	if err := fit.Run(t.Context(), 10, func(r *pb.StepRecord) { last = r.Fingerprint }); err != nil || last != undisturbedFit(t, serve(t), 20)[19] {
		t.Error(err, last)
	}
}

// Two commands in three end with BUSY: a run after half of its steps, and any other having done nothing.
func TestAFitRepeatsACommandThatWasBusy(t *testing.T) {
	t.Parallel()
	backend := serve(t)
	var commands, refusals atomic.Int64
	var refuse atomic.Bool
	hooks := failAtSteps(errShuttingDown, 900) // So that the replayed commands are refused too.
	failOnce := hooks.onReply
	hooks.onCommand = func(command *pb.OptimizeRequest) error {
		if command.GetStart() != nil || command.GetChunk() != nil || commands.Add(1)%3 == 0 {
			return nil
		}
		if run := command.GetRun(); run != nil && run.Upstream == nil {
			run.Steps = (run.Steps + 1) / 2
		} else {
			command.Part = &pb.OptimizeRequest_Run{Run: &pb.RunCommand{}}
		}
		refuse.Store(true)
		return nil
	}
	hooks.onReply = func(reply *pb.OptimizeResponse) error {
		if done := reply.GetDone(); done != nil && refuse.Swap(false) {
			refusals.Add(1)
			markBusy(done)
		}
		err := failOnce(reply)
		refuse.Store(refuse.Load() && err == nil)
		return err
	}
	got := changingFit(t, connectToRelays(t, startRelays(t, 1, backend, hooks)), func() {})
	if !slices.Equal(got, changingFit(t, connect(t, backend.address, Options{}), func() {})) || refusals.Load() < 10 {
		t.Errorf("the fit changed, over %d refusals", refusals.Load())
	}
}

func TestADoneErrorHasItsDetail(t *testing.T) {
	var dones atomic.Int64
	relays := startRelays(t, 2, serve(t), relayHooks{onReply: func(reply *pb.OptimizeResponse) error {
		if done := reply.GetDone(); done != nil && dones.Add(1) > 1 {
			markBusy(done)
		}
		return nil
	}})
	fit := must(connectToRelays(t, relays).Optimize(t.Context(), inputs(8), problem, FitOptions{Patience: 200 * time.Millisecond}))
	_, err := fit.Fetch(t.Context(), Outputs("x"))
	if streams := relays[0].calls.Load() + relays[1].calls.Load(); !hasDetail(err, pb.ErrorReason_ERROR_REASON_BUSY) || dones.Load() < 3 || streams != 1 {
		t.Error(err, dones.Load(), streams)
	}
}

// Each break costs a pause longer than the fit's patience, so only progress keeps it going.
func TestAFitSurvivesBreaksWhileItMakesProgress(t *testing.T) {
	t.Parallel()
	backend := serve(t)
	want := undisturbedFit(t, backend, 1000)
	for _, failure := range []error{
		errShuttingDown,
		errDeviceFault,
		status.Error(codes.ResourceExhausted, "Buffers full"),
		status.Error(codes.DeadlineExceeded, "the client stalled"),
		status.Error(codes.Canceled, "the client stalled"),
	} {
		relays := startRelays(t, 1, backend, failAtSteps(failure, 100, 350, 600, 850))
		got, err := runFit(t, connectToRelays(t, relays), 1000, FitOptions{Patience: 50 * time.Millisecond})
		if err != nil || !slices.Equal(got, want) || relays[0].calls.Load() != 5 {
			t.Errorf("%v: %v after %d steps", failure, err, len(got))
		}
	}
}

func TestAFitSurvivesSeparateKills(t *testing.T) {
	t.Parallel()
	backend := serve(t)
	relays := startRelays(t, 5, backend, failAtSteps(errDie, 100, 350, 600, 850))
	got, err := runFit(t, connectToRelays(t, relays), 1000, FitOptions{})
	if err != nil || !slices.Equal(got, undisturbedFit(t, backend, 1000)) || countDead(relays) != 4 {
		t.Error(err, len(got), countDead(relays))
	}
}

func TestOneDeathDuringAReplayIsExcused(t *testing.T) {
	t.Parallel()
	backend := serve(t)
	relays := startRelays(t, 5, backend, failAtSteps(errDie, 300, 100))
	got, err := runFit(t, connectToRelays(t, relays), 400, FitOptions{})
	if err != nil || !slices.Equal(got, undisturbedFit(t, backend, 400)) || countDead(relays) != 2 {
		t.Error(err, len(got), countDead(relays))
	}
	relays = startRelays(t, 5, backend, failAtSteps(errDie, 300, 100, 100, 100))
	if _, err := runFit(t, connectToRelays(t, relays), 400, FitOptions{}); !saysTwoDied(err) || countDead(relays) != 3 {
		t.Error(err, countDead(relays))
	}
}

// Each server reports more of the fatal turn than the last did, which must not pass for progress.
func TestAStepKillsAtMostTwoServers(t *testing.T) {
	t.Parallel()
	backend := serve(t)
	for _, fatal := range []uint64{1, 10, 300} {
		for _, death := range []error{errDie, errDeviceFault} {
			var deaths atomic.Uint64
			var isDue atomic.Bool
			relays := startRelays(t, 5, backend, relayHooks{onReply: func(reply *pb.OptimizeResponse) error {
				if progress := reply.GetProgress(); !isDue.Load() && reportsStep(reply, fatal) {
					progress.Steps = progress.Steps[:min(deaths.Load(), fatal-progress.Steps[0].Step)]
					isDue.Store(true)
				} else if isDue.Swap(false) {
					deaths.Add(1)
					return death
				}
				return nil
			}})
			got, err := runFit(t, connectToRelays(t, relays), 1000, FitOptions{Patience: time.Second})
			if !saysTwoDied(err) || deaths.Load() != 2 {
				t.Errorf("step %d: %v after %d steps and %d deaths", fatal, err, len(got), deaths.Load())
			}
		}
	}
}

func TestAReportedStepWithNoDoneIsNoProgress(t *testing.T) {
	var dones atomic.Int64
	relays := startRelays(t, 4, serve(t), relayHooks{onReply: func(reply *pb.OptimizeResponse) error {
		if reply.GetDone().GetStep() == 1 {
			dones.Add(1)
			return errDeviceFault
		}
		return nil
	}})
	fit := must(connectToRelays(t, relays).Optimize(t.Context(), inputs(8), problem, FitOptions{Patience: time.Second}))
	if _, err := fit.StepWith(t.Context(), Tensors{"x": ramp(8, 0)}); !saysTwoDied(err) || dones.Load() != 2 {
		t.Error(err, dones.Load())
	}
}

func TestADeathWhileIdleIsNoStrike(t *testing.T) {
	relays := startRelays(t, 3, serve(t), failAtSteps(errDie, 1))
	var ends connectionEnds
	fit := must(connectToRelays(t, relays, grpc.WithStatsHandler(&ends)).Optimize(t.Context(), inputs(8), problem, FitOptions{}))
	for _, r := range relays {
		if r.calls.Load() > 0 {
			r.server.Stop()
		}
	}
	eventually(t, "the client sees the death", func() bool { return ends.Load() > 0 })
	if err := fit.Run(t.Context(), 10, nil); err != nil || countDead(relays) != 1 {
		t.Error(err, countDead(relays))
	}
}

// The client is asked for a tensor, and holds it back until the server has ended the stream.
func TestAFitResumesAfterItStalls(t *testing.T) {
	t.Parallel()
	streams, stalls := 0, false
	stall := grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		streams++
		call, err := open(ctx, desc, conn, method, options...)
		return watchedStream{call, func() {
			if stalls {
				stalls = false
				time.Sleep(3 * time.Second)
			}
		}}, err
	})
	client := connect(t, serve(t, "--stall_seconds=1").address, Options{Dial: []grpc.DialOption{stall}})
	fit := must(client.Optimize(t.Context(), inputs(8), problem, FitOptions{}))
	stalls = true
	must(0, fit.Replace(t.Context(), Tensors{"y": ramp(8, -3)}))
	if y := must(fit.Fetch(t.Context(), Outputs("y")))["y"]; !slices.Equal(y.data, ramp(8, -3).data) || streams != 2 {
		t.Error(y, streams)
	}
}
