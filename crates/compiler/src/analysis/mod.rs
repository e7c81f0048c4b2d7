//! What passes learn about a function without changing it.

mod access;
mod definitions;
mod effects;
mod facts;
mod holding;
mod host;
mod product;
mod shapes;
mod strides;

pub use access::GlobalAccess;
pub use definitions::{Definitions, index_values, pointer_roots, use_counts};
pub use effects::{may_write, written_roots};
pub use holding::overtaken_tiles;
pub use host::on_host;
pub use product::product_of;
pub use shapes::shape_relation;
pub use strides::Strides;
