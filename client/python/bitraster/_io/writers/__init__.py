"""The formats that `save_mesh` writes. Each writer turns a `Snapshot` into the bytes of files."""
