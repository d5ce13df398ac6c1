// Package bitraster is a client for Bitraster, a differentiable renderer that gives the same bits on
// every run and every device.
//
// # Rendering and fitting
//
// Describe a computation with values, and then have a server run it. A [Mesh] and a [Camera] are made of
// tensors. [RenderMesh] turns them into images, and functions such as [DifferenceLoss] turn those into
// losses. Each result is a lazy [Value], and nothing is sent until one of three calls:
//
//   - [Client.Evaluate] computes values.
//   - [Client.Differentiate] computes gradients.
//   - [Client.Minimize] runs a whole fit on the server.
//
// Results are looked up by the values themselves. [Values] reads a tensor's numbers, and [Tensor.Image]
// makes a picture of it.
//
// In a shape, B counts views, H and W an image's rows and columns, V vertices, F faces and C channels.
// "B?" is a first axis that may be absent or 1, so that all views share the tensor.
//
// # Messages
//
// Package pb holds the API's own messages. [Apply] makes values with any of its operators, and [Compile]
// turns values into a graph. [Client.Render], [Client.Backward] and [Client.Optimize] take whole requests,
// with named [Tensors] beside them.
//
// # Errors
//
// Errors from the server are gRPC statuses. One that has a reason holds a *pb.ErrorDetail among its
// details. A mistake that the client finds before it sends anything is a plain error.
package bitraster
