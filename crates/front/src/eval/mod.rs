//! The evaluator: it runs a kernel's syntax at compile time, and appends instructions for whatever it cannot compute.
//!
//! A helper is inlined by running its body in a new [`Frame`]. A run-time branch or loop is built by running its body
//! into a nested block, then comparing the frame before and after to find the values that flow out.

mod arithmetic;
mod attribute;
mod branch;
mod call;
mod convert;
mod exits;
mod expr;
mod fold;
mod frame;
mod locals;
mod loops;
mod roles;
mod scalar;
mod stmt;
mod threads;
mod value;

use std::cell::Cell;

use rustc_hash::FxHashMap;
use warploom_ir::{DType, Elem, Function, Inst, Op, Param, Shape, Span, Tile, Type, Value};

pub use self::call::Arg;
use self::frame::{Frame, Local};
pub use self::roles::PipeUse;
use self::roles::Team;
pub use self::value::{Range, Val, Window, WindowKind};
use crate::error::{Fallible, Mistake};
use crate::syntax::{Expr, Extent};
use crate::{Argument, Constant, Definition, Error, Options, ThreadArgument, limits};

pub fn kernel(definition: &Definition, arguments: &[Argument], options: &Options) -> Result<Function, Error> {
    let mut builder = Builder::new(definition, options.clone());
    match builder.kernel(definition, arguments) {
        Ok(()) => Ok(builder.function),
        Err(mistake) => Err(mistake.into_error(builder.function.sources)),
    }
}

/// Evaluates an expression of the definition's that sees none of its locals, such as a default value.
pub fn constant(definition: &Definition, expr: &Expr) -> Result<Constant, Error> {
    let mut builder = Builder::new(definition, Options::default());
    let value = builder.argument(expr).and_then(|arg| builder.constant(&arg));
    value.map_err(|mistake| mistake.into_error(builder.function.sources))
}

pub struct Builder {
    pub function: Function,
    pub options: Options,
    /// The block being built.
    pub insts: Vec<Inst>,
    /// The user's code being evaluated, which new instructions and errors are blamed on.
    pub span: Span,
    pub context: Context,
    /// What is known of each of the function's pipes.
    pub pipes: Vec<PipeUse>,
    /// What `wl.tid()` gives, in a launch by `wl.launch`.
    pub tid: Option<Val>,
    frame: Frame,
    /// The roles that the block being built has declared and not yet built.
    team: Option<Team>,
    /// The bits of each `Op::Const`, so that converting or stretching one makes another.
    splats: FxHashMap<Value, u64>,
    steps: Cell<u32>,
}

/// What encloses the code being evaluated.
#[derive(Clone, Copy, Default)]
pub struct Context {
    pub role: Option<Span>,
    /// The innermost run-time loop.
    pub in_loop: Option<Span>,
    pub in_turn: bool,
    /// Whether each element of a tile takes its own way through a branch, as in `map_elementwise`.
    pub per_element: bool,
    /// Whether each thread runs this code for itself.
    pub threads: bool,
    /// The warps of one copy of the role.
    warps: Option<u32>,
    /// How many copies of this code the unrolling of thread-level loops has made.
    copies: Option<usize>,
    blocks: u32,
    calls: u32,
}

impl Builder {
    fn new(definition: &Definition, options: Options) -> Self {
        let mut function = Function::new(definition.name());
        let frame = Frame::new(definition, function.sources.add(definition.source()), Span::default());
        function.span = frame.span(definition.syntax.at);
        Self {
            span: function.span,
            function,
            options,
            insts: Vec::new(),
            context: Context::default(),
            pipes: Vec::new(),
            frame,
            tid: None,

            team: None,
            splats: FxHashMap::default(),
            steps: Cell::new(0),
        }
    }

    fn kernel(&mut self, definition: &Definition, arguments: &[Argument]) -> Fallible<()> {
        let syntax = &*definition.syntax;
        let (name, count) = (&syntax.name, syntax.parameters.len());
        let (arguments, domain) = match arguments {
            [own @ .., Argument::Thread(domain @ ThreadArgument::Domain(_))] => (own, Some(*domain)),
            _ => (arguments, None),
        };
        if arguments.len() > count {
            return Err(self.error(format!("`{name}` has {count} parameters, but got {} arguments", arguments.len())));
        }
        let mut values = Vec::with_capacity(count);
        for (index, parameter) in syntax.parameters.iter().enumerate() {
            values.push(match (arguments.get(index), &syntax.defaults[index]) {
                (Some(argument), _) => self.parameter(&parameter.name, argument)?,
                (None, Some(default)) => self.default(&parameter.name, default)?,
                (None, None) => return Err(self.error(format!("`{name}` needs an argument for `{}`", parameter.name))),
            });
        }
        values.into_iter().enumerate().for_each(|(name, value)| self.frame.locals.set(name, Local::Bound(value)));
        if self.frame.threads {
            self.thread_kernel(&syntax.body, domain)?;
        } else {
            self.run(&syntax.body)?;
            self.build_team()?;
        }
        self.function.body.insts = std::mem::take(&mut self.insts);
        Ok(())
    }

    fn parameter(&mut self, name: &str, argument: &Argument) -> Fallible<Val> {
        Ok(match argument {
            Argument::Constant(constant) => constant.clone().into(),
            Argument::Value { elem, divisor } => self.param(name.to_owned(), *elem, *divisor).into(),
            Argument::Descriptor { dtype, block, padding, ragged } => {
                let base = self.param(name.to_owned(), Elem::Ptr(*dtype), 16);
                let axes = 0..block.len();
                let divisor = |i: usize| if *ragged || i + 1 < block.len() { 1 } else { 16 / dtype.bytes() };
                let shape =
                    axes.clone().map(|i| self.param(format!("{name}.shape[{i}]"), DType::I32.into(), divisor(i)));
                let shape = shape.collect();
                let strides = axes.map(|i| self.param(format!("{name}.strides[{i}]"), DType::I64.into(), 1)).collect();
                self.descriptor(base, shape, strides, block.clone(), *padding)?
            }
            Argument::Named(fields, tuple) => Val::Named(fields.clone(), self.parameter(name, tuple)?.into()),
            Argument::Thread(argument) => self.thread_parameter(name, *argument),
            Argument::Tuple(items) => {
                let items = items.iter().enumerate().map(|(i, item)| self.parameter(&format!("{name}[{i}]"), item));
                Val::Tuple(items.collect::<Fallible<_>>()?)
            }
        })
    }

    fn param(&mut self, name: String, elem: Elem, divisor: u32) -> Value {
        let value = self.function.new_value(Tile::scalar(elem));
        self.function.params.push(Param { name, value, divisor });
        value
    }

    pub fn error(&self, message: impl Into<String>) -> Mistake {
        Mistake::new(self.span, message)
    }

    /// Blames what follows on this part of the current function.
    fn blame(&mut self, at: Extent) {
        self.span = self.frame.span(at);
    }

    /// Counts one step of work, so that no kernel takes for ever to build.
    fn step(&self) -> Fallible<()> {
        self.steps.update(|steps| steps.saturating_add(1));
        if self.steps.get() <= limits::STEPS {
            return Ok(());
        }
        let message = format!("building this kernel takes more than the limit of {} steps", limits::STEPS);
        Err(self.error(message).advise("unroll less: `range` is a run-time loop, and `tl.static_range` is not"))
    }

    /// Appends an operation with one result.
    pub fn emit(&mut self, op: Op, ty: impl Into<Type>) -> Value {
        self.function.append(&mut self.insts, op, ty, self.span)
    }

    /// Appends an operation whose result has the type of `like`.
    pub fn emit_like(&mut self, op: Op, like: Value) -> Value {
        self.emit(op, self.tile(like).clone())
    }

    /// Appends an operation with no result.
    pub fn effect(&mut self, op: Op) -> Val {
        self.insts.push(Inst::new(op, &[], self.span));
        Val::NONE
    }

    /// A tile whose every element has these bits.
    pub fn splat(&mut self, bits: u64, tile: Tile) -> Value {
        let value = self.emit(Op::Const(bits), tile);
        self.splats.insert(value, bits);
        value
    }

    /// The bits of every element, if the value is a constant.
    pub fn splat_bits(&self, value: Value) -> Option<u64> {
        self.splats.get(&value).copied()
    }

    pub fn tile(&self, value: Value) -> &Tile {
        self.function.tile(value)
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.tile(value).shape.clone()
    }

    /// Builds the instructions of a nested block. Changes to the context end with it.
    pub fn nested<T>(&mut self, build: impl FnOnce(&mut Self) -> Fallible<T>) -> Fallible<(Vec<Inst>, T)> {
        if self.context.blocks == limits::BLOCK_DEPTH {
            let limit = limits::BLOCK_DEPTH;
            let mistake =
                self.error(format!("run-time loops and branches are nested deeper than the limit of {limit}"));
            return Err(
                mistake.advise("every `elif` is one level; choose among values with `tl.where`, or from a table")
            );
        }
        let (outer, team, context, span) = (std::mem::take(&mut self.insts), self.team.take(), self.context, self.span);
        self.context.blocks += 1;
        let result = build(self).and_then(|result| self.build_team().map(|()| result));
        (self.team, self.context, self.span) = (team, context, span);
        let insts = std::mem::replace(&mut self.insts, outer);
        Ok((insts, result?))
    }
}
