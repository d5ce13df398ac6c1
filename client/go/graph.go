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
		operator, err := wrap(settings.ProtoReflect())
		if err != nil {
			panic("bitraster: " + err.Error())
		}
		graph.Operators = append(graph.Operators, operator)
	}
	return graph
}

func wrap(settings protoreflect.Message) (*pb.Operator, error) {
	operator := &pb.Operator{}
	kinds := operator.ProtoReflect().Descriptor().Fields()
	for i := range kinds.Len() {
		if kind := kinds.Get(i); kind.Message() == settings.Descriptor() {
			operator.ProtoReflect().Set(kind, protoreflect.ValueOfMessage(settings))
			return operator, nil
		}
	}
	return nil, fmt.Errorf("%s is not an operator", settings.Descriptor().Name())
}

// Outputs asks for tensors, or gradients, in their own types.
func Outputs(names ...string) []*pb.OutputRequest {
	var requests []*pb.OutputRequest
	for _, name := range names {
		requests = append(requests, &pb.OutputRequest{Name: name})
	}
	return requests
}
