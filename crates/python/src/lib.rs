//! The Python binding of Warploom.
