#[derive(Clone, Copy, xpu::Value)]
struct Metres(f32);

impl Metres {
    fn doubled(self) -> Self {
        Self(2.0 * self.0)
    }
}

#[xpu::function]
fn calls_a_plain_method(length: Metres) -> Metres {
    length.doubled()
}

#[xpu::function]
trait Area {
    fn area(&self) -> f32 {
        0.0
    }
}

impl Area for Metres {}

#[derive(Clone, Copy)]
enum Plain {
    One(f32),
}

#[xpu::function]
fn holds_a_plain_enum(x: f32) -> Plain {
    Plain::One(x)
}

fn main() {}
