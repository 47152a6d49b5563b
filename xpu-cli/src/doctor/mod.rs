//! `xpu doctor`: short checks of each device against plain Rust, for an owner who has no checkout.
//!
//! A broken driver may hang or crash, in discovery too. So this process calls no driver: it runs the same executable
//! again for the list of devices and for each check, with a time limit, and reports how each child ended.

mod bandwidth;
mod checks;
mod child;
mod report;
mod rust;

use std::{io::Write, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use serde_json::Value;
use xpu::Selector;

use bandwidth::Bandwidth;
use checks::Check;

/// Starts the line on which a child gives its figures. Drivers write to standard output too.
const FIGURES: &str = "bytes a second:";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Check only this device, as XPU_DEVICE names it, such as gpu or level-zero:gpu:0
    selector: Option<Selector>,
    /// The time limit of each check
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Print JSON in place of the table and the report
    #[arg(long)]
    json: bool,
    /// Run just this check, in this process and with no time limit, as under a debugger
    #[arg(long, value_enum, requires = "selector", conflicts_with_all = ["json", "timeout"])]
    check: Option<Check>,
}

/// What was found on one device.
struct Examination<'a> {
    /// As `xpu info --json` describes it.
    device: &'a Value,
    /// Why each check failed, if it did.
    faults: Vec<(Check, Option<String>)>,
    bandwidth: Option<Bandwidth>,
}

pub(crate) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    if let (Some(check), Some(selector)) = (arguments.check, &arguments.selector) {
        return match check.run(&xpu::find_device(selector)?.open()?.create_queue()?)? {
            Some(bandwidth) => Ok(writeln!(out, "\n{FIGURES} {bandwidth}")?),
            None => Ok(()),
        };
    }
    let limit = Duration::from_secs(arguments.timeout.into());
    let found = discover(arguments.selector.as_ref(), limit).context("cannot list the devices")?;
    // A reader that has gone must not make unfinished checks look like a success, as it may for other commands.
    let mut print =
        |text: String| writeln!(out, "{text}").map_err(|error| anyhow!("cannot print the results: {error}"));
    if !arguments.json {
        print(report::heading())?;
    }
    let mut examinations = Vec::new();
    for device in found["devices"].as_array().into_iter().flatten() {
        let examination = examine(device, limit);
        if !arguments.json {
            print(report::row(&examination))?;
        }
        examinations.push(examination);
    }
    print(if arguments.json { report::json(&found, &examinations) } else { report::to_paste(&found, &examinations) })?;
    let faults = examinations.iter().flat_map(|examination| &examination.faults);
    let failed = faults.clone().filter(|(_, fault)| fault.is_some()).count();
    ensure!(failed == 0, "{failed} of {} checks failed", faults.count());
    Ok(())
}

fn discover(selector: Option<&Selector>, limit: Duration) -> Result<Value> {
    let selector = selector.map(ToString::to_string);
    let output = child::run(["info", "--json"].into_iter().chain(selector.as_deref()), limit)?;
    let json = &output[output.find("{\n").unwrap_or(0)..];
    Ok(serde_json::Deserializer::from_str(json).into_iter().next().context("there was no answer")??)
}

fn examine(device: &Value, limit: Duration) -> Examination<'_> {
    let mut examination = Examination { device, faults: Vec::new(), bandwidth: None };
    for &check in Check::value_variants() {
        let selector = device["selector"].as_str().unwrap_or_default();
        let outcome = child::run(["doctor", selector, "--check", check.name()], limit);
        let figures = outcome.iter().flat_map(|output| output.lines()).find_map(|line| line.strip_prefix(FIGURES));
        examination.bandwidth = figures.and_then(Bandwidth::parse).or(examination.bandwidth);
        examination.faults.push((check, outcome.err().map(|fault| format!("{fault:#}"))));
    }
    examination
}
