//! Timing of two sides that differ by less than a machine drifts in a second. They take turns of a few milliseconds,
//! which criterion cannot do, and each figure is the median of those turns.

use std::time::Instant;

use xpu::Result;

/// Prints a row. Each side makes `calls` calls in a turn.
pub fn compare(
    name: &str,
    (turns, calls): (usize, u32),
    mut ours: impl FnMut() -> Result<()>,
    mut theirs: impl FnMut(),
) -> Result<()> {
    let mut times = Vec::new();
    // The first three turns warm up pools and graphs.
    for _ in 0..3 + turns {
        let start = Instant::now();
        ours()?;
        let middle = Instant::now();
        theirs();
        times.push([middle - start, middle.elapsed()].map(|time| time.as_secs_f64() / f64::from(calls)));
    }
    print_row(name, &times[3..]);
    Ok(())
}

/// Seconds in a fitting unit.
pub fn shown(time: f64) -> String {
    match time {
        ..1e-6 => format!("{:.1} ns", time * 1e9),
        ..1e-3 => format!("{:.2} µs", time * 1e6),
        _ => format!("{:.2} ms", time * 1e3),
    }
}

/// Prints the [`medians`] of some turns.
pub fn print_row(name: &str, seconds: &[[f64; 2]]) {
    let [ours, theirs, speed] = medians(seconds);
    println!("| {name} | {} | {} | {speed:.2}× |", shown(ours), shown(theirs));
}

/// From the seconds that xpu and its peer took in each turn, the median of each, and that of the peer's over xpu's.
pub fn medians(seconds: &[[f64; 2]]) -> [f64; 3] {
    let median = |of: fn(&[f64; 2]) -> f64| {
        let mut values: Vec<f64> = seconds.iter().map(of).collect();
        *values.select_nth_unstable_by(seconds.len() / 2, f64::total_cmp).1
    };
    [median(|pair| pair[0]), median(|pair| pair[1]), median(|pair| pair[1] / pair[0])]
}
