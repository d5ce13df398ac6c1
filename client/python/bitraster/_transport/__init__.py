"""How messages reach a server: over gRPC, in this process, or through a relay."""
