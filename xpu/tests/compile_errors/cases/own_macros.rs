macro_rules! assert {
    ($holds:expr) => {};
}

#[xpu::function]
fn own_assertion(x: u32) {
    assert!(x > 0);
}

#[xpu::function]
fn other_crates_assertion(x: u32) {
    other::assert_eq!(x, 0);
}

fn main() {}
