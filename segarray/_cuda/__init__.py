"""The CUDA back end: it turns a primitive into launches of the kernels in `cuda_src/`, on plain addresses."""
