//! Turns on the simulator's checker for the launches that one thread makes.

use std::cell::Cell;

thread_local! {
    /// How many scopes ask for checking. A count, since a binding's scopes need not end in the order they began.
    static SCOPES: Cell<usize> = const { Cell::new(0) };
}

/// Runs `launches`, and checks each kernel that it runs on the simulator from this thread.
///
/// A race then fails with the kind `race`, and a read of shared memory that nothing wrote with `uninitialized`, whether
/// or not it changed a result. Launches on a GPU are not affected.
///
/// ```
/// use warploom::{Buffer, DType, Device, Error, Kernel, Options};
///
/// let source = "
/// import warploom as wl
/// import warploom.language as tl
///
/// @wl.jit
/// def last(out):
///     tl.store(out, tl.program_id(0))
/// ";
/// let last = Kernel::from_source("last.py", source, "last")?;
/// let out = Buffer::new(Device::Simulator, DType::I32, &[0])?;
/// // SAFETY: the simulator keeps the kernel within `out`.
/// let launch = || unsafe { last.launch([2, 1, 1], &[(&out).into()], &Options::default()) };
/// assert!(matches!(warploom::check(launch), Err(Error::Fault(fault)) if fault.kind == "race"));
/// assert!(launch().is_ok());
/// # Ok::<(), warploom::Error>(())
/// ```
pub fn check<T>(launches: impl FnOnce() -> T) -> T {
    struct Scope;
    impl Drop for Scope {
        fn drop(&mut self) {
            end_check();
        }
    }
    begin_check();
    let _scope = Scope;
    launches()
}

pub fn begin_check() {
    SCOPES.set(SCOPES.get() + 1);
}

pub fn end_check() {
    SCOPES.set(SCOPES.get().saturating_sub(1));
}

pub(crate) fn is_checking() -> bool {
    SCOPES.get() > 0
}
