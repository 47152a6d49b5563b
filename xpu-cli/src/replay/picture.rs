//! A replay as SVG: bytes over time above, and the layout of memory below.

use std::fmt::{Result, Write};

use xpu::alloc::{Snapshot, Statistics};

use super::run::{History, Sample};

const LEFT: f64 = 80.0;
const WIDTH: f64 = 900.0;
const CHART_TOP: f64 = 84.0;
const CHART_HEIGHT: f64 = 250.0;
const LAYOUT_TOP: f64 = 416.0;
const ROWS: usize = 10;
const ROW_HEIGHT: f64 = 22.0;

const LIVE: &str = "#2f6fb3";
const FREE: &str = "#f3c584";
const INK: &str = "#222";

fn size(bytes: usize) -> String {
    crate::size(bytes as u64)
}

fn escaped(text: &str) -> String {
    let is_xml = |c: char| !c.is_control() && !matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(|c| !is_xml(c), "\u{fffd}")
}

pub(super) fn draw(name: &str, history: &History, statistics: &Statistics) -> anyhow::Result<String> {
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="1000" height="650" viewBox="0 0 1000 650" font-family="sans-serif" font-size="12" fill="{INK}">"#
    )?;
    writeln!(svg, r#"<rect width="1000" height="650" fill="white"/>"#)?;
    writeln!(svg, r#"<text x="{LEFT}" y="28" font-size="17" font-weight="bold">{}</text>"#, escaped(name))?;
    let (live, reserved) = (history.peak_live, statistics.peak_bytes_reserved());
    let ratio = if live > 0 { format!(" ({:.3} times)", reserved as f64 / live as f64) } else { String::new() };
    let limit = statistics.limit().map_or_else(String::new, |limit| format!(", limit {}", size(limit)));
    let (count, calls) = (statistics.allocations(), statistics.driver_allocations());
    let summary = format!("peak live {}, peak reserved {}{ratio}{limit}", size(live), size(reserved));
    text(&mut svg, LEFT, 48.0, "start", &format!("{summary}; {count} allocations, {calls} from the driver"))?;
    for (x, colour, label) in [(LEFT, LIVE, "live"), (LEFT + 60.0, FREE, "reserved but free")] {
        writeln!(svg, r#"<rect x="{x}" y="60" width="11" height="11" fill="{colour}"/>"#)?;
        text(&mut svg, x + 16.0, 70.0, "start", label)?;
    }
    chart(&mut svg, history, reserved)?;

    let moment = if history.failed { "when memory ran out" } else { "at the peak" };
    let (step, segments) = (history.layout_step + 1, history.layout.segments().len());
    let title =
        format!("Layout {moment} (step {step}): {segments} driver allocations end to end, each after a black mark");
    text(&mut svg, LEFT, LAYOUT_TOP - 14.0, "start", &title)?;
    layout(&mut svg, &history.layout)?;
    Ok(svg + "</svg>\n")
}

fn text(svg: &mut String, x: f64, y: f64, anchor: &str, text: &str) -> Result {
    writeln!(svg, r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
}

fn chart(svg: &mut String, history: &History, peak: usize) -> Result {
    let tick = peak.div_ceil(8).next_power_of_two();
    let ticks = peak.div_ceil(tick).max(1);
    let (bottom, right) = (CHART_TOP + CHART_HEIGHT, LEFT + WIDTH);
    let y = |bytes: usize| bottom - CHART_HEIGHT * bytes as f64 / (ticks * tick) as f64;
    for bytes in (0..=ticks).map(|index| index * tick) {
        writeln!(svg, r##"<path d="M{LEFT} {:.1}H{right}" stroke="#ddd"/>"##, y(bytes))?;
        text(svg, LEFT - 8.0, y(bytes) + 4.0, "end", &size(bytes))?;
    }
    for colour in [FREE, LIVE] {
        let bytes = |sample: &Sample| if colour == LIVE { sample.live } else { sample.reserved };
        write!(svg, r#"<path fill="{colour}" d="M{LEFT} {bottom}"#)?;
        let mut done = 0;
        for level in history.samples.chunk_by(|a, b| (y(bytes(a)) * 4.0).round() == (y(bytes(b)) * 4.0).round()) {
            done += level.len();
            let x = LEFT + WIDTH * done as f64 / history.samples.len() as f64;
            write!(svg, "V{:.1}H{x:.1}", y(bytes(&level[0])))?;
        }
        writeln!(svg, r#"V{bottom}Z"/>"#)?;
    }
    let x = |step: usize| LEFT + WIDTH * step as f64 / history.steps.max(1) as f64;
    let marker = x((history.layout_step + 1).min(history.steps));
    writeln!(svg, r#"<path d="M{marker:.1} {CHART_TOP}V{bottom}" stroke="{INK}" stroke-dasharray="3"/>"#)?;
    for (quarter, anchor) in ["start", "middle", "middle", "middle", "end"].into_iter().enumerate() {
        let step = history.steps * quarter / 4;
        text(svg, x(step), bottom + 17.0, anchor, &step.to_string())?;
    }
    text(svg, LEFT + WIDTH / 2.0, bottom + 35.0, "middle", "steps (allocations and frees)")
}

/// Wraps the segments into rows. Blocks under a pixel are drawn together, so the file stays small for any trace.
fn layout(svg: &mut String, snapshot: &Snapshot) -> Result {
    let total: usize = snapshot.segments().iter().map(|segment| segment.size()).sum();
    if total == 0 {
        return Ok(());
    }
    let length = WIDTH * ROWS as f64;
    let along = |offset: usize| length * offset as f64 / total as f64;
    let (mut base, mut used, mut marks) = (0, Vec::<(f64, f64)>::new(), Vec::<f64>::new());
    for segment in snapshot.segments() {
        if marks.last().is_none_or(|last| along(base) - last >= 1.0) {
            marks.push(along(base));
        }
        for block in segment.blocks().iter().filter(|block| block.is_in_use()) {
            let (start, end) = (along(base + block.offset()), along(base + block.offset() + block.size()));
            match used.last_mut() {
                Some(last) if start - last.1 < 0.2 && (last.1 - last.0).min(end - start) < 3.0 => last.1 = end,
                _ => used.push((start, end)),
            }
        }
        base += segment.size();
    }
    for row in 0..ROWS {
        text(svg, LEFT - 8.0, LAYOUT_TOP + ROW_HEIGHT * row as f64 + 13.0, "end", &size(total / ROWS * row))?;
    }
    bars(svg, &[(0.0, length)], 0.0, &format!(r#"fill="{FREE}""#))?;
    bars(svg, &used, 0.0, &format!(r#"fill="{LIVE}" stroke="white" stroke-width="0.4""#))?;
    let marks: Vec<_> = marks.iter().map(|&start| (start, start + 1.2)).collect();
    bars(svg, &marks, 2.0, r#"fill="black""#)
}

/// Draws stretches of the line that runs through all rows.
fn bars(svg: &mut String, stretches: &[(f64, f64)], overhang: f64, style: &str) -> Result {
    write!(svg, r#"<path {style} d=""#)?;
    for &(start, end) in stretches {
        for row in (start / WIDTH) as usize..((end / WIDTH).ceil() as usize).min(ROWS) {
            let origin = WIDTH * row as f64;
            let (from, to) = (LEFT + (start - origin).max(0.0), LEFT + (end - origin).min(WIDTH));
            let (top, height) = (LAYOUT_TOP + ROW_HEIGHT * row as f64 - overhang, ROW_HEIGHT - 5.0 + 2.0 * overhang);
            write!(svg, "M{from:.1} {top}H{to:.1}v{height}H{from:.1}Z")?;
        }
    }
    writeln!(svg, r#""/>"#)
}
