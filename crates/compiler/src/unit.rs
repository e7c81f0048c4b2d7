//! A function on its way through the passes, with what they have decided about it.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use warploom_ir::{Block, Function, Inst, Op, Span, Value};
use warploom_layout::{Boxes, RegisterLayout, SharedLayout, Space};

use crate::analysis::Strides;
use crate::{Options, TensorMapPlan};

pub struct Unit {
    pub f: Function,
    pub options: Options,

    /// The descriptors that TMA serves. From `lower_descriptors`.
    pub descriptors: FxHashMap<Value, Descriptor>,
    /// The tensor maps that the launch encodes, and the descriptor of each.
    pub maps: Vec<(TensorMapPlan, Value)>,

    /// The most that the passes may do, and the most that `pipeline_loops` did.
    pub ambition: Ambition,
    pub achieved: Option<Ambition>,
    /// The parameters that it took not to overlap: one that is read, and one that is written.
    pub apart: Vec<(Value, Value)>,
    /// What became of each loop of loads and dots, and why.
    pub remarks: Vec<(Span, String)>,

    /// The warps of the whole block. From `plan_roles`, as are the next two.
    pub warps: u32,
    /// By the argument of each role's block.
    pub roles: FxHashMap<Value, RolePlan>,
    pub pipes: Vec<PipePlan>,

    /// From `plan_threads`.
    pub threads: crate::ThreadFacts,

    pub tensor: crate::tensor_memory::TensorPlan,

    pub strides: Strides,
    /// The layout of each tile that lives in registers. A tile with none is index arithmetic.
    pub layouts: FxHashMap<Value, Rc<RegisterLayout>>,
    /// The most bytes that a descriptor store is staged in.
    pub staged: u32,
    /// The largest buffer through which a layout is converted.
    pub converted: u32,
    /// The staging buffers that have room beside them for the next store's, which then need not wait for them.
    pub alternating: Vec<Value>,
    /// The layout of each view of shared memory.
    pub views: FxHashMap<Value, SharedLayout>,
    /// One for each `Exchange`, in their order. From `lower_tiles`.
    pub mailboxes: Vec<Mailbox>,

    /// The bytes of each `Alloc`; in a role, those of its first copy. From `allocate_shared`.
    pub buffers: FxHashMap<Value, Range<u32>>,
    /// The barriers of loads outside any role.
    pub tickets: Tickets,
    pub shared_bytes: u32,

    /// The registers that each thread starts with, if roles trade them. From `budget_registers`.
    pub registers: Option<u32>,
}

/// How much the compiler spends on speed. It lowers this until the kernel fits.
#[derive(Clone, Copy)]
pub struct Ambition {
    pub roles: bool,
    pub stages: u32,
    /// Whether different arguments may be taken not to overlap.
    pub apart: bool,
    /// The bytes that one descriptor store may be staged in. More would only keep other blocks off the multiprocessor.
    pub staging: u32,
}

impl Ambition {
    pub const FULL: Self = Self { roles: true, stages: 32, apart: true, staging: 64 * 1024 };
}

#[derive(Clone)]
pub struct Descriptor {
    /// Its map, but for the box and the swizzle.
    pub plan: TensorMapPlan,
    pub base: Value,
}

#[derive(Clone, Debug, Default)]
pub struct RolePlan {
    pub first_warp: u32,
    /// For each copy.
    pub warps: u32,
    pub copies: u32,
    /// The named barrier of the first copy. A copy of one warp needs none.
    pub barrier: u32,
    /// What the role asks for with `setmaxnreg`.
    pub registers: Option<u32>,
    /// The distance from one copy's buffers to the next's.
    pub scratch_stride: u32,
    pub tickets: Tickets,
    /// Where the barriers for turns are: one for each taker, then a count of the copies that have ended.
    pub turns: Option<u32>,
    /// Whether its warpgroups take the turns, and not its copies.
    pub staggered: bool,
}

impl RolePlan {
    /// How many take turns, and the warps of each.
    pub fn takers(&self) -> (u32, u32) {
        if self.staggered { (self.warps / 4, 4) } else { (self.copies, self.warps) }
    }
}

/// The barriers of TMA loads outside any pipe: `count` for each copy of a role.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tickets {
    pub offset: u32,
    pub count: u32,
}

/// Where the blocks of a cluster leave their values for this one: two halves for each copy of the role, and then
/// two mbarriers for each.
pub struct Mailbox {
    /// All the values, and one block's.
    pub whole: SharedLayout,
    pub part: SharedLayout,
    /// From `allocate_shared`, as is the rest.
    pub offset: u32,
    pub copies: u32,
    /// Whether it is used in a loop.
    pub repeats: bool,
}

impl Mailbox {
    pub fn stride(&self) -> u32 {
        self.whole.bytes().next_multiple_of(16)
    }

    /// The buffers in each half, a power of two.
    pub fn depth(&self) -> u32 {
        if self.repeats { 1 << (2048 / self.stride()).clamp(1, 16).ilog2() } else { 1 }
    }

    pub fn barriers(&self) -> Range<u32> {
        let start = self.offset.saturating_add(self.stride().saturating_mul(2 * self.depth() * self.copies));
        start..start.saturating_add(16 * self.copies)
    }
}

#[derive(Clone, Debug, Default)]
pub struct PipePlan {
    /// The pushing role; `None` if the pipe is not used.
    pub producer: Option<Value>,
    pub consumers: Vec<Value>,
    /// Whether its producer is its consumer, and has its memory only from a `Borrow` to a `GiveBack`.
    pub borrowed: bool,
    /// Whether the producer writes memory that it also pushes loads from, so that those must finish first.
    pub overwritten: bool,
    /// Whether a role loops over it, and so must learn of its end.
    pub closes: bool,
    /// Whether each item goes to one copy of the consumer.
    pub directed: bool,
    /// Whether blocks of the cluster write each other's slots.
    pub multicast: bool,
    /// Whether a consumer loads a tile into registers from a field that TMA writes. From `allocate_shared`.
    pub read_by_threads: bool,
    /// Whether each warp of the producer arrives when it has written. If not, announcing the TMA bytes is the arrival.
    pub published: bool,
    /// Whether Blackwell's tensor cores fill a field, and so arrive too. From `await_tensor_cores`, as is the next.
    pub committed: bool,
    /// The commits that free a slot, beyond one arrival for each warp that pops it.
    pub commits: u32,
    /// Whether it feeds products of two blocks, so that the first block's barriers stand for both. From `pair_blocks`.
    pub paired: bool,
    pub fields: Vec<FieldPlan>,
    /// Where its barriers are: see the methods.
    pub control: u32,
    pub stages: u32,
    /// How many rings of full barriers there are: one, or one for each copy if the pipe is directed.
    pub rings: u32,
}

#[derive(Clone, Debug)]
pub struct FieldPlan {
    pub layout: SharedLayout,
    /// Whether TMA writes it, in some push.
    pub async_write: bool,
    /// Whether `cp.async` writes it, in some push.
    pub copied: bool,
    /// Whether TMA or the tensor cores read it, in some role.
    pub async_read: bool,
    /// Where it is in slot 0.
    pub offset: u32,
}

impl FieldPlan {
    /// The distance from one slot to the next.
    pub fn stride(&self) -> u32 {
        self.layout.bytes().next_multiple_of(self.layout.alignment())
    }
}

impl PipePlan {
    /// The memory of each field, over all slots.
    pub fn memory(&self) -> impl Iterator<Item = Range<u32>> + '_ {
        self.fields
            .iter()
            .map(|field| field.offset..field.offset.saturating_add(field.stride().saturating_mul(self.stages)))
    }

    /// A barrier for each slot, which completes when it is free.
    pub fn empty(&self) -> Range<u32> {
        self.control..self.control + 8 * self.stages
    }

    /// For each ring, a barrier for each slot, which completes when an item is there.
    pub fn full(&self) -> Range<u32> {
        self.empty().end..self.empty().end + 8 * self.stages * self.rings
    }

    /// For each ring, a word that receives the number of items when the producer ends.
    pub fn ends(&self) -> Range<u32> {
        self.full().end..self.full().end + 4 * self.rings
    }

    /// In a directed pipe, a word beside each full barrier that says which slot its item is in.
    pub fn directory(&self) -> Range<u32> {
        self.ends().end..self.ends().end + if self.directed { 4 * self.stages * self.rings } else { 0 }
    }
}

impl Unit {
    pub fn new(f: Function, options: Options) -> Self {
        Self {
            f,
            warps: options.num_warps,
            options,
            descriptors: FxHashMap::default(),
            maps: Vec::new(),
            ambition: Ambition::FULL,
            apart: Vec::new(),
            remarks: Vec::new(),
            achieved: None,
            roles: FxHashMap::default(),
            pipes: Vec::new(),
            threads: Default::default(),
            tensor: Default::default(),
            strides: Strides::default(),
            layouts: FxHashMap::default(),
            staged: 0,
            converted: 0,
            alternating: Vec::new(),
            views: FxHashMap::default(),
            mailboxes: Vec::new(),
            buffers: FxHashMap::default(),
            tickets: Tickets::default(),
            shared_bytes: 0,
            registers: None,
        }
    }

    /// Whether the kernel's pipes are the compiler's, and its one role both pushes to and pops from them.
    pub fn feeds_itself(&self) -> bool {
        self.achieved.is_some_and(|achieved| !achieved.roles)
    }

    pub fn space(&self, value: Value) -> Space {
        Space::new(self.f.shape(value))
    }

    pub fn elem_bytes(&self, value: Value) -> u32 {
        self.f.dtype(value).bytes()
    }

    /// The registers that a tile of data takes in each thread; none for anything else.
    pub fn tile_registers(&self, value: Value) -> u32 {
        self.layouts.get(&value).map_or(0, |layout| layout.registers() as u32 * self.elem_bytes(value).max(2) / 4)
    }

    /// The index of the tensor map that copies these boxes through a descriptor.
    pub fn tensor_map(&mut self, desc: Value, boxes: &Boxes) -> usize {
        let mut plan = self.descriptors[&desc].plan.clone();
        (plan.box_shape, plan.swizzle_bytes) = (boxes.shape.clone(), boxes.swizzle_bytes);
        self.maps.iter().position(|(known, _)| *known == plan).unwrap_or_else(|| {
            self.maps.push((plan, desc));
            self.maps.len() - 1
        })
    }

    /// Runs `change` on the body, taken out of the function so that both can be changed.
    pub fn with_body<T>(&mut self, change: impl FnOnce(&mut Self, &mut Block) -> T) -> T {
        let mut body = std::mem::take(&mut self.f.body);
        let outcome = change(self, &mut body);
        self.f.body = body;
        outcome
    }
}

/// The warps that run an instruction's `index`-th block, if `warps` run the instruction.
pub fn warps_of(op: &Op, index: usize, warps: u32) -> u32 {
    if let Op::Roles(roles) = op { roles[index].warps } else { warps }
}

/// Whether the instruction's blocks are statements, as opposed to the combining function of a reduction or a scan.
pub fn is_control(inst: &Inst) -> bool {
    matches!(inst.op, Op::If { .. } | Op::Loop { .. } | Op::Roles(_))
}
