package bitraster

import (
	"context"
	"crypto/tls"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"bitraster/pb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
)

const (
	service         = "/bitraster.v1.RendererService/"
	maxKnownDigests = 4096
	windowSize      = 16 << 20 // The most that gRPC would grow it to, over several calls.
)

// Options configure a Client.
type Options struct {
	// TLS turns TLS on. For mutual TLS it holds the client's certificate.
	TLS *tls.Config
	// Token is a bearer token. Without TLS, anyone on the way can read it.
	Token string
	// Dial holds any further options. A service config among them replaces the client's balancer.
	Dial []grpc.DialOption
}

// Client is safe for concurrent use.
type Client struct {
	conn *grpc.ClientConn
	// wasAnswered is set once a server has answered a call.
	wasAnswered atomic.Bool
	// callsToStream is how many more calls must be streamed, whatever their size.
	callsToStream atomic.Int64

	mutex sync.Mutex      // Guards known.
	known map[string]bool // A guess at the digests that the servers hold.
}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

func (bearer) RequireTransportSecurity() bool { return false }

// New makes a client for HOST:PORT or unix:PATH. Calls take turns among the addresses that a name
// has, which is looked up every 5 seconds. A call that breaks off is made again, unless two servers
// have died while running it.
func New(target string, options Options) (*Client, error) {
	security := insecure.NewCredentials()
	if options.TLS != nil {
		security = credentials.NewTLS(options.TLS)
	}
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = retryPause, 2*time.Second
	dial := []grpc.DialOption{
		grpc.WithTransportCredentials(security),
		grpc.WithNoProxy(),
		grpc.WithReadBufferSize(chunkSize),
		grpc.WithInitialWindowSize(windowSize),
		grpc.WithInitialConnWindowSize(windowSize),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"` + balancerName + `": {}}]}`),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second}),
	}
	if options.Token != "" {
		dial = append(dial, grpc.WithPerRPCCredentials(bearer(options.Token)))
	}
	// The first resolver for a scheme wins, so this one comes after the caller's.
	dial = append(append(dial, options.Dial...), grpc.WithResolvers(refreshingBuilder{resolver.Get("dns")}))
	conn, err := grpc.NewClient(target, dial...)
	if err != nil {
		return nil, err
	}
	return &Client{conn: conn, known: map[string]bool{}}, nil
}

// Close ends all calls and fits.
func (c *Client) Close() error { return c.conn.Close() }

// ServerInfo describes a server. Until one has answered this client, it fails at once if none is up.
func (c *Client) ServerInfo(ctx context.Context) (*pb.GetServerInfoResponse, error) {
	info, r := &pb.GetServerInfoResponse{}, c.newRetrier()
	if !c.wasAnswered.Load() {
		r.patience = 0
	}
	return info, r.do(ctx, func(ctx context.Context) error {
		return r.invoke(ctx, "GetServerInfo", &pb.GetServerInfoRequest{}, info)
	})
}

func (c *Client) isUnknown(t Tensor) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return !c.known[t.digest]
}

func (c *Client) remember(tensors Tensors) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if len(c.known) > maxKnownDigests {
		clear(c.known)
	}
	for _, t := range tensors {
		if t.digest != "" {
			c.known[t.digest] = true
		}
	}
}
