//! The printer and the parser against each other, and the parser against text it did not print.

use warploom_ptx::{Control, Instr, Statement, parse, parse_with_lines, print};

/// Written the way the printer spells it. The Python tests pass the same file through ptxas.
const EVERY_INSTRUCTION: &str = include_str!("every_instruction.ptx");
const BLACKWELL: &str = include_str!("blackwell.ptx");

fn kernel(body: &str) -> String {
    format!(".version 8.0\n.target sm_90a\n.entry k() {{\n.reg .b32 %r<4>; .reg .pred p;\n{body}\n}}")
}

#[test]
fn printing_what_was_parsed_reproduces_the_text() {
    let module = parse(EVERY_INSTRUCTION).unwrap();
    assert_eq!(module.files[0].path, "a \"quoted\" \\ café.py");
    let printed = print(&module);
    for (printed, original) in printed.lines().zip(EVERY_INSTRUCTION.lines()) {
        assert_eq!(printed, original);
    }
    assert_eq!(printed.len(), EVERY_INSTRUCTION.len());
}

#[test]
fn blackwell_is_reproduced_too() {
    // The last lines need registers of other widths, which become ordinary ones with a move more on each round trip.
    let is_scoped = |line: &&str| line.contains("%scratch");
    let plain: String = BLACKWELL.split_inclusive('\n').filter(|line| !is_scoped(line)).collect();
    assert_eq!(print(&parse(&plain).unwrap()), plain);
    let shape = |line: &str| line.replace(|c: char| c.is_ascii_digit(), "");
    let printed = print(&parse(BLACKWELL).unwrap());
    let scoped = |text: &str| text.lines().filter(is_scoped).map(shape).collect::<Vec<_>>();
    assert_eq!(scoped(&printed), scoped(BLACKWELL));
}

#[test]
fn scopes_keep_their_own_registers_and_labels() {
    let wait = "{ .reg .pred p; again: setp.eq.u32 p, %r1, 0x10; @!p bra again; @p bra done; }";
    let module = parse(&kernel(&format!("{wait}\n{wait}\ndone: @p ret;"))).unwrap();
    let printed = print(&module);
    let body: Vec<_> = printed.lines().skip_while(|line| *line != "$L0:").map(str::trim).collect();
    let expected = "$L0: setp.eq.u32 %p1, %r1, 16; @!%p1 bra $L0; @%p1 bra $L1; \
                    $L2: setp.eq.u32 %p2, %r1, 16; @!%p2 bra $L2; @%p2 bra $L1; $L1: @%p0 ret; }";
    assert_eq!(body.join(" "), expected);
    assert_eq!(print(&parse(&printed).unwrap()), printed);
}

#[test]
fn statements_know_their_lines() {
    let (module, lines) = parse_with_lines(&kernel("/* two\nlines */ exit; // gone\n\nret;")).unwrap();
    assert_eq!(lines, [[6, 8]]);
    assert_eq!(module.entries[0].body[1], Statement::Instr { guard: None, instr: Instr::Control(Control::Ret) });
}

#[test]
fn errors_name_the_problem_and_its_line() {
    for (body, message) in [
        ("tex.1d.v4.s32.s32 {%r0}, [t, {%r1}];", "unsupported instruction `tex.1d.v4.s32.s32`"),
        ("add.cc.u32 %r0, %r1, %r2;", "unsupported instruction `add.cc.u32`: unexpected `.cc`"),
        ("ld.v2.b32 %r0, [%r1];", "unsupported instruction `ld.v2.b32`: expected 2 values, found 1"),
        ("mov.b32 %r4, 0;", "unknown name `%r4`"),
        ("bra nowhere;", "unknown label `nowhere`"),
        (".reg .b64 %many<4000000000>;", "too many registers"),
    ] {
        assert_eq!(parse(&kernel(body)).unwrap_err().to_string(), format!("PTX line 5: {message}"));
    }
}

#[test]
fn instructions_report_their_registers() {
    let module = parse(&kernel("@p atom.shared.cas.b32 %r0, [%r1], %r2, %r3; ld.shared.b32 %r0, [%r1];")).unwrap();
    let [atomic @ Statement::Instr { instr, .. }, Statement::Instr { instr: load, .. }] = &module.entries[0].body[..]
    else {
        panic!("expected two instructions")
    };
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    atomic.for_each_read(|reg| reads.push(reg.to_string()));
    instr.for_each_write(|reg| writes.push(reg.to_string()));
    assert_eq!(reads, ["%p0", "%r1", "%r2", "%r3"]);
    assert_eq!(writes, ["%r0"]);
    assert!(instr.has_side_effects() && !load.has_side_effects());
}

#[test]
fn damaged_text_is_an_error_or_a_module_that_prints() {
    let mut rejected = 0;
    for cut in (0..EVERY_INSTRUCTION.len() - 3).step_by(7) {
        let (before, after) = (&EVERY_INSTRUCTION[..cut], &EVERY_INSTRUCTION[cut + 3..]);
        for text in [before.to_owned(), format!("{before}{after}"), format!("{before}é{after}")] {
            match parse(&text) {
                Ok(module) => assert!(print(&module).starts_with(".version")),
                Err(_) => rejected += 1,
            }
        }
    }
    assert!(rejected > 1000);
}
