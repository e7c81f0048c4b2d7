//! The passes. Each is the function `run` in the file of its name; `pipeline.rs` gives their order.

pub mod allocate_shared;
pub mod assign_layouts;
pub mod await_dots;
pub mod await_tensor_cores;
pub mod batch_loads;
pub mod budget_registers;
pub mod copy_asynchronously;
pub mod fuse_products;
pub mod lift_addresses;
pub mod lower_descriptors;
pub mod lower_pipes;
pub mod lower_tiles;
pub mod pair_blocks;
pub mod pipeline_loops;
pub mod place_accumulators;
pub mod place_arrays;
pub mod place_barriers;
pub mod plan_roles;
pub mod plan_threads;
pub mod rebase_carried_indices;
pub mod remove_dead_code;
pub mod separate_products;
pub mod simplify;
pub mod split_epilogues;
pub mod stagger_warpgroups;
pub mod unroll_threads;
pub mod warm_cache;
pub mod widen_dots;

mod build;
