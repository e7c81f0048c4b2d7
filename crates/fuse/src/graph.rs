//! The graph that is planned. Nodes come after what they read, and none changes another's result.

use std::cmp::Reverse;

use serde::Deserialize;
use warploom_ir::DType;

use crate::functions::Function;
use crate::size::Size;

pub type NodeId = usize;

#[derive(Debug, Deserialize)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub outputs: Vec<Argument>,
    /// For each symbol, whether kernels may have variants by its divisibility. A batch size must select none.
    pub specialized: Vec<bool>,
    pub multiprocessors: i64,
    /// Whether a launch may overlap the end of the one before it.
    pub overlap: bool,
}

/// A result. What we compute is dense, in some order of its axes; what we are given has any strides, or is no tensor.
#[derive(Clone, Debug, Deserialize)]
pub struct Node {
    pub op: Op,
    pub dtype: DType,
    pub shape: Vec<Size>,
    pub strides: Vec<Size>,
    /// Which of the caller's operators it came from.
    pub origin: usize,
    /// Whether it is computed once, whatever that costs.
    #[serde(default)]
    pub keep: bool,
    /// The length of its rows, and how far apart they really lie. Views still count as if there were no padding.
    #[serde(skip)]
    pub padding: Option<(i64, i64)>,
}

#[derive(Clone, Debug, Deserialize)]
pub enum Op {
    /// The next argument of the program.
    Input,
    /// Something that the caller runs. Those that are `ordered`, such as random ones, keep their order. One that
    /// `fills` is given its results, and does nothing but launch kernels.
    Call {
        index: usize,
        arguments: Vec<Argument>,
        ordered: bool,
        fills: bool,
    },
    /// The next result of a call.
    Result {
        call: NodeId,
    },
    /// The bits of an `f64`, or an integer.
    Constant(i64),
    Size(Size),
    /// 0, 1, 2 and so on.
    Iota,
    /// Operands have the node's shape.
    Map {
        function: Function,
        operands: Vec<View>,
    },
    /// Folds all axes after the first `kept` into a contiguous result, or into `parts` such that remain to be folded.
    Reduce {
        fold: Fold,
        source: View,
        kept: usize,
        parts: Option<i64>,
    },
    Concat {
        axis: usize,
        pieces: Vec<View>,
    },
    /// The source has the node's shape, and each lookup adds to its position.
    Gather {
        source: View,
        lookups: Vec<Lookup>,
    },
    /// Of matrices, or of equal batches of them. The result is contiguous.
    Matmul {
        a: View,
        b: View,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub enum Fold {
    Sum,
    Product,
    Max,
    Min,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Lookup {
    pub indices: View,
    pub extent: Size,
    pub stride: Size,
    /// Whether a negative index counts from the end.
    pub wraps: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct View {
    pub node: NodeId,
    pub shape: Vec<Size>,
    pub strides: Vec<Size>,
    pub offset: Size,
}

/// What a call takes, or the program returns.
#[derive(Clone, Debug, Deserialize)]
pub enum Argument {
    View(View),
    /// A given object, as it is.
    Whole(NodeId),
    Size(Size),
}

impl Node {
    pub fn elements(&self) -> Size {
        Size::product(&self.shape)
    }

    pub fn bytes(&self) -> i64 {
        self.elements().hint().saturating_mul(self.dtype.bytes().into())
    }

    /// From its first element to past its last.
    pub fn span(&self) -> Size {
        if let Some((width, pitch)) = self.padding {
            return self.elements().divide(&width.into()).0.times(pitch);
        }
        self.shape
            .iter()
            .zip(&self.strides)
            .fold(1.into(), |span, (extent, stride)| &span + &(&extent.plus(-1) * stride))
    }

    /// Its axes of more than one element, from the fastest.
    pub fn order(&self) -> Vec<usize> {
        order(&self.shape, &self.strides)
    }

    pub fn is_given(&self) -> bool {
        matches!(self.op, Op::Input | Op::Call { .. } | Op::Result { .. })
    }

    /// Whether each element can be computed by itself, wherever it is needed.
    pub fn is_pointwise(&self) -> bool {
        !self.is_given() && !matches!(self.op, Op::Reduce { .. } | Op::Matmul { .. })
    }

    pub fn whole(&self, node: NodeId) -> View {
        View { node, shape: self.shape.clone(), strides: self.strides.clone(), offset: 0.into() }
    }
}

impl Op {
    /// The operands that a kernel reads.
    pub fn views(&self) -> Vec<&View> {
        match self {
            Self::Input | Self::Call { .. } | Self::Result { .. } | Self::Constant(_) | Self::Size(_) | Self::Iota => {
                Vec::new()
            }
            Self::Map { operands: views, .. } | Self::Concat { pieces: views, .. } => views.iter().collect(),
            Self::Reduce { source, .. } => vec![source],
            Self::Gather { source, lookups } => lookups.iter().map(|lookup| &lookup.indices).chain([source]).collect(),
            Self::Matmul { a, b } => vec![a, b],
        }
    }

    pub fn inputs(&self) -> Vec<NodeId> {
        match self {
            Self::Call { arguments, .. } => arguments.iter().filter_map(Argument::node).collect(),
            Self::Result { call } => vec![*call],
            _ => self.views().into_iter().map(|view| view.node).collect(),
        }
    }

    pub fn inputs_mut(&mut self) -> Vec<&mut NodeId> {
        match self {
            Self::Input | Self::Constant(_) | Self::Size(_) | Self::Iota => Vec::new(),
            Self::Call { arguments, .. } => arguments.iter_mut().filter_map(Argument::node_mut).collect(),
            Self::Result { call } => vec![call],
            Self::Map { operands: views, .. } | Self::Concat { pieces: views, .. } => {
                views.iter_mut().map(|view| &mut view.node).collect()
            }
            Self::Reduce { source, .. } => vec![&mut source.node],
            Self::Gather { source, lookups } => {
                lookups.iter_mut().map(|lookup| &mut lookup.indices.node).chain([&mut source.node]).collect()
            }
            Self::Matmul { a, b } => vec![&mut a.node, &mut b.node],
        }
    }
}

impl Argument {
    pub fn node(&self) -> Option<NodeId> {
        match self {
            Self::View(View { node, .. }) | Self::Whole(node) => Some(*node),
            Self::Size(_) => None,
        }
    }

    pub fn node_mut(&mut self) -> Option<&mut NodeId> {
        match self {
            Self::View(View { node, .. }) | Self::Whole(node) => Some(node),
            Self::Size(_) => None,
        }
    }
}

impl View {
    /// How many times it shows each element, by broadcasting.
    pub fn repeats(&self) -> i64 {
        let broadcast = self.shape.iter().zip(&self.strides).filter(|(_, stride)| stride.is(0));
        broadcast.map(|(extent, _)| extent.hint()).product()
    }

    /// Whether it shows each of the positions below its number of elements once.
    pub fn is_dense(&self) -> bool {
        let next = |step: Size, axis: usize| (self.strides[axis] == step).then(|| &step * &self.shape[axis]);
        self.offset.is(0) && order(&self.shape, &self.strides).into_iter().try_fold(1.into(), next).is_some()
    }
}

pub fn order(shape: &[Size], strides: &[Size]) -> Vec<usize> {
    // At generic values, since a symbol whose hint is 0 or 1 would make two strides look alike.
    let generic = |size: &Size| size.at(|symbol| symbol.hint.max(2));
    let mut axes: Vec<usize> = (0..shape.len()).filter(|&axis| !shape[axis].is(1)).collect();
    axes.sort_by_key(|&axis| (strides[axis].is(0), generic(&strides[axis]).abs(), Reverse(axis)));
    axes
}
