package bitraster

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"bitraster/pb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type server struct {
	address string
	process *os.Process
}

func serve(t testing.TB, flags ...string) server {
	command := exec.Command("bitraster-server", append([]string{"--listen=127.0.0.1:0", "--metrics_listen=", "--exit_with_stdin"}, flags...)...)
	input, lines := must(command.StdinPipe()), bufio.NewScanner(must(command.StdoutPipe()))
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { input.Close(); command.Process.Kill(); command.Wait() })
	for lines.Scan() {
		if address, found := strings.CutPrefix(lines.Text(), "listening on "); found {
			return server{address, command.Process}
		}
	}
	t.Fatal("the server did not start")
	return server{}
}

func connect(t testing.TB, target string, options Options) *Client {
	client := must(New(target, options))
	t.Cleanup(func() { client.Close() })
	return client
}

func ramp(count int64, start float32) Tensor {
	values := make([]float32, count)
	for i := range values {
		values[i] = start + float32(i%251)
	}
	return NewTensor(values, 1, count)
}

var squares = Graph(&pb.DifferenceLoss{Comparison: &pb.Comparison{Values: "x", Target: "y"}, Total: "loss"})
var gradient = &pb.BackwardRequest{Graph: squares, Upstream: []*pb.Upstream{{Tensor: "loss"}}, Gradients: Outputs("x"), Outputs: Outputs("loss")}
var problem = &pb.Problem{Graph: squares, Losses: []*pb.LossTerm{{Tensor: "loss"}}, Parameters: []*pb.ParameterGroup{{Tensors: []string{"x"}, LearningRate: 1e-4}}}

func inputs(count int64) Tensors { return Tensors{"x": ramp(count, 1), "y": ramp(count, 0).Resident()} }

func TestUnaryChunkedAndEvicted(t *testing.T) {
	client := connect(t, serve(t, "--cache_mb=1").address, Options{})
	for _, count := range []int64{4, 1 << 17, 3 << 16, 1 << 17, 1 << 20} {
		result := must(client.Backward(t.Context(), inputs(count), gradient))
		values := must(Values[float32](result.Gradients["x"]))
		if loss := must(Values[float32](result.Outputs["loss"])); loss[0] != 1 || len(values) != int(count) || slices.Min(values) != 2/float32(count) {
			t.Errorf("%d elements: loss %v, gradient %v", count, loss, values[0])
		}
		echo := must(client.Render(t.Context(), inputs(count), &pb.RenderRequest{Outputs: Outputs("y")}))
		if !slices.Equal(echo.Outputs["y"].data, ramp(count, 0).data) {
			t.Errorf("%d elements came back changed", count)
		}
	}
}

func TestErrorsNameTheirCause(t *testing.T) {
	client := connect(t, serve(t).address, Options{})
	_, err := client.Backward(t.Context(), Tensors{"x": ramp(4, 0), "y": ramp(5, 0)}, gradient)
	if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), "target") {
		t.Error(err)
	}
	if _, err = client.Backward(t.Context(), Tensors{"x": NewTensor([]float32{1}, 2)}, gradient); err == nil || !strings.Contains(err.Error(), `"x" has 4 bytes`) {
		t.Error(err)
	}
	if _, err = Values[int32](ramp(1, 0)); err == nil {
		t.Error("floats were read as integers")
	}
}

func TestCheckDeterminism(t *testing.T) {
	client := connect(t, serve(t).address, Options{})
	request := &pb.CheckDeterminismRequest{Request: &pb.CheckDeterminismRequest_Backward{Backward: gradient}, Runs: 3, AgainstCpu: true}
	result := must(client.CheckDeterminism(t.Context(), inputs(100), request))
	if result.Runs != 4 || result.Difference != nil || result.GradientFingerprint != must(client.Backward(t.Context(), inputs(100), gradient)).Fingerprint {
		t.Error(result)
	}
}

func TestMutualTLSAndTokens(t *testing.T) {
	t.Chdir(t.TempDir())
	must(exec.Command("openssl", strings.Fields("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert -addext subjectAltName=IP:127.0.0.1")...).Output())
	const token = "0123456789abcdef"
	if err := os.WriteFile("tokens", []byte(token), 0o600); err != nil {
		t.Fatal(err)
	}
	address := serve(t, "--tls_cert=cert", "--tls_key=key", "--tls_client_ca=cert", "--tokens=tokens").address
	anonymous := &tls.Config{RootCAs: x509.NewCertPool()}
	anonymous.RootCAs.AppendCertsFromPEM(must(os.ReadFile("cert")))
	mutual := &tls.Config{RootCAs: anonymous.RootCAs, Certificates: []tls.Certificate{must(tls.LoadX509KeyPair("cert", "key"))}}
	for want, options := range map[codes.Code]Options{
		codes.OK:              {TLS: mutual, Token: token},
		codes.Unauthenticated: {TLS: mutual},
		codes.Unavailable:     {TLS: anonymous, Token: token},
	} {
		if _, err := connect(t, address, options).ServerInfo(t.Context()); status.Code(err) != want {
			t.Errorf("want %v, got %v", want, err)
		}
	}
}

// changingFit returns every step's fingerprint. It calls midway after all kinds of change.
func changingFit(t *testing.T, client *Client, midway func()) (fingerprints []string) {
	ctx := t.Context()
	record := func(r *pb.StepRecord) {
		fingerprints = append(fingerprints, r.Fingerprint)
		if r.Step == 700 {
			midway()
		}
	}
	fit := must(client.Optimize(ctx, inputs(8), problem, FitOptions{}))
	defer fit.Close()
	for _, err := range []error{fit.Run(ctx, 100, record), fit.Adjust(ctx, []float32{2e-4}, nil), fit.Replace(ctx, Tensors{"y": ramp(8, -3)})} {
		must(0, err)
	}
	record(must(fit.StepWith(ctx, Tensors{"x": ramp(8, 0)})))
	must(0, fit.Run(ctx, 2500, record))
	resumed := must(client.Optimize(ctx, inputs(8), problem, FitOptions{Checkpoint: must(fit.Checkpoint(ctx))}))
	defer resumed.Close()
	must(0, resumed.Run(ctx, 1, record))
	return fingerprints
}

func TestLosingAReplicaUnderLoadLosesNothing(t *testing.T) {
	alone := connect(t, serve(t).address, Options{})
	wantFit := changingFit(t, alone, func() {})
	wantCall := must(alone.Backward(t.Context(), inputs(8), gradient)).Fingerprint
	for _, signal := range []os.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		servers := []server{serve(t), serve(t), serve(t)}
		replicas := manual.NewBuilderWithScheme("replicas")
		replicas.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: servers[0].address}, {Addr: servers[1].address}, {Addr: servers[2].address}}})
		client := connect(t, "replicas:///", Options{Dial: []grpc.DialOption{grpc.WithResolvers(replicas)}})
		var group sync.WaitGroup
		for range 3 {
			group.Go(func() {
				if !slices.Equal(changingFit(t, client, func() { servers[0].process.Signal(signal); servers[1].process.Signal(signal) }), wantFit) {
					t.Errorf("%v changed a fit", signal)
				}
			})
			group.Go(func() {
				for range 500 {
					if must(client.Backward(t.Context(), inputs(8), gradient)).Fingerprint != wantCall {
						t.Errorf("%v changed a call", signal)
					}
				}
			})
		}
		group.Wait()
	}
}

func TestAContextEndsARunButNotTheFit(t *testing.T) {
	client := connect(t, serve(t).address, Options{})
	fit := must(client.Optimize(t.Context(), inputs(8), problem, FitOptions{}))
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := fit.Run(ctx, 1<<40, nil); status.Code(err) != codes.DeadlineExceeded {
		t.Fatal(err)
	}
	reached := fit.Step()
	if err := fit.Run(t.Context(), 1, nil); err != nil || fit.Step() != reached+1 {
		t.Error(err, fit.Step())
	}
}
