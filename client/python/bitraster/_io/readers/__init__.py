"""The readers of mesh files. Each gives a `Contents`, from which `mesh_files` makes a scene."""
