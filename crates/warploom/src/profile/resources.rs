//! What a launch takes of a card, by the compiler, ptxas and the driver, whichever are at hand.

use warploom_ptx::{Space, Variable};

use super::card::{Block, Card, Unit};
use super::data::{Program, Resources, SharedBuffer};
use super::ptxas::{self, Assembly};
use crate::probe;

/// What is learnt from a program's PTX, once.
#[derive(Debug)]
pub struct Inspection {
    pub unit: Unit,
    /// The arrays that the PTX declares, as other compilers' kernels do.
    declared: Vec<SharedBuffer>,
    assembly: Result<Assembly, String>,
}

/// What is known when a kernel is launched.
pub struct Demand {
    pub target: &'static str,
    pub programs: f64,
    pub threads: u32,
    pub shared_bytes: u32,
    pub buffers: Vec<SharedBuffer>,
    pub driver: Option<Driver>,
}

/// What the driver says of a kernel on the card that it runs on.
pub struct Driver {
    pub registers: u32,
    pub local_bytes: u32,
    pub blocks_per_multiprocessor: u32,
    /// On the whole card, if they form clusters, which leave some multiprocessors idle.
    pub blocks_in_clusters: Option<u32>,
}

impl Program {
    pub fn inspect(&self, target: &str) -> &Inspection {
        self.inspection.get_or_init(|| {
            // Inline assembly can be beyond the parser.
            let module = warploom_ptx::parse_entry(&self.ptx, Some(&self.entry)).ok().map(|(module, _)| module);
            let entry = module.iter().flat_map(|module| &module.entries).find(|entry| entry.name == self.entry);
            let buffer = |variable: &Variable| {
                let bytes = variable.bytes.filter(|_| variable.space == Space::Shared)?;
                Some(SharedBuffer { name: format!("`{}`", variable.name), bytes, path: String::new(), line: 0 })
            };
            Inspection {
                unit: entry.map_or(Unit::Fp32, probe::unit_of),
                declared: entry.iter().flat_map(|entry| &entry.variables).filter_map(buffer).collect(),
                assembly: ptxas::assemble(&self.ptx, &self.entry, module.as_ref().map_or(target, |m| &m.target)),
            }
        })
    }
}

pub fn assess(demand: Demand, inspection: &Inspection, card: &Card) -> Resources {
    let Demand { programs, threads, shared_bytes, mut buffers, driver, .. } = demand;
    let (assembly, driver) = (inspection.assembly.as_ref().ok(), driver.as_ref());
    let declared = || inspection.declared.iter().map(|buffer| buffer.bytes).sum();
    let block = Block {
        threads,
        registers: driver.map(|driver| driver.registers).or(assembly.map(|assembly| assembly.registers)),
        shared_bytes: shared_bytes + assembly.map_or_else(declared, |assembly| assembly.static_shared_bytes),
        barriers: assembly.map_or(0, |assembly| assembly.barriers),
    };
    let room = card.room(&block);
    let least = room.iter().map(|&(_, blocks)| blocks).min().unwrap_or(0);
    let blocks = driver.map_or(least, |driver| driver.blocks_per_multiprocessor);
    let resident = driver.and_then(|driver| driver.blocks_in_clusters).unwrap_or(blocks * card.multiprocessors);
    // A spill is to local memory.
    let unspilled = driver.filter(|driver| driver.local_bytes == 0).map(|_| 0);
    buffers.extend(inspection.declared.iter().cloned());
    buffers.sort_by_key(|buffer| std::cmp::Reverse(buffer.bytes));
    Resources {
        threads,
        shared_bytes: block.shared_bytes,
        buffers,
        registers: block.registers,
        spilled_bytes: unspilled.or(assembly.map(|assembly| assembly.spilled_bytes)),
        notices: inspection
            .assembly
            .as_ref()
            .map_or_else(|why| vec![why.clone()], |assembly| assembly.warnings.clone()),
        blocks_per_multiprocessor: blocks,
        occupancy: f64::from(blocks * threads.div_ceil(32)) / f64::from(card.warps()),
        limiters: room.iter().filter(|&&(_, blocks)| blocks == least).map(|&(name, _)| name.into()).collect(),
        waves: programs / f64::from(resident.max(1)),
    }
}
