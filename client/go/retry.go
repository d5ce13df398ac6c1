package bitraster

import (
	"context"
	"fmt"
	"time"

	"bitraster/pb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

const (
	callPatience = 3 * time.Second
	retryPause   = 100 * time.Millisecond
	maxBusyPause = time.Second
)

// remedy is what to do about a failed attempt.
type remedy int

const (
	giveUp        remedy = iota
	tryOthersOnce        // Try each other ready replica, and then give up.
	keepTrying           // Try any replica, until patience runs out.
	waitHere             // Try this replica again, until patience runs out.
)

func remedyForCall(err error) remedy {
	switch {
	case reasonOf(err) == pb.ErrorReason_ERROR_REASON_BUSY:
		return tryOthersOnce
	case isBreak(err):
		return keepTrying
	default:
		return giveUp
	}
}

// retrier makes the attempts at one call, or at each command of one fit. All the RPCs of an attempt
// go to one replica.
type retrier struct {
	client    *Client
	patience  time.Duration
	remedyFor func(error) remedy

	route        replicaRoute
	failingSince time.Time // The first failure since the last progress.
	wasSent      bool      // This attempt's request went out on a connection.
	hasStrike    bool      // A server died while it had this request, which may have killed it.
	hasExcused   bool      // Another died during work that had succeeded before.
}

func (c *Client) newRetrier() *retrier {
	return &retrier{client: c, patience: callPatience, remedyFor: remedyForCall}
}

// do repeats attempt, which must make its RPCs through r and with the context that it is given.
func (r *retrier) do(ctx context.Context, attempt func(context.Context) error) error {
	r.hasStrike, r.hasExcused = false, false
	r.renewPatience()
	routed := r.route.attachTo(ctx)
	var refusal error // From a replica that was busy.
	for {
		r.wasSent = false
		err := attempt(routed)
		if err == nil {
			r.client.wasAnswered.Store(true)
			return nil
		}
		if ctx.Err() != nil {
			return status.FromContextError(ctx.Err()).Err()
		}
		next := r.remedyFor(err)
		if next == giveUp || r.client.conn.GetState() == connectivity.Shutdown {
			return err
		}
		if next == tryOthersOnce {
			refusal = err
		}
		isStrike := r.reachedServer() && isServerDeath(err)
		if isStrike && r.hasStrike {
			return twoServersDied(err)
		}
		r.hasStrike = r.hasStrike || isStrike
		if r.failingSince.IsZero() {
			r.failingSince = time.Now()
		}
		switch {
		case next != waitHere && r.route.leave(ctx):
			if isStrike {
				pauseFor(ctx, retryPause) // Whatever killed that replica may be killing others.
			}
		case refusal != nil:
			return refusal
		case !r.waitForNextRound(ctx, err):
			return err
		}
	}
}

// excuseOnce is for the failure of work that has succeeded before, and so is hardly to blame for one
// server's death.
func (r *retrier) excuseOnce(err error) {
	if isServerDeath(err) && !r.hasExcused {
		r.hasExcused, r.wasSent = true, false
	}
}

// renewPatience records progress.
func (r *retrier) renewPatience() {
	r.failingSince = time.Time{}
	r.route.forgetTried()
}

// waitForNextRound pauses, or returns false if patience has run out. Asking a full server again
// adds to its load, so those pauses grow.
func (r *retrier) waitForNextRound(ctx context.Context, err error) bool {
	waited := time.Since(r.failingSince)
	if waited >= r.patience {
		return false
	}
	pause := retryPause
	if status.Code(err) == codes.ResourceExhausted {
		pause = max(pause, min(waited/4, maxBusyPause, r.patience-waited))
	}
	pauseFor(ctx, pause)
	r.route.forgetTried()
	return true
}

// reachedServer allows for gRPC's own retry of a request that a server turned away unread, which
// may then find no replica.
func (r *retrier) reachedServer() bool {
	steers, hasReplica := r.route.state()
	return r.wasSent && (hasReplica || !steers)
}

// probeAfterStrike finds a replica that answers, so that one which is already dead, on a connection
// that has yet to show it, does not count as the second strike. Any answer will do.
func (r *retrier) probeAfterStrike(ctx context.Context) error {
	if !r.hasStrike {
		return nil
	}
	if steers, hasReplica := r.route.state(); !steers || hasReplica {
		return nil
	}
	if _, err := grpc_health_v1.NewHealthClient(r.client.conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}); isBreak(err) {
		return err
	}
	return nil
}

func (r *retrier) invoke(ctx context.Context, method string, request, response any) error {
	if err := r.probeAfterStrike(ctx); err != nil {
		return err
	}
	var server peer.Peer
	err := r.client.conn.Invoke(ctx, service+method, request, response, grpc.Peer(&server))
	r.wasSent = server.Addr != nil
	return err
}

func (r *retrier) newStream(ctx context.Context, method string) (grpc.ClientStream, error) {
	if err := r.probeAfterStrike(ctx); err != nil {
		return nil, err
	}
	call, err := r.client.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, service+method, grpc.ForceCodecV2(newChunkCodec()))
	r.wasSent = err == nil
	return call, err
}

// twoServersDied keeps the details of the last error.
func twoServersDied(last error) error {
	failure := status.Convert(last).Proto()
	failure.Code = int32(codes.Unavailable)
	failure.Message = fmt.Sprintf("two servers died while running this request, so it was not sent to more; the last error was: %s", failure.Message)
	return status.ErrorProto(failure)
}

func pauseFor(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
