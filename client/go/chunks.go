package bitraster

import (
	"errors"
	"io"

	"google.golang.org/grpc/encoding"
	_ "google.golang.org/grpc/encoding/proto" // Registers the codec that chunkCodec wraps.
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// chunkTarget receives a reply that should hold only a chunk, and appends the chunk to data.
type chunkTarget struct {
	field protowire.Number
	data  []byte
}

// chunkCodec is Protobuf, except that it copies a chunk once where Protobuf would copy it three times.
type chunkCodec struct{ encoding.CodecV2 }

func newChunkCodec() chunkCodec { return chunkCodec{encoding.GetCodecV2("proto")} }

func (c chunkCodec) Unmarshal(message mem.BufferSlice, value any) error {
	target, isChunk := value.(*chunkTarget)
	if !isChunk {
		return c.CodecV2.Unmarshal(message, value)
	}
	const maxHeaderSize = 15
	header := make([]byte, maxHeaderSize)
	header = header[:message.CopyTo(header)]
	field, kind, tagSize := protowire.ConsumeTag(header)
	size, lengthSize := protowire.ConsumeVarint(header[max(tagSize, 0):])
	if field != target.field || kind != protowire.BytesType || lengthSize < 0 || size > uint64(cap(target.data)-len(target.data)) {
		return errors.New("expected the next chunk of a result")
	}
	reader := message.Reader()
	defer reader.Close()
	if _, err := io.ReadFull(reader, header[:tagSize+lengthSize]); err != nil {
		return err
	}
	start := len(target.data)
	target.data = target.data[:start+int(size)]
	_, err := io.ReadFull(reader, target.data[start:])
	return err
}
