package bitraster

import (
	"regexp"

	"bitraster/pb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var errEndedEarly = status.Error(codes.Unavailable, "the server ended the stream early")

// reasonsByText stands in for the ErrorDetail that a server of the first release does not send.
var reasonsByText = []struct {
	code   codes.Code
	text   *regexp.Regexp
	reason pb.ErrorReason
}{
	{codes.NotFound, regexp.MustCompile(`use the streaming call$`), pb.ErrorReason_ERROR_REASON_DIGEST_NOT_CACHED},
	{codes.ResourceExhausted, regexp.MustCompile(`use the streaming call$`), pb.ErrorReason_ERROR_REASON_RESPONSE_TOO_LARGE},
	{codes.ResourceExhausted, regexp.MustCompile(`^the server is busy|^the call would stream \d+ bytes beside [1-9]`), pb.ErrorReason_ERROR_REASON_BUSY},
	{codes.Unavailable, regexp.MustCompile(`^the server is shutting down`), pb.ErrorReason_ERROR_REASON_SHUTTING_DOWN},
}

// drainText matches the errors that gRPC's own libraries make for a server that is stopping: the
// client's after a GOAWAY, and the server's when its time to drain is up. They have no details.
var drainText = regexp.MustCompile(`received prior goaway|draining|^Cancelling all calls|^Server [Ss]hutdown`)

// reasonOf returns the reason that a server gave for an error, which may be nil.
func reasonOf(err error) pb.ErrorReason {
	if err == nil {
		return pb.ErrorReason_ERROR_REASON_UNSPECIFIED
	}
	failure := status.Convert(err)
	for _, detail := range failure.Details() {
		if detail, ok := detail.(*pb.ErrorDetail); ok {
			if _, isKnown := pb.ErrorReason_name[int32(detail.Reason)]; !isKnown {
				return pb.ErrorReason_ERROR_REASON_UNSPECIFIED
			}
			return detail.Reason
		}
	}
	for _, known := range reasonsByText {
		if failure.Code() == known.code && known.text.MatchString(failure.Message()) {
			return known.reason
		}
	}
	return pb.ErrorReason_ERROR_REASON_UNSPECIFIED
}

// errorOfDone returns a command's error as the status that a call would have failed with, or nil.
func errorOfDone(done *pb.Done) error {
	failure := status.New(codes.Code(done.ErrorCode), done.ErrorMessage)
	if done.ErrorReason != pb.ErrorReason_ERROR_REASON_UNSPECIFIED {
		if detailed, err := failure.WithDetails(&pb.ErrorDetail{Reason: done.ErrorReason}); err == nil {
			failure = detailed
		}
	}
	return failure.Err()
}

// isBreak reports whether an error is about the server or the connection, and not the request.
func isBreak(err error) bool {
	return status.Code(err) == codes.Unavailable || status.Code(err) == codes.Canceled
}

// isServerDeath reports whether a request that reached a server ended with a device fault or a lost
// connection, rather than with an orderly stop.
func isServerDeath(err error) bool {
	if reason := reasonOf(err); reason != pb.ErrorReason_ERROR_REASON_UNSPECIFIED {
		return reason == pb.ErrorReason_ERROR_REASON_DEVICE_FAULT
	}
	return status.Code(err) == codes.Unavailable && err != errEndedEarly && !drainText.MatchString(status.Convert(err).Message())
}
