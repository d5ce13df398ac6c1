package bitraster

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/endpointsharding"
	"google.golang.org/grpc/balancer/roundrobin"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"
)

const (
	balancerName = "bitraster_replicas"
	// For this long after a client starts, a replica that is still connecting is worth waiting for.
	startupTime = time.Second
)

// gRPC finds balancers only by name. Just the connections that name this one use it.
func init() { balancer.Register(replicaBalancerBuilder{}) }

type replicaBalancerBuilder struct{}

func (replicaBalancerBuilder) Name() string { return balancerName }

// Build leaves the connections to gRPC's round_robin, and replaces only its choice among them.
func (replicaBalancerBuilder) Build(conn balancer.ClientConn, options balancer.BuildOptions) balancer.Balancer {
	pool := &replicaPool{ClientConn: conn, startedAt: time.Now(), turns: map[string]uint{}}
	return balancer.Get(roundrobin.Name).Build(pool, options)
}

// replicaPool is what a client knows of its replicas.
type replicaPool struct {
	balancer.ClientConn
	startedAt   time.Time
	picker      atomic.Pointer[replicaPicker]
	lookupIsDue atomic.Bool

	mutex sync.Mutex // Guards turns.
	// Each method takes its own turns, or a loop of Render and Backward would give each of two
	// replicas only one of them.
	turns map[string]uint
}

func (p *replicaPool) UpdateState(state balancer.State) {
	picker := &replicaPicker{pool: p, whenNoneIsReady: state.Picker}
	for _, child := range endpointsharding.ChildStatesFromPicker(state.Picker) {
		switch child.State.ConnectivityState {
		case connectivity.Ready:
			picker.ready = append(picker.ready, readyReplica{endpointName(child.Endpoint), child.State.Picker})
		case connectivity.Connecting:
			picker.someAreConnecting = true
		}
	}
	slices.SortFunc(picker.ready, func(a, b readyReplica) int { return strings.Compare(a.name, b.name) })
	p.picker.Store(picker)
	state.Picker = picker
	p.ClientConn.UpdateState(state)
}

func endpointName(endpoint resolver.Endpoint) string {
	var addresses []string
	for _, address := range endpoint.Addresses {
		addresses = append(addresses, address.Addr)
	}
	slices.Sort(addresses)
	return strings.Join(addresses, ",")
}

func (p *replicaPool) nextTurn(method string) uint {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	turn, found := p.turns[method]
	if !found {
		turn = uint(rand.Uint32()) // Clients that make one call each must not all pick one replica.
	}
	p.turns[method] = turn + 1
	return turn
}

// lookUpSoon keeps lookups going while calls find no replica. gRPC asks for the first by itself,
// as a connection breaks.
func (p *replicaPool) lookUpSoon() {
	if p.lookupIsDue.CompareAndSwap(false, true) {
		time.AfterFunc(minLookupGap, func() {
			p.lookupIsDue.Store(false)
			p.ResolveNow(resolver.ResolveNowOptions{})
		})
	}
}

type readyReplica struct {
	name   string
	picker balancer.Picker
}

// replicaPicker chooses among the replicas that were ready at one moment.
type replicaPicker struct {
	pool              *replicaPool
	ready             []readyReplica // In order of name, so that turns carry over to the next picker.
	someAreConnecting bool
	whenNoneIsReady   balancer.Picker // Waits for a connection, or says why there is none.
}

func (p *replicaPicker) Pick(info balancer.PickInfo) (balancer.PickResult, error) {
	route, found := info.Ctx.Value(routeKey{}).(*replicaRoute)
	if !found {
		route = &replicaRoute{} // An interceptor dropped the context's values.
	}
	return route.choose(p, info.FullMethodName).Pick(info)
}

type routeKey struct{}

// replicaRoute steers the attempts at one request. It reaches the picker in their context. If a
// service config has chosen another balancer, it steers nothing and learns nothing.
type replicaRoute struct {
	mutex   sync.Mutex   // Guards all fields: an interceptor may make calls from other goroutines.
	pool    *replicaPool // Nil until the first pick.
	current string       // The last pick, which later ones repeat. Empty if no replica was ready.
	tried   []string
}

func (r *replicaRoute) attachTo(ctx context.Context) context.Context {
	return context.WithValue(ctx, routeKey{}, r)
}

func (r *replicaRoute) choose(p *replicaPicker, method string) balancer.Picker {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.pool = p.pool
	if len(p.ready) == 0 {
		r.current = ""
		p.pool.lookUpSoon()
		return p.whenNoneIsReady
	}
	var chosen readyReplica
	if i := slices.IndexFunc(p.ready, func(c readyReplica) bool { return c.name == r.current }); i >= 0 {
		chosen = p.ready[i]
	} else if untried := r.untried(p); len(untried) > 0 && len(untried) < len(p.ready) {
		chosen = untried[rand.IntN(len(untried))] // This takes no turn from a first attempt.
	} else {
		chosen = p.ready[p.pool.nextTurn(method)%uint(len(p.ready))]
	}
	r.current = chosen.name
	return chosen.picker
}

func (r *replicaRoute) untried(p *replicaPicker) []readyReplica {
	if len(r.tried) == 0 {
		return p.ready
	}
	return slices.DeleteFunc(slices.Clone(p.ready), func(c readyReplica) bool { return slices.Contains(r.tried, c.name) })
}

// state reports whether the route is obeyed, and if so whether it is on a replica.
func (r *replicaRoute) state() (steers, hasReplica bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.pool != nil, r.current != ""
}

// leave marks the current replica as tried, and reports whether one that is not is ready.
func (r *replicaRoute) leave(ctx context.Context) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.current == "" {
		return false
	}
	r.tried, r.current = append(r.tried, r.current), ""
	for {
		picker := r.pool.picker.Load()
		if len(r.untried(picker)) > 0 {
			return true
		}
		if !picker.someAreConnecting || time.Since(r.pool.startedAt) > startupTime || ctx.Err() != nil {
			return false
		}
		pauseFor(ctx, 5*time.Millisecond)
	}
}

func (r *replicaRoute) forgetTried() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.tried = nil
}
