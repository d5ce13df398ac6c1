// Flood offers one unary request to a server on loopback at a fixed rate, for deploy/ghz/load.py.
// ghz spends too long on each call to reach such rates. The serialized request comes on standard
// input, and the report is the part of ghz's JSON that the script reads.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

const (
	connectionCount = 8
	maxOpenCalls    = 4000
	callTimeout     = 5 * time.Second
)

// passThrough sends bytes as they are, and ignores replies.
type passThrough struct{}

func (passThrough) Marshal(request any) ([]byte, error) { return request.([]byte), nil }
func (passThrough) Unmarshal([]byte, any) error         { return nil }
func (passThrough) Name() string                        { return "proto" }

type outcome struct {
	Status  string        `json:"status"`
	Latency time.Duration `json:"latency"`
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	port := flag.Int("port", 0, "of the server")
	method := flag.String("method", "Backward", "a unary one")
	rate := flag.Int("rate", 1000, "calls a second")
	seconds := flag.Int("seconds", 3, "to go on for")
	flag.Parse()
	request, path := must(io.ReadAll(os.Stdin)), "/bitraster.v1.RendererService/"+*method
	var connections [connectionCount]*grpc.ClientConn
	for i := range connections {
		connections[i] = must(grpc.NewClient(fmt.Sprint("127.0.0.1:", *port), grpc.WithNoProxy(),
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithDefaultCallOptions(grpc.ForceCodec(passThrough{}))))
	}

	outcomes, open := make([]outcome, *rate**seconds), make(chan struct{}, maxOpenCalls)
	var calls sync.WaitGroup
	start, sent := time.Now(), 0
	for ; sent < len(outcomes) && time.Since(start) < time.Duration(*seconds)*time.Second; sent++ {
		time.Sleep(time.Duration(sent)*time.Second/time.Duration(*rate) - time.Since(start))
		open <- struct{}{}
		connection, result := connections[sent%connectionCount], &outcomes[sent]
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
			defer cancel()
			began := time.Now()
			err := connection.Invoke(ctx, path, request, new(struct{}))
			*result = outcome{status.Code(err).String(), time.Since(began)}
			<-open
		})
	}
	calls.Wait()
	report := map[string]any{"total": time.Since(start), "details": outcomes[:sent]}
	if err := json.NewEncoder(os.Stdout).Encode(report); err != nil {
		log.Fatal(err)
	}
}
