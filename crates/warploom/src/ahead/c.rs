//! Writes a compiled kernel as C that needs only the driver. Its launch does what `launch.rs` does.
//!
//! Text from the kernel reaches the C only through [`identifier`], [`comment`] and [`string`].

use std::fmt::Write;

use warploom_compiler::{self as compiler, HostExpr, KernelParam, TensorMapPlan};
use warploom_front::Declared;
use warploom_ir::{BinaryOp, Elem};

use super::Ahead;
use crate::{DType, Error, Padding};

const SUPPORT: &str = include_str!("support.c");

const TYPES: &str = "\
#ifndef WARPLOOM_TYPES_1
#define WARPLOOM_TYPES_1
// A kernel that is loaded in one context.
typedef struct { CUmodule module; CUfunction function; uint32_t resident_blocks; } wl_kernel;
// A descriptor or an array, with its outermost axis first. Strides count numbers.
typedef struct { CUdeviceptr base; int32_t shape[5]; int64_t strides[5]; } wl_tensor;
#endif
";

/// A header, and a source file that compiles without it.
pub struct CFiles {
    pub header: String,
    pub source: String,
}

impl CFiles {
    /// How both start.
    pub const TITLE: &str = "// Warploom compiled ";
}

/// The launch function, as it is put together.
#[derive(Default)]
struct Launcher {
    parameters: Vec<String>,
    /// The bits of each parameter of the IR function.
    values: Vec<String>,
    /// Those of them that are addresses.
    pointers: Vec<usize>,
    checks: Vec<String>,
    statements: Vec<String>,
}

impl Ahead {
    /// The functions' names start with `name`. C does not know where a pointer's memory ends, so unless the caller
    /// promises that arguments are `disjoint`, this takes the code that is right when they overlap.
    pub fn to_c(&self, name: &str, disjoint: bool) -> Result<CFiles, Error> {
        let code = &self.compiled.overlapping.as_deref().filter(|_| !disjoint).unwrap_or(&self.compiled).code;
        let (name, mut launcher) = (identifier(name), Launcher::default());
        launcher.parameters.extend(["const wl_kernel *kernel".into(), "CUstream stream".into()]);
        let grid = launcher.shape(code, self.domain);
        for (index, (parameter, declared)) in self.signature.iter().enumerate() {
            let plain = parameter.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            launcher.parameter(&if plain { format!("arg_{parameter}") } else { format!("arg{index}") }, declared);
        }
        launcher.values.extend((0..self.domain.unwrap_or(0)).map(|axis| format!("dim_{axis}")));
        let params = code.params.iter().map(|param| launcher.pass(param)).collect::<Result<Vec<_>, _>>()?;
        let prototype = format!("CUresult {name}_launch(\n    {})", launcher.parameters.join(",\n    "));

        let signature: String =
            self.signature.iter().map(|(name, declared)| comment(&format!("  {name}: {declared}"))).collect();
        let apart = if code.apart.is_empty() { "" } else { "// The memory of different arguments must not overlap.\n" };
        let header = format!(
            "{title}{signature}
#ifndef WARPLOOM_KERNEL_{name}
#define WARPLOOM_KERNEL_{name}

#include <stdint.h>
#include <cuda.h>

#ifdef __cplusplus
extern \"C\" {{
#endif

{TYPES}
// Assembles the kernel in the current context. `cuModuleUnload(kernel->module)` frees it.
CUresult {name}_load(wl_kernel *kernel);

// Queues the kernel. Arguments that are not as it was compiled for give CUDA_ERROR_INVALID_VALUE.
{apart}{prototype};

#ifdef __cplusplus
}}
#endif
#endif
",
            title =
                comment(&format!("Warploom compiled `{}` for {}, with:", self.compiled.name, self.compiled.target())),
        );

        let lines = |lines: &[String]| lines.iter().map(|line| format!("    {line}\n")).collect::<String>();
        let checks: Vec<String> = launcher.checks.iter().map(|check| format!("WL_REQUIRE({check});")).collect();
        let ptx: String = code.ptx.split_inclusive('\n').map(|line| format!("\n    {}", string(line))).collect();
        let source = format!(
            "{header}
enum {{ WL_THREADS = {threads}, WL_SHARED_BYTES = {shared}, WL_CLUSTER = {cluster}, WL_REGISTERS = {registers} }};

{SUPPORT}
static const char wl_ptx[] ={ptx};

CUresult {name}_load(wl_kernel *kernel) {{
    return wl_open(kernel, wl_ptx, {entry});
}}

{prototype} {{
    CUlaunchAttribute attributes[3];
    CUlaunchConfig config = wl_configure(attributes, {programmatic}, {cooperative});
    config.hStream = stream;
{checks}{grid}    // A parameter is the first bytes of its value.
    uint64_t values[] = {{{values}0}};
{statements}    void *params[] = {{{params}values}};
    return cuLaunchKernelEx(&config, kernel->function, params, NULL);
}}
",
            threads = code.threads,
            shared = code.shared_bytes,
            cluster = code.cluster,
            registers = code.registers.unwrap_or(0),
            entry = string(&code.entry),
            programmatic = u8::from(self.compiled.options.programmatic),
            cooperative = u8::from(self.compiled.options.cooperative),
            checks = lines(&checks),
            grid = lines(&grid),
            values =
                launcher.values.iter().map(|value| format!("\n        {value},")).collect::<String>() + "\n        ",
            statements = lines(&launcher.statements),
            params = params.iter().map(|param| format!("{param}, ")).collect::<String>(),
        );
        Ok(CFiles { header, source })
    }
}

impl Launcher {
    /// Adds the parameters that size the launch, and returns the statements that configure it.
    fn shape(&mut self, code: &compiler::Kernel, domain: Option<u8>) -> Vec<String> {
        let (open, mut lines) = (code.thread_code.open, Vec::new());
        let three = |stem: &str| format!("uint32_t {stem}_x, uint32_t {stem}_y, uint32_t {stem}_z");
        if let Some(rank) = domain {
            self.parameters.extend((0..rank).map(|axis| format!("uint32_t dim_{axis}")));
            self.parameters.push("uint32_t block_x".into());
            self.checks.push(if open { "block_x > 0" } else { "block_x == WL_THREADS" }.into());
            let threads: String = (0..rank).map(|axis| format!(" * dim_{axis}")).collect();
            self.checks.push(format!("(wl_uwide)1{threads} <= INT32_MAX"));
            lines.push(format!("uint64_t span = (uint64_t)block_x * WL_CLUSTER, threads = UINT64_C(1){threads};"));
            lines.push(
                "uint32_t grid_x = (uint32_t)((threads + span - 1) / span * WL_CLUSTER), grid_y = 1, grid_z = 1;"
                    .into(),
            );
            lines.push("config.blockDimX = block_x;".into());
        } else {
            self.parameters.push(three("grid"));
            if open {
                self.parameters.push(three("block"));
                lines
                    .push("config.blockDimX = block_x, config.blockDimY = block_y, config.blockDimZ = block_z;".into());
            }
        }
        let split = code.thread_code.split.as_ref().filter(|_| open);
        self.checks.extend(split.map(|split| format!("block_x <= {}", split.thread)));
        lines.push("if (grid_x == 0 || grid_y == 0 || grid_z == 0) return CUDA_SUCCESS;".into());
        lines.push("WL_REQUIRE(grid_x <= INT32_MAX && grid_x % WL_CLUSTER == 0);".into());
        lines.push("config.gridDimX = grid_x, config.gridDimY = grid_y, config.gridDimZ = grid_z;".into());
        if code.persistent {
            lines.push("if (grid_x > kernel->resident_blocks) config.gridDimX = kernel->resident_blocks;".into());
        }
        lines
    }

    fn parameter(&mut self, name: &str, declared: &Declared) {
        let (rank, check) = match *declared {
            Declared::Constant(_) => return,
            Declared::Value { elem, divisor } => {
                self.pointers.extend(elem.pointee().map(|_| self.values.len()));
                let ty = if let Elem::Num(dtype) = elem { c_type(dtype) } else { "CUdeviceptr".into() };
                self.parameters.push(format!("{ty} {name}"));
                self.checks.extend((divisor > 1).then(|| format!("{name} % {divisor} == 0")));
                return self.values.push(bits_of(name, elem.repr()));
            }
            Declared::Vector(item) => {
                self.parameters.push(format!("const {} {name}[{}]", c_type(item.dtype), item.count()));
                return self.values.extend((0..item.count()).map(|i| bits_of(&format!("{name}[{i}]"), item.dtype)));
            }
            Declared::Descriptor { dtype, ref block, ragged } => {
                let (rank, whole) = (block.len(), u8::from(!ragged));
                (rank, format!("wl_is_descriptor(&{name}, {rank}, {}, {whole})", dtype.bytes()))
            }
            Declared::Array { item, rank } => {
                (rank.into(), format!("wl_is_array(&{name}, {rank}, {})", item.map_or(1, |item| item.dtype.bytes())))
            }
        };
        self.parameters.push(format!("wl_tensor {name}"));
        self.checks.push(check);
        self.pointers.push(self.values.len());
        self.values.push(format!("{name}.base"));
        for field in ["shape", "strides"] {
            self.values.extend((0..rank).map(|axis| format!("(uint64_t){name}.{field}[{axis}]")));
        }
    }

    /// The address of what one parameter of the entry point gets.
    fn pass(&mut self, param: &KernelParam) -> Result<String, Error> {
        Ok(match param {
            KernelParam::Argument { index, .. } => format!("&values[{index}]"),
            KernelParam::Programs => "&grid_x".into(),
            KernelParam::TensorMap(plan) => format!("&{}", self.encode(plan)?),
        })
    }

    fn encode(&mut self, plan: &TensorMapPlan) -> Result<String, Error> {
        let base = self.evaluate(&plan.base)?;
        let mut reversed = |exprs: &[HostExpr], factor: u32| -> Result<String, Error> {
            exprs.iter().rev().map(|expr| Ok(format!("{} * {factor}, ", self.evaluate(expr)?))).collect()
        };
        let (extents, strides) = (reversed(&plan.shape, 1)?, reversed(&plan.strides, plan.dtype.bytes())?);
        let block: String = plan.box_shape.iter().rev().map(|extent| format!("{extent}, ")).collect();
        let spare: String =
            self.pointers.iter().map(|i| format!("values[{i}] > 15 ? values[{i}] / 16 * 16 : ")).collect();
        let element = match plan.dtype {
            DType::I32 => "INT32".into(),
            DType::I64 => "INT64".into(),
            DType::BF16 => "BFLOAT16".into(),
            DType::F16 | DType::F32 | DType::F64 => format!("FLOAT{}", plan.dtype.bits()),
            other => format!("UINT{}", 8 * other.bytes()),
        };
        let swizzle = if plan.swizzle_bytes == 0 { "NONE".into() } else { format!("{}B", plan.swizzle_bytes) };
        let fill = if plan.padding == Padding::Nan { "NAN_REQUEST_ZERO_FMA" } else { "NONE" };
        let (map, rank) = (format!("map{}", self.statements.len()), plan.shape.len());
        self.statements.extend([
            format!("__attribute__((aligned(64))) CUtensorMap {map};"),
            format!("cuuint64_t {map}_extents[] = {{{extents}}}, {map}_strides[] = {{{strides}0}};"),
            format!("const cuuint32_t {map}_box[] = {{{block}}};"),
            format!("WL_TRY(wl_encode(&{map}, CU_TENSOR_MAP_DATA_TYPE_{element}, {rank}, {base}, {spare}256,"),
            format!("    {map}_extents, {map}_strides, {map}_box, CU_TENSOR_MAP_SWIZZLE_{swizzle},"),
            format!("    CU_TENSOR_MAP_FLOAT_OOB_FILL_{fill}));"),
        ]);
        Ok(map)
    }

    /// As [`HostExpr::evaluate`]: the name of the value's bits, zero-extended.
    fn evaluate(&mut self, expr: &HostExpr) -> Result<String, Error> {
        let mut number = |expr: &HostExpr, dtype: DType| {
            let bits = self.evaluate(expr)?;
            Ok::<_, Error>(if dtype == DType::Bool {
                format!("(wl_wide)({bits} & 1)")
            } else {
                format!("(wl_wide)({}){bits}", c_type(dtype))
            })
        };
        let (exact, dtype, check) = match expr {
            HostExpr::Const(bits) => return Ok(format!("UINT64_C({bits})")),
            HostExpr::Argument(index) => return Ok(format!("values[{index}]")),
            HostExpr::Cast { from, to: DType::Bool, x } => (format!("{} != 0", number(x, *from)?), DType::Bool, None),
            HostExpr::Cast { from, to, x } => (number(x, *from)?, *to, None),
            HostExpr::Binary { op, dtype, operands } => {
                let (x, y, bits) = (number(&operands[0], *dtype)?, number(&operands[1], *dtype)?, dtype.bits());
                let (divides, shifts) = (Some(format!("{y} != 0")), Some(format!("(wl_uwide){y} < {bits}")));
                let (exact, check) = match op {
                    BinaryOp::Add => (format!("{x} + {y}"), None),
                    BinaryOp::Sub => (format!("{x} - {y}"), None),
                    BinaryOp::Mul => (format!("(wl_uwide){x} * (wl_uwide){y}"), None),
                    BinaryOp::MulHigh => (format!("(wl_uwide){x} * (wl_uwide){y} >> {bits}"), None),
                    BinaryOp::Div => (format!("{x} / {y}"), divides),
                    BinaryOp::Rem => (format!("{x} % {y}"), divides),
                    BinaryOp::Min => (format!("{x} < {y} ? {x} : {y}"), None),
                    BinaryOp::Max => (format!("{x} > {y} ? {x} : {y}"), None),
                    BinaryOp::And => (format!("{x} & {y}"), None),
                    BinaryOp::Or => (format!("{x} | {y}"), None),
                    BinaryOp::Xor => (format!("{x} ^ {y}"), None),
                    BinaryOp::Shl => (format!("(wl_uwide){x} << (int){y}"), shifts),
                    BinaryOp::Shr => (format!("{x} >> (int){y}"), shifts),
                    _ => return Err(Error::Internal(format!("a launch cannot compute {op:?}"))),
                };
                (exact, *dtype, check)
            }
        };
        self.statements.extend(check.map(|check| format!("WL_REQUIRE({check});")));
        let (name, mask) = (format!("term{}", self.statements.len()), dtype.truncate(u64::MAX));
        self.statements.push(format!("const uint64_t {name} = (uint64_t)({exact}) & UINT64_C({mask:#x});"));
        Ok(name)
    }
}

/// Floats that C lacks travel as their bits.
fn c_type(dtype: DType) -> String {
    match dtype {
        DType::Bool => "int".into(),
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        _ => format!("{}int{}_t", if dtype.is_signed() { "" } else { "u" }, dtype.bits()),
    }
}

fn bits_of(value: &str, dtype: DType) -> String {
    match dtype {
        DType::Bool => format!("(uint64_t)({value} != 0)"),
        DType::F32 => format!("wl_float({value})"),
        DType::F64 => format!("wl_double({value})"),
        _ => format!("(uint{}_t){value}", dtype.bits()),
    }
}

fn identifier(name: &str) -> String {
    let plain: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    if plain.starts_with(|c: char| c.is_ascii_alphabetic()) { plain } else { format!("wl{plain}") }
}

/// One line. A backslash, which `??/` also spells, would carry the comment into the next.
fn comment(text: &str) -> String {
    let safe = |c: char| c == ' ' || c.is_alphanumeric() || (c.is_ascii_graphic() && !matches!(c, '\\' | '?'));
    format!("// {}\n", text.chars().map(|c| if safe(c) { c } else { '_' }).collect::<String>())
}

fn string(text: &str) -> String {
    let mut literal = String::from('"');
    for byte in text.bytes() {
        match byte {
            b'\n' => literal += "\\n",
            b'\t' => literal += "\\t",
            b' '..=b'~' if !matches!(byte, b'"' | b'\\' | b'?') => literal.push(byte.into()),
            _ => write!(literal, "\\{byte:03o}").expect("a string accepts any text"),
        }
    }
    literal + "\""
}
