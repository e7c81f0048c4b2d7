//! A GPU kernel compiler: compile, specialize and launch kernels.
