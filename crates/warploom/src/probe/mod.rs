//! Adds probes to a kernel's PTX, for a GPU: to trace its waits and count its work, or to end a wait that is too long.
//!
//! The probed kernel is a copy, made when first wanted, so that a kernel which nobody watches is not changed at all.
//! Probes write only to memory of their own, which they are given in parameters after the kernel's.

mod gate;
mod hang;
mod launch;
#[cfg(test)]
mod tests;
mod trace;
mod waits;
mod work;

use warploom_compiler::RoleInfo;
use warploom_ptx::{Control, Entry, Instr, ParamKind, Statement, Ty};

pub use self::hang::{begin_bounds, bound_waits, end_bounds};
pub(crate) use self::launch::{Copies, is_wanted, run};
use self::waits::Wait;
pub(crate) use self::work::unit_of;
use crate::profile::Site;
use crate::{CompiledKernel, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Probes {
    pub trace: bool,
    pub bound: bool,
}

/// What the host must know to make sense of what the probes write.
#[derive(Debug)]
pub(crate) struct Legend {
    name: String,
    /// Probes name a wait by its index here.
    sites: Vec<Site>,
    roles: Vec<RoleInfo>,
    /// The warps that record a track: the first of each role.
    recorders: Vec<u32>,
    /// Whether blocks take over each other's work, so that a sample of them says nothing.
    persistent: bool,
}

/// What to put before each statement of a body, and at its end.
struct Insertions(Vec<Vec<Statement>>);

impl Insertions {
    fn before(&mut self, position: usize, text: String) {
        self.0[position].push(Statement::Verbatim { text, regs: Vec::new() });
    }
}

/// The probed PTX, held to `registers` if that is given.
pub(crate) fn insert(
    kernel: &CompiledKernel,
    probes: Probes,
    registers: Option<u32>,
) -> Result<(String, Legend), Error> {
    let (mut module, _) = warploom_ptx::parse_entry(&kernel.code.ptx, Some(&kernel.code.entry))
        .map_err(|error| Error::Invalid(format!("cannot add probes to `{}`: {error}", kernel.name)))?;
    module.entries.retain(|entry| entry.name == kernel.code.entry);
    let (sites, waits) = waits::find(kernel, &module);
    let entry = &mut module.entries[0];
    let mut recorders: Vec<u32> = kernel.code.roles.iter().map(|role| role.warps.start).chain([0]).collect();
    recorders.sort_unstable();
    recorders.dedup();
    let cancels = |statement: &Statement| matches!(statement, Statement::Instr { instr: Instr::LaunchControl(_), .. });
    let legend = Legend {
        name: kernel.name.clone(),
        sites,
        roles: kernel.code.roles.clone(),
        recorders,
        persistent: kernel.code.persistent || entry.body.iter().any(cancels),
    };

    let mut insertions = Insertions(vec![Vec::new(); entry.body.len() + 1]);
    if probes.trace {
        trace::insert(kernel, entry, &legend, &waits, &mut insertions);
    }
    if probes.bound {
        hang::insert(entry, &waits, &mut insertions);
    }
    let body = std::mem::take(&mut entry.body)
        .into_iter()
        .chain([Statement::Instr { guard: None, instr: Control::Ret.into() }]);
    for (inserted, statement) in insertions.0.into_iter().zip(body) {
        entry.body.extend(inserted.into_iter().chain([statement]));
    }
    entry.maxnreg = registers.or(entry.maxnreg);
    Ok((warploom_ptx::print(&module), legend))
}

/// Lets tests hand a kernel with probes to ptxas.
pub fn probed_ptx(kernel: &CompiledKernel, trace: bool, bound: bool) -> Result<String, Error> {
    insert(kernel, Probes { trace, bound }, None).map(|(ptx, _)| ptx)
}

fn add_params(entry: &mut Entry, names: &[&str]) {
    names.iter().for_each(|name| _ = entry.add_param(*name, ParamKind::Scalar(Ty::B64)));
}

/// PTX that declares `name`, and puts in it the position of a thread in its block or of a block in the grid.
fn linear_index(name: &str, id: &str) -> String {
    format!(
        ".reg .b32 {name}, {name}_id, {name}_size;
        mov.u32 {name}, %{id}.z;
        mov.u32 {name}_id, %{id}.y; mov.u32 {name}_size, %n{id}.y; mad.lo.u32 {name}, {name}, {name}_size, {name}_id;
        mov.u32 {name}_id, %{id}.x; mov.u32 {name}_size, %n{id}.x; mad.lo.u32 {name}, {name}, {name}_size, {name}_id;"
    )
}

impl Legend {
    /// Whether any two roles share a warp.
    fn has_branches(&self) -> bool {
        let sharing =
            |role: &RoleInfo| self.roles.iter().filter(|other| other.warps.contains(&role.warps.start)).count();
        self.roles.iter().any(|role| sharing(role) > 1)
    }

    /// The roles in which a warp can be at a site. Roles in different branches share warps, and differ in their lines,
    /// except for those of the functions that several call.
    fn roles_at(&self, warp: u32, site: &Site) -> Vec<&RoleInfo> {
        let has_line =
            |role: &&RoleInfo| role.lines.iter().any(|(path, line)| *line == site.line && *path == site.path);
        self.roles.iter().filter(|role| role.warps.contains(&warp)).filter(has_line).collect()
    }
}
