//! Runs PTX on the host and reports its faults.
