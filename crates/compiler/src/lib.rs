//! Warploom's passes and its PTX emitter.
