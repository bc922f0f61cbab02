"""Tensors as views of nodes, and bundles of them. All of it is frozen, and none of it reads a byte."""
