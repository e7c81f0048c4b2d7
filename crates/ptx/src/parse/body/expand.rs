//! Instructions of other compilers that become several of ours.

use super::Body;
use crate::parse::Result;
use crate::parse::fields::Arg;
use crate::{Arith, Compare, Control, Convert, Label, Operand, RegClass, Statement, Ty};

impl Body<'_, '_> {
    /// The rest of a `mov.b128`, which becomes a move for each half. Returns the second.
    pub(super) fn move_halves(&mut self, line: u32) -> Result<Statement> {
        let args = self.list(Self::arg)?;
        self.parser.expect(';')?;
        let [Arg::Vector(to), Arg::Vector(from)] = &args[..] else { return self.parser.fail("expected 128 bits") };
        let (&[Some(Operand::Reg(d0)), Some(Operand::Reg(d1))], &[Some(a0), Some(a1)]) = (&to[..], &from[..]) else {
            return self.parser.fail("expected two halves of 64 bits");
        };
        self.entry.push(Convert::mov(Ty::B64, d0, a0));
        self.lines.push(line);
        Ok(Statement::Instr { guard: None, instr: Convert::mov(Ty::B64, d1, a1).into() })
    }

    /// The rest of a `brx.idx`, which becomes a comparison and a branch for each target. Returns the trap after them.
    pub(super) fn branch_by_index(&mut self, line: u32) -> Result<Statement> {
        let index = self.operand()?;
        self.parser.expect(',')?;
        let name = self.parser.word("a list of targets")?;
        self.parser.expect(';')?;
        let Some(targets) = self.outer.iter().chain([&self.scope]).rev().find_map(|scope| scope.tables.get(name))
        else {
            return self.parser.fail(format!("unknown list of targets `{name}`"));
        };
        let is_chosen = self.entry.new_reg(RegClass::Pred);
        for (number, target) in (0..).zip(targets.clone()) {
            self.entry.push(Arith::setp(Compare::Eq, Ty::U32, is_chosen, index, Operand::Int(number)));
            self.scope.branches.push((self.entry.body.len(), target));
            self.entry.push_if(is_chosen, Control::Bra { target: Label(0), uniform: false });
            self.lines.extend([line; 2]);
        }
        Ok(Statement::Instr { guard: None, instr: Control::Trap.into() })
    }
}
