//! The limits and the peak rates of a GPU, and how many blocks fit on one of its multiprocessors.

use serde::{Deserialize, Serialize};
use warploom_compiler::Target;
use warploom_cuda::Properties;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    /// Ten times the major version plus the minor one.
    pub capability: u32,
    pub multiprocessors: u32,
    /// The most that one block may have.
    pub shared_bytes: u32,
    /// The highest clock, in hertz.
    pub clock: f64,
    /// Of its memory, in bytes a second.
    pub bandwidth: f64,
}

/// What does a kernel's arithmetic. A kernel that uses several is held to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Fp32,
    Fp16,
    Fp64,
    Tensor32,
    Tensor16,
    Tensor8,
    Tensor4,
}

/// What a block takes of a multiprocessor.
pub struct Block {
    pub threads: u32,
    pub registers: Option<u32>,
    pub shared_bytes: u32,
    pub barriers: u32,
}

impl Card {
    pub fn real(gpu: &Properties) -> Self {
        Self {
            name: gpu.name.clone(),
            capability: 10 * gpu.capability.0 + gpu.capability.1,
            multiprocessors: gpu.multiprocessors,
            shared_bytes: gpu.shared_bytes,
            clock: 1e3 * f64::from(gpu.clock_khz),
            // Memory moves data on both edges of its clock.
            bandwidth: 2e3 * f64::from(gpu.memory_clock_khz) * f64::from(gpu.memory_bus_bits / 8),
        }
    }

    /// A common card of the target, for launches on the simulator.
    pub fn typical(target: Target) -> Self {
        let (name, multiprocessors, clock, bandwidth) = match target.capability() {
            ..=80 => ("A100", 108, 1.41e9, 2.039e12),
            81..=86 => ("A10", 72, 1.695e9, 0.6e12),
            87..=89 => ("L40S", 142, 2.52e9, 0.864e12),
            90..=99 => ("H100", 132, 1.98e9, 3.352e12),
            100..=119 => ("B200", 148, 1.965e9, 8e12),
            _ => ("RTX 5090", 170, 2.407e9, 1.792e12),
        };
        let (capability, shared_bytes) = (target.capability(), target.shared_bytes());
        Self { name: name.into(), capability, multiprocessors, shared_bytes, clock, bandwidth }
    }

    fn is_for_data_centres(&self) -> bool {
        matches!(self.capability, 80 | 90..=109)
    }

    /// Operations a second, on dense matrices.
    pub fn peak(&self, unit: Unit) -> f64 {
        let tensor16 = match self.capability {
            80 => 2048,
            90 => 4096,
            100..=109 => 8192,
            _ => 1024,
        };
        let fp32 = if self.capability == 80 { 128 } else { 256 };
        let each_cycle = match unit {
            Unit::Fp32 => fp32,
            Unit::Fp64 if self.is_for_data_centres() => fp32 / 2,
            Unit::Fp64 => 4,
            Unit::Fp16 if matches!(self.capability, 80 | 90) => 512,
            Unit::Fp16 => 256,
            Unit::Tensor32 => tensor16 / 2,
            Unit::Tensor16 => tensor16,
            Unit::Tensor8 => 2 * tensor16,
            Unit::Tensor4 => 4 * tensor16,
        };
        f64::from(each_cycle) * f64::from(self.multiprocessors) * self.clock
    }

    /// On one multiprocessor.
    pub fn warps(&self) -> u32 {
        if self.is_for_data_centres() { 64 } else { 48 }
    }

    /// How many such blocks each resource of a multiprocessor has room for.
    pub fn room(&self, block: &Block) -> [(&'static str, u32); 5] {
        const RESERVED_BYTES: u32 = 1024;
        let warps = block.threads.div_ceil(32).max(1);
        let slots = match self.capability {
            86 | 87 => 16,
            _ if self.is_for_data_centres() => 32,
            _ => 24,
        };
        // Each quarter of a multiprocessor has its own registers, and hands them to whole warps in eights.
        let by_registers =
            block.registers.map_or(u32::MAX, |count| 4 * (512 / count.max(1).next_multiple_of(8)) / warps);
        let by_shared =
            (self.shared_bytes + RESERVED_BYTES) / (block.shared_bytes + RESERVED_BYTES).next_multiple_of(128);
        let barriers = match self.capability {
            ..90 => u32::MAX,
            _ if self.is_for_data_centres() => 2 * slots,
            _ => slots,
        };
        [
            ("registers", by_registers),
            ("shared memory", by_shared),
            ("warps", self.warps() / warps),
            ("blocks", slots),
            ("barriers", barriers.checked_div(block.barriers).unwrap_or(u32::MAX)),
        ]
    }
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fp32 => "fp32",
            Self::Fp16 => "packed fp16",
            Self::Fp64 => "fp64",
            Self::Tensor32 => "tf32 tensor cores",
            Self::Tensor16 => "16-bit tensor cores",
            Self::Tensor8 => "8-bit tensor cores",
            Self::Tensor4 => "4-bit tensor cores",
        }
    }
}
