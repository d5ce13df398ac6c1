package bitraster

import (
	"context"
	"errors"
	"io"
	"slices"

	"bitraster/pb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

const chunkSize = 1 << 20

type reply interface {
	proto.Message
	GetNeeded() *pb.Needed
}

// stream moves tensors in chunks, over any of the streaming calls.
type stream[Reply reply] struct {
	call     grpc.ClientStream
	cancel   context.CancelFunc
	newReply func() Reply
	newChunk func([]byte) proto.Message
}

// send reports whether the stream was still open. It leaves any error for receive, which is where
// gRPC reports its cause.
func (s *stream[Reply]) send(message proto.Message) bool { return s.call.SendMsg(message) == nil }

func (s *stream[Reply]) sendChunks(data []byte) {
	for chunk := range slices.Chunk(data, chunkSize) {
		if !s.send(s.newChunk(chunk)) {
			return
		}
	}
}

func (s *stream[Reply]) receiveInto(message any) error {
	err := s.call.RecvMsg(message)
	if errors.Is(err, io.EOF) {
		return errEndedEarly
	}
	return err
}

// receive also answers a request for tensors.
func (s *stream[Reply]) receive(tensors Tensors) (Reply, error) {
	message := s.newReply()
	err := s.receiveInto(message)
	for _, name := range message.GetNeeded().GetNames() {
		s.sendChunks(tensors[name].data)
	}
	return message, err
}

func (s *stream[Reply]) receiveBytes(size int64) ([]byte, error) {
	target := chunkTarget{s.newReply().ProtoReflect().Descriptor().Fields().ByName("chunk").Number(), make([]byte, 0, size)}
	for int64(len(target.data)) < size {
		if err := s.receiveInto(&target); err != nil {
			return nil, err
		}
	}
	return target.data, nil
}

func (s *stream[Reply]) receiveData(requests []*pb.OutputRequest, results []*pb.Result) (err error) {
	for _, result := range withData(requests, results) {
		if result.Data, err = s.receiveBytes(byteSize(result.Dtype, result.Shape)); err != nil {
			return err
		}
	}
	return nil
}

// finish waits for the server to end the call.
func (s *stream[Reply]) finish() {
	_ = s.call.CloseSend()
	_ = s.call.RecvMsg(s.newReply())
}

func withData(requests []*pb.OutputRequest, results []*pb.Result) []*pb.Result {
	return slices.DeleteFunc(slices.Clone(results), func(result *pb.Result) bool {
		return slices.ContainsFunc(requests, func(r *pb.OutputRequest) bool { return r.Name == result.Name && r.FingerprintOnly })
	})
}

func tensorsOf(requests []*pb.OutputRequest, results []*pb.Result) Tensors {
	tensors := Tensors{}
	for _, result := range withData(requests, results) {
		tensors[result.Name] = Tensor{dtype: result.Dtype, shape: result.Shape, data: result.Data, identity: new(tensorIdentity)}
	}
	return tensors
}
