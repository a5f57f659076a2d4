"""SigLIP's towers as Numba kernels, for x86 CPUs with AVX2."""
