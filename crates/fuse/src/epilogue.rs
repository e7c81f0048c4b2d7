//! A body as the epilogue of the GEMM, which fetches its operands and stores its results for it.

use std::fmt::Write;

use warploom_ir::DType;

use crate::body::{Body, Store};
use crate::domain::Kind;
use crate::graph::{NodeId, View};
use crate::index::{Axis, Index};
use crate::prepare::ALIGNMENT;
use crate::realize::Analysis;
use crate::size::Size;
use crate::value::{Value, ValueId};

/// The tensor cores idle while an epilogue runs, and the sums leave it few registers.
const OUTPUTS: usize = 2;
const TILES: usize = 2;
const INSTRUCTIONS: u32 = 96;

pub fn fits(analysis: &Analysis<'_>, body: &Body, members: &[NodeId]) -> bool {
    let (values, nodes) = (&body.values, &analysis.graph.nodes);
    let Kind::Matmul(product) = body.domain.kind else { return false };
    let plain = body.used.iter().all(|&id| match &values[id].value {
        Value::Load { at, .. } => at.strides().is_some() && values[id].dtype != DType::F64,
        value => value.position().is_none(),
    });
    let stored = body.stores.iter().all(|store| {
        let follows = values.needed([store.value], |_| false).into_iter().any(|id| values[id].value == Value::Product);
        let by_rows = store.at.strides().is_some_and(|[.., column]| column.is(1) || column.is(0));
        follows && by_rows && matches!(nodes[store.node].dtype, DType::F16 | DType::BF16 | DType::F32)
    });
    let cost = |&id: &ValueId| if let Value::Apply { function, .. } = values[id].value { function.cost() } else { 0 };
    let tiles = body.loads().filter(|(.., at)| at.depends_on(Axis::Row) && at.depends_on(Axis::Column));
    // Rows that TMA cannot store are rearranged in shared memory, which has room for one result.
    let aligned = body.stores.iter().all(|Store { node, at, .. }| {
        let unit = Size::from(ALIGNMENT / i64::from(nodes[*node].dtype.bytes()));
        at.strides().is_some_and(|[batch, row, _]| batch.over(&unit).and(row.over(&unit)).is_some())
    });
    plain
        && stored
        && nodes[product].op.inputs().iter().all(|operand| !members.contains(operand))
        && body.stores.len() <= if aligned { OUTPUTS } else { 1 }
        && tiles.count() <= TILES
        && body.used.iter().map(cost).sum::<u32>() <= INSTRUCTIONS
}

/// The loads and sizes that the epilogue takes, in order.
pub fn parameters(body: &Body) -> Vec<ValueId> {
    let given = |&id: &ValueId| matches!(body.values[id].value, Value::Load { .. } | Value::Size(_));
    body.used.iter().copied().filter(given).collect()
}

/// Its name and its text, unless all that it does is to add its parameter, if it has one: the GEMM can add a bias.
pub fn write(body: &Body) -> Option<(String, String)> {
    let (values, parameters) = (&body.values, parameters(body));
    let uncast = |id: ValueId| if let Value::Cast(x) = values[id].value { x } else { id };
    if let [store] = &body.stores[..] {
        let is_product = |id: ValueId| values[id].value == Value::Product;
        let is_bias = |id: ValueId| parameters == [uncast(id)] && values[uncast(id)].dtype.is_float();
        let sum = values.operands_of(uncast(store.value), "add");
        if is_product(uncast(store.value)) || matches!(sum, Some(&[x, bias]) if is_product(x) && is_bias(bias)) {
            return None;
        }
    }
    let name = values.name(&body.used, "epilogue");
    let mut text =
        format!("def {name}(product{}):\n", (0..parameters.len()).map(|at| format!(", x{at}")).collect::<String>());
    for &id in &body.used {
        let expression = match parameters.iter().position(|&parameter| parameter == id) {
            Some(at) if matches!(values[id].value, Value::Size(_)) => format!("tl.cast(x{at}, tl.int64)"),
            Some(at) => format!("x{at}"),
            None => values.text(id).unwrap_or("product".to_owned()),
        };
        _ = writeln!(text, "    v{id} = {expression}");
    }
    let results: Vec<String> = body.stores.iter().map(|store| format!("v{}", store.value)).collect();
    _ = writeln!(text, "    return {}", results.join(", "));
    Some((name, text))
}

/// A position of the body, which [`fits`], as a view of the product's shape.
pub fn view(analysis: &Analysis<'_>, product: NodeId, node: NodeId, at: &Index) -> View {
    let (shape, strides) = (analysis.graph.nodes[product].shape.clone(), at.strides().unwrap_or_default());
    View { node, strides: strides[3 - shape.len()..].to_vec(), shape, offset: at.start.clone() }
}
