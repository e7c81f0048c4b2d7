//! Writes the statements of a kernel: its loops, loads, folds and stores.

use std::collections::BTreeSet;

use warploom_ir::DType;

use crate::body::{Body, Reach, Store};
use crate::domain::Kind;
use crate::graph::{Fold, Graph, NodeId, Op};
use crate::index::{Atom, Axis, Index};
use crate::size::Size;
use crate::tiling::Tiling;
use crate::value::{Value, ValueId, dtype_name, literal};

/// Returns the lines, and the size of the grid. The buffers are the parameters `p0`, `p1` and so on.
pub fn write(graph: &Graph, body: &Body, tiling: &Tiling, buffers: &[NodeId]) -> (Vec<String>, String) {
    let done = vec![false; body.values.all.len()];
    let mut writer = Writer { graph, body, tiling, buffers, lines: Vec::new(), depth: 1, done };
    let grid = writer.program();
    (writer.lines, grid)
}

struct Writer<'a> {
    graph: &'a Graph,
    body: &'a Body,
    tiling: &'a Tiling,
    buffers: &'a [NodeId],
    lines: Vec<String>,
    depth: usize,
    /// The values that are in scope.
    done: Vec<bool>,
}

impl<'a> Writer<'a> {
    /// Returns the size of the grid.
    fn program(&mut self) -> String {
        let (body, domain) = (self.body, &self.body.domain);
        let (down, across) = (tiles(&domain.rows, self.tiling.rows), tiles(&domain.columns, self.tiling.columns));
        self.line("program = tl.program_id(0).to(INDEX)");
        match (domain.kind, body.across) {
            (Kind::Pointwise, _) => {
                self.place(
                    Axis::Row,
                    &if across == "1" { "program".to_owned() } else { format!("program // {across}") },
                );
                self.place(
                    Axis::Column,
                    &if down == "1" { "program".to_owned() } else { format!("program % {across}") },
                );
                self.store(|_| true);
                format!("{down} * {across}")
            }
            (Kind::Split(parts), _) => {
                self.line(format!("part = program // {down}"));
                self.place(Axis::Row, &format!("program % {down}"));
                self.passes(&format!("part, {across}, {parts}"));
                format!("{down} * {parts}")
            }
            (_, Some(parts)) => {
                let sums: Vec<ValueId> = self.folds(|value| matches!(value, Value::Fold { along: Axis::Row, .. }));
                self.line("part = program");
                self.place(Axis::Column, "0");
                self.repeat(&format!("part, {down}, {parts}"), Axis::Row, &sums, |store| store.reach != Reach::Column);
                self.store(|store| store.reach == Reach::Column);
                parts.to_string()
            }
            _ => {
                self.place(Axis::Row, "program");
                if self.tiling.looped {
                    self.passes(&across);
                } else {
                    self.place(Axis::Column, "0");
                    self.store(|_| true);
                }
                down
            }
        }
    }

    fn passes(&mut self, range: &str) {
        let (body, values) = (self.body, &self.body.values);
        for stage in 0..=body.used.iter().map(|&id| values[id].stage).max().unwrap_or(0) {
            let mut folds = self.folds(Value::is_fold);
            folds.retain(|&id| values[id].stage == stage + 1);
            let due = |store: &Store| store.reach == Reach::Element && values[store.value].stage == stage;
            if !folds.is_empty() || body.stores.iter().any(due) {
                let roots = folds.iter().copied().chain(body.stores.iter().filter(|s| due(s)).map(|store| store.value));
                let needed = values.needed(roots, |id| self.done[id]);
                self.define(needed.into_iter().filter(|&id| !values[id].by_column && values[id].stage <= stage));
                self.repeat(range, Axis::Column, &folds, due);
            }
        }
        self.store(|store| store.reach == Reach::Row);
    }

    fn folds(&self, wanted: impl Fn(&Value) -> bool) -> Vec<ValueId> {
        self.body.used.iter().copied().filter(|&id| wanted(&self.body.values[id].value)).collect()
    }

    /// A loop over the tiles of one axis, which folds along it and makes the stores that are `due`.
    fn repeat(&mut self, range: &str, axis: Axis, folds: &[ValueId], due: impl Fn(&Store) -> bool) {
        let (values, tile) = (&self.body.values, self.tile());
        let is_peak =
            |id| folds.iter().any(|&sum| matches!(values[sum].value, Value::Powers { peak, .. } if peak == id));
        let mut steps = Vec::new();
        for &id in folds {
            let (dtype, rows) = (values[id].dtype, self.tiling.rows);
            match values[id].value {
                Value::Powers { x, peak } => {
                    self.line(format!("v{peak}, v{id} = fn.no_powers({rows}, tl.{})", dtype_name(dtype)));
                    let more = self.filled(x, Fold::Max, axis);
                    steps.push((x, format!("v{peak}, v{id} = fn.add_powers(v{peak}, v{id}, {more})")));
                }
                Value::Fold { fold, x, .. } if !is_peak(id) => {
                    self.line(format!("v{id} = tl.full({tile}, {}, tl.{})", identity(fold, dtype), dtype_name(dtype)));
                    steps.push((x, format!("v{id} = {}(v{id}, {})", combiner(fold), self.filled(x, fold, axis))));
                }
                _ => {}
            }
        }
        let outside = self.done.clone();
        self.line(format!("for step in range({range}):"));
        self.depth += 1;
        self.place(axis, "tl.cast(step, INDEX)");
        let stored = self.body.stores.iter().filter(|store| due(store)).map(|store| store.value);
        self.define(steps.iter().map(|step| step.0).chain(stored));
        steps.into_iter().for_each(|(_, step)| self.line(step));
        self.store(due);
        (self.depth, self.done) = (self.depth - 1, outside);
        for &id in folds {
            match values[id].value {
                Value::Powers { peak, .. } => self.line(format!("v{id} = fn.end_powers(v{peak}, v{id})")),
                Value::Fold { fold, .. } if !is_peak(id) => {
                    self.line(format!("v{id} = {}", folded(&format!("v{id}"), fold, axis)));
                }
                _ => {}
            }
            self.done[id] = true;
        }
    }

    fn place(&mut self, axis: Axis, tile: &str) {
        let (name, block, shape) = match axis {
            Axis::Row => ("row", self.tiling.rows, "[:, None]"),
            _ => ("column", self.tiling.columns, "[None, :]"),
        };
        let start = if tile == "0" { String::new() } else { format!("{tile} * {block} + ") };
        self.line(format!("{name} = {start}tl.arange(0, {block}){shape}.to(INDEX)"));
    }

    fn store(&mut self, due: impl Fn(&Store) -> bool) {
        let stores: Vec<&'a Store> = self.body.stores.iter().filter(|store| due(store)).collect();
        self.define(stores.iter().map(|store| store.value));
        for Store { node, at, value, reach } in stores {
            let (mut pointer, partial) = (self.pointer(*node, at), &self.graph.nodes[*node]);
            if let Op::Reduce { parts: Some(_), .. } = partial.op {
                pointer += &format!(" + part * {}", partial.strides[0]);
            }
            // An axis of one element is in no position, but the value's tile may have it.
            for (axis, name, other) in [(Axis::Row, "row", Reach::Column), (Axis::Column, "column", Reach::Row)] {
                if *reach != other && !at.depends_on(axis) {
                    pointer += &format!(" + {name}");
                }
            }
            self.line(format!("tl.store({pointer}, v{value}{})", self.mask(at, Some(*node))));
        }
    }

    /// Loads go first, so that they are all in flight before anything waits.
    fn define(&mut self, roots: impl IntoIterator<Item = ValueId>) {
        let values = &self.body.values;
        let mut needed = values.needed(roots, |id| self.done[id]);
        needed.sort_by_key(|&id| !matches!(&values[id].value, load @ Value::Load { .. } if load.operands().is_empty()));
        for id in needed {
            let expression = match &values[id].value {
                Value::Size(_) => format!("n{id}"),
                Value::Position(at) => format!("tl.cast({at}, tl.int64)"),
                Value::Below(at, end) => format!("tl.cast({at}, INDEX) < {end}"),
                Value::Load { node, at } => {
                    format!("tl.load({}{})", self.pointer(*node, at), self.mask(at, Some(*node)))
                }
                Value::Checked { index, extent, wraps, from } => {
                    let wraps = if *wraps { "True" } else { "False" };
                    format!("fn.checked(v{index}, {extent}, {wraps}{}).to(INDEX)", self.mask(from, None))
                }
                Value::Fold { fold, x, along } => folded(&self.filled(*x, *fold, *along), *fold, *along),
                Value::Powers { x, peak } => {
                    let powers = self.inside(format!("tl.exp(v{x} - v{peak})"), "0.0", Axis::Column);
                    folded(&powers, Fold::Sum, Axis::Column)
                }
                _ => values.text(id).expect("only an epilogue has a product"),
            };
            self.line(format!("v{id} = {expression}"));
            self.done[id] = true;
        }
    }

    /// A whole tile of `x`, with nothing past the end of the axis that changes the fold.
    fn filled(&self, x: ValueId, fold: Fold, axis: Axis) -> String {
        self.inside(format!("v{x}"), &identity(fold, self.body.values[x].dtype), axis)
    }

    fn inside(&self, x: String, otherwise: &str, axis: Axis) -> String {
        let x = self.bound(axis, None).map_or(x.clone(), |inside| format!("tl.where({inside}, {x}, {otherwise})"));
        format!("tl.broadcast_to({x}, {})", self.tile())
    }

    fn pointer(&self, node: NodeId, at: &Index) -> String {
        let parameter = self.buffers.iter().position(|&buffer| buffer == node).expect("every buffer is a parameter");
        format!("p{parameter} + ({at})")
    }

    /// A further argument that says where the position exists, if that is not everywhere.
    fn mask(&self, at: &Index, node: Option<NodeId>) -> String {
        // Padding may be touched, and then the last vector of a row is whole too.
        let padding = node.and_then(|node| self.graph.nodes[node].padding);
        let by_rows = |&(width, pitch): &(i64, i64)| {
            let whole = at.divide(&pitch.into()).1 == self.body.domain.along(Axis::Column);
            whole && self.body.domain.columns.is(width)
        };
        let (pitch, mut tests) = (padding.filter(by_rows).map(|(_, pitch)| Size::from(pitch)), BTreeSet::new());
        at.walk(&mut |atom| match atom {
            Atom::Axis { axis, .. } => tests.extend(self.bound(*axis, pitch.as_ref())),
            Atom::Within { of, extent } => {
                let bounds = of.bounds();
                let position = if of.terms.is_empty() { format!("tl.cast({of}, INDEX)") } else { of.to_string() };
                if !bounds.as_ref().is_some_and(|(least, _)| least.is_natural()) {
                    tests.insert(format!("{position} >= 0"));
                }
                if !bounds.is_some_and(|(_, most)| most.is_below(extent)) {
                    tests.insert(format!("{position} < {extent}"));
                }
            }
            Atom::Digit { .. } | Atom::Data { .. } => {}
        });
        match &tests.into_iter().collect::<Vec<_>>()[..] {
            [] => String::new(),
            [only] => format!(", {only}"),
            tests => format!(", ({})", tests.join(") & (")),
        }
    }

    fn bound(&self, axis: Axis, pitch: Option<&Size>) -> Option<String> {
        let (name, extent, block) = match axis {
            Axis::Row => ("row", &self.body.domain.rows, self.tiling.rows),
            _ => ("column", pitch.unwrap_or(&self.body.domain.columns), self.tiling.columns),
        };
        extent.over(&block.into()).is_none().then(|| format!("{name} < {extent}"))
    }

    fn tile(&self) -> String {
        format!("({}, {})", self.tiling.rows, self.tiling.columns)
    }

    fn line(&mut self, text: impl AsRef<str>) {
        self.lines.push("    ".repeat(self.depth) + text.as_ref());
    }
}

/// How many tiles cover an extent, for the kernel or for the host.
fn tiles(extent: &Size, block: i64) -> String {
    match (extent.over(&block.into()), extent.constant()) {
        (Some(count), _) => count.to_string(),
        (None, Some(extent)) => (extent / block + 1).to_string(),
        (None, None) => format!("({} // {block})", extent.plus(block - 1)),
    }
}

fn combiner(fold: Fold) -> &'static str {
    ["fn.add", "fn.multiply", "fn.maximum", "fn.minimum"][fold as usize]
}

fn folded(tile: &str, fold: Fold, along: Axis) -> String {
    format!("tl.reduce({tile}, {}, {}, keep_dims=True)", u8::from(along == Axis::Column), combiner(fold))
}

fn identity(fold: Fold, dtype: DType) -> String {
    let greatest = (u64::MAX >> (64 - dtype.bits() + u32::from(dtype.is_signed()))) as i64;
    let (float, integer) = match fold {
        Fold::Sum => (0.0, 0),
        Fold::Product => (1.0, 1),
        Fold::Max => (f64::NEG_INFINITY, if dtype.is_signed() { !greatest } else { 0 }),
        Fold::Min => (f64::INFINITY, greatest),
    };
    literal(if dtype.is_float() { float.to_bits() as i64 } else { integer }, dtype)
}
