//! Printing at run time. Every form becomes a format of C's whose conversions match the types of its arguments.

use warploom_ir::thread::Thread;
use warploom_ir::{DType, Op, Special, Tile, Value};

use crate::builtins::{Native, native};
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, Val};

/// What the driver's `vprintf` takes at most.
const MOST_ARGUMENTS: usize = 32;

pub static ROOT: &[Native] = &[native("printf", "format *values", printf)];
pub static PYTHON: &[Native] = &[native("print", "*values hex?", print)];
pub static LANGUAGE: &[Native] = &[native("device_print", "*values hex?", print)];

fn print(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let hex = b.flag(&args[1])?;
    if !b.context.threads {
        return print_tiles(b, &args[0], hex);
    }
    let (mut words, mut numbers) = (Vec::new(), Vec::new());
    for value in args[0].val.items().iter().flat_map(Val::items) {
        match value {
            Val::Tile(_) | Val::Vector(_) => {
                for number in value.leaves() {
                    let (conversion, number) = natural(b, number, hex, 'g')?;
                    words.push(conversion);
                    numbers.push(number);
                }
            }
            other => words.push(escaped(&b.show(other))),
        }
    }
    finish(b, words.join(" ") + "\n", numbers)
}

/// A line for each element of each tile, with its program and its position, as Triton prints them.
fn print_tiles(b: &mut Builder, args: &Arg, hex: bool) -> Fallible<Val> {
    let [prefix, values @ ..] = args.val.items() else { return Err(b.expected(args, "a string, then any tiles")) };
    let prefix = escaped(&b.text(&Arg { val: prefix.clone(), span: args.span })?);
    let program = [0, 1, 2].map(|axis| b.emit(Op::Special(Special::ProgramId(axis)), DType::I32));
    if values.is_empty() {
        let (format, position) = (format!("pid (%d, %d, %d) {prefix}\n"), program[..2].to_vec());
        b.effect(Thread::PrintTile { format, position, value: program[2] }.into());
    }
    let prefix = format!(" {}", prefix.trim_end_matches(' ').trim_end_matches(':'));
    let prefix = prefix.trim_end();
    for (operand, value) in values.iter().enumerate() {
        let tile = b.tensor(&Arg { val: value.clone(), span: args.span })?;
        let (shape, mut position, mut indices) = (b.shape(tile), program.to_vec(), Vec::new());
        for (axis, &extent) in shape.iter().enumerate() {
            let index = b.emit(Op::Arange { start: 0 }, Tile::new(DType::I32, &[extent]));
            let index = b.reshape(index, (0..shape.len()).map(|own| if own == axis { extent } else { 1 }).collect())?;
            position.push(b.broadcast(index, &shape)?);
            indices.push(format!("%{}d", (extent - 1).to_string().len()));
        }
        let label = if values.len() > 1 { format!("(operand {operand}) ") } else { String::new() };
        let (conversion, value) = natural(b, tile, hex, 'f')?;
        let format = format!("pid (%d, %d, %d) idx ({}){prefix}: {label}{conversion}\n", indices.join(", "));
        b.effect(Thread::PrintTile { format, position, value }.into());
    }
    Ok(Val::NONE)
}

fn printf(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    b.require_threads("`wl.printf`")?;
    let wrong = |message: String| {
        Mistake::new(args[0].span, message).advise("give one value for each of %d, %i, %u, %x, %e, %f, %g and %s")
    };
    let (text, mut values) = (b.text(&args[0])?.replace('\0', ""), args[1].val.items().iter());
    let (mut rest, mut format, mut numbers) = (&*text, String::new(), Vec::new());
    while let Some((plain, after)) = rest.split_once('%') {
        let (spec, sized) = after.split_at(after.len() - after_layout(after).len());
        // The value's own type says how long it is.
        let mut tail = sized.trim_start_matches(['l', 'h']).chars();
        let kind = tail.next().ok_or_else(|| wrong("the format ends inside a conversion".into()))?;
        format += plain;
        rest = tail.as_str();
        if kind == '%' {
            format += "%%";
            continue;
        }
        let value = values.next().ok_or_else(|| wrong("the format has more conversions than values".into()))?;
        let value = Arg { val: value.clone(), span: args[1].span };
        if kind == 's' && spec.is_empty() {
            format += &escaped(&b.text(&value)?);
            continue;
        }
        let number = b.tensor(&value)?;
        let (number, length) = match (kind, b.number_type(number)?) {
            ('e' | 'f' | 'g', _) => (b.number_as(&value.val, DType::F64)?, ""),
            ('d' | 'i' | 'u' | 'x', dtype) if dtype.is_int() && dtype.bits() == 64 => (number, "ll"),
            ('d' | 'i' | 'u' | 'x', dtype) if dtype.is_int() => (b.convert(number, DType::I32), ""),
            _ => return Err(wrong(format!("`%{spec}{kind}` cannot print {}", b.describe(&value.val)))),
        };
        format += &format!("%{spec}{length}{kind}");
        numbers.push(number);
    }
    if values.next().is_some() {
        return Err(wrong("the format has fewer conversions than values".into()));
    }
    finish(b, format + rest, numbers)
}

/// What follows a conversion's flags, width and precision.
fn after_layout(text: &str) -> &str {
    let is_digit = |c: char| c.is_ascii_digit();
    let text = text.trim_start_matches(['-', '+', ' ', '0']).trim_start_matches(is_digit);
    text.strip_prefix('.').map_or(text, |precision| precision.trim_start_matches(is_digit))
}

fn finish(b: &mut Builder, format: String, args: Vec<Value>) -> Fallible<Val> {
    if args.len() > MOST_ARGUMENTS {
        let mistake = b.error(format!("one call prints at most {MOST_ARGUMENTS} numbers, not {}", args.len()));
        return Err(mistake.advise("print them in several calls"));
    }
    Ok(b.effect(Thread::Print { format, args }.into()))
}

fn escaped(text: &str) -> String {
    text.replace('%', "%%").replace('\0', "")
}

/// The conversion that suits a value, and the value as that takes it.
fn natural(b: &mut Builder, value: Value, hex: bool, float: char) -> Fallible<(String, Value)> {
    let dtype = b.function.dtype(value);
    let (length, wide) = if dtype.bits() == 64 { ("ll", DType::U64) } else { ("", DType::U32) };
    if hex || b.function.elem(value).pointee().is_some() {
        let unsigned = [DType::U8, DType::U16, DType::U32, DType::U64].into_iter().find(|u| u.bits() == dtype.bits());
        let bits = b.bitcast(value, unsigned.unwrap_or(dtype).into())?;
        return Ok((format!("0x%0{}{length}x", 2 * dtype.bytes()), b.convert(bits, wide)));
    }
    Ok(match dtype.is_float() {
        true => (format!("%{float}"), b.convert(value, DType::F64)),
        false => (format!("%{length}{}", if dtype.is_signed() { 'd' } else { 'u' }), b.convert(value, wide)),
    })
}
