"""Reads meshes as release 0.1.0 did, faults included, to resume the fits that it started.

Such a fit's targets are pictures of the mesh as it was read then. Nothing else may use this, and
its results must never change.
"""
