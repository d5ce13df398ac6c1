package bitraster

import (
	"context"

	"bitraster/pb"
	"google.golang.org/protobuf/proto"
)

const (
	maxUnarySize = 2 << 20
	// Another balancer may send a cache miss and its repeat to different replicas every time. After a
	// miss, this many calls are then streamed, so that the replica which missed is asked for one.
	callsStreamedAfterMiss = 16
)

// Result is what a call computed.
type Result struct {
	// Outputs and Gradients hold tensors by name. To find one by its [Value], use [Result.Output] or
	// [Result.Gradient].
	Outputs   Tensors
	Gradients Tensors
	// Fingerprint is of a Render's outputs, or of a Backward's gradients.
	Fingerprint string
	Report      *pb.Report

	names map[valueKey]string
}

// withGraph returns a copy of request, and its graph, which may be changed.
func withGraph[Request interface {
	proto.Message
	GetGraph() *pb.Graph
}](request Request, attach func(Request, *pb.Graph)) (Request, *pb.Graph) {
	request = proto.CloneOf(request)
	graph := &pb.Graph{Operators: request.GetGraph().GetOperators()}
	attach(request, graph)
	return request, graph
}

// Render computes the request's outputs from tensors, which become those of its graph.
func (c *Client) Render(ctx context.Context, tensors Tensors, request *pb.RenderRequest) (*Result, error) {
	request, graph := withGraph(request, func(r *pb.RenderRequest, g *pb.Graph) { r.Graph = g })
	response := &pb.RenderResponse{}
	unary := func(ctx context.Context, r *retrier) error { return r.invoke(ctx, "Render", request, response) }
	err := c.call(ctx, tensors, graph, request.Outputs, unary, func(ctx context.Context, r *retrier) error {
		s := stream[*pb.RenderStreamResponse]{
			newReply: func() *pb.RenderStreamResponse { return &pb.RenderStreamResponse{} },
			newChunk: func(b []byte) proto.Message {
				return &pb.RenderStreamRequest{Part: &pb.RenderStreamRequest_Chunk{Chunk: b}}
			},
		}
		first := &pb.RenderStreamRequest{Part: &pb.RenderStreamRequest_Request{Request: request}}
		return s.exchange(ctx, r, "RenderStream", first, tensors, func(head *pb.RenderStreamResponse) error {
			response = head.GetResponse()
			return s.receiveData(request.Outputs, response.GetOutputs())
		})
	})
	if err != nil {
		return nil, err
	}
	return &Result{Outputs: tensorsOf(request.Outputs, response.Outputs), Fingerprint: response.Fingerprint, Report: response.Report}, nil
}

// Backward computes the request's gradients from tensors, which become those of its graph.
func (c *Client) Backward(ctx context.Context, tensors Tensors, request *pb.BackwardRequest) (*Result, error) {
	request, graph := withGraph(request, func(r *pb.BackwardRequest, g *pb.Graph) { r.Graph = g })
	response := &pb.BackwardResponse{}
	unary := func(ctx context.Context, r *retrier) error { return r.invoke(ctx, "Backward", request, response) }
	err := c.call(ctx, tensors, graph, request.Outputs, unary, func(ctx context.Context, r *retrier) error {
		s := stream[*pb.BackwardStreamResponse]{
			newReply: func() *pb.BackwardStreamResponse { return &pb.BackwardStreamResponse{} },
			newChunk: func(b []byte) proto.Message {
				return &pb.BackwardStreamRequest{Part: &pb.BackwardStreamRequest_Chunk{Chunk: b}}
			},
		}
		first := &pb.BackwardStreamRequest{Part: &pb.BackwardStreamRequest_Request{Request: request}}
		return s.exchange(ctx, r, "BackwardStream", first, tensors, func(head *pb.BackwardStreamResponse) error {
			response = head.GetResponse()
			if err := s.receiveData(request.Outputs, response.GetOutputs()); err != nil {
				return err
			}
			return s.receiveData(request.Gradients, response.GetGradients())
		})
	})
	if err != nil {
		return nil, err
	}
	return &Result{
		Outputs:     tensorsOf(request.Outputs, response.Outputs),
		Gradients:   tensorsOf(request.Gradients, response.Gradients),
		Fingerprint: response.Fingerprint,
		Report:      response.Report,
	}, nil
}

// CheckDeterminism repeats a request with launch shapes varied, and reports the first difference.
func (c *Client) CheckDeterminism(ctx context.Context, tensors Tensors, request *pb.CheckDeterminismRequest) (*pb.CheckDeterminismResponse, error) {
	inline, err := tensors.describe(func(Tensor) bool { return true })
	if err != nil {
		return nil, err
	}
	request = proto.CloneOf(request)
	if r := request.GetRender(); r != nil {
		r.Graph = &pb.Graph{Tensors: inline, Operators: r.GetGraph().GetOperators()}
	}
	if r := request.GetBackward(); r != nil {
		r.Graph = &pb.Graph{Tensors: inline, Operators: r.GetGraph().GetOperators()}
	}
	response, r := &pb.CheckDeterminismResponse{}, c.newRetrier()
	return response, r.do(ctx, func(ctx context.Context) error { return r.invoke(ctx, "CheckDeterminism", request, response) })
}

// call makes a small call unary, and any other through a stream. A unary call that cannot be served
// as one is streamed to the same replica, which then asks for the tensors that it lacks.
func (c *Client) call(ctx context.Context, tensors Tensors, graph *pb.Graph, outputs []*pb.OutputRequest, unary, streamed func(context.Context, *retrier) error) error {
	inline, err := tensors.describe(c.isUnknown)
	if err != nil {
		return err
	}
	size := expectedResultSize(graph, outputs)
	for _, tensor := range inline {
		size += int64(len(tensor.Data))
	}
	isUnary := size <= maxUnarySize && c.callsToStream.Add(-1) < 0
	r := c.newRetrier()
	err = r.do(ctx, func(ctx context.Context) error {
		if isUnary {
			graph.Tensors = inline
			switch err := unary(ctx, r); reasonOf(err) {
			case pb.ErrorReason_ERROR_REASON_DIGEST_NOT_CACHED:
				if steers, _ := r.route.state(); !steers {
					c.callsToStream.Store(callsStreamedAfterMiss)
				}
			case pb.ErrorReason_ERROR_REASON_RESPONSE_TOO_LARGE:
				isUnary = false
			default:
				return err
			}
		}
		graph.Tensors, _ = tensors.describe(never)
		return streamed(ctx, r)
	})
	if err == nil {
		c.remember(tensors)
	}
	return err
}

// expectedResultSize guesses from the cameras, since only the server knows the results' shapes.
func expectedResultSize(graph *pb.Graph, outputs []*pb.OutputRequest) (size int64) {
	for _, output := range outputs {
		if output.FingerprintOnly {
			continue
		}
		for _, op := range graph.Operators {
			for _, view := range []*pb.MeshView{op.GetRenderMesh().GetMesh(), op.GetRasterize().GetMesh()} {
				size = max(size, 64*int64(view.GetCamera().GetHeight())*int64(view.GetCamera().GetWidth()))
			}
		}
		break
	}
	return size
}

// exchange makes a whole Render or Backward call. finish gets the response, and reads its chunks.
func (s *stream[Reply]) exchange(ctx context.Context, r *retrier, method string, first proto.Message, tensors Tensors, finish func(Reply) error) (err error) {
	ctx, s.cancel = context.WithCancel(ctx)
	defer s.cancel()
	if s.call, err = r.newStream(ctx, method); err != nil {
		return err
	}
	s.send(first)
	if _, err := s.receive(tensors); err != nil {
		return err
	}
	head, err := s.receive(nil)
	if err != nil {
		return err
	}
	if err := finish(head); err != nil {
		return err
	}
	s.finish()
	return nil
}
