//! What the runtime relies on: parameters, spans, the shape of the IR, and sources as people really save them.

use std::sync::Arc;

use warploom_front::{Annotation, Argument, Constant, Definition, Error, Module, Options, Resolver, build};
use warploom_ir::{DType, Elem, Function, Op, Padding, SourceFile};

const HEAD: &str = "import warploom as wl\nimport warploom.language as tl\n";
const POINTER: Argument = Argument::Value { elem: Elem::Ptr(DType::F32), divisor: 16 };
const INT: Argument = Argument::Value { elem: Elem::Num(DType::I32), divisor: 1 };

fn try_kernel(source: &str, arguments: &[Argument]) -> Result<Function, Error> {
    let module = Module::parse("k.py", &[HEAD, source].concat())?;
    build(&module.function("k").unwrap(), arguments, &Options::default())
}

fn kernel(source: &str, arguments: &[Argument]) -> Function {
    try_kernel(source, arguments).unwrap_or_else(|error| panic!("{error}"))
}

struct OnlyLanguage;

impl Resolver for OnlyLanguage {
    fn resolve(&self, name: &str) -> Result<Option<Constant>, String> {
        Ok(Constant::at_path("triton.language").filter(|_| name == "tl"))
    }

    fn names(&self) -> Vec<String> {
        Vec::new()
    }
}

#[test]
fn params_are_the_run_time_arguments_flattened() {
    let descriptor =
        Argument::Descriptor { dtype: DType::F16, block: [8, 16][..].into(), padding: Padding::Zero, ragged: true };
    let pair = Argument::Tuple(vec![Argument::Constant(1.into()), INT]);
    let function =
        kernel("@wl.jit\ndef k(x, N, d, t, M=4): pass", &[POINTER, Argument::Constant(8.into()), descriptor, pair]);
    let names: Vec<&str> = function.params.iter().map(|param| &*param.name).collect();
    assert_eq!(names, ["x", "d", "d.shape[0]", "d.shape[1]", "d.strides[0]", "d.strides[1]", "t[1]"]);
}

#[test]
fn annotations_are_read_from_their_text() {
    let module =
        Module::parse("k.py", "@jit\ndef k(a: 'tl.constexpr', b: tl.int64, c: torch.Tensor, d: float = 2 * 3): pass")
            .unwrap();
    let kernel = module.function("k").unwrap();
    let annotations: Vec<Annotation> = kernel.parameters().iter().map(|parameter| parameter.annotation).collect();
    let expected =
        [Annotation::Constexpr, Annotation::Scalar(DType::I64), Annotation::None, Annotation::Scalar(DType::F32)];
    assert_eq!(annotations, expected);
    assert_eq!(kernel.default(3).unwrap(), Some(6.into()));
}

#[test]
fn an_indented_function_keeps_its_lines_and_columns() {
    let text = "    def k(x):\n        '''Text\nat the margin.'''\n        tl.store(x, missing)\n";
    let definition = Definition::parse(Arc::new(SourceFile::new("a b.py", text, 40)), Arc::new(OnlyLanguage)).unwrap();
    let error = build(&definition, &[POINTER], &Options::default()).unwrap_err();
    let location = error.sources.locate(error.diagnostic.span).unwrap();
    assert_eq!((location.path, location.line, location.column), ("a b.py", 43, 21));
}

#[test]
fn a_statement_that_has_slipped_out_of_its_function_is_not_ignored() {
    let source = Arc::new(SourceFile::new("k.py", "    def k(x):\n        pass\n    tl.store(x, 1)\n", 1));
    let error = Definition::parse(source, Arc::new(OnlyLanguage)).unwrap_err();
    assert_eq!(error.diagnostic.message, "this is outside the function");
}

#[test]
fn how_a_file_was_saved_changes_nothing() {
    let clean = [HEAD, "@wl.jit\ndef k(x):\n    step = 2.0\n    tl.store(x, tl.load(x) * step)\n"].concat();
    let odd = format!("\u{feff}{}", clean.replace('\n', "\r\n").replace("    ", "\t").replace("step", "größe"));
    let [clean, odd] = [clean, odd].map(|text| {
        build(&Module::parse("k.py", &text).unwrap().function("k").unwrap(), &[POINTER], &Options::default())
            .unwrap()
            .to_string()
    });
    assert_eq!(clean, odd);
}

#[test]
fn the_prelude_is_blamed_on_the_call() {
    let function = kernel("@wl.jit\ndef k(x):\n    tl.sigmoid(tl.load(x))", &[POINTER]);
    function.body.walk(&mut |inst| assert_eq!(function.sources.locate(inst.span).unwrap().line, 5));
    assert_eq!(function.sources.files().count(), 1);
}

#[test]
fn only_a_users_static_assertion_is_marked_as_one() {
    let marked = |body| try_kernel(&format!("@wl.jit\ndef k():\n    {body}"), &[]).unwrap_err().static_assertion;
    assert!(marked("tl.static_assert(1 > 2)"));
    assert!(!marked("tl.sort(tl.arange(0, 6))"));
}

#[test]
fn an_early_return_moves_the_rest_into_the_other_branch() {
    let function =
        kernel("@wl.jit\ndef k(x, n):\n    if n < 0:\n        return\n    tl.store(x, 1.0)", &[POINTER, INT]);
    let branch = function.body.insts.last().unwrap();
    assert!(branch.results.is_empty() && branch.blocks[0].insts.is_empty());
    assert!(matches!(branch.blocks[1].insts.last().unwrap().op, Op::Store { .. }));
}

#[test]
fn a_loop_carries_only_what_changes() {
    let source = "@wl.jit\ndef k(x, n):\n    a, b = 0, 1\n    for i in range(n):\n        a += b\n        if False:\n            b = 2";
    assert_eq!(kernel(source, &[POINTER, INT]).body.insts.last().unwrap().results.len(), 1);
}

#[test]
fn roles_are_adjacent_unless_run_time_code_is_between_them() {
    let source = "
@wl.jit
def third():
    with wl.role('c', warps=1): pass
@wl.jit
def k():
    with wl.role('a', warps=1): pass
    if 2 > 1:
        with wl.role('b', warps=1): pass
    third()
    tl.debug_barrier()
    with wl.role('d', warps=1): pass
";
    let teams: Vec<usize> = kernel(source, &[]).body.insts.iter().map(|inst| inst.blocks.len()).collect();
    assert_eq!(teams, [3, 0, 1]);
}

#[test]
fn pipes_are_named_after_their_first_variable() {
    let function = kernel("@wl.jit\ndef k():\n    a, b = wl.pipe(1), wl.pipe(stages=3)\n    c = a", &[]);
    let pipes: Vec<(&str, u32)> = function.pipes.iter().map(|pipe| (&*pipe.name, pipe.stages)).collect();
    assert_eq!(pipes, [("a", 1), ("b", 3)]);
}

#[test]
fn deep_or_long_source_is_refused_by_a_limit() {
    let deep = format!("{}1{}", "(-".repeat(20_000), ")".repeat(20_000));
    for value in [deep, "1 + ".repeat(100_000) + "1", format!("'{}'", "x".repeat(5 << 20))] {
        let error = try_kernel(&format!("@wl.jit\ndef k():\n    x = {value}"), &[]).unwrap_err();
        assert!(error.diagnostic.message.contains("the limit of"), "{}", error.diagnostic.message);
    }
}

#[test]
fn a_syntax_error_points_at_its_line() {
    let error = try_kernel("@wl.jit\ndef k(x):\n    x = = 1\n", &[]).unwrap_err();
    assert_eq!(error.sources.locate(error.diagnostic.span).unwrap().line, 5);
}
