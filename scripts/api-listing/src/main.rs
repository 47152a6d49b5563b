//! Prints a crate's public items, one a line, from the rustdoc JSON file that is named.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args_os().nth(1).ok_or("usage: api-listing FILE.json")?;
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    // Auto traits are listed only where users rely on them, and a trait's line stands for its derived methods.
    let noise = ["Freeze for", "Unpin for", "UnwindSafe for", "StructuralPartialEq for", "::fmt(", "::clone(", "::eq("];
    let lines = api.items().map(ToString::to_string);
    lines.filter(|line| !noise.iter().any(|word| line.contains(word))).for_each(|line| println!("{line}"));
    Ok(())
}
