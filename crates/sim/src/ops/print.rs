//! `vprintf`, with C's conversions of numbers. Lanes print in order, to the process's standard output.

use std::io::{self, Write};

use warploom_ptx::{Reg, Space, Ty};

use super::load_store::read;
use crate::FaultKind;
use crate::decode::{Decoded, Decoder};
use crate::memory::Intent;
use crate::program::Action;
use crate::warp::{Context, Step, fault};

pub(super) fn decode(dec: &mut Decoder, d: Reg, format: Reg, args: Reg) -> Decoded<Action> {
    let (d, format, args) = (dec.result(d, Ty::B32)?, dec.source(format, Ty::B64)?, dec.source(args, Ty::B64)?);
    Ok(Action::effect(move |cx, lanes| {
        let mut out = Vec::new();
        cx.for_each_lane(lanes, |cx, lane| {
            let [format, args] = [format, args].map(|slot| cx.warp.regs.get(slot, lane));
            print(cx, lane, format, args, &mut out)
        })?;
        // A closed stream is no reason to fail a launch.
        let _ = io::stdout().write_all(&out).and_then(|()| io::stdout().flush());
        cx.warp.regs.write(d, [0u32; 32], lanes);
        Ok(())
    }))
}

fn print(cx: &mut Context<'_>, lane: usize, format: u64, mut args: u64, out: &mut Vec<u8>) -> Step {
    let mut load = |address: u64, bytes: u64| -> Step<u64> {
        let pointer = cx.locate(Space::Generic, address, bytes, Intent::Read, lane)?;
        // SAFETY: `locate` checked these bytes.
        Ok(unsafe { read(pointer, bytes as usize) })
    };
    let mut bytes = Vec::new();
    while let byte @ 1.. = load(format + bytes.len() as u64, 1)? {
        bytes.push(byte as u8);
    }
    let text = String::from_utf8_lossy(&bytes);
    let mut rest = &*text;
    while let Some((plain, after)) = rest.split_once('%') {
        out.extend(plain.bytes());
        let Some((spec, tail)) = after.split_once(|c: char| !"-+ .l0123456789".contains(c)) else { break };
        let (kind, wide) = (after.as_bytes()[spec.len()], spec.contains('l'));
        rest = tail;
        let size = match kind {
            b'%' => {
                out.push(b'%');
                continue;
            }
            b'd' | b'i' | b'u' | b'x' if !wide => 4,
            b'd' | b'i' | b'u' | b'x' | b'e' | b'f' | b'g' => 8,
            _ => return fault(FaultKind::IllegalInstruction, format!("cannot print `%{}`", char::from(kind))),
        };
        args = args.next_multiple_of(size) + size;
        out.extend(convert(spec.trim_end_matches('l'), kind, load(args - size, size)?, wide).bytes());
    }
    out.extend(rest.bytes());
    Ok(())
}

/// `spec` has the flags, the width and the precision.
fn convert(spec: &str, kind: u8, bits: u64, wide: bool) -> String {
    let (flags, sizes) = spec.split_at(spec.len() - spec.trim_start_matches(['-', '+', ' ', '0']).len());
    let number = |digits: &str| usize::from(digits.parse::<u8>().unwrap_or(0));
    let (width, precision) = sizes.split_once('.').map_or((number(sizes), None), |(w, p)| (number(w), Some(number(p))));
    let (least, float) = (precision.unwrap_or(1), f64::from_bits(bits));
    let signed = if wide { bits as i64 } else { i64::from(bits as i32) };
    let (negative, digits) = match kind {
        b'd' | b'i' => (Some(signed < 0), format!("{:0least$}", signed.unsigned_abs())),
        b'u' => (None, format!("{bits:0least$}")),
        b'x' => (None, format!("{bits:0least$x}")),
        _ => (Some(float.is_sign_negative()), magnitude(float.abs(), kind, precision.unwrap_or(6))),
    };
    let sign = match negative {
        Some(true) => "-",
        Some(false) => ["+", " "].into_iter().find(|flag| flags.contains(flag)).unwrap_or(""),
        None => "",
    };
    let room = width.saturating_sub(sign.len());
    match (flags.contains('-'), flags.contains('0')) {
        (true, _) => format!("{sign}{digits:room$}"),
        (_, true) => format!("{sign}{digits:0>room$}"),
        _ => format!("{:>width$}", format!("{sign}{digits}")),
    }
}

fn magnitude(value: f64, kind: u8, precision: usize) -> String {
    if !value.is_finite() {
        return if value.is_nan() { "nan" } else { "inf" }.into();
    }
    let places = if kind == b'g' { precision.max(1) - 1 } else { precision };
    let scientific = format!("{value:.places$e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: i32 = exponent.parse().unwrap_or(0);
    let trimmed = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    match kind {
        b'f' => format!("{value:.precision$}"),
        b'e' => format!("{mantissa}e{exponent:+03}"),
        _ if (-4..=places as i32).contains(&exponent) => {
            trimmed(&format!("{value:.0$}", (places as i32 - exponent) as usize))
        }
        _ => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}
