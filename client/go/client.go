// Package bitraster is a client for Bitraster, a differentiable renderer that gives the same bits on
// every run and every device. Requests are the messages of package pb; tensors go beside them.
// Errors from the server are gRPC statuses.
package bitraster

import (
	"context"
	"crypto/tls"
	"math"
	"sync"
	"time"

	"bitraster/pb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
)

const (
	service         = "/bitraster.v1.RendererService/"
	maxKnownDigests = 4096
	windowSize      = 16 << 20 // The most that gRPC would grow it to, over several calls.
	callPatience    = 3 * time.Second
	retryPause      = 100 * time.Millisecond
)

// Options configure a Client.
type Options struct {
	// TLS turns TLS on. For mutual TLS it holds the client's certificate.
	TLS *tls.Config
	// Token is a bearer token. Without TLS, anyone on the way can read it.
	Token string
	// Dial holds any further options.
	Dial []grpc.DialOption
}

// Client is safe for concurrent use.
type Client struct {
	conn  *grpc.ClientConn
	mutex sync.Mutex
	known map[string]bool // A guess at the digests that the server holds.
}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

func (bearer) RequireTransportSecurity() bool { return false }

// New makes a client for HOST:PORT or unix:PATH. Calls take turns among the addresses that a name
// has, and one that breaks off is made again.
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
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second}),
	}
	if options.Token != "" {
		dial = append(dial, grpc.WithPerRPCCredentials(bearer(options.Token)))
	}
	conn, err := grpc.NewClient(target, append(dial, options.Dial...)...)
	if err != nil {
		return nil, err
	}
	return &Client{conn: conn, known: map[string]bool{}}, nil
}

// Close ends all calls and fits.
func (c *Client) Close() error { return c.conn.Close() }

// ServerInfo describes a server.
func (c *Client) ServerInfo(ctx context.Context) (*pb.GetServerInfoResponse, error) {
	info := &pb.GetServerInfoResponse{}
	return info, c.conn.Invoke(ctx, service+"GetServerInfo", &pb.GetServerInfoRequest{}, info)
}

// retry repeats attempt while the connection is broken, for up to patience after it first breaks.
func retry(ctx context.Context, patience time.Duration, attempt func() error) error {
	var brokenAt time.Time
	for {
		err := attempt()
		if ctx.Err() != nil && err != nil {
			return status.FromContextError(ctx.Err()).Err()
		}
		if code := status.Code(err); code != codes.Unavailable && code != codes.Canceled {
			return err
		}
		if brokenAt.IsZero() {
			brokenAt = time.Now()
			continue // Another replica may be ready.
		}
		if time.Since(brokenAt) >= patience {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(retryPause):
		}
	}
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
