//! Any text is refused by the PTX parser, or runs on the simulator to its end or to a fault.
//!
//! The kernel gets a buffer that it may write and one that it may only read. Both lie between pages that cannot be
//! touched, and the second is protected, so a stray access by the simulator itself ends the process. Each text runs
//! plainly, checked or counted, as its length decides.

#![no_main]

mod mutate;

use std::hint::black_box;
use std::ptr;
use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target};
use warploom_sim::{Launch, Program, Region, Swizzle, TensorElement, TensorMap};

const BYTES: usize = 64 << 10;
/// Wider than any offset that an instruction can add to an address.
const MOAT: usize = 1 << 33;

static BUFFERS: LazyLock<[u64; 2]> =
    LazyLock::new(|| [libc::PROT_READ | libc::PROT_WRITE, libc::PROT_READ].map(island));

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate::mutate(data, size, max_size, seed)
});
fuzz_crossover!(|own: &[u8], other: &[u8], out: &mut [u8], seed: u32| { mutate::cross(own, other, out, seed) });

fuzz_target!(|text: &str| {
    let Ok(module) = warploom_ptx::parse(text) else { return };
    black_box(warploom_ptx::print(&module));
    let ([entry], Ok(program)) = (&module.entries[..], Program::load(text)) else { return };

    let [output, input] = *BUFFERS;
    // SAFETY: the first buffer is writable, and no run is under way.
    unsafe { ptr::write_bytes(output as *mut u8, 0, BYTES) };
    let mut addresses = [output, input].into_iter().cycle();
    let param = |bytes| match bytes {
        8 => addresses.next().unwrap_or(0).to_le_bytes().to_vec(),
        128 => tensor_map(output),
        _ => (0..bytes.min(1 << 16)).map(|byte| if byte == 0 { 48 } else { 0 }).collect(),
    };
    let params: Vec<Vec<u8>> = entry.params.iter().map(|param| param.kind.bytes()).map(param).collect();
    let region = |address, writable| Region { address, len: BYTES as u64, writable, name: "buffer" };
    let cluster = entry.reqnctapercluster.unwrap_or([1; 3]);
    let launch = Launch {
        grid: [cluster[0].max(2), cluster[1], cluster[2]],
        block: entry.reqntid.unwrap_or([64, 1, 1]),
        dynamic_shared_bytes: 16 << 10,
        params: &params.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        regions: &[region(output, true), region(input, false)],
        check: text.len() % 2 == 0,
        max_steps: 4000,
        ..Launch::default()
    };
    // SAFETY: the buffers live as long as the process, and nothing else uses them.
    let outcome =
        unsafe { if text.len() % 3 == 0 { program.profile(&launch).map(drop) } else { program.run(&launch) } };
    black_box(outcome.map_err(|fault| fault.to_string()).ok());
});

/// A map of the whole buffer, as rows of 128 bytes.
fn tensor_map(address: u64) -> Vec<u8> {
    let map = TensorMap {
        element: TensorElement::F16,
        rank: 2,
        address,
        dims: [64, BYTES as u64 / 128, 1, 1, 1],
        strides: [128, 16, 16, 16],
        box_dims: [64, 16, 1, 1, 1],
        element_strides: [1; 5],
        swizzle: Swizzle::Bytes128,
        fill_nan: false,
    };
    map.encode().expect("the map is valid").into()
}

fn island(protection: libc::c_int) -> u64 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the mapping is new, and the part that is opened lies inside it.
    unsafe {
        let moat = libc::mmap(ptr::null_mut(), 2 * MOAT + BYTES, libc::PROT_NONE, flags, -1, 0);
        assert_ne!(moat, libc::MAP_FAILED, "there is no room for the buffers");
        assert_eq!(libc::mprotect(moat.byte_add(MOAT), BYTES, protection), 0);
        moat.byte_add(MOAT).expose_provenance() as u64
    }
}
