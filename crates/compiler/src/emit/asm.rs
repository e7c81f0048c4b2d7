//! The user's inline PTX.
//!
//! As in Triton, one instance takes `pack` elements of each argument, narrow ones packed into 32-bit registers, and
//! `$0`, `$1`, ... name the outputs and then the inputs.

use warploom_ir::{DType, Inst, Op, Value};
use warploom_ptx::{Mods, Reg, RegClass, Statement, Ty};

use super::Emitter;
use super::val::{Val, class_of, memory_form};
use crate::error::{Error, Result};

enum Constraint {
    Class(RegClass),
    /// An input that starts in the register of this output.
    Tied(usize),
}

impl Emitter<'_> {
    pub(super) fn inline_asm(&mut self, inst: &Inst) -> Result {
        let Op::InlineAsm { text, constraints, args, pack, .. } = &inst.op else { return Ok(()) };
        let mistake = |message: String| {
            Error::mistake(
                inst.span,
                message,
                "give one constraint for each register: `=r` for outputs, then `r`, `h`, `l` or `b`",
            )
        };
        let (layout, pack) = (self.layout_of_any(inst.results[0]), (*pack).max(1) as usize);
        let count = |value: &Value| registers_for(self.f.dtype(*value), pack);
        let outputs: usize = inst.results.iter().map(count).sum();
        let constraints = parse(constraints, outputs).map_err(mistake)?;
        let expected = outputs + args.iter().map(count).sum::<usize>();
        if constraints.len() != expected {
            return Err(mistake(format!(
                "the inline PTX has {expected} registers but {} constraints",
                constraints.len()
            )));
        }

        let inputs: Vec<_> = args.iter().map(|&arg| (self.in_layout(arg, &layout), self.f.dtype(arg))).collect();
        let mut results = vec![Vec::new(); inst.results.len()];
        for first in (0..layout.registers()).step_by(pack) {
            let mut words = Vec::new();
            for (vals, dtype) in &inputs {
                let vals: Vec<Val> =
                    (first..first + pack).map(|register| vals.get(register).copied().unwrap_or(vals[0])).collect();
                match dtype {
                    DType::Bool => words.extend(vals.iter().map(|&val| self.code.register(val, DType::Bool))),
                    _ => words.append(&mut self.code.pack(&vals, *dtype)),
                }
            }
            let mut regs: Vec<Reg> = Vec::new();
            for (constraint, word) in
                constraints.iter().zip(std::iter::repeat_n(None, outputs).chain(words.into_iter().map(Some)))
            {
                let class = match *constraint {
                    Constraint::Class(class) => class,
                    Constraint::Tied(output) => regs[output].class(),
                };
                // Inputs are copies, since the text may write them.
                let reg =
                    if let Constraint::Tied(output) = *constraint { regs[output] } else { self.code.fresh(class) };
                if let Some(word) = word {
                    let word = self.resized(word, class);
                    self.code.assign(reg, word);
                }
                regs.push(reg);
            }
            let text = substitute(text, &regs).map_err(mistake)?;
            self.code.statement(Statement::Verbatim { text, regs: regs.clone() });

            let mut made = regs.into_iter();
            for (vals, &result) in results.iter_mut().zip(&inst.results) {
                let dtype = self.f.dtype(result);
                let class = if dtype == DType::Bool { class_of(dtype) } else { memory_form(dtype, pack).1 };
                let words: Vec<Reg> =
                    made.by_ref().take(registers_for(dtype, pack)).map(|reg| self.resized(reg, class)).collect();
                match class == RegClass::B32 && dtype.bits() < 32 {
                    true => vals.extend(words.iter().flat_map(|&word| Val::parts(word, dtype)).take(pack)),
                    false => vals.extend(words.into_iter().map(Val::from)),
                }
            }
        }
        for (&result, vals) in inst.results.iter().zip(results) {
            self.define(result, &vals[..layout.registers()]);
        }
        Ok(())
    }

    /// The register's low bits in another class.
    fn resized(&mut self, reg: Reg, class: RegClass) -> Reg {
        let unsigned = |class: RegClass| match class {
            RegClass::B16 => Ty::U16,
            RegClass::B64 => Ty::U64,
            RegClass::Pred | RegClass::B32 => Ty::U32,
        };
        let val = match (reg.class(), class) {
            (from, to) if from == to => return reg,
            (RegClass::Pred, _) => self.code.cast(reg.into(), DType::Bool, DType::U32),
            (_, RegClass::Pred) => {
                let word = self.resized(reg, RegClass::B32).into();
                let cond = self.code.cast(word, DType::U32, DType::Bool);
                return self.code.register(cond, DType::Bool);
            }
            (from, to) => return self.code.cvt(unsigned(to), unsigned(from), Mods::NONE, reg.into()),
        };
        let word = self.code.register(val, DType::U32);
        self.resized(word, class)
    }
}

fn registers_for(dtype: DType, pack: usize) -> usize {
    if dtype == DType::Bool { pack } else { pack.div_ceil((32 / dtype.bits()).max(1) as usize) }
}

fn parse(constraints: &str, outputs: usize) -> std::result::Result<Vec<Constraint>, String> {
    let named = constraints.split(',').map(str::trim).filter(|one| !one.is_empty() && !one.starts_with('~'));
    let one = |(position, one): (usize, &str)| match one.trim_start_matches(['=', '&']) {
        _ if one.starts_with('=') != (position < outputs) => {
            Err(format!("the first {outputs} constraints, and only those, must be outputs"))
        }
        "b" => Ok(Constraint::Class(RegClass::Pred)),
        "c" | "h" => Ok(Constraint::Class(RegClass::B16)),
        "r" | "f" => Ok(Constraint::Class(RegClass::B32)),
        "l" | "d" => Ok(Constraint::Class(RegClass::B64)),
        other => {
            let tied = other.parse().ok().filter(|&output| output < outputs && position >= outputs);
            tied.map(Constraint::Tied).ok_or_else(|| format!("unknown constraint {one:?}"))
        }
    };
    named.enumerate().map(one).collect()
}

/// Replaces `$1` and `${1}` by registers, and `$$` by `$`.
fn substitute(text: &str, regs: &[Reg]) -> std::result::Result<String, String> {
    let (mut out, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        out.push_str(before);
        let braced = after.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (number, tail) =
            braced.unwrap_or_else(|| after.split_at(after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len())));
        rest = if number.is_empty() {
            out.push('$');
            after.strip_prefix('$').unwrap_or(after)
        } else {
            let reg = number.parse().ok().and_then(|number: usize| regs.get(number));
            out.push_str(
                &reg.ok_or_else(|| format!("the inline PTX names ${number}, and has {} registers", regs.len()))?
                    .to_string(),
            );
            tail
        };
    }
    Ok(out + rest)
}
