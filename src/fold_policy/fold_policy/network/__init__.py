"""The one network, at every size. Only tensors go in and out."""
