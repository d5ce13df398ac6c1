package bitraster

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/serviceconfig"
)

const (
	lookupPeriod = 5 * time.Second
	minLookupGap = 250 * time.Millisecond
)

// refreshingBuilder makes gRPC's DNS resolver look a name up every lookupPeriod, and sooner when
// asked. Left alone, that resolver waits for a connection to break, and then for up to 30 s, which
// only a process-wide setting changes. A new one starts with a lookup, so each lookup gets a new one.
type refreshingBuilder struct{ resolver.Builder }

func (b refreshingBuilder) Build(target resolver.Target, conn resolver.ClientConn, options resolver.BuildOptions) (resolver.Resolver, error) {
	list := &addressList{ClientConn: conn, answered: make(chan struct{}, 1)}
	first, err := b.Builder.Build(target, list, options)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &refreshingResolver{asked: make(chan struct{}, 1), cancel: cancel}
	r.running.Go(func() {
		for current := first; ; {
			r.awaitNextLookup(ctx, list.answered)
			if current != nil {
				current.Close()
			}
			if ctx.Err() != nil {
				return
			}
			// The service config takes a second query, which must not hold up new addresses.
			options.DisableServiceConfig = options.DisableServiceConfig || list.isFilled()
			var err error
			if current, err = b.Builder.Build(target, list, options); err != nil {
				current = nil
				list.ReportError(err)
			}
		}
	})
	return r, nil
}

type refreshingResolver struct {
	asked   chan struct{}
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (r *refreshingResolver) ResolveNow(resolver.ResolveNowOptions) { wake(r.asked) }

func (r *refreshingResolver) Close() {
	r.cancel()
	r.running.Wait()
}

func (r *refreshingResolver) awaitNextLookup(ctx context.Context, answered <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-answered:
	}
	pauseFor(ctx, minLookupGap)
	select {
	case <-ctx.Done():
	case <-r.asked:
	case <-time.After(lookupPeriod - minLookupGap):
	}
}

func wake(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

// addressList passes lookups on to gRPC. Once one has found addresses, it drops those that find none.
type addressList struct {
	resolver.ClientConn
	answered chan struct{}

	mutex  sync.Mutex // Guards the fields below.
	filled bool
	config *serviceconfig.ParseResult // From the first lookup that found addresses.
}

func (l *addressList) isFilled() bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.filled
}

func (l *addressList) UpdateState(state resolver.State) error {
	defer wake(l.answered)
	isEmpty := len(state.Addresses) == 0 && len(state.Endpoints) == 0
	l.mutex.Lock()
	wasFilled := l.filled
	if !wasFilled {
		l.filled, l.config = !isEmpty, state.ServiceConfig
	}
	state.ServiceConfig = l.config
	l.mutex.Unlock()
	if isEmpty && wasFilled {
		return nil
	}
	return l.ClientConn.UpdateState(state)
}

func (l *addressList) ReportError(err error) {
	defer wake(l.answered)
	if !l.isFilled() {
		l.ClientConn.ReportError(err)
	}
}
