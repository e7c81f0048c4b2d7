//! What passes learn about a function without changing it.

mod access;
mod definitions;
mod effects;
mod facts;
mod holding;
mod host;
mod lockstep;
mod product;
mod shapes;
mod stealing;
mod strides;

pub use access::GlobalAccess;
pub use definitions::{Definitions, index_values, pointer_roots, use_counts};
pub use effects::{is_signal, may_write, read_roots, written_roots};
pub use holding::overtaken_tiles;
pub use host::on_host;
pub use lockstep::in_lockstep;
pub use product::{fits_tensor_memory, product_of, runs_by_itself};
pub use shapes::shape_relation;
pub use stealing::stealing_loops;
pub use strides::Strides;
