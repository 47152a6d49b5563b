//! The check of kernels that are written in Rust.

use anyhow::{Result, ensure};
use xpu::{ErrorKind, Group, op, prelude::*};

use super::checks::{LEN, compare, numbers};

const WIDTH: usize = 1500;

#[xpu::kernel]
fn look_up(#[item] out: &mut u32, #[item] at: u32, table: &[u32]) {
    *out += table[at as usize];
}

#[xpu::kernel]
fn subtract_sum(group: &mut Group, #[row] row: &mut [u32]) {
    let sum = group.sum(row.len(), |i| row[i]);
    group.update(row, |_, old| old - sum);
}

pub(super) fn check(queue: &Queue) -> Result<()> {
    let (plain, mut out) = (numbers(LEN), UsmVec::filled(queue, LEN, 1)?);
    let (table, mut at) = (UsmVec::from_slice(queue, &plain)?, UsmVec::from_iter(queue, (0..LEN as u32).rev())?);
    look_up::launch(queue, &mut out, &at, &table)?;
    compare("a kernel on items", &out.to_vec()?, &Vec::from_iter(plain.iter().rev().map(|x| x.wrapping_add(1))))?;

    let mut expected = plain[..7 * WIDTH].to_vec();
    let mut rows = UsmVec::from_slice(queue, &expected)?;
    subtract_sum::launch(queue, rows.rows_mut(WIDTH)?)?;
    expected.chunks_mut(WIDTH).for_each(|row| subtract_sum(&mut Group::new(), row));
    compare("a kernel with a group", &rows.to_vec()?, &expected)?;

    let kept = table.items().filter(op!(|x: u32| x % 3 == 0)).map(op!(|x: u32| x / 3)).collect()?;
    compare("a chain", &kept.to_vec()?, &Vec::from_iter(plain.iter().filter(|&x| x % 3 == 0).map(|x| x / 3)))?;

    at.set(LEN / 2, LEN as u32)?;
    look_up::launch(queue, &mut out, &at, &table)?;
    compare("a vector beside a fault", &table.to_vec()?, &plain)?;
    let outcome = out.get(0).map_err(|error| error.kind());
    ensure!(outcome == Err(ErrorKind::Fault), "a bad index gave {outcome:?}, not a fault");
    Ok(())
}
