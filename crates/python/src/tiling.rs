//! The library's choices of tiles. A record arrives as a named tuple, and leaves as a dict, with Rust's field names.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use warploom::Device;
use warploom::binding::tiling::{Card, attention, blackwell, gemm, rows};

use crate::failure::Outcome;

struct Record<T>(T);

macro_rules! records {
    ($($ty:path { $($field:ident),* })*) => {$(
        impl<'py> FromPyObject<'_, 'py> for Record<$ty> {
            type Error = PyErr;

            fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
                type Fields = $ty;
                Ok(Self(Fields { $($field: object.getattr(pyo3::intern!(object.py(), stringify!($field)))?.extract()?),* }))
            }
        }

        impl<'py> IntoPyObject<'py> for Record<$ty> {
            type Target = PyDict;
            type Output = Bound<'py, PyDict>;
            type Error = PyErr;

            fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
                let dict = PyDict::new(py);
                $(dict.set_item(pyo3::intern!(py, stringify!($field)), self.0.$field)?;)*
                Ok(dict)
            }
        }
    )*};
}

records! {
    Card { hopper, multiprocessors, shared_bytes, blackwell }
    gemm::Problem {
        batches, m, n, k, operand_bytes, result_bytes, a_transposed, b_transposed, two_accumulators, block_scales,
        heavy_finish, fetched_bytes
    }
    gemm::Config { bm, bn, bk, stages, warps, teams, cm, cn, group, splits, strips, late, skinny, swap }
    blackwell::Tiles { bm, bn, bk, stages, warps, pair, group, splits }
    attention::Problem {
        batch, heads, k_heads, q_length, k_length, dim, causal, before, after, sequences, fp8, fast_fp8
    }
    attention::Plan {
        folded, rough, heads, height, rows, copies, plain_warps, keys, stages, tiles, paired, splits, programs
    }
    rows::Budget { thread, block, largest_block, cluster, clustered_thread }
    rows::Tiling { rows, block, parts, warps, clustered, band }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(card, module)?)?;
    module.add_function(wrap_pyfunction!(choose_gemm, module)?)?;
    module.add_function(wrap_pyfunction!(gemm_candidates, module)?)?;
    module.add_function(wrap_pyfunction!(gemm_microseconds, module)?)?;
    module.add_function(wrap_pyfunction!(choose_blackwell_gemm, module)?)?;
    module.add_function(wrap_pyfunction!(plan_attention, module)?)?;
    module.add_function(wrap_pyfunction!(forward_row_budget, module)?)?;
    module.add_function(wrap_pyfunction!(choose_row_tiling, module)?)
}

#[pyfunction]
fn card(ordinal: Option<usize>) -> Outcome<Record<Card>> {
    Ok(Record(Card::of(ordinal.map_or(Device::Simulator, Device::Gpu))?))
}

#[pyfunction]
fn choose_gemm(problem: Record<gemm::Problem>, card: Record<Card>) -> Record<gemm::Config> {
    Record(gemm::choose(&problem.0, &card.0))
}

#[pyfunction]
fn gemm_candidates(problem: Record<gemm::Problem>, card: Record<Card>) -> Vec<Record<gemm::Config>> {
    gemm::candidates(&problem.0, &card.0).into_iter().map(Record).collect()
}

#[pyfunction]
fn gemm_microseconds(config: Record<gemm::Config>, problem: Record<gemm::Problem>, card: Record<Card>) -> f64 {
    gemm::microseconds(&config.0, &problem.0, &card.0)
}

#[pyfunction]
fn choose_blackwell_gemm(problem: Record<gemm::Problem>, card: Record<Card>) -> Record<blackwell::Tiles> {
    Record(blackwell::choose(&problem.0, &card.0))
}

#[pyfunction]
fn plan_attention(problem: Record<attention::Problem>, card: Record<Card>) -> Record<attention::Plan> {
    Record(attention::plan(&problem.0, &card.0))
}

#[pyfunction]
fn forward_row_budget(bytes: i64) -> Record<rows::Budget> {
    Record(rows::forward_budget(bytes))
}

#[pyfunction]
fn choose_row_tiling(width: i64, budget: Record<rows::Budget>, card: Record<Card>) -> Record<rows::Tiling> {
    Record(rows::choose(width, &budget.0, &card.0))
}
