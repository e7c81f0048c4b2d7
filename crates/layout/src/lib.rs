//! The algebra of tile layouts in registers and shared memory.
