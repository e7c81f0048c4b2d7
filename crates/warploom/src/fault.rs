//! Retells a simulator's fault, which speaks of warps and mbarriers, in the kernel's terms: roles, pipes and lines.

use warploom_compiler::{Assertion, BarrierPurpose, RoleInfo};
use warploom_sim::{BlockedWarp, Fault, FaultKind, LoadError, Location, SourceLocation, Wait};

use crate::{CompiledKernel, Error, KernelFault};

pub(crate) fn explain(kernel: &CompiledKernel, fault: &Fault) -> Error {
    let site = fault.site.as_deref();
    let mut place = site.and_then(|site| site.location.source.as_ref());
    let (mut kind, mut message) = (fault.kind.name(), fault.message.as_str());
    match fault.kind {
        FaultKind::Cancelled => return Error::Interrupted,
        FaultKind::InvalidLaunch => return Error::Invalid(format!("cannot launch `{}`: {message}", kernel.name)),
        FaultKind::Trap => {
            let is_here = |known: &&Assertion| place.is_some_and(|at| known.path == at.file && known.line == at.line);
            if let Some(failed) = kernel.code.assertions.iter().find(is_here) {
                (kind, message) = ("assertion", &failed.message);
            } else if let Some(trap) = kernel.code.traps.iter().find(is_here) {
                message = &trap.message;
            }
        }
        _ => {}
    }
    let mut report = format!("{kind} in `{}`: {message}", kernel.name);
    if fault.blocked.is_empty() {
        for (lead, site) in site.map(|site| ("", site)).into_iter().chain(fault.earlier.as_deref().map(|s| ("and ", s)))
        {
            let [x, y, z] = site.block;
            let thread = match site.thread {
                [only, 0, 0] => only.to_string(),
                [x, y, z] => format!("({x}, {y}, {z})"),
            };
            report += &format!("\n{lead}thread {thread} of block ({x}, {y}, {z})");
            if let Some(role) = role_of(kernel, site.thread[0] / 32, &site.location) {
                report += &format!(", in {}", role_name(role));
            }
            report += &quote(kernel, &site.location);
        }
    } else {
        let waits = summarize(kernel, &fault.blocked);
        place = waits.first().and_then(|(_, location)| location.source.as_ref());
        for (sentence, location) in waits {
            report += &format!("\n{sentence}{}", quote(kernel, location));
        }
    }
    let (path, line) = place.map(|place| (place.file.clone(), place.line)).unzip();
    Error::Fault(Box::new(KernelFault { kind, path, line, report }))
}

/// Why the simulator cannot load a kernel: the user's inline PTX, which is all that stands in braces, or a bug of ours.
pub(crate) fn unreadable(kernel: &CompiledKernel, error: &LoadError) -> Error {
    let before: Vec<&str> = kernel.code.ptx.lines().take(error.line as usize).collect();
    let mut stretch = before.iter().rev().take_while(|line| !line.starts_with("\t.loc "));
    if stretch.any(|line| *line == "\t{") {
        let (name, problem) = (&kernel.name, &error.message);
        return Error::Invalid(format!("the simulator cannot run the inline PTX of `{name}`: {problem}"));
    }
    Error::Internal(format!("the simulator cannot load `{}`: {error}", kernel.name))
}

/// One sentence for each group of warps that wait alike. Waits that the user wrote come first.
fn summarize<'a>(kernel: &CompiledKernel, blocked: &'a [BlockedWarp]) -> Vec<(String, &'a Location)> {
    let mut blocked: Vec<&BlockedWarp> = blocked.iter().collect();
    blocked.sort_by_key(|warp| purpose(kernel, warp.wait).is_none());
    let mut waits: Vec<(String, &Location)> = Vec::new();
    for BlockedWarp { warp, location, wait } in blocked {
        let who = match role_of(kernel, *warp, location) {
            Some(role) => role_name(role),
            None if kernel.code.roles.is_empty() => "the program".into(),
            None => "a warp outside the roles".into(),
        };
        let sentence = match purpose(kernel, *wait) {
            Some(BarrierPurpose::Pop(pipe)) => format!("{who} waits to pop from pipe `{pipe}`, which is empty"),
            Some(BarrierPurpose::Push(pipe)) => format!("{who} waits to push to pipe `{pipe}`, which is full"),
            Some(BarrierPurpose::Load) => format!("{who} waits for a descriptor's load"),
            Some(BarrierPurpose::Dots) => format!("{who} waits for its dots"),
            Some(BarrierPurpose::Turn) => format!("{who} waits for its turn"),
            None if matches!(wait, Wait::NamedBarrier { .. }) => format!("{who} waits for other warps at a barrier"),
            None => format!("{who} waits for {wait}"),
        };
        if !waits.iter().any(|(known, at)| *known == sentence && at.source == location.source) {
            waits.push((sentence, location));
        }
    }
    waits
}

fn purpose(kernel: &CompiledKernel, wait: Wait) -> Option<&BarrierPurpose> {
    let Wait::Mbarrier { offset, .. } = wait else { return None };
    let offset = u32::try_from(offset).ok()?;
    kernel.code.barriers.iter().find(|barrier| barrier.offsets.contains(&offset)).map(|barrier| &barrier.purpose)
}

/// Several roles may have had this warp, in different branches or one after another: the line decides.
fn role_of<'a>(kernel: &'a CompiledKernel, warp: u32, location: &Location) -> Option<&'a RoleInfo> {
    let candidates = || kernel.code.roles.iter().filter(|role| role.warps.contains(&warp));
    let has_line = |role: &&RoleInfo| {
        let at = location.source.as_ref();
        at.is_some_and(|at| role.lines.iter().any(|(path, line)| *line == at.line && *path == at.file))
    };
    // Code in a branch that has no roles, or before them, belongs to none.
    candidates().find(has_line).or_else(|| candidates().next().filter(|_| location.source.is_none()))
}

pub(crate) fn role_name(role: &RoleInfo) -> String {
    match role.copy {
        Some(copy) => format!("copy {copy} of role \"{}\"", role.name),
        None => format!("role \"{}\"", role.name),
    }
}

/// The place, then the text of its line.
fn quote(kernel: &CompiledKernel, location: &Location) -> String {
    let Some(SourceLocation { file, line, .. }) = &location.source else {
        return format!(", at line {} of the PTX", location.ptx_line);
    };
    match text_of(kernel, file, *line) {
        Some(text) => format!(", at {file}:{line}\n    {text}"),
        None => format!(", at {file}:{line}"),
    }
}

/// A line of the kernel's source, without its indentation.
pub(crate) fn text_of<'a>(kernel: &'a CompiledKernel, path: &str, line: u32) -> Option<&'a str> {
    let mut pieces = kernel.sources.files().filter(|piece| piece.path == path);
    pieces.find_map(|piece| piece.text.lines().nth(line.checked_sub(piece.first_line)? as usize)).map(str::trim)
}
