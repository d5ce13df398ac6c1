package bitraster

import (
	"fmt"

	"bitraster/pb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Graph lists operators, such as a *pb.RenderMesh, in order. It panics on any other message.
func Graph(operators ...proto.Message) *pb.Graph {
	graph := &pb.Graph{}
	for _, settings := range operators {
		graph.Operators = append(graph.Operators, wrap(settings.ProtoReflect()))
	}
	return graph
}

func wrap(settings protoreflect.Message) *pb.Operator {
	operator := &pb.Operator{}
	kinds := operator.ProtoReflect().Descriptor().Fields()
	for i := range kinds.Len() {
		if kind := kinds.Get(i); kind.Message() == settings.Descriptor() {
			operator.ProtoReflect().Set(kind, protoreflect.ValueOfMessage(settings))
			return operator
		}
	}
	panic(fmt.Sprintf("bitraster: %s is not an operator", settings.Descriptor().Name()))
}

// Outputs asks for tensors, or gradients, in their own types.
func Outputs(names ...string) []*pb.OutputRequest {
	var requests []*pb.OutputRequest
	for _, name := range names {
		requests = append(requests, &pb.OutputRequest{Name: name})
	}
	return requests
}
