#[xpu::kernel]
fn heap_type(#[item] x: &mut f32) {
    let history = Vec::new();
}

#[xpu::kernel]
fn heap_macro(#[item] x: &mut f32) {
    *x = vec![1.0][0];
}

#[xpu::function]
fn takes_an_iterator(values: impl Iterator<Item = f32>) -> f32 {
    values.sum()
}

#[xpu::function]
fn returns_a_closure(factor: f32) -> impl Fn(f32) -> f32 {
    move |x| x * factor
}

#[xpu::kernel]
fn tuple_of_slices(#[item] y: &mut f32, tables: (&[f32], &[f32])) {}

#[xpu::kernel]
fn slice_of_slices(#[item] y: &mut f32, rows: &[&[f32]]) {}

struct Scale(f32);

impl Scale {
    #[xpu::function]
    fn marked_alone(&self, x: f32) -> f32 {
        self.0 * x
    }

    #[xpu::kernel]
    fn kernel_in_an_impl(#[item] y: &mut f32, scale: Self) {}
}

#[xpu::function]
fn factorial(n: u32) -> u32 {
    if n == 0 { 1 } else { n * factorial(n - 1) }
}

#[xpu::kernel]
fn writes_to_a_table(#[index] i: usize, table: &[f32]) {
    table[i] = 0.0;
}

#[xpu::kernel]
fn shares_a_mutable_slice(#[index] i: usize, table: &mut [f32]) {
    table[i] = 0.0;
}

#[xpu::kernel]
fn has_no_count(a: f32) {}

#[xpu::kernel]
fn returns(#[item] x: f32) -> f32 {
    x
}

fn main() {}
