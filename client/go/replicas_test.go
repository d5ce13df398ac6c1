package bitraster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"bitraster/pb"
	"golang.org/x/net/dns/dnsmessage"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"
)

// tally counts the unary Backward calls that each replica has served. It is for one goroutine.
type tally map[string]int

func (served tally) option() grpc.DialOption {
	return grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		var replica peer.Peer
		err := invoke(ctx, method, request, reply, conn, append(options, grpc.Peer(&replica))...)
		if err == nil && method == service+"Backward" {
			served[replica.Addr.String()]++
		}
		return err
	})
}

func eventually(t *testing.T, what string, isTrue func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !isTrue(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until ", what)
		}
	}
}

// checkShares alternates two methods, as a training loop does.
func checkShares(t *testing.T, client *Client, served tally, servers []server) {
	t.Helper()
	callAll := func(count int64) {
		clear(served)
		for range 20 * len(servers) {
			must(client.Render(t.Context(), inputs(count), &pb.RenderRequest{Graph: squares, Outputs: Outputs("loss")}))
			must(client.Backward(t.Context(), inputs(count), gradient))
		}
	}
	eventually(t, "every replica serves", func() bool { callAll(8); return len(served) == len(servers) })
	callAll(int64(10 + len(servers))) // No replica holds this tensor yet, so each may miss once.
	for _, s := range servers {
		if served[s.address] < 19 || served[s.address] > 20 {
			t.Errorf("the shares of %d replicas are %v", len(servers), served)
		}
	}
}

func TestReplicasServeFairShares(t *testing.T) {
	t.Parallel()
	names, served := newNameServer(t), tally{}
	servers := names.start(4)
	names.list(servers[:2]...)
	checkShares(t, connect(t, names.target(), Options{Dial: []grpc.DialOption{served.option()}}), served, servers[:2])
	names.list(servers[:3]...)
	client := connect(t, names.target(), Options{Dial: []grpc.DialOption{served.option()}})
	checkShares(t, client, served, servers[:3])
	time.Sleep(time.Second) // Past any lookup that the first connections caused.
	names.list(servers...)
	checkShares(t, client, served, servers)
}

func TestEveryReplicaServesUnderAnotherBalancer(t *testing.T) {
	var addresses []string
	for _, s := range []server{serve(t), serve(t), serve(t)} {
		addresses = append(addresses, s.address)
	}
	for count := 2; count <= 3; count++ {
		served := tally{}
		client := connectToAddresses(t, addresses[:count], served.option(), grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`))
		eventually(t, "every replica serves", func() bool {
			must(client.Backward(t.Context(), inputs(int64(count)), gradient))
			return len(served) == count
		})
	}
}

func TestRollingUpdatesFailNothing(t *testing.T) {
	t.Parallel()
	names := newNameServer(t)
	servers := names.start(2)
	names.list(servers...)
	client := connect(t, names.target(), Options{})
	wantCall := must(client.Backward(t.Context(), inputs(8), gradient)).Fingerprint
	fit := must(client.Optimize(t.Context(), inputs(8), problem, FitOptions{Patience: 10 * time.Second}))
	var fingerprints []string
	var rounds atomic.Int64
	var group sync.WaitGroup
	var isOver atomic.Bool
	stop := func() { isOver.Store(true); group.Wait() }
	defer stop()
	repeat := func(work func() error) {
		group.Go(func() {
			for ; !isOver.Load(); time.Sleep(2 * time.Millisecond) {
				if err := work(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	repeat(func() error {
		defer rounds.Add(1)
		return fit.Run(t.Context(), 10, func(r *pb.StepRecord) { fingerprints = append(fingerprints, r.Fingerprint) })
	})
	repeat(func() error { _, err := client.ServerInfo(t.Context()); return err })
	repeat(func() error {
		result, err := client.Backward(t.Context(), inputs(8), gradient)
		if err == nil && result.Fingerprint != wantCall {
			t.Error("a call changed")
		}
		return err
	})
	// The first update replaces one replica at a time, and the others all at once.
	for _, batch := range []int{1, 1, 2, 2} {
		old := servers[:batch]
		servers = append(servers[batch:], names.start(batch)...)
		names.list(servers...)
		for _, s := range old {
			s.process.Signal(syscall.SIGTERM)
		}
		for _, s := range old {
			s.process.Wait()
		}
		before := rounds.Load()
		eventually(t, "the fit goes on", func() bool { return rounds.Load() > before+5 || t.Failed() })
	}
	stop()
	if !t.Failed() && !slices.Equal(fingerprints, undisturbedFit(t, servers[0], len(fingerprints))) {
		t.Error("the fit changed")
	}
}

func TestAReplicaThatLeftTheListKeepsItsFit(t *testing.T) {
	t.Parallel()
	names, served := newNameServer(t), tally{}
	servers := names.start(2)
	names.list(servers[0])
	streams := 0
	countStreams := grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		if method == service+"Optimize" {
			streams++
		}
		return open(ctx, desc, conn, method, options...)
	})
	client := connect(t, names.target(), Options{Dial: []grpc.DialOption{served.option(), countStreams}})
	fit := must(client.Optimize(t.Context(), inputs(8), problem, FitOptions{}))
	names.list(servers[1])
	eventually(t, "calls move", func() bool {
		must(client.Backward(t.Context(), inputs(8), gradient))
		return served[servers[1].address] > 0
	})
	checkShares(t, client, served, servers[1:])
	if err := fit.Run(t.Context(), 10, nil); err != nil || streams != 1 {
		t.Error(err, streams)
	}
}

func TestAFailedLookupKeepsTheList(t *testing.T) {
	t.Parallel()
	names := newNameServer(t)
	servers := names.start(2)
	servers[1].process.Kill() // Each failure to connect to it brings the next lookup forward.
	names.list(servers...)
	client := connect(t, names.target(), Options{})
	must(client.Backward(t.Context(), inputs(8), gradient))
	for _, failure := range []dnsmessage.RCode{dnsmessage.RCodeNameError, dnsmessage.RCodeSuccess, dnsmessage.RCodeServerFailure} {
		names.fail(failure)
		before := names.lookups.Load()
		eventually(t, "two lookups fail", func() bool {
			must(client.Backward(t.Context(), inputs(8), gradient))
			return names.lookups.Load() >= before+2
		})
	}
}

func TestLookupsAreRateLimited(t *testing.T) {
	t.Parallel()
	names := newNameServer(t)
	servers := names.start(1)
	servers[0].process.Kill()
	names.list(servers...)
	client, start := connect(t, names.target(), Options{}), time.Now()
	eventually(t, "the name is looked up again and again", func() bool {
		if _, err := client.ServerInfo(t.Context()); status.Code(err) != codes.Unavailable {
			t.Fatal(err)
		}
		return names.lookups.Load() >= 6
	})
	if elapsed := time.Since(start); elapsed < time.Second {
		t.Errorf("six lookups in %v", elapsed)
	}
}

func TestAReplicaThatNeverAnswersHoldsUpNoCall(t *testing.T) {
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	client := connectToAddresses(t, []string{silent.Addr().String(), serve(t).address})
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second) // Less than one attempt to connect.
	defer cancel()
	for range 10 {
		must(client.Backward(ctx, inputs(8), gradient))
	}
}

func TestTLSVerifiesTheNameAndNotTheAddress(t *testing.T) {
	for name, want := range map[string]codes.Code{"replicas.test": codes.OK, "other.test": codes.Unavailable} {
		key, cert := filepath.Join(t.TempDir(), "key"), filepath.Join(t.TempDir(), "cert")
		must(exec.Command("openssl", append(strings.Fields("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=DNS:"+name), "-keyout", key, "-out", cert)...).Output())
		names, config := newNameServer(t), &tls.Config{RootCAs: x509.NewCertPool()}
		names.list(names.start(1, "--tls_cert="+cert, "--tls_key="+key)...)
		config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(cert)))
		if _, err := connect(t, names.target(), Options{TLS: config}).ServerInfo(t.Context()); status.Code(err) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestTargetsAndDialOptions(t *testing.T) {
	address, socket := serve(t).address, filepath.Join(t.TempDir(), "s")
	serve(t, "--listen=unix:"+socket)
	ownDNS := manual.NewBuilderWithScheme("dns")
	ownDNS.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: address}}})
	dialer := grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return net.Dial("unix", socket) })
	timeouts := fmt.Sprintf(`{"methodConfig": [{"name": [{"service": %q}], "timeout": "60s"}]}`, strings.Trim(service, "/"))
	for _, c := range []struct {
		target string
		dial   []grpc.DialOption
	}{
		{"dns:///" + address, nil},
		{"passthrough:///" + address, nil},
		{"unix:" + socket, nil},
		{"unix://" + socket, nil},
		{"passthrough:///anything", []grpc.DialOption{dialer}},
		{"dns:///127.0.0.1:1", []grpc.DialOption{grpc.WithResolvers(ownDNS)}},
		{address, []grpc.DialOption{grpc.WithDefaultServiceConfig(timeouts)}},
	} {
		client := connect(t, c.target, Options{Dial: c.dial})
		if _, err := client.Backward(t.Context(), inputs(8), gradient); err != nil {
			t.Errorf("%s: %v", c.target, err)
		}
	}
}
