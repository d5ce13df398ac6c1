package bitraster

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"bitraster/pb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// everyCall holds each way to send a request.
var everyCall = map[string]func(context.Context, *Client) error{
	"unary": func(ctx context.Context, c *Client) error {
		_, err := c.Backward(ctx, inputs(8), gradient)
		return err
	},
	"streamed": func(ctx context.Context, c *Client) error {
		_, err := c.Render(ctx, Tensors{"x": ramp(1<<20, 0)}, &pb.RenderRequest{Outputs: Outputs("x")})
		return err
	},
	"check": func(ctx context.Context, c *Client) error {
		_, err := c.CheckDeterminism(ctx, inputs(8), &pb.CheckDeterminismRequest{Request: &pb.CheckDeterminismRequest_Backward{Backward: gradient}, Runs: 2})
		return err
	},
	"new fit": func(ctx context.Context, c *Client) error {
		fit, err := c.Optimize(ctx, inputs(8), problem, FitOptions{})
		if err == nil {
			fit.Close()
		}
		return err
	},
}

// failCalls ends the first calls with these errors, in order, and lets the others through.
func failCalls(errors ...error) relayHooks {
	var count atomic.Int64
	return relayHooks{onCall: func(string) error {
		if i := int(count.Add(1)) - 1; i < len(errors) {
			return errors[i]
		}
		return nil
	}}
}

func saysTwoDied(err error) bool {
	return status.Code(err) == codes.Unavailable && strings.Contains(err.Error(), "two servers died")
}

func TestABusyCallTriesEachReplicaOnce(t *testing.T) {
	backend := serve(t)
	for name, call := range everyCall {
		releasedBusy := status.Error(codes.ResourceExhausted, "the server is busy: it is at its limit of 1 calls (--max_calls)")
		if err := call(t.Context(), connectToRelays(t, startRelays(t, 3, backend, failCalls(errBusy, releasedBusy)))); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		relays := startRelays(t, 3, backend, failCalls(errBusy, errBusy, errShuttingDown))
		if err := call(t.Context(), connectToRelays(t, relays)); status.Code(err) != codes.ResourceExhausted || !hasDetail(err, pb.ErrorReason_ERROR_REASON_BUSY) {
			t.Errorf("%s: %v", name, err)
		}
		for _, r := range relays {
			if r.calls.Load() != 1 {
				t.Errorf("%s: a replica was asked %d times", name, r.calls.Load())
			}
		}
	}
}

func TestReasonsDecideAndTextDoesNot(t *testing.T) {
	backend := serve(t)
	unknownReason := must(status.New(codes.ResourceExhausted, "the server is busy").WithDetails(&pb.ErrorDetail{Reason: 99})).Err()
	for failure, want := range map[error]codes.Code{
		errorWithReason(codes.NotFound, pb.ErrorReason_ERROR_REASON_DIGEST_NOT_CACHED):           codes.OK,
		errorWithReason(codes.ResourceExhausted, pb.ErrorReason_ERROR_REASON_RESPONSE_TOO_LARGE): codes.OK,
		status.Error(codes.ResourceExhausted, "too large: use the streaming call"):               codes.OK,
		status.Error(codes.InvalidArgument, "no tensor is named use the streaming call"):         codes.InvalidArgument,
		status.Error(codes.ResourceExhausted, "runs: the limit is 1000"):                         codes.ResourceExhausted,
		unknownReason: codes.ResourceExhausted,
	} {
		relays := startRelays(t, 2, backend, failCalls(failure))
		err := everyCall["unary"](t.Context(), connectToRelays(t, relays))
		if status.Code(err) != want || min(relays[0].calls.Load(), relays[1].calls.Load()) != 0 {
			t.Errorf("after %v: %v, with %d and %d calls", failure, err, relays[0].calls.Load(), relays[1].calls.Load())
		}
	}
}

func TestARequestKillsAtMostTwoServers(t *testing.T) {
	t.Parallel()
	backend := serve(t)
	for name, call := range everyCall {
		for _, death := range []error{errDie, errDeviceFault, status.Error(codes.Unavailable, "cuda:0 failed in a kernel")} {
			hooks := failCalls(death, errShuttingDown, death, death, death)
			relays := startRelays(t, 5, backend, hooks)
			err := call(t.Context(), connectToRelays(t, relays))
			calls := 0
			for _, r := range relays {
				calls += int(r.calls.Load())
			}
			if !saysTwoDied(err) || calls != 3 || hasDetail(err, pb.ErrorReason_ERROR_REASON_DEVICE_FAULT) != (death == errDeviceFault) {
				t.Errorf("%s, %v: %v after %d calls", name, death, err, calls)
			}
		}
		relays := startRelays(t, 4, backend, failCalls(errDie, errDie, errDie))
		err := call(t.Context(), connectToRelays(t, relays, grpc.WithDefaultServiceConfig(`{}`)))
		if !saysTwoDied(err) || countDead(relays) != 2 {
			t.Errorf("%s, with another balancer: %v after %d deaths", name, err, countDead(relays))
		}
	}
}

func TestOrderlyStopsAreNoStrikes(t *testing.T) {
	t.Parallel()
	backend := serve(t)
	for name, call := range everyCall {
		cancelled, released := status.Error(codes.Canceled, "cancelled"), status.Error(codes.Unavailable, "the server is shutting down")
		relays := startRelays(t, 3, backend, failCalls(errDie, errShuttingDown, cancelled, released))
		if err := call(t.Context(), connectToRelays(t, relays)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// An interceptor holds each upload back until its server has given up draining.
func TestADrainThatCancelsACallIsNoStrike(t *testing.T) {
	t.Parallel()
	servers := map[string]server{}
	var addresses []string
	for range 3 {
		s := serve(t, "--drain_seconds=1")
		servers[s.address], addresses = s, append(addresses, s.address)
	}
	stop := func(_, address string) {
		if _, isRunning := servers[address]; isRunning && len(servers) > 1 {
			servers[address].process.Signal(syscall.SIGTERM)
			servers[address].process.Wait()
			delete(servers, address)
		}
	}
	if err := everyCall["streamed"](t.Context(), connectToAddresses(t, addresses, afterEachReply(stop))); err != nil || len(servers) != 1 {
		t.Error(err, len(servers))
	}
}

// The second replica's connection looks open, but drops at the first thing that is sent on it.
func TestAReplicaThatWasAlreadyDeadIsNoStrike(t *testing.T) {
	hooks := failCalls(errDie, errDie)
	hooks.onHealthCheck = func() error { return hooks.onCall("") }
	relays := startRelays(t, 3, serve(t), hooks)
	if err := everyCall["unary"](t.Context(), connectToRelays(t, relays)); err != nil || countDead(relays) != 2 {
		t.Error(err, countDead(relays))
	}
}

func TestClosingTheClientEndsAFitAtOnce(t *testing.T) {
	client := connect(t, serve(t).address, Options{})
	fit := must(client.Optimize(t.Context(), inputs(8), problem, FitOptions{Patience: time.Hour}))
	client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	if err := fit.Run(ctx, 1, nil); !slices.Contains([]codes.Code{codes.Canceled, codes.Unavailable}, status.Code(err)) {
		t.Error(err)
	}
}
