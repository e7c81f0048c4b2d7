//! The text form of a function, for dumps and tests. Nothing parses it.

use std::fmt::{self, Display, Formatter};

use crate::{Block, Function, Op, Value};

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "kernel {}", self.name)?;
        for param in &self.params {
            write!(f, "param {} = {:?}: {}", param.name, param.value, self.ty(param.value))?;
            if param.divisor > 1 {
                write!(f, ", a multiple of {}", param.divisor)?;
            }
            writeln!(f)?;
        }
        for (index, pipe) in self.pipes.iter().enumerate() {
            let fields: Vec<String> = pipe.fields.iter().map(ToString::to_string).collect();
            writeln!(f, "pipe {index} {}: {} x ({})", pipe.name, pipe.stages, fields.join(", "))?;
        }
        self.write_block(f, &self.body, 0)
    }
}

impl Function {
    fn write_block(&self, f: &mut Formatter<'_>, block: &Block, indent: usize) -> fmt::Result {
        for inst in &block.insts {
            write!(f, "{:indent$}", "")?;
            if !inst.results.is_empty() {
                write!(f, "{} = ", self.declare(&inst.results))?;
            }
            match &inst.op {
                Op::Machine(machine) => writeln!(f, "{machine:?}")?,
                Op::Thread(thread) => writeln!(f, "{thread:?}")?,
                Op::Roles(roles) => {
                    let roles: Vec<String> =
                        roles.iter().map(|role| format!("{:?}: {} x {}", role.name, role.copies, role.warps)).collect();
                    writeln!(f, "Roles {{ {} }}", roles.join(", "))?;
                }
                op => writeln!(f, "{op:?}")?,
            }
            for nested in &inst.blocks {
                writeln!(f, "{:indent$}  block({})", "", self.declare(&nested.args))?;
                self.write_block(f, nested, indent + 4)?;
            }
        }
        if !block.yields.is_empty() {
            writeln!(f, "{:indent$}yield {:?}", "", block.yields)?;
        }
        Ok(())
    }

    fn declare(&self, values: &[Value]) -> String {
        values.iter().map(|&value| format!("{value:?}: {}", self.ty(value))).collect::<Vec<_>>().join(", ")
    }
}
