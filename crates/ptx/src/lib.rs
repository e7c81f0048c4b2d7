//! Typed PTX, with one printer and one parser.
