//! Bounds the waits of kernels on a GPU, and says afterwards who waited for what.
//!
//! A warp that has polled for too long writes a record to the host's memory, which outlives the fault, and ends the
//! kernel by a misaligned store. With a call such as `vprintf` ptxas would serialize `wgmma`, and with a `trap` it would
//! keep the role to the registers that it started with. Only loops are bounded: a warp that hangs at a barrier waits
//! for one that hangs in a loop.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use warploom_cuda::{Gpu, HostMemory};
use warploom_ptx::{Entry, RegClass};

use super::{Insertions, Legend, Wait, add_params, linear_index};
use crate::profile::Cause;
use crate::{Error, KernelFault, fault};

/// There is a record for each warp that can be resident: its kernel, its site and warp, and two words for its block.
pub(super) const RECORD_BYTES: usize = 16 * 64 * 256;
/// How long a warp that has given up leaves the others to do so too, before it ends them all.
const GRACE: Duration = Duration::from_millis(100);

const PARAMS: [&str; 4] = ["probe_records", "probe_kernel", "probe_limit", "probe_last_call"];

static RECORDS: OnceLock<Result<HostMemory, Error>> = OnceLock::new();
/// A record names its kernel by one more than its index here.
static KERNELS: Mutex<Vec<Arc<Legend>>> = Mutex::new(Vec::new());

thread_local! {
    /// The limit of each open scope, and the GPUs that it has launched on.
    static SCOPES: RefCell<Vec<(Duration, Vec<&'static Gpu>)>> = const { RefCell::new(Vec::new()) };
}

/// Runs `launches`, and ends any kernel that it starts on a GPU from this thread if one of its waits lasts for `limit`.
///
/// It then waits for those GPUs. A kernel that was ended gives a fault of the kind `deadlock`, with the role, the pipe
/// and the line. As after any fault on a GPU, the process cannot use that GPU again.
pub fn bound_waits<T>(limit: Duration, launches: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    struct Scope(usize);
    impl Drop for Scope {
        fn drop(&mut self) {
            SCOPES.with_borrow_mut(|scopes| scopes.truncate(self.0));
        }
    }
    let _scope = Scope(SCOPES.with_borrow(Vec::len));
    begin_bounds(limit);
    let outcome = launches();
    end_bounds().and(outcome)
}

pub fn begin_bounds(limit: Duration) {
    SCOPES.with_borrow_mut(|scopes| scopes.push((limit, Vec::new())));
}

pub fn end_bounds() -> Result<(), Error> {
    let Some((limit, gpus)) = SCOPES.with_borrow_mut(Vec::pop) else { return Ok(()) };
    let Err(error) = gpus.iter().try_for_each(|gpu| gpu.synchronize()) else { return Ok(()) };
    let records = RECORDS.get().and_then(|records| records.as_ref().ok()).map(HostMemory::read).unwrap_or_default();
    let kernels = KERNELS.lock().unwrap_or_else(PoisonError::into_inner);
    Err(explain(&records, &kernels, limit).unwrap_or_else(|| error.into()))
}

pub(super) fn is_bounding() -> bool {
    SCOPES.with_borrow(|scopes| !scopes.is_empty())
}

/// The number by which a kernel's records name it.
pub(super) fn register(legend: Arc<Legend>) -> u64 {
    let mut kernels = KERNELS.lock().unwrap_or_else(PoisonError::into_inner);
    kernels.push(legend);
    kernels.len() as u64
}

/// The probes' parameters for a launch in the innermost scope.
pub(super) fn prepare(gpu: &'static Gpu, kernel: u64) -> Result<[u64; PARAMS.len()], Error> {
    let records = RECORDS.get_or_init(|| Ok(HostMemory::zeros(gpu, RECORD_BYTES)?)).as_ref().map_err(Clone::clone)?;
    SCOPES.with_borrow_mut(|scopes| {
        let (limit, gpus) = scopes.last_mut().expect("a scope is open");
        gpus.extend(Some(gpu).filter(|gpu| gpus.iter().all(|known| known.ordinal() != gpu.ordinal())));
        Ok(params(records.address(), kernel, *limit))
    })
}

pub(super) fn params(records: u64, kernel: u64, limit: Duration) -> [u64; PARAMS.len()] {
    let nanoseconds = |time: Duration| time.as_nanos().min(i64::MAX as u128) as u64;
    [records, kernel, nanoseconds(limit), nanoseconds(limit.saturating_add(limit.min(GRACE)))]
}

pub(super) fn insert(entry: &mut Entry, waits: &[Wait], to: &mut Insertions) {
    add_params(entry, &PARAMS);
    let since = entry.new_reg(RegClass::B64);
    // The comparison is signed, in case the timer is set back.
    let is_before = |limit: &str| {
        format!(
            "mov.u64 %waited, %globaltimer; sub.s64 %waited, %waited, {since};
            ld.param.b64 %limit, [{limit}]; setp.lt.s64 %early, %waited, %limit;"
        )
    };
    for Wait { statements, site } in waits.iter().filter(|wait| wait.is_loop()) {
        to.before(statements.start, format!("mov.u64 {since}, %globaltimer;"));
        let give_up = format!(
            ".reg .b64 %waited, %limit, %record; .reg .pred %early; .reg .b32 %slot, %word<4>;
            {within_limit} @%early bra.uni patient;
            {thread}
            mov.u32 %slot, %smid; mov.u32 %word0, %warpid; mad.lo.u32 %slot, %slot, 64, %word0; and.b32 %slot, %slot, {slots};
            ld.param.b64 %record, [probe_records]; mad.wide.u32 %record, %slot, 16, %record;
            mov.u32 %word2, %ctaid.y; mov.u32 %word3, %ctaid.z; mad.lo.u32 %word3, %word3, 65536, %word2;
            ld.param.b32 %word0, [probe_kernel]; shr.u32 %word1, %thread, 5; add.u32 %word1, %word1, {site};
            mov.u32 %word2, %ctaid.x; st.volatile.global.v4.b32 [%record], {{%word0, %word1, %word2, %word3}};
            fence.acq_rel.sys;
            linger:
            {within_grace} @%early bra.uni linger;
            st.volatile.global.b32 [%record+1], %word0;
            patient:",
            within_limit = is_before("probe_limit"),
            within_grace = is_before("probe_last_call"),
            thread = linear_index("%thread", "tid"),
            slots = RECORD_BYTES / 16 - 1,
            site = 32 * site,
        );
        to.before(statements.start + 1, give_up);
    }
}

/// Tells of the first block in which any warp gave up.
pub(super) fn explain(records: &[u8], kernels: &[Arc<Legend>], limit: Duration) -> Option<Error> {
    let record = |words: &[[u8; 4]]| {
        let [kernel, place, x, yz] = [0, 1, 2, 3].map(|word| u32::from_le_bytes(words[word]));
        Some(((kernel.checked_sub(1)? as usize, [yz >> 16, yz & 0xFFFF, x]), place % 32, place as usize / 32))
    };
    let mut records: Vec<_> = records.as_chunks().0.chunks(4).filter_map(record).collect();
    records.sort_unstable();
    let (first @ (kernel, [z, y, x]), ..) = *records.first()?;
    let (legend, blocks) = (kernels.get(kernel)?, records.chunk_by(|a, b| a.0 == b.0).count());

    let mut report = format!("deadlock in `{}`: a wait in block ({x}, {y}, {z}) lasted for {limit:?}", legend.name);
    if blocks > 1 {
        report += &format!(", as did waits in {} more", blocks - 1);
    }
    let mut waits = Vec::new();
    for &(_, warp, site) in records.iter().filter(|record| record.0 == first) {
        let site = legend.sites.get(site)?;
        let mut roles = legend.roles_at(warp, site);
        if roles.is_empty() {
            roles.extend(legend.roles.iter().find(|role| role.warps.contains(&warp)));
        }
        let names: Vec<String> = roles.into_iter().map(fault::role_name).collect();
        let wait = (if names.is_empty() { "the program".into() } else { names.join(" or ") }, site);
        waits.extend(Some(wait).filter(|wait| !waits.contains(wait)));
    }
    for (who, site) in &waits {
        let state = match site.cause {
            Cause::Pop => ", which is empty",
            Cause::Push => ", which is full",
            _ => "",
        };
        report += &format!("\n{who} waits {}{state}, at {}:{}\n    {}", site.what, site.path, site.line, site.text);
    }
    let place = waits.first().filter(|(_, site)| site.line > 0).map(|(_, site)| (site.path.clone(), site.line));
    let (path, line) = place.unzip();
    Some(Error::Fault(Box::new(KernelFault { kind: "deadlock", path, line, report })))
}
