// The headers with which CuPy begins each kernel that it generates, gathered to be precompiled.
#include "cuda_language.h"

// The faster kind of storage will do, since faults in CuPy's own kernels are not looked for.
#undef __shared__
#define __shared__ static

#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
#include <cupy/math_constants.h>
