//! Where values come from, and how often they are used.

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::{Block, Function, Machine, Op, Value};

/// The operation that defines each value. Parameters and the arguments of blocks have none.
#[derive(Default)]
pub struct Definitions(Vec<Option<Op>>);

impl Definitions {
    pub fn of(body: &Block) -> Self {
        let mut definitions = Self::default();
        body.walk(&mut |inst| inst.results.iter().for_each(|&result| definitions.insert(result, &inst.op)));
        definitions
    }

    pub fn insert(&mut self, value: Value, op: &Op) {
        if self.0.len() <= value.index() {
            self.0.resize(2 * value.index() + 1, None);
        }
        self.0[value.index()] = Some(op.clone());
    }

    pub fn get(&self, value: Value) -> Option<&Op> {
        self.0.get(value.index())?.as_ref()
    }

    pub fn constant(&self, value: Value) -> Option<u64> {
        match *self.get(value)? {
            Op::Const(bits) => Some(bits),
            Op::Reshape { x } | Op::Permute { x, .. } => self.constant(x),
            _ => None,
        }
    }

    /// The `Alloc` or `Field` that a view of shared memory is part of.
    pub fn buffer(&self, mut view: Value) -> Value {
        while let Some(Op::Machine(Machine::View { of, .. })) = self.get(view) {
            view = *of;
        }
        view
    }

    /// For each `Alloc` of the block itself, the position of the last instruction that uses it.
    pub fn last_uses_of_buffers(&self, block: &Block) -> FxHashMap<Value, usize> {
        let mut last_uses = FxHashMap::default();
        for (position, inst) in block.insts.iter().enumerate() {
            if inst.op == Machine::Alloc.into() {
                last_uses.insert(inst.results[0], position);
            } else if !last_uses.is_empty() {
                inst.each_use(&mut |value| _ = last_uses.entry(self.buffer(value)).and_modify(|last| *last = position));
            }
        }
        last_uses
    }
}

/// How often each value is used, by [`Value::index`].
pub fn use_counts(f: &Function, body: &Block) -> Vec<u32> {
    let mut counts = vec![0; f.value_count()];
    body.each_use(&mut |value| counts[value.index()] += 1);
    counts
}

/// The tiles that are index arithmetic: functions of scalars and of an element's position alone. They have no
/// layout, and are evaluated afresh in whichever one their user needs.
pub fn index_values(f: &Function, body: &Block) -> FxHashSet<Value> {
    // Evaluation recurses, so a very long chain becomes data instead.
    const MAX_DEPTH: u32 = 160;
    let mut depths: Vec<Option<u32>> = vec![None; f.value_count()];
    let mut values = FxHashSet::default();
    body.walk(&mut |inst| {
        let positional = matches!(
            inst.op,
            Op::Const(_)
                | Op::Arange { .. }
                | Op::Broadcast { .. }
                | Op::Reshape { .. }
                | Op::Permute { .. }
                | Op::Part { .. }
        );
        if !(positional || inst.op.is_elementwise()) || f.tile(inst.results[0]).is_scalar() {
            return;
        }
        let depth = |&value: &Value| if f.tile(value).is_scalar() { Some(0) } else { depths[value.index()] };
        let deepest = inst.op.operands().iter().map(depth).try_fold(0, |deepest, depth| Some(depth?.max(deepest)));
        if let Some(deepest) = deepest.filter(|&deepest| deepest < MAX_DEPTH) {
            depths[inst.results[0].index()] = Some(deepest + 1);
            values.insert(inst.results[0]);
        }
    });
    values
}

/// The parameter that each pointer is an offset from, where that is certain.
pub fn pointer_roots(f: &Function, body: &Block) -> FxHashMap<Value, Value> {
    // Each pointer is joined with those that it is made from; a set with one parameter and no other source has a root.
    let mut sets: Vec<usize> = (0..f.value_count()).collect();
    fn find(sets: &mut [usize], mut index: usize) -> usize {
        while sets[index] != index {
            sets[index] = sets[sets[index]];
            index = sets[index];
        }
        index
    }
    let is_pointer = |value: &Value| f.elem(*value).pointee().is_some();
    let (mut pointers, mut sources) = (Vec::new(), f.params.iter().map(|param| param.value).collect::<Vec<_>>());
    sources.retain(is_pointer);
    body.walk(&mut |inst| {
        for (index, result) in inst.results.iter().enumerate().filter(|(_, result)| is_pointer(result)) {
            let mut related: Vec<Value> =
                inst.blocks.iter().filter_map(|block| block.yields.get(index).copied()).collect();
            match &inst.op {
                Op::Loop { inits, .. } => {
                    let args = &inst.blocks[0].args;
                    related.extend([inits[index], args[args.len() - inits.len() + index]]);
                }
                op => related.extend(op.operands().into_iter().filter(is_pointer)),
            }
            if related.is_empty() {
                sources.push(*result);
            }
            for other in &related {
                let set = find(&mut sets, other.index());
                sets[set] = find(&mut sets, result.index());
            }
            pointers.extend(related.into_iter().chain([*result]));
        }
    });
    let mut roots: FxHashMap<usize, Option<Value>> = FxHashMap::default();
    for &source in &sources {
        let param = f.params.iter().any(|param| param.value == source).then_some(source);
        roots.entry(find(&mut sets, source.index())).and_modify(|root| *root = None).or_insert(param);
    }
    let rooted = |value: Value| Some((value, (*roots.get(&find(&mut sets, value.index()))?)?));
    pointers.into_iter().chain(sources).filter_map(rooted).collect()
}
