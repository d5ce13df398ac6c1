package bitraster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"bitraster/pb"
	"golang.org/x/net/dns/dnsmessage"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// nameServer is a DNS server on loopback, and the replicas that it names. They share one port.
type nameServer struct {
	t       *testing.T
	socket  net.PacketConn
	port    uint16
	lookups atomic.Int64

	mutex   sync.Mutex
	listed  []server
	failure dnsmessage.RCode
}

// lastHost gives each replica of each test its own loopback address.
var lastHost atomic.Int32

func newNameServer(t *testing.T) *nameServer {
	n := &nameServer{t: t, socket: must(net.ListenPacket("udp", "127.0.0.1:0"))}
	t.Cleanup(func() { n.socket.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			size, from, err := n.socket.ReadFrom(packet)
			if err != nil {
				return
			}
			n.socket.WriteTo(n.answer(packet[:size]), from)
		}
	}()
	return n
}

func (n *nameServer) answer(packet []byte) []byte {
	var query dnsmessage.Message
	must(0, query.Unpack(packet))
	n.mutex.Lock()
	defer n.mutex.Unlock()
	reply := dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true, RCode: n.failure}, Questions: query.Questions}
	if question := query.Questions[0]; question.Type == dnsmessage.TypeA && question.Name.String() == "replicas.test." {
		n.lookups.Add(1)
		for _, s := range n.listed {
			reply.Answers = append(reply.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
				Body:   &dnsmessage.AResource{A: netip.MustParseAddrPort(s.address).Addr().As4()},
			})
		}
	}
	return must(reply.Pack())
}

// start starts replicas, and does not list them.
func (n *nameServer) start(count int, flags ...string) (servers []server) {
	for range count {
		s := serve(n.t, append(flags, "--threads=1", fmt.Sprintf("--listen=127.0.0.%d:%d", 2+lastHost.Add(1)%250, n.port))...)
		n.port = netip.MustParseAddrPort(s.address).Port()
		servers = append(servers, s)
	}
	return servers
}

func (n *nameServer) list(servers ...server) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.listed, n.failure = servers, dnsmessage.RCodeSuccess
}

func (n *nameServer) fail(failure dnsmessage.RCode) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.listed, n.failure = nil, failure
}

func (n *nameServer) target() string {
	return fmt.Sprintf("dns://%s/replicas.test:%d", n.socket.LocalAddr(), n.port)
}

// errDie makes a relay drop its connections and stop listening, as a server that crashes does. That
// would lose a varying number of replies on their way, so it first waits until a fit has read them.
var errDie = errors.New("die")

// relayHooks may change a message, or end the call with an error in its place. Any may be nil.
type relayHooks struct {
	// onHealthCheck sees each call that is not to the renderer's service, and onCall the others.
	onHealthCheck func() error
	onCall        func(method string) error
	onCommand     func(*pb.OptimizeRequest) error
	onReply       func(*pb.OptimizeResponse) error
}

// relay is a replica that passes calls on to a real server.
type relay struct {
	relayHooks
	address string
	server  *grpc.Server
	backend *grpc.ClientConn
	calls   atomic.Int64
	isDead  atomic.Bool
	// The replies of the latest fit that the client of connectToRelays has yet to read.
	unread atomic.Int64
}

func startRelays(t *testing.T, count int, backend server, hooks relayHooks) (relays []*relay) {
	conn := must(grpc.NewClient("passthrough:///"+backend.address, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { conn.Close() })
	for range count {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		r := &relay{relayHooks: hooks, address: listener.Addr().String(), backend: conn}
		r.server = grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, call grpc.ServerStream) error {
			err := r.forward(call)
			if err == errDie {
				for r.unread.Load() > 0 && call.Context().Err() == nil {
					time.Sleep(time.Millisecond)
				}
				r.isDead.Store(true)
				r.server.Stop()
			}
			return err
		}))
		go r.server.Serve(listener)
		t.Cleanup(r.server.Stop)
		relays = append(relays, r)
	}
	return relays
}

func (r *relay) forward(call grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(call)
	if path.Dir(method)+"/" == service {
		r.calls.Add(1)
		if r.onCall != nil {
			if err := r.onCall(path.Base(method)); err != nil {
				return err
			}
		}
	} else if r.onHealthCheck != nil {
		if err := r.onHealthCheck(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(call.Context())
	defer cancel()
	backend, err := r.backend.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, method)
	if err != nil {
		return err
	}
	ended := make(chan error, 2)
	go func() {
		if err := pump(call.RecvMsg, backend.SendMsg, method, r.onCommand); err != nil {
			ended <- err
		} else {
			backend.CloseSend()
		}
	}()
	reply := call.SendMsg
	if method == service+"Optimize" {
		r.unread.Store(0)
		reply = func(message any) error { r.unread.Add(1); return call.SendMsg(message) }
	}
	go func() { ended <- pump(backend.RecvMsg, reply, method, r.onReply) }()
	return <-ended
}

func pump[Message any](receive, send func(any) error, method string, hook func(*Message) error) (err error) {
	for err == nil {
		var message any = &emptypb.Empty{} // It keeps all fields, as unknown ones.
		if hook != nil && method == service+"Optimize" {
			message = new(Message)
		}
		err = receive(message)
		if typed, ok := message.(*Message); ok && err == nil {
			err = hook(typed)
		}
		if err == nil {
			err = send(message)
		}
	}
	if err == io.EOF {
		return nil
	}
	return err
}

func connectToAddresses(t *testing.T, addresses []string, options ...grpc.DialOption) *Client {
	var state resolver.State
	for _, address := range addresses {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: address})
	}
	list := manual.NewBuilderWithScheme("list")
	list.InitialState(state)
	return connect(t, "list:///", Options{Dial: append(options, grpc.WithResolvers(list))})
}

func connectToRelays(t *testing.T, relays []*relay, options ...grpc.DialOption) *Client {
	var addresses []string
	for _, r := range relays {
		addresses = append(addresses, r.address)
	}
	countReads := afterEachReply(func(method, address string) {
		if method == service+"Optimize" {
			relays[slices.Index(addresses, address)].unread.Add(-1)
		}
	})
	return connectToAddresses(t, addresses, append(options, countReads)...)
}

func countDead(relays []*relay) (count int) {
	for _, r := range relays {
		if r.isDead.Load() {
			count++
		}
	}
	return count
}

// errorWithReason has a message that says nothing, so that only the reason can guide a client.
func errorWithReason(code codes.Code, reason pb.ErrorReason) error {
	return must(status.New(code, "nein").WithDetails(&pb.ErrorDetail{Reason: reason})).Err()
}

func hasDetail(err error, reason pb.ErrorReason) bool {
	details := status.Convert(err).Details()
	return len(details) == 1 && proto.Equal(details[0].(proto.Message), &pb.ErrorDetail{Reason: reason})
}

var (
	errBusy         = errorWithReason(codes.ResourceExhausted, pb.ErrorReason_ERROR_REASON_BUSY)
	errShuttingDown = errorWithReason(codes.Unavailable, pb.ErrorReason_ERROR_REASON_SHUTTING_DOWN)
	errDeviceFault  = errorWithReason(codes.Unavailable, pb.ErrorReason_ERROR_REASON_DEVICE_FAULT)
)

type watchedStream struct {
	grpc.ClientStream
	afterReply func()
}

func (s watchedStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if err == nil {
		s.afterReply()
	}
	return err
}

// afterEachReply calls action with the method and the server's address, for each message of a stream.
func afterEachReply(action func(method, address string)) grpc.DialOption {
	return grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		call, err := open(ctx, desc, conn, method, options...)
		if err != nil {
			return nil, err
		}
		return watchedStream{call, func() {
			replica, _ := peer.FromContext(call.Context())
			action(method, replica.Addr.String())
		}}, nil
	})
}

// connectionEnds counts the connections that a client has seen close.
type connectionEnds struct{ atomic.Int64 }

func (e *connectionEnds) HandleConn(_ context.Context, event stats.ConnStats) {
	if _, isEnd := event.(*stats.ConnEnd); isEnd {
		e.Add(1)
	}
}
func (*connectionEnds) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*connectionEnds) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (*connectionEnds) HandleRPC(context.Context, stats.RPCStats)                         {}
