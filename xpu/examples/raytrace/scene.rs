//! Spheres, and the paths of light among them. This is ordinary Rust, apart from the attributes that let a kernel call it.

use std::ops::{Add, Mul, Neg, Sub};

use bytemuck::{Pod, Zeroable};

const MAX_BOUNCES: u32 = 12;

#[derive(Clone, Copy, Pod, Zeroable, xpu::Data)]
#[repr(C)]
pub(crate) struct Vec3 {
    x: f32,
    y: f32,
    z: f32,
}

#[xpu::function]
impl Vec3 {
    const BLACK: Self = Self { x: 0.0, y: 0.0, z: 0.0 };
    const WHITE: Self = Self { x: 1.0, y: 1.0, z: 1.0 };

    fn new(x: f32, y: f32, z: f32) -> Self {
        Self { x, y, z }
    }

    fn dot(self, other: Self) -> f32 {
        self.x.mul_add(other.x, self.y.mul_add(other.y, self.z * other.z))
    }

    fn unit(self) -> Self {
        self * self.dot(self).sqrt().recip()
    }

    fn reflected(self, normal: Self) -> Self {
        self - normal * (2.0 * self.dot(normal))
    }
}

#[xpu::function]
impl Add for Vec3 {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.x + other.x, self.y + other.y, self.z + other.z)
    }
}

#[xpu::function]
impl Sub for Vec3 {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::new(self.x - other.x, self.y - other.y, self.z - other.z)
    }
}

#[xpu::function]
impl Neg for Vec3 {
    type Output = Self;

    fn neg(self) -> Self {
        Self::new(-self.x, -self.y, -self.z)
    }
}

#[xpu::function]
impl Mul for Vec3 {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::new(self.x * other.x, self.y * other.y, self.z * other.z)
    }
}

#[xpu::function]
impl Mul<f32> for Vec3 {
    type Output = Self;

    fn mul(self, factor: f32) -> Self {
        Self::new(self.x * factor, self.y * factor, self.z * factor)
    }
}

/// A xorshift generator.
#[derive(Clone, Copy, xpu::Value)]
struct Random(u32);

#[xpu::function]
impl Random {
    fn new(seed: u32) -> Self {
        Self(seed.wrapping_mul(0x9e37_79b9).rotate_left(15).wrapping_mul(0x85eb_ca6b) | 1)
    }

    /// From 0 to 1.
    fn fraction(&mut self) -> f32 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 17;
        self.0 ^= self.0 << 5;
        (self.0 >> 8) as f32 / (1 << 24) as f32
    }

    fn direction(&mut self) -> Vec3 {
        loop {
            let point = Vec3::new(self.fraction(), self.fraction(), self.fraction()) * 2.0 - Vec3::WHITE;
            if (1e-6..1.0).contains(&point.dot(point)) {
                return point.unit();
            }
        }
    }
}

/// Its direction has length 1.
#[derive(Clone, Copy, xpu::Value)]
struct Ray {
    origin: Vec3,
    direction: Vec3,
}

#[derive(Clone, Copy, xpu::Value)]
enum Material {
    Matte(Vec3),
    Metal { tint: Vec3, fuzz: f32 },
    Glass { index: f32 },
}

#[derive(Clone, Copy, xpu::Value)]
struct Hit {
    point: Vec3,
    /// It points out of the sphere.
    normal: Vec3,
    material: Material,
}

#[xpu::function]
impl Hit {
    /// Where the light goes on, and what is left of each colour. Nothing, if it is absorbed.
    fn scatter(&self, incoming: Vec3, random: &mut Random) -> Option<(Vec3, Vec3)> {
        match self.material {
            Material::Matte(colour) => Some((self.normal + random.direction() * 0.999, colour)),
            Material::Metal { tint, fuzz } => {
                let outgoing = incoming.reflected(self.normal) + random.direction() * fuzz;
                (outgoing.dot(self.normal) > 0.0).then_some((outgoing, tint))
            }
            Material::Glass { index } => {
                let is_leaving = incoming.dot(self.normal) > 0.0;
                let (normal, ratio) = if is_leaving { (-self.normal, index) } else { (self.normal, index.recip()) };
                let (cosine, head_on) = (-incoming.dot(normal), ((1.0 - index) / (1.0 + index)).powi(2));
                let inside = 1.0 - ratio * ratio * (1.0 - cosine * cosine);
                // Schlick's approximation gives the share that is reflected.
                if inside < 0.0 || random.fraction() < head_on + (1.0 - head_on) * (1.0 - cosine).powi(5) {
                    return Some((incoming.reflected(normal), Vec3::WHITE));
                }
                Some((incoming * ratio + normal * (ratio * cosine - inside.sqrt()), Vec3::WHITE))
            }
        }
    }
}

/// A vector holds no enums, so the material is kept as numbers.
#[derive(Clone, Copy, Pod, Zeroable, xpu::Data)]
#[repr(C, align(16))]
pub(crate) struct Sphere {
    centre: Vec3,
    radius: f32,
    colour: Vec3,
    /// Below 0 it is matte, up to 1 metal with this fuzz, and above that glass with this index.
    finish: f32,
}

#[xpu::function]
impl Sphere {
    fn material(&self) -> Material {
        match self.finish {
            ..0.0 => Material::Matte(self.colour),
            fuzz @ ..=1.0 => Material::Metal { tint: self.colour, fuzz },
            index => Material::Glass { index },
        }
    }

    /// How far along the ray its surface is.
    fn distance(&self, ray: Ray) -> Option<f32> {
        let to_centre = self.centre - ray.origin;
        let along = to_centre.dot(ray.direction);
        let square = along.mul_add(along, self.radius.mul_add(self.radius, -to_centre.dot(to_centre)));
        if square < 0.0 {
            return None;
        }
        [along - square.sqrt(), along + square.sqrt()].into_iter().find(|&distance| distance > 1e-2)
    }
}

#[xpu::function]
fn first_hit(spheres: &[Sphere], ray: Ray) -> Option<Hit> {
    let (mut nearest, mut found) = (f32::INFINITY, None);
    for sphere in spheres {
        if let Some(distance) = sphere.distance(ray)
            && distance < nearest
        {
            (nearest, found) = (distance, Some(sphere));
        }
    }
    let (sphere, point) = (found?, ray.origin + ray.direction * nearest);
    Some(Hit { point, normal: (point - sphere.centre) * sphere.radius.recip(), material: sphere.material() })
}

#[xpu::function]
fn light_along(mut ray: Ray, spheres: &[Sphere], random: &mut Random) -> Vec3 {
    let mut filter = Vec3::WHITE;
    for _ in 0..MAX_BOUNCES {
        let Some(hit) = first_hit(spheres, ray) else {
            return filter * (Vec3::WHITE - Vec3::new(0.25, 0.15, 0.0) * (ray.direction.y + 1.0));
        };
        let Some((direction, colour)) = hit.scatter(ray.direction, random) else { break };
        (ray, filter) = (Ray { origin: hit.point, direction: direction.unit() }, filter * colour);
    }
    Vec3::BLACK
}

#[derive(Clone, Copy, xpu::Value)]
pub(crate) struct Camera {
    pub(crate) width: u32,
    pub(crate) height: u32,
    pub(crate) samples: u32,
}

#[xpu::kernel]
pub(crate) fn render(#[item] pixel: &mut [u8; 3], #[index] number: usize, spheres: &[Sphere], camera: Camera) {
    let (Camera { width, height, samples }, mut random) = (camera, Random::new(number as u32));
    let (x, y) =
        ((number as u32 % width) as f32 - width as f32 / 2.0, height as f32 / 2.0 - (number as u32 / width) as f32);
    let total = (0..samples).fold(Vec3::BLACK, |total, _| {
        let aim = Vec3::new(x + random.fraction(), y + random.fraction() - 0.15 * width as f32, -1.2 * width as f32);
        total + light_along(Ray { origin: Vec3::new(0.0, 2.2, 10.0), direction: aim.unit() }, spheres, &mut random)
    });
    *pixel = [total.x, total.y, total.z].map(|light| ((light / samples as f32).sqrt() * 256.0) as u8);
}

/// The ground, three large spheres, and many small ones.
pub(crate) fn spheres() -> Vec<Sphere> {
    let resting = |x, z, radius, colour, finish| Sphere { centre: Vec3::new(x, radius, z), radius, colour, finish };
    let mut all = vec![
        Sphere { centre: Vec3::new(0.0, -200.0, 0.0), radius: 200.0, colour: Vec3::WHITE * 0.5, finish: -1.0 },
        resting(-2.3, 0.0, 1.0, Vec3::new(0.7, 0.2, 0.1), -1.0),
        resting(0.0, 0.0, 1.0, Vec3::WHITE, 1.5),
        resting(2.3, 0.0, 1.0, Vec3::new(0.8, 0.7, 0.5), 0.0),
    ];
    let mut random = Random::new(7);
    for (column, row) in (-5..5).flat_map(|column| [-4, -3, 1, 2, 3, 4].map(|row| (column, row))) {
        let [x, z, red, green, blue, kind] = [(); 6].map(|()| random.fraction());
        let finish = if kind < 0.9 { kind - 0.65 } else { 1.5 };
        all.push(resting(
            column as f32 + 0.6 * x,
            row as f32 + 0.6 * z + 0.2,
            0.2,
            Vec3::new(red, green, blue),
            finish,
        ));
    }
    all
}
