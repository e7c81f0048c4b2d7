//! Turns kernels in Python syntax into Warploom's IR.
