//! The rows and columns that a kernel covers. A reduction runs along the columns, wherever those lie in memory.

use crate::graph::{Graph, NodeId, Op, View, order};
use crate::index::{Axis, Index};
use crate::size::Size;

/// Rows shorter than this are not worth an axis of their own.
const SHORT_ROW: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Pointwise,
    Reduction,
    /// A reduction whose columns are shared among this many programs.
    Split(i64),
    Matmul(NodeId),
}

#[derive(Clone, Debug)]
pub struct Domain {
    pub kind: Kind,
    pub rows: Size,
    pub columns: Size,
    pub elements: Size,
    /// Ways to number the elements. A result of the full size is computed at one of these positions.
    pub numberings: Vec<Index>,
}

impl Domain {
    /// What these members could be computed over, the best first.
    pub fn candidates(graph: &Graph, members: &[NodeId]) -> Vec<Self> {
        let rank = |&&id: &&NodeId| match graph.nodes[id].op {
            Op::Matmul { .. } => 0,
            Op::Reduce { parts: None, .. } => 1,
            Op::Reduce { .. } => 2,
            _ => 3,
        };
        let Some(&id) = members.iter().min_by_key(rank) else { return Vec::new() };
        let node = &graph.nodes[id];
        match &node.op {
            Op::Matmul { .. } => {
                let axes = [Axis::Column, Axis::Row, Axis::Batch].into_iter().zip(node.shape.iter().rev());
                let coordinates: Vec<Index> = axes.map(|(axis, extent)| Index::axis(axis, extent)).rev().collect();
                let numberings = vec![Index::dot(&coordinates, &node.strides, &0.into())];
                let [rows, columns] = [2, 1].map(|back| node.shape[node.shape.len() - back].clone());
                vec![Self { kind: Kind::Matmul(id), rows, columns, elements: node.elements(), numberings }]
            }
            Op::Reduce { source, kept, parts, .. } => {
                let [rows, columns] = [&source.shape[..*kept], &source.shape[*kept..]].map(Size::product);
                let mut domain = Self::new(parts.map_or(Kind::Reduction, Kind::Split), rows, columns);
                let (row, column) = (domain.along(Axis::Row), domain.along(Axis::Column));
                domain.numberings.splice(..0, source.is_dense().then(|| folded_position(source, *kept, &row, &column)));
                domain.numberings.push(Index::dot(&[row, column], &[1.into(), domain.rows.clone()], &0.into()));
                domain.numberings.dedup();
                vec![domain]
            }
            _ => {
                let mut widths = Vec::<Size>::new();
                for node in members.iter().map(|&member| &graph.nodes[member]) {
                    let extents: Vec<&Size> = node.order().into_iter().map(|axis| &node.shape[axis]).collect();
                    widths.extend((1..extents.len()).map(|count| Size::product(extents[..count].iter().copied())));
                }
                widths.retain(|width| width.hint() >= SHORT_ROW);
                widths.push(node.elements());
                widths.sort_by_key(|width| (-width.hint(), width.clone()));
                widths.dedup();
                let with = |columns: Size| Some(Self::new(Kind::Pointwise, node.elements().over(&columns)?, columns));
                widths.into_iter().filter_map(with).collect()
            }
        }
    }

    fn new(kind: Kind, rows: Size, columns: Size) -> Self {
        let axes = [Index::axis(Axis::Row, &rows), Index::axis(Axis::Column, &columns)];
        let numberings = vec![Index::dot(&axes, &[columns.clone(), 1.into()], &0.into())];
        Self { kind, elements: &rows * &columns, rows, columns, numberings }
    }

    pub fn along(&self, axis: Axis) -> Index {
        Index::axis(axis, if axis == Axis::Row { &self.rows } else { &self.columns })
    }
}

/// Where the `step`-th operand of a reduction's `result`-th element lies. Steps follow the order of memory.
pub fn folded_position(source: &View, kept: usize, result: &Index, step: &Index) -> Index {
    let (shape, strides) = (&source.shape, &source.strides);
    let mut coordinates = result.coordinates(&shape[..kept], &(0..kept).rev().collect::<Vec<_>>());
    coordinates.extend(step.coordinates(&shape[kept..], &order(&shape[kept..], &strides[kept..])));
    Index::dot(&coordinates, strides, &source.offset)
}
