//! Builds what one kernel computes, by evaluating its members at a symbolic row and column.
//!
//! A member is *placed*: given the position that it is computed at. Another member can read it at that position only,
//! where the value is in a register. Reading it anywhere else would need a second kernel, so the build fails.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use warploom_ir::DType;

use crate::domain::{Domain, Kind, folded_position};
use crate::functions::Function;
use crate::graph::{Fold, Lookup, Node, NodeId, Op, View};
use crate::index::{Atom, Axis, Index};
use crate::realize::Analysis;
use crate::size::Size;
use crate::value::{Value, ValueId, Values, in_registers};

/// The longest row that a program holds while it also sums down the columns.
const WIDEST_ACROSS: i64 = 8192;

pub struct Body {
    pub domain: Domain,
    pub values: Values,
    pub stores: Vec<Store>,
    /// The values that the stores need, in order.
    pub used: Vec<ValueId>,
    /// The members, and what they compute on the way.
    pub covered: BTreeSet<NodeId>,
    /// If some members are partial sums over the rows: how many programs share those rows.
    pub across: Option<i64>,
}

pub struct Store {
    pub node: NodeId,
    /// In memory, after any padding. For a partial result, within the program's part.
    pub at: Index,
    pub value: ValueId,
    pub reach: Reach,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Element,
    Row,
    Column,
}

impl Body {
    /// The body over the longest rows along which no position needs a division. Members are sorted.
    pub fn build(analysis: &Analysis<'_>, members: &[NodeId]) -> Option<Self> {
        let mut last = None;
        for domain in Domain::candidates(analysis.graph, members) {
            match Builder::run(analysis, members, domain) {
                Some(body) if !body.divides_columns() => return Some(body),
                body => last = body.or(last),
            }
        }
        last
    }

    pub fn loads(&self) -> impl Iterator<Item = (ValueId, NodeId, &Index)> {
        self.used.iter().filter_map(|&id| match &self.values[id].value {
            Value::Load { node, at } => Some((id, *node, at)),
            _ => None,
        })
    }

    pub fn positions(&self) -> impl Iterator<Item = &Index> {
        let computed = self.used.iter().filter_map(|&id| self.values[id].value.position());
        computed.chain(self.stores.iter().map(|store| &store.at))
    }

    fn divides_columns(&self) -> bool {
        let mut found = false;
        for position in self.positions() {
            position.walk(&mut |atom| found |= matches!(atom, Atom::Digit { of, .. } if of.depends_on(Axis::Column)));
        }
        found
    }
}

struct Builder<'a> {
    analysis: &'a Analysis<'a>,
    members: &'a [NodeId],
    body: Body,
    /// The value of each node at each position where that is known. For a member there is only one.
    known: FxHashMap<(NodeId, Index), ValueId>,
}

impl<'a> Builder<'a> {
    fn run(analysis: &'a Analysis<'a>, members: &'a [NodeId], domain: Domain) -> Option<Body> {
        let (values, covered) = (Values::default(), members.iter().copied().collect());
        let body = Body { domain, values, stores: Vec::new(), used: Vec::new(), covered, across: None };
        let mut builder = Self { analysis, members, body, known: FxHashMap::default() };
        members.iter().try_for_each(|&member| builder.place(member))?;
        let mut body = builder.body;
        body.used = body.values.needed(body.stores.iter().map(|store| store.value), |_| false);
        Some(body)
    }

    fn place(&mut self, id: NodeId) -> Option<()> {
        let (node, domain) = (&self.analysis.graph.nodes[id], self.body.domain.clone());
        let (at, mut value, reach) = match &node.op {
            Op::Matmul { .. } if domain.kind != Kind::Matmul(id) => return None,
            Op::Matmul { .. } => {
                (domain.numberings[0].clone(), self.body.values.make(Value::Product, DType::F32), Reach::Element)
            }
            Op::Reduce { fold, source, kept, parts } => self.reduce(node, *fold, source, *kept, *parts)?,
            _ if node.elements() == domain.elements => {
                let mut numberings = domain.numberings.into_iter();
                numberings.find_map(|at| self.compute(id, &at).map(|value| (at, value, Reach::Element)))?
            }
            _ if node.elements() == domain.rows && domain.kind == Kind::Reduction => {
                (domain.along(Axis::Row), self.compute(id, &domain.along(Axis::Row))?, Reach::Row)
            }
            _ => return None,
        };
        let stored = self.analysis.is_stored(id, self.members);
        if stored {
            let narrow = self.body.values.cast(value, node.dtype);
            self.body.stores.push(Store { node: id, at: in_memory(node, &at), value: narrow, reach });
        }
        // Those who read it here must agree with those who read it from memory.
        if stored || self.analysis.exact[id] {
            value = self.body.values.round(value, node.dtype);
        }
        if !matches!(node.op, Op::Reduce { parts: Some(_), .. }) {
            self.known.insert((id, at), value);
        }
        Some(())
    }

    fn reduce(
        &mut self,
        node: &Node,
        fold: Fold,
        source: &View,
        kept: usize,
        parts: Option<i64>,
    ) -> Option<(Index, ValueId, Reach)> {
        let domain = &self.body.domain;
        let extents = [&source.shape[..kept], &source.shape[kept..]].map(Size::product);
        let (keeps, along, reach) = if domain.kind == parts.map_or(Kind::Reduction, Kind::Split)
            && extents == [domain.rows.clone(), domain.columns.clone()]
        {
            (Axis::Row, Axis::Column, Reach::Row)
        } else if domain.kind == Kind::Reduction
            && parts.is_some_and(|parts| *self.body.across.get_or_insert(parts) == parts)
            && extents == [domain.columns.clone(), domain.rows.clone()]
            && domain.columns.constant().is_some_and(|width| width <= WIDEST_ACROSS)
        {
            (Axis::Column, Axis::Row, Reach::Column)
        } else {
            return None;
        };
        let at = domain.along(keeps);
        let x = self.read(source.node, folded_position(source, kept, &at, &domain.along(along)))?;
        let x = self.body.values.cast(x, in_registers(node.dtype));
        Some((at, self.body.values.fold(fold, x, along), reach))
    }

    fn read(&mut self, id: NodeId, at: Index) -> Option<ValueId> {
        let (node, key) = (&self.analysis.graph.nodes[id], (id, at));
        if let Some(&value) = self.known.get(&key) {
            return Some(value);
        }
        let value = if self.members.binary_search(&id).is_ok() {
            return None;
        } else if self.analysis.realized[id] {
            let loaded = self.body.values.make(Value::Load { node: id, at: in_memory(node, &key.1) }, node.dtype);
            self.body.values.cast(loaded, in_registers(node.dtype))
        } else {
            self.body.covered.insert(id);
            let value = self.compute(id, &key.1)?;
            if self.analysis.exact[id] { self.body.values.round(value, node.dtype) } else { value }
        };
        self.known.insert(key, value);
        Some(value)
    }

    fn compute(&mut self, id: NodeId, at: &Index) -> Option<ValueId> {
        let node = &self.analysis.graph.nodes[id];
        let (dtype, order) = (in_registers(node.dtype), node.order());
        let cell = std::cell::OnceCell::new();
        let coordinates = || cell.get_or_init(|| at.coordinates(&node.shape, &order));
        let position = |view: &View| match order.iter().all(|&axis| view.strides[axis] == node.strides[axis]) {
            true => at.shifted(&view.offset),
            false if order.iter().all(|&axis| view.strides[axis].is(0)) => view.offset.clone().into(),
            false => Index::dot(coordinates(), &view.strides, &view.offset),
        };
        let value = match &node.op {
            Op::Constant(bits) => Value::Constant(*bits),
            Op::Size(size) => Value::Size(size.clone()),
            Op::Iota => Value::Position(at.clone()),
            Op::Map { function, operands } => {
                let operands: Vec<ValueId> =
                    operands.iter().map(|view| self.read(view.node, position(view))).collect::<Option<_>>()?;
                let rough = function.has_rough_form(node.dtype) && !self.analysis.exact[id];
                match function.name() {
                    "copy" => return Some(operands[0]),
                    "cast" => return Some(self.body.values.round(operands[0], node.dtype)),
                    _ => Value::Apply { function: *function, operands, rough },
                }
            }
            Op::Concat { axis, pieces } => return self.concat(coordinates(), *axis, pieces, dtype),
            Op::Gather { source, lookups } => {
                let (mut parts, mut strides) = (vec![position(source)], vec![1.into()]);
                for Lookup { indices, extent, stride, wraps } in lookups {
                    let (index, from) = (self.read(indices.node, position(indices))?, position(indices));
                    let checked = Value::Checked { index, extent: extent.clone(), wraps: *wraps, from };
                    parts.push(
                        Atom::Data { value: self.body.values.make(checked, DType::I64), extent: extent.clone() }.into(),
                    );
                    strides.push(stride.clone());
                }
                return self.read(source.node, Index::dot(&parts, &strides, &0.into()));
            }
            Op::Input | Op::Call { .. } | Op::Result { .. } | Op::Reduce { .. } | Op::Matmul { .. } => return None,
        };
        Some(self.body.values.make(value, dtype))
    }

    fn concat(&mut self, coordinates: &[Index], axis: usize, pieces: &[View], dtype: DType) -> Option<ValueId> {
        let (along, bounds) = (&coordinates[axis], coordinates[axis].bounds());
        let (mut chosen, mut end) = (Vec::new(), Size::default());
        for piece in pieces {
            let start = end;
            end = &start + &piece.shape[axis];
            if bounds.as_ref().is_none_or(|(least, most)| !most.is_below(&start) && !end.plus(-1).is_below(least)) {
                let mut inside = coordinates.to_vec();
                inside[axis] = along.shifted(&start.times(-1)).within(&piece.shape[axis]);
                chosen.push((self.read(piece.node, Index::dot(&inside, &piece.strides, &piece.offset))?, end.clone()));
            }
        }
        // No piece is in reach only in a part of another concatenation that is itself not used.
        let last = chosen.pop().map_or_else(|| self.body.values.make(Value::Constant(0), dtype), |(value, _)| value);
        Some(chosen.into_iter().rfold(last, |later, (value, end)| {
            let operands = vec![self.body.values.make(Value::Below(along.clone(), end), DType::Bool), value, later];
            self.body.values.make(Value::Apply { function: Function::named("where"), operands, rough: false }, dtype)
        }))
    }
}

fn in_memory(node: &Node, at: &Index) -> Index {
    let Some((width, pitch)) = node.padding else { return at.clone() };
    Index::dot(&<[Index; 2]>::from(at.divide(&width.into())), &[pitch.into(), 1.into()], &0.into())
}
