//! Gives every register, constant, variable and label of a kernel its place.

use rustc_hash::FxHashMap;
use warploom_ptx::{
    Address, Entry, Keyword, Label, Module, Operand, Pred, Reg, RegClass, Space, Special, Statement, Symbol, Ty,
    Variable,
};

use crate::MAX_SHARED_BYTES;
use crate::lanes::{Mask, Registers, Slot, build};
use crate::memory::{SHARED_START, generic};
use crate::program::Guard;

/// The error says why an instruction cannot be simulated.
pub(crate) type Decoded<T> = Result<T, String>;

const MAX_PARAM_BYTES: u32 = 32764;
const MAX_LOCAL_BYTES: u32 = 64 << 10;
const MAX_GLOBAL_BYTES: u32 = 256 << 20;

/// The storage that a kernel needs.
#[derive(Default)]
pub(crate) struct Frame {
    pub rows: u32,
    pub preds: u32,
    /// The rows that are filled before a warp starts.
    pub presets: Vec<(Slot, Preset)>,
    pub param_offsets: Vec<u32>,
    pub param_bytes: u32,
    /// The shared address at which static variables end and the launch's allocation begins.
    pub dynamic_shared: u32,
    /// For each thread.
    pub local_bytes: u32,
    /// The initial contents of the module's global and constant variables.
    pub globals: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Preset {
    Constant(u64),
    Special(Special),
    /// The address of this offset in the block's shared memory.
    Shared(u32),
    /// The address of this offset in `Frame::globals`.
    Global(u32),
}

/// An address operand.
#[derive(Clone, Copy)]
pub(crate) struct Pointer {
    base: Slot,
    offset: u64,
}

impl Pointer {
    #[inline(always)]
    pub fn all(self, regs: &Registers) -> [u64; 32] {
        let bases = regs.read::<u64>(self.base);
        build(|lane| bases[lane].wrapping_add(self.offset))
    }

    /// Each lane's generic address, given the space that the operand is in.
    #[inline(always)]
    pub fn generic(self, regs: &Registers, space: Space) -> [u64; 32] {
        let addresses = self.all(regs);
        build(|lane| generic(space, addresses[lane]))
    }

    pub fn get(self, regs: &Registers, lane: usize) -> u64 {
        regs.get(self.base, lane).wrapping_add(self.offset)
    }
}

pub(crate) struct Decoder {
    frame: Frame,
    registers: FxHashMap<Reg, Slot>,
    presets: FxHashMap<Preset, Slot>,
    symbols: FxHashMap<Symbol, Preset>,
    labels: Vec<u32>,
}

impl Decoder {
    pub fn new(module: &Module, entry: &Entry) -> Decoded<Decoder> {
        let mut decoder = Decoder {
            // The first rows and predicates are those that `Slot` names.
            frame: Frame { rows: 2, preds: 3, dynamic_shared: SHARED_START, ..Frame::default() },
            registers: FxHashMap::default(),
            presets: FxHashMap::default(),
            symbols: FxHashMap::default(),
            labels: vec![0; entry.label_count()],
        };
        let mut pc = 0;
        for statement in &entry.body {
            match statement {
                Statement::Label(label) => decoder.labels[label.index()] = pc,
                Statement::Instr { .. } => pc += 1,
                _ => {}
            }
        }
        for (index, param) in (0..).zip(&entry.params) {
            let (align, bytes) = (param.kind.align(), param.kind.bytes());
            let offset = allocate(&mut decoder.frame.param_bytes, align, bytes, MAX_PARAM_BYTES, &param.name)?;
            decoder.frame.param_offsets.push(offset);
            decoder.symbols.insert(Symbol::Param(index), Preset::Constant(offset.into()));
        }
        let mut variables: Vec<_> = (0..).map(Symbol::Module).zip(&module.variables).collect();
        variables.extend((0..).map(Symbol::Entry).zip(&entry.variables));
        // All the `.extern` arrays start at one address, after the static ones, so the strictest alignment goes first.
        variables.sort_by_key(|(_, variable)| variable.bytes.is_none().then_some(std::cmp::Reverse(variable.align)));
        for (symbol, variable) in variables {
            let preset = decoder.place(variable)?;
            decoder.symbols.insert(symbol, preset);
        }
        Ok(decoder)
    }

    fn place(&mut self, Variable { name, space, align, bytes, init }: &Variable) -> Decoded<Preset> {
        let reserve = |end: &mut u32, limit| allocate(end, *align, bytes.unwrap_or(0), limit, name);
        Ok(match space {
            Space::Shared => Preset::Shared(reserve(&mut self.frame.dynamic_shared, SHARED_START + MAX_SHARED_BYTES)?),
            Space::Local => Preset::Constant(reserve(&mut self.frame.local_bytes, MAX_LOCAL_BYTES)?.into()),
            _ => {
                let mut end = self.frame.globals.len() as u32;
                let offset = reserve(&mut end, MAX_GLOBAL_BYTES)?;
                self.frame.globals.resize(offset as usize, 0);
                self.frame.globals.extend(init);
                self.frame.globals.resize(end as usize, 0);
                Preset::Global(offset)
            }
        })
    }

    pub fn finish(self) -> Frame {
        self.frame
    }

    pub fn label(&self, label: Label) -> u32 {
        self.labels[label.index()]
    }

    /// An operand read as `ty`. A register may be wider than that.
    pub fn source(&mut self, operand: impl Into<Operand>, ty: Ty) -> Decoded<Slot> {
        let preset = match operand.into() {
            Operand::Reg(reg) => return self.register(reg, ty, Slot::ZERO_ROW),
            Operand::Int(value) if ty == Ty::Pred => return Ok(if value == 0 { Slot::FALSE } else { Slot::TRUE }),
            _ if ty == Ty::Pred => return Err("expected a predicate".into()),
            Operand::Int(value) => Preset::Constant(value as u64),
            Operand::F32(bits) if ty == Ty::F64 => Preset::Constant(f64::from(f32::from_bits(bits)).to_bits()),
            Operand::F64(bits) if ty.bits() == 32 => Preset::Constant((f64::from_bits(bits) as f32).to_bits().into()),
            Operand::F32(bits) => Preset::Constant(bits.into()),
            Operand::F64(bits) => Preset::Constant(bits),
            Operand::Special(special) if is_clock(special) => return Err("only `mov` can read a clock".into()),
            Operand::Special(special) => Preset::Special(special),
            Operand::Symbol(symbol) => self.symbols[&symbol],
        };
        if let Some(&slot) = self.presets.get(&preset) {
            return Ok(slot);
        }
        let is_wide = matches!(preset, Preset::Global(_) | Preset::Constant(0x1_0000_0000..));
        let slot = self.new_rows(is_wide, Slot::ZERO_ROW);
        self.presets.insert(preset, slot);
        self.frame.presets.push((slot, preset));
        Ok(slot)
    }

    pub fn sources<T: Into<Operand> + Copy>(&mut self, operands: &[T], ty: Ty) -> Decoded<Vec<Slot>> {
        operands.iter().map(|&operand| self.source(operand, ty)).collect()
    }

    pub fn optional(&mut self, operand: Option<Operand>, ty: Ty) -> Decoded<Option<Slot>> {
        operand.map(|operand| self.source(operand, ty)).transpose()
    }

    /// A result of exactly this width.
    pub fn result(&mut self, reg: Reg, ty: Ty) -> Decoded<Slot> {
        if reg.class() == ty.class() { self.extended_result(reg, ty) } else { Err(mismatch(reg, ty)) }
    }

    pub fn results(&mut self, regs: &[Reg], ty: Ty) -> Decoded<Vec<Slot>> {
        regs.iter().map(|&reg| self.result(reg, ty)).collect()
    }

    pub fn optional_result(&mut self, reg: Option<Reg>, ty: Ty) -> Decoded<Slot> {
        reg.map_or(Ok(Slot::DISCARD), |reg| self.result(reg, ty))
    }

    /// The result of a load or a conversion, which extends its value to fill a wider register.
    pub fn extended_result(&mut self, reg: Reg, ty: Ty) -> Decoded<Slot> {
        self.register(reg, ty, Slot::DISCARD_ROW)
    }

    pub fn guard(&mut self, pred: Pred) -> Decoded<Guard> {
        Ok(Guard { pred: self.source(pred.reg, Ty::Pred)?, invert: if pred.negated { Mask::MAX } else { 0 } })
    }

    pub fn pointer(&mut self, address: Address) -> Decoded<Pointer> {
        Ok(Pointer { base: self.source(address.base, Ty::B32)?, offset: i64::from(address.offset) as u64 })
    }

    fn register(&mut self, reg: Reg, ty: Ty, narrow_high: u32) -> Decoded<Slot> {
        let (class, needed) = (reg.class(), ty.class());
        if (class == RegClass::Pred) != (needed == RegClass::Pred) || (class as u8) < needed as u8 {
            return Err(mismatch(reg, ty));
        }
        let slot = match self.registers.get(&reg) {
            Some(&slot) => slot,
            None if class == RegClass::Pred => {
                self.frame.preds += 1;
                Slot { low: self.frame.preds - 1, high: 0 }
            }
            None => self.new_rows(class == RegClass::B64, narrow_high),
        };
        self.registers.insert(reg, slot);
        Ok(if class == RegClass::B64 { slot } else { Slot { high: narrow_high, ..slot } })
    }

    fn new_rows(&mut self, is_wide: bool, narrow_high: u32) -> Slot {
        let low = self.frame.rows;
        self.frame.rows += 1 + u32::from(is_wide);
        Slot { low, high: if is_wide { low + 1 } else { narrow_high } }
    }
}

pub(crate) fn is_clock(special: Special) -> bool {
    matches!(special, Special::Clock | Special::Clock64 | Special::Globaltimer | Special::GlobaltimerLo)
}

/// The error for suffixes that the ISA does not combine, or that the simulator lacks.
pub(crate) fn unsupported<T>() -> Decoded<T> {
    Err("this combination of types and suffixes is not supported".into())
}

fn mismatch(reg: Reg, ty: Ty) -> String {
    format!("a .{} register stands where a .{} value belongs", reg.class().name(), ty.name())
}

fn allocate(end: &mut u32, align: u32, bytes: u32, limit: u32, name: &str) -> Decoded<u32> {
    let start = u64::from(*end).next_multiple_of(align.into());
    if start + u64::from(bytes) > limit.into() {
        return Err(format!("`{name}` does not fit in its state space"));
    }
    *end = start as u32 + bytes;
    Ok(start as u32)
}
