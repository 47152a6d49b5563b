//! `xpu info`

mod fields;

use std::io::Write;

use anyhow::Result;
use serde_json::{Map, Value, json};
use xpu::{Backend, Device, Selector};

use crate::size;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A device as XPU_DEVICE names it, such as opencl:gpu:0, level-zero, cuda or cpu
    selector: Option<Selector>,
    /// Print JSON: every device of every backend, or the one selected
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let selected = arguments.selector.as_ref().map(xpu::find_device).transpose()?;
    if !arguments.json
        && let Some(device) = &selected
    {
        return write_details(device, out);
    }
    let default = xpu::default_device();
    let name = |device: &Device| device.id().to_string();
    let passed_over =
        |(device, why): &(Device, xpu::Error)| json!({ "selector": name(device), "reason": why.to_string() });
    if arguments.json {
        let devices = selected.map_or_else(listed, |device| vec![device]);
        let report = json!({
            "version": 1,
            "default": default.as_ref().ok().map(name),
            "passed_over": xpu::passed_over().iter().map(passed_over).collect::<Value>(),
            "backends": xpu::backends().iter().map(|backend| backend_json(backend)).collect::<Value>(),
            "devices": devices.iter().map(device_json).collect::<Value>(),
        });
        writeln!(out, "{report:#}")?;
    } else {
        write_table(default.as_ref().ok(), out)?;
    }
    // The list is what mends a wrong XPU_DEVICE, so that is reported after it.
    if arguments.selector.is_none() {
        default?;
    }
    Ok(())
}

/// Each device once, and the default too if it is another route to one of those.
fn listed() -> Vec<Device> {
    let mut devices = xpu::devices();
    if let Some(default) = xpu::default_device().ok().filter(|default| !devices.contains(default.root())) {
        devices.insert(devices.len() - 1, default.root().clone());
    }
    devices
}

/// A device that fails to list its tiles is still shown.
fn tiles(device: &Device) -> Vec<Device> {
    let tiles = device.sub_devices();
    tiles
        .inspect_err(|error| crate::note(format_args!("cannot list the tiles of {device}: {error}")))
        .unwrap_or_default()
}

fn backend_json(backend: &Backend) -> Value {
    json!({
        "name": backend.id().name(),
        "available": backend.status().is_ok(),
        "reason": backend.status().err().map(|reason| reason.to_string()),
        "problems": backend.problems().iter().map(ToString::to_string).collect::<Value>(),
    })
}

fn device_json(device: &Device) -> Value {
    let mut object: Map<_, _> = fields::of(device).into_iter().map(|field| (field.key.into(), field.json)).collect();
    object.insert("sub_devices".into(), tiles(device).iter().map(device_json).collect());
    object.into()
}

fn write_details(device: &Device, out: &mut impl Write) -> Result<()> {
    let tiles: Vec<_> = tiles(device).iter().map(|tile| tile.id().to_string()).collect();
    // This one builds a kernel, which is too slow for a list of all devices.
    let extra = [fields::field("loads_native_binaries", device.loads_native_binaries()), fields::field("tiles", tiles)];
    for field in fields::of(device).into_iter().chain(extra) {
        let mut label = field.key.replace('_', " ");
        for line in wrapped(&field.text, 90) {
            writeln!(out, "{:<24}{line}", std::mem::take(&mut label))?;
        }
    }
    Ok(())
}

fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < width => *line += &format!(" {word}"),
            _ => lines.push(word.into()),
        }
    }
    lines
}

fn write_table(default: Option<&Device>, out: &mut impl Write) -> Result<()> {
    let mut rows = vec![["", "DEVICE", "NAME", "UNITS", "MEMORY", "ARCH", "DRIVER"].map(String::from)];
    for device in listed().into_iter().flat_map(|root| [vec![root.clone()], tiles(&root)].concat()) {
        let info = device.info();
        let arch = info.intel_gpu().and_then(|gpu| gpu.arch()).map(|arch| arch.to_string());
        let cells = [
            Some(if default == Some(&device) { "*" } else { "" }.into()),
            Some(device.id().to_string()),
            Some(info.name().into()),
            info.compute_units().map(|units| units.to_string()),
            info.global_memory().map(size),
            arch.or(info.compute_capability().map(|version| format!("sm_{}{}", version.major(), version.minor()))),
            info.driver_version_text().map(String::from),
        ];
        rows.push(cells.map(|cell| cell.unwrap_or_else(|| "-".into())));
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    for row in &rows {
        let cells: Vec<_> = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column))).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    writeln!(out)?;
    if default.is_some() {
        writeln!(out, "* is the default; XPU_DEVICE picks another. `xpu info DEVICE` shows all of one.")?;
    }
    for (device, reason) in xpu::passed_over() {
        writeln!(out, "{} is not the default: {reason}", device.id())?;
    }
    for backend in xpu::backends() {
        let unavailable = backend.status().err();
        if let Some(reason) = &unavailable {
            writeln!(out, "{} is unavailable: {reason}", backend.id())?;
        }
        for problem in backend.problems().iter().skip(usize::from(unavailable.is_some())) {
            writeln!(out, "{}: {problem}", backend.id())?;
        }
    }
    Ok(())
}
