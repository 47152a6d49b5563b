//! The rule that chooses a product's tiles on a device. It compares estimates in microseconds, which were fitted to an H200.

use xpu_kernel::Hardware;

#[derive(Clone, Copy, Debug)]
pub(super) struct Form {
    /// The rows and the columns of a tile of the result, and the steps of a round along the inner dimension.
    pub(super) tile: [usize; 3],
    /// What a compute unit spends on 64 steps of one tile.
    time: f64,
    /// How many groups it takes to keep a unit that busy.
    residents: usize,
    /// Whether the inner dimension may be cut into parts, so that a small result still fills the device.
    pub(super) has_parts: bool,
}

const fn form(tile: [usize; 3], time: f64, residents: usize, has_parts: bool) -> Form {
    Form { tile, time, residents, has_parts }
}

/// For elements of two bytes on tensor cores.
pub(super) const HALVES: [Form; 6] = [
    form([128, 256, 64], 0.72, 1, false),
    form([128, 192, 64], 0.55, 1, false),
    form([128, 128, 64], 0.40, 1, true),
    form([64, 128, 64], 0.22, 1, true),
    form([64, 32, 128], 0.12, 1, true),
    form([32, 32, 32], 0.15, 3, false),
];

/// For elements of four bytes.
pub(super) const WORDS: [Form; 6] = [
    form([128, 128, 32], 5.9, 1, true),
    form([128, 128, 16], 6.3, 1, false),
    form([64, 64, 32], 1.6, 3, true),
    form([128, 32, 32], 1.7, 3, true),
    form([128, 8, 32], 1.0, 1, true),
    form([32, 32, 32], 0.7, 3, false),
];

pub(super) const OTHERS: [Form; 3] =
    [form([128, 128, 16], 6.3, 1, false), form([64, 64, 16], 2.0, 3, true), form([64, 16, 32], 1.2, 3, true)];

/// The bytes that memory gives in a microsecond.
const BANDWIDTH: f64 = 4e6;

/// So many products of `m × k` and `k × n` elements, where `n` is the lesser if either is small.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub(super) batch: usize,
    pub(super) lens: [usize; 3],
    /// The bytes in an element.
    pub(super) size: usize,
    /// Whether the tensor cores must wait while lanes load a factor element by element.
    pub(super) is_starved: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    /// Its position among the forms.
    pub(super) form: usize,
    pub(super) parts: usize,
}

impl Work {
    fn tiles(self, Form { tile: [rows, columns, _], .. }: Form) -> usize {
        self.batch * self.lens[0].div_ceil(rows) * self.lens[2].div_ceil(columns)
    }

    fn estimate(self, units: usize, form: Form, parts: usize) -> f64 {
        let (Form { tile: [rows, columns, steps], residents, .. }, [m, k, n]) = (form, self.lens);
        let (groups, results) = (self.tiles(form) * parts, (self.batch * m * n) as f64);
        // Groups that can share a unit crowd on some, and one alone cannot keep it busy.
        let least = if groups * residents > units { residents as f64 } else { residents as f64 / 2.0 };
        let time = if self.is_starved { (5.0 * form.time).max(1.8) } else { form.time };
        let ends = (0.6 + (rows * columns) as f64 / 27e3) / residents as f64;
        let each = k.div_ceil(parts).next_multiple_of(steps) as f64 / 64.0 * time + ends;
        let reading = self.batch as f64 * (m + n) as f64 * k as f64 * self.size as f64 / BANDWIDTH;
        let joining =
            if parts == 1 { 0.0 } else { 2.5 + results / 9e4 + parts as f64 * (0.05 + 8.0 * results / BANDWIDTH) };
        // Of forms that would all wait for memory, the quickest is still the best.
        let computing = (groups.div_ceil(units) as f64).max(least) * each;
        computing.max(reading + computing / 10.0) + joining
    }

    pub(super) fn plan(self, hardware: Hardware, forms: &[Form]) -> Plan {
        let fits = |Form { tile: [rows, columns, steps], .. }: Form| {
            let (factors, is_large) = ((rows + columns) * steps * self.size, rows * columns >= 128 * 128);
            // A CPU gains nothing from large tiles, and a GPU has no registers for so many wide sums.
            !is_large
                || (hardware.has_lanes()
                    && self.size < 8
                    && (factors <= 16 << 10 || 3 * factors <= hardware.local_memory()))
        };
        let (units, mut best) = (hardware.units(), (f64::INFINITY, Plan { form: forms.len() - 1, parts: 1 }));
        for (number, &form) in forms.iter().enumerate().filter(|(_, form)| fits(**form)) {
            let most =
                if form.has_parts && hardware.has_lanes() { self.lens[1] / (2 * form.tile[2]).max(64) } else { 1 };
            let more = [1, 2, 4]
                .into_iter()
                .take_while(|_| most > 1)
                .map(|times| (times * units / self.tiles(form)).min(most));
            for parts in [1].into_iter().chain(more.filter(|&parts| parts > 1)) {
                let time = self.estimate(units, form, parts);
                best = if time < best.0 { (time, Plan { form: number, parts }) } else { best };
            }
        }
        best.1
    }
}
