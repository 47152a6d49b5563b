//! Traces rays through a scene of spheres on the default device, and writes the picture as a PNG.

#![forbid(unsafe_code)]

mod scene;

use std::{error::Error, fs::File, io::BufWriter, path::PathBuf, process::ExitCode, time::Instant};

use clap::{Parser, value_parser};
use scene::{Camera, render};
use xpu::UsmVec;

/// Traces rays through a scene of spheres. Every device gives the same picture, bit for bit.
#[derive(Parser)]
struct Options {
    /// The PNG to write
    #[arg(default_value = "raytrace.png")]
    output: PathBuf,
    /// In pixels; the picture is 16 by 9
    #[arg(long, default_value_t = 960, value_parser = value_parser!(u32).range(2..=16_384))]
    width: u32,
    /// Rays for each pixel
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u32).range(1..=10_000))]
    samples: u32,
}

fn run(Options { output, width, samples }: Options) -> Result<(), Box<dyn Error>> {
    let (queue, height) = (&xpu::default_queue()?, width * 9 / 16);
    eprintln!("device: {}", queue.device());
    let (spheres, start) = (UsmVec::from_vec(queue, scene::spheres())?, Instant::now());
    let mut pixels = UsmVec::zeroed(queue, (width * height) as usize)?;
    render::launch(queue, &mut pixels, &spheres, Camera { width, height, samples })?;
    let pixels = pixels.to_vec()?;
    eprintln!("traced {width} × {height} pixels in {:.1?}, with the kernel's build", start.elapsed());

    let file = File::create(&output).map_err(|error| format!("cannot write {}: {error}", output.display()))?;
    let mut encoder = png::Encoder::new(BufWriter::new(file), width, height);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixels.as_flattened())?;
    Ok(writer.finish()?)
}

fn main() -> ExitCode {
    run(Options::parse()).map_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
