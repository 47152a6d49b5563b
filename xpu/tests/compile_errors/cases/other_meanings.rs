trait Mine: Sized {
    fn abs(self) -> Self;
    fn len(&self) -> usize;
    fn sqrt(&self) -> Self;
    fn from_f32(x: f32) -> Self;
}

impl<T> Mine for T {
    fn abs(self) -> Self { self }
    fn len(&self) -> usize { 7 }
    fn sqrt(&self) -> Self { todo!() }
    fn from_f32(_: f32) -> Self { todo!() }
}

#[xpu::function]
fn own_abs(x: u32) -> u32 {
    x.abs()
}

#[xpu::function]
fn own_len(x: &[f32; 3]) -> usize {
    x.len()
}

#[xpu::function]
fn own_method_of_a_parameter<T: xpu::Float + Mine>(x: T) -> T {
    x.sqrt()
}

#[xpu::function]
fn own_conversion(x: f32) -> f64 {
    f64::from_f32(x)
}

#[xpu::function]
fn names_the_trait(x: f32) -> f32 {
    <f32 as Mine>::abs(x)
}

/// Rust's own methods outrank a trait's, so these are fine.
#[xpu::function]
fn outranked(x: f32, row: &[f32]) -> f32 {
    x.abs().sqrt() + row.len() as f32
}

fn main() {}
