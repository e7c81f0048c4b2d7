//! Warploom's intermediate representation.
