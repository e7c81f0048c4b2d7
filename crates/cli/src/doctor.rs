//! `warploom doctor`. It fails only for what is installed and does not work: a machine with no GPU is healthy.

use std::env;

use serde_json::{Map, Value, json};
use warploom::{Buffer, DType, Device, Error, Kernel, Options, binding};

use crate::report::{DEVICE_FAILED, Report};

const TRIAL: &str = "\
import warploom as wl
import warploom.language as tl

@wl.jit
def total(x):
    tl.store(x + 128, tl.sum(tl.load(x + tl.arange(0, 128)), 0))
";

pub fn examine() -> Report {
    let (mut lines, mut healthy) = (vec![("warploom".to_owned(), env!("CARGO_PKG_VERSION").to_owned())], true);
    let driver = binding::driver_version().ok().map(|(major, minor)| format!("{major}.{minor}"));
    let (gpus, problem) =
        binding::gpus().map_or_else(|error| (Vec::new(), Some(error.to_string())), |gpus| (gpus, None));
    healthy &= driver.is_none() || problem.is_none();
    let state = problem.clone().or(driver.as_ref().map(|version| format!("CUDA {version}, {} GPU(s)", gpus.len())));
    lines.push(("driver".into(), state.unwrap_or_default()));

    let mut devices = Vec::new();
    for device in gpus.into_iter().chain([Device::Simulator]) {
        let (name, outcome) = (device.name().unwrap_or_default(), try_kernel(device));
        let verdict = outcome.as_ref().map_or_else(ToString::to_string, |target| format!("{target}, ran a kernel"));
        lines.push(if device == Device::Simulator {
            (name.clone(), verdict)
        } else {
            (device.to_string(), format!("{name}: {verdict}"))
        });
        healthy &= outcome.is_ok();
        devices.push(json!({"name": name, "target": outcome.as_ref().ok(), "error": outcome.as_ref().err().map(Error::to_string)}));
    }

    let mut tools = Map::new();
    for tool in ["ptxas", "nvdisasm"] {
        let path = binding::find_tool(tool).map(|path| path.display().to_string());
        lines.push((tool.into(), path.clone().unwrap_or_else(|| "not found; only `--emit sass` needs it".into())));
        tools.insert(tool.into(), path.into());
    }
    let cache = binding::cache_folder().map(|folder| folder.display().to_string());
    lines.push(("cache".into(), cache.clone().unwrap_or_else(|| "none: set WARPLOOM_CACHE_DIR".into())));
    let variables =
        env::vars_os().map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned()));
    let settings: Vec<_> =
        variables.filter(|(name, _)| name.starts_with("WARPLOOM_") || name == "CUDA_VISIBLE_DEVICES").collect();
    lines.extend(settings.iter().map(|(name, value)| ("setting".into(), format!("{name}={value}"))));

    let settings: Map<String, Value> = settings.into_iter().map(|(name, value)| (name, value.into())).collect();
    let json = json!({
        "warploom": env!("CARGO_PKG_VERSION"),
        "driver": {"cuda": driver, "error": problem},
        "devices": devices,
        "tools": tools,
        "cache": cache,
        "settings": settings,
    });
    let text = lines.iter().map(|(subject, state)| format!("{subject:<10} {state}\n")).collect();
    Report { text, json, code: if healthy { 0 } else { DEVICE_FAILED } }
}

/// Returns the target that it was compiled for.
fn try_kernel(device: Device) -> Result<&'static str, Error> {
    let x = Buffer::new(device, DType::I32, &(0..129).collect::<Vec<i32>>())?;
    // SAFETY: the kernel touches the 129 elements of `x`.
    let compiled = unsafe {
        Kernel::from_source("trial.py", TRIAL, "total")?.launch([1; 3], &[(&x).into()], &Options::default())?
    };
    match x.read::<i32>()?[128] {
        8128 => Ok(compiled.target()),
        wrong => Err(Error::Device(format!("the sum of 0 to 127 came out as {wrong}"))),
    }
}
