//! PTX as typed values, with one printer and one parser.
//!
//! The compiler builds a [`Module`] and prints it. The simulator parses text, ours or another compiler's, into the same
//! types. This crate knows how PTX is spelled, and nothing about the IR or about what instructions compute.

mod instr;
mod keyword;
mod module;
mod operand;
mod parse;
mod print;
mod types;

pub use instr::*;
pub use keyword::Keyword;
pub use module::*;
pub use operand::*;
pub use parse::{ParseError, parse, parse_entry, parse_with_lines};
pub use print::print;
pub use types::*;
