//! A safe skin over the CUDA driver, loaded at run time.
