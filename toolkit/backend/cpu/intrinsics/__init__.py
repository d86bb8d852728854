"""What kernels are built from: scalar maths, vector registers, calls, and the compiler itself."""
