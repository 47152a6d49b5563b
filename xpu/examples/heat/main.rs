//! Lets heat spread through a plate on the default device, and writes pictures of it.

#![forbid(unsafe_code)]

mod field;

use std::{
    error::Error,
    fs,
    io::BufWriter,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use clap::{Parser, value_parser};
use xpu::UsmVec;

/// Lets heat spread through a square plate, and writes a PNG of it now and then.
#[derive(Parser)]
struct Options {
    /// The folder for the pictures
    #[arg(default_value = "heat")]
    output: PathBuf,
    /// The points along each side
    #[arg(long, default_value_t = 600, value_parser = value_parser!(u32).range(1..=16_384))]
    side: u32,
    /// How many pictures to write
    #[arg(long, default_value_t = 5)]
    pictures: u32,
    /// The steps between two pictures
    #[arg(long, default_value_t = 400)]
    steps: u32,
    /// Decides where the hot spots are
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn write_png(path: &Path, side: u32, pixels: &[[u8; 3]]) -> Result<(), Box<dyn Error>> {
    let mut encoder = png::Encoder::new(BufWriter::new(fs::File::create(path)?), side, side);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixels.as_flattened())?;
    Ok(writer.finish()?)
}

fn run(Options { output, side, pictures, steps, seed }: Options) -> Result<(), Box<dyn Error>> {
    let (queue, shape, len) = (&xpu::default_queue()?, [side as usize; 2], (side * side) as usize);
    eprintln!("device: {}", queue.device());
    fs::create_dir_all(&output).map_err(|error| format!("cannot make {}: {error}", output.display()))?;
    let (mut old, mut new, mut pixels) =
        (UsmVec::zeroed(queue, len)?, UsmVec::zeroed(queue, len)?, UsmVec::zeroed(queue, len)?);
    field::start::launch(queue, old.shaped_mut(shape)?, side as f32, seed)?;

    for number in 0..pictures {
        let begun = Instant::now();
        for _ in 0..if number == 0 { 0 } else { steps } {
            field::diffuse::launch(queue, new.shaped_mut(shape)?, old.shaped(shape)?)?;
            std::mem::swap(&mut old, &mut new);
        }
        let (mean, time) = (old.items().sum()? / len as f32, begun.elapsed());
        field::paint::launch(queue, &mut pixels, &old)?;
        let path = output.join(format!("{number:03}.png"));
        write_png(&path, side, &pixels.to_vec()?)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        println!("{}: the mean is {mean:.4}, after {time:.1?}", path.display());
    }
    Ok(())
}

fn main() -> ExitCode {
    run(Options::parse()).map_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
