//! Any text is refused with a diagnostic that renders, or builds into IR that verifies.
//!
//! As in the front end's own tests, a parameter whose default is a string such as `"*fp16"` gets that type. One with
//! no default and no annotation is a pointer if it comes early, and otherwise an integer.

#![no_main]

mod mutate;

use std::hint::black_box;

use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target};
use warploom_front::{Annotation, Argument, Constant, Declared, Definition, Error, Module, Options, ThreadArgument};
use warploom_ir::verify;

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate::mutate(data, size, max_size, seed)
});
fuzz_crossover!(|own: &[u8], other: &[u8], out: &mut [u8], seed: u32| { mutate::cross(own, other, out, seed) });

fuzz_target!(|text: &str| {
    match Module::parse("fuzzed.py", text) {
        Err(error) => drop(black_box(error.to_string())),
        Ok(module) => {
            black_box(module.choose("fuzzed.py", None).ok());
            let kernel = module.functions().last();
            black_box(kernel.and_then(|kernel| build(&kernel).err()).map(|error| error.to_string()));
        }
    }
});

fn build(kernel: &Definition) -> Result<(), Error> {
    black_box(kernel.check_spelling().map_err(|error| error.to_string()).ok());
    let mut declared = kernel.declare(&[])?;
    for (index, (declared, parameter)) in declared.iter_mut().zip(kernel.parameters()).enumerate() {
        let constexpr = parameter.annotation == Annotation::Constexpr;
        let text = match declared {
            Some(Declared::Constant(Constant::Str(text))) if text.starts_with("desc ") => {
                format!("tensordesc<{}]>", text[5..].replacen(' ', "[", 1).replace(' ', ","))
            }
            Some(Declared::Constant(Constant::Str(text))) => text.to_string(),
            Some(_) => continue,
            None => if constexpr {
                "32"
            } else if index < 3 {
                "*fp16:16"
            } else {
                "i32"
            }
            .into(),
        };
        *declared = Declared::parse(&text, constexpr).ok().or(declared.take());
    }
    let mut arguments = kernel.arguments(&declared)?;
    let domain = kernel.domain_rank().filter(|_| kernel.is_thread_level());
    arguments.extend(domain.map(|rank| Argument::Thread(ThreadArgument::Domain(rank))));
    let function =
        warploom_front::build(kernel, &arguments, &Options { cluster: 2, debug: true, ..Options::default() })?;
    if let Err(error) = verify(&function) {
        panic!("the front end built invalid IR: {error}");
    }
    Ok(())
}
