#[xpu::kernel]
fn heap_type(#[item] x: &mut f32) {
    let history = Vec::new();
}

#[xpu::kernel]
fn heap_macro(#[item] x: &mut f32) {
    *x = vec![1.0][0];
}

#[xpu::kernel]
fn iterator(#[item] y: &mut f32, #[row] x: &[f32]) {
    for value in x.iter() {
        *y += value;
    }
}

#[xpu::kernel]
fn closure(#[item] x: &mut f32) {
    let double = |x: f32| x * 2.0;
    *x = double(*x);
}

#[xpu::kernel]
fn checked(#[item] x: &mut u32) {
    let _ = x.checked_add(1);
}

#[xpu::kernel]
fn prints(#[item] x: f32) {
    println!("{x}");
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
