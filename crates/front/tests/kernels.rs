//! Builds every kernel in `kernels/`, and checks the expectations written beside its lines.
//!
//! A kernel is a `@jit` function whose name does not start with an underscore. A parameter whose default is a string
//! such as `"i32"`, `"*fp16"` or `"desc fp16 64 32"` gets an argument of that type. At the end of a line:
//!
//! - `#: fp32[16]` is the type of the last value that the line makes;
//! - `#! text` is part of the message of an error there. A kernel with no such line must build and verify.
//!
//! Each file's errors are also rendered into the `.txt` beside it, which `UPDATE_EXPECT=1` refreshes.

use std::fs;
use std::path::{Path, PathBuf};

use warploom_front::{Annotation, Argument, Constant, Definition, Error, Module, Options, build};
use warploom_ir::{DType, Elem, Function, Padding, Sources, Span, verify};

fn files() -> Vec<PathBuf> {
    let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kernels")).unwrap();
    let mut paths: Vec<PathBuf> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "py"));
    paths.sort();
    paths
}

fn typed_argument(spec: &str) -> Option<Argument> {
    let dtype = |name: &str| -> Option<DType> {
        if let Constant::Type(tile) = Constant::dtype_named(name)? { Some(tile.elem.repr()) } else { None }
    };
    Some(match spec.split(' ').collect::<Vec<_>>()[..] {
        ["desc", name, ref block @ ..] => {
            let block = block.iter().map(|extent| extent.parse().ok()).collect::<Option<_>>()?;
            Argument::Descriptor { dtype: dtype(name)?, block, padding: Padding::Zero, ragged: true }
        }
        _ => match spec.strip_prefix('*') {
            Some(name) => Argument::Value { elem: Elem::Ptr(dtype(name)?), divisor: 16 },
            None => Argument::Value { elem: dtype(spec)?.into(), divisor: 1 },
        },
    })
}

fn build_kernel(kernel: &Definition) -> Result<Function, Error> {
    let mut arguments = Vec::new();
    for (index, parameter) in kernel.parameters().iter().enumerate() {
        let default = kernel.default(index)?.unwrap_or(Constant::None);
        let typed = if let Constant::Str(spec) = &default { typed_argument(spec) } else { None };
        arguments.push(
            typed.filter(|_| parameter.annotation != Annotation::Constexpr).unwrap_or(Argument::Constant(default)),
        );
    }
    build(kernel, &arguments, &Options { cluster: 2, debug: kernel.name().contains("debug"), ..Options::default() })
}

fn kernels(module: &Module) -> impl Iterator<Item = Definition> {
    module.functions().filter(|function| !function.name().starts_with('_'))
}

fn line_of(sources: &Sources, span: Span) -> usize {
    sources.locate(span).unwrap().line as usize - 1
}

#[test]
fn kernels_meet_their_expectations() {
    let mut failures = Vec::new();
    for path in files() {
        let (name, text) = (path.file_name().unwrap().to_str().unwrap(), fs::read_to_string(&path).unwrap());
        let module = Module::parse(name, &text).unwrap_or_else(|error| panic!("{error}"));
        let lines: Vec<&str> = text.lines().collect();
        let (mut types, mut errors, mut rendered) = (vec![None; lines.len()], vec![None; lines.len()], String::new());
        for kernel in kernels(&module) {
            match build_kernel(&kernel) {
                Ok(function) => {
                    failures.extend(verify(&function).err().map(|error| format!("{name}: {}: {error}", kernel.name())));
                    function.body.walk(&mut |inst| {
                        // A reduction's own block has its line too, and comes later.
                        let line = line_of(&function.sources, inst.span);
                        let inside = types[line].as_ref().is_some_and(|(last, _)| Some(last) > inst.results.last());
                        if let Some(&result) = inst.results.last().filter(|_| !inside) {
                            types[line] = Some((result, function.ty(result).to_string()));
                        }
                    });
                }
                Err(error) => {
                    let line = line_of(&error.sources, error.diagnostic.span);
                    if !lines[line].contains("#! ") {
                        failures.push(error.to_string());
                    }
                    rendered += &format!("{error}\n\n");
                    errors[line] = Some(error.diagnostic.message);
                }
            }
        }
        for (index, line) in lines.iter().enumerate() {
            let (found, error) = (types[index].as_ref().map(|(_, ty)| ty.as_str()), errors[index].as_deref());
            let wrong_type = line.split_once("#: ").is_some_and(|(_, expected)| found != Some(expected));
            let wrong_error =
                line.split_once("#! ").is_some_and(|(_, part)| !error.is_some_and(|text| text.contains(part)));
            if wrong_type || wrong_error {
                failures.push(format!("{name}:{}: {}\n    found {:?}", index + 1, line.trim(), error.or(found)));
            }
        }
        if !rendered.is_empty() && failures.is_empty() {
            expect_test::expect_file![path.with_extension("txt")].assert_eq(&rendered);
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

/// Swaps words between the lines of each kernel. Whatever comes of it is a diagnostic that renders, or valid IR.
#[test]
fn scrambled_kernels_are_refused_or_valid() {
    let rounds: u32 = std::env::var("WARPLOOM_FUZZ_ROUNDS").map_or(4, |rounds| rounds.parse().unwrap());
    let mut state = 0x9E37_79B9_7F4A_7C15_u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    let extras = "None 0 1 2 16 True 1.5 () (1,2) '' tl.int1 tl.float8e5 tl.uint64 tl.sum 4294967296 [None] (-1)";
    for path in files().iter().filter(|path| !path.ends_with("limits.py")) {
        let text = fs::read_to_string(path).unwrap();
        let pieces: Vec<&str> = text.split("\n\n\n").collect();
        let shared: Vec<&str> =
            pieces.iter().copied().filter(|piece| !piece.contains("def ") || piece.contains("def _")).collect();
        for piece in pieces.iter().filter(|piece| !shared.contains(piece)) {
            let in_word = |c: char| c.is_alphanumeric() || c == '_';
            let words: Vec<&str> = piece.split(|c| !in_word(c)).filter(|word| !word.is_empty()).collect();
            let pool: Vec<&str> = words.iter().copied().chain(extras.split(' ')).collect();
            for _ in 0..rounds {
                let word = words[below(words.len())];
                let at = word.as_ptr() as usize - piece.as_ptr() as usize;
                let scrambled = [&piece[..at], pool[below(pool.len())], &piece[at + word.len()..]].concat();
                let Ok(module) = Module::parse("scrambled.py", &[&shared.join("\n"), "\n", &scrambled].concat()) else {
                    continue;
                };
                for kernel in kernels(&module) {
                    match build_kernel(&kernel) {
                        Ok(function) => assert_eq!(verify(&function).err().map(|e| e.to_string()), None, "{scrambled}"),
                        Err(error) => assert!(error.to_string().contains("scrambled.py:"), "{error}\n{scrambled}"),
                    }
                }
            }
        }
    }
}
