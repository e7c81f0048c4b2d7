//! `warploom run`, `check` and `profile`.

use std::path::Path;

use serde_json::{Value as Json, json};
use warploom::{Buffer, DType, Device, Error, Profile, PtxLaunch, Threads, binding};

use crate::files;
use crate::npy::{self, Contents};
use crate::report::Report;
use crate::syntax::{Launch, Sizes};
use crate::values::{self, Value};

/// How many of an array's first elements are shown.
const SHOWN: usize = 6;

/// An array after the run.
struct Outcome {
    name: String,
    contents: Contents,
}

pub fn run(launch: &Launch, device: Device) -> Result<Report, Error> {
    for (index, (_, path)) in launch.save.iter().enumerate() {
        files::check_output(Path::new(path), &launch.file)?;
        if launch.save[..index].iter().any(|(_, earlier)| earlier == path) {
            return Err(Error::Invalid(format!("{path} is to be written twice")));
        }
    }
    let (kernel, arrays) = match &launch.launch {
        Some(description) => run_ptx(launch, description, device)?,
        None => run_kernel(launch, device)?,
    };
    let place = if device == Device::Simulator { device.to_string() } else { format!("{device} ({})", device.name()?) };
    let (mut text, mut described) = (format!("ran `{kernel}` on {place}\n"), Vec::new());
    for Outcome { name, contents } in &arrays {
        let saved = launch.save.iter().find(|(known, _)| known == name).map(|(_, path)| path);
        saved.map_or(Ok(()), |path| files::write(Path::new(path), &npy::encode(contents)))?;
        let (line, mut json) = summarize(contents);
        text += &format!("{name}: {line}{}\n", saved.map_or(String::new(), |path| format!("; saved in {path}")));
        (json["name"], json["file"]) = (json!(name), json!(saved));
        described.push(json);
    }
    Ok(Report::new(text, json!({"kernel": kernel, "device": device.name()?, "arrays": described})))
}

pub fn check(launch: &Launch) -> Result<Report, Error> {
    let mut report = warploom::check(|| run(launch, Device::Simulator))?;
    report.text += "found no race, deadlock, stray access or uninitialized read\n";
    Ok(report)
}

pub fn profile(launch: &Launch, device: Device, output: Option<&Path>) -> Result<Report, Error> {
    if let Some(path) = output {
        files::check_output(path, &launch.file)?;
        if !["html", "json", "trace"].iter().any(|suffix| has_suffix(path, suffix)) {
            return Err(Error::Invalid(format!("{} must end in .html, .json or .trace", path.display())));
        }
    }
    let (mut report, profile) = if has_suffix(&launch.file, "json") {
        let unreadable = |error| Error::Invalid(format!("{}: {error}", launch.file.display()));
        (Report::new(String::new(), json!({})), Profile::open(&launch.file).map_err(unreadable)?)
    } else {
        let (outcome, profile) = warploom::profile(|| run(launch, device));
        (outcome.map(|report| Report { text: report.text + "\n", ..report })?, profile)
    };
    report.text += &format!("{profile}\n");
    report.json["profile"] =
        serde_json::from_str(&profile.to_json()).map_err(|error| Error::Internal(error.to_string()))?;
    if let Some(path) = output {
        profile.save(path).map_err(|error| Error::Invalid(error.to_string()))?;
        report.text += &format!("saved the report in {}\n", path.display());
    }
    Ok(report)
}

/// Returns the kernel's name, and the arrays that it may have written or that are to be saved.
fn run_kernel(launch: &Launch, device: Device) -> Result<(String, Vec<Outcome>), Error> {
    if has_suffix(&launch.file, "ptx") {
        return Err(Error::Invalid("a PTX file needs --launch FILE.json, which describes its arguments".into()));
    }
    let kernel = binding::open(&launch.file, launch.settings.kernel.as_deref())?;
    let (definition, threads) = (kernel.definition(), threads(launch)?);
    let values = values::load(definition, launch, device)?;
    let args: Vec<_> = values.iter().map(Value::arg).collect();
    // SAFETY: the buffers are this process's only memory on the device, and are read after a wait. A kernel that
    // strays on a GPU is the user's own.
    let compiled = unsafe { binding::launch_on(&kernel, device, threads, &args, &launch.settings.options())? };
    device.synchronize()?;
    let mut arrays = Vec::new();
    for (index, (parameter, value)) in definition.parameters().iter().zip(&values).enumerate() {
        if let Value::Array(held) = value
            && (compiled.writes(index) || launch.save.iter().any(|(name, _)| *name == parameter.name))
        {
            arrays.push(Outcome::read(&parameter.name, &held.buffer, held.dtype, held.shape.clone())?);
        }
    }
    Ok((definition.name().into(), arrays))
}

fn run_ptx(launch: &Launch, description: &Path, device: Device) -> Result<(String, Vec<Outcome>), Error> {
    // SAFETY: as for a kernel of ours.
    let buffers = unsafe { PtxLaunch::from_files(&launch.file, description)?.run_on(device, None)? };
    if let Some((name, _)) = launch.save.iter().find(|(name, _)| buffers.iter().all(|one| one.name != *name)) {
        return Err(Error::Invalid(format!("{} has no buffer `{name}` to save", description.display())));
    }
    let shape = |shape: &[u32]| shape.iter().map(|&extent| extent as usize).collect();
    let arrays = buffers.iter().map(|one| Outcome::read(&one.name, &one.buffer, one.dtype, shape(&one.shape)));
    Ok((launch.file.display().to_string(), arrays.collect::<Result<_, _>>()?))
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    path.extension().is_some_and(|own| own == suffix)
}

fn threads(launch: &Launch) -> Result<Threads<'_>, Error> {
    let three = |flag: &str, Sizes(sizes): &Sizes| match sizes[..] {
        [x] => Ok([x, 1, 1]),
        [x, y] => Ok([x, y, 1]),
        [x, y, z] => Ok([x, y, z]),
        _ => Err(Error::Invalid(format!("{flag} has one to three sizes, not {}", sizes.len()))),
    };
    Ok(match (&launch.grid, &launch.dim, &launch.block) {
        (Some(grid), _, None) => Threads::Programs(three("--grid", grid)?),
        (Some(grid), _, Some(block)) => {
            Threads::Blocks { grid: three("--grid", grid)?, block: three("--block", block)? }
        }
        (None, Some(Sizes(dim)), None) => Threads::Each { dim, block: 256 },
        (None, Some(Sizes(dim)), Some(Sizes(block))) if block.len() == 1 => Threads::Each { dim, block: block[0] },
        (None, Some(_), Some(_)) => return Err(Error::Invalid("with --dim, --block is one size".into())),
        (None, None, _) => return Err(Error::Invalid("say how much to run, with --grid or for wl.tid() --dim".into())),
    })
}

impl Outcome {
    fn read(name: &str, buffer: &Buffer, dtype: DType, shape: Vec<usize>) -> Result<Self, Error> {
        Ok(Self { name: name.into(), contents: Contents { dtype, shape, bytes: buffer.read_bytes()? } })
    }
}

/// JSON has no infinity and no NaN, which become null.
fn summarize(contents: &Contents) -> (String, Json) {
    let Contents { dtype, shape, .. } = contents;
    let (mut least, mut most, mut sum, mut count, mut nans) = (f64::NAN, f64::NAN, 0.0, 0, 0);
    for number in contents.numbers() {
        (least, most, count) = (least.min(number), most.max(number), count + 1);
        if number.is_nan() { nans += 1 } else { sum += number }
    }
    let first: Vec<f64> = contents.numbers().take(SHOWN).collect();
    let show = |number: f64| match dtype {
        DType::F64 => format!("{number:?}"),
        _ if dtype.is_float() => format!("{:?}", number as f32),
        _ => number.to_string(),
    };
    let shown: Vec<String> = first.iter().copied().map(show).chain((count > SHOWN).then(|| "...".into())).collect();
    let mut line = format!("{dtype}{shape:?} = [{}]", shown.join(", "));
    if count > SHOWN {
        line += &format!(", from {} to {}, sum {}", show(least), show(most), show(sum));
    }
    if nans > 0 {
        line += &format!(", {nans} NaN");
    }
    let json = json!({"dtype": dtype.name(), "shape": shape, "first": first, "min": least, "max": most, "sum": sum, "nans": nans});
    (line, json)
}
