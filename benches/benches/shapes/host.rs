//! The transpose and the stencils beside `ndarray` with rayon.

use std::cell::RefCell;

use benches::race::{Peer, Race};
use ndarray::{Array, ArrayView, Zip, s};
use xpu::{Result, prelude::*};

use crate::{first, kernels};

/// Runs a peer that writes to an array of its own. Only its first result is copied to the vector, to be compared.
fn into_array<D: ndarray::Dimension>(
    shape: D,
    peer: impl Fn(&mut Array<f32, D>),
) -> impl Fn(&mut UsmVec<f32>) -> Result<()> {
    let state = RefCell::new((Array::zeros(shape), true));
    move |out| {
        let (array, is_first) = &mut *state.borrow_mut();
        peer(array);
        if std::mem::take(is_first) { out.copy_from_slice(array.as_slice().unwrap()) } else { Ok(()) }
    }
}

pub(crate) fn run(race: &mut Race, queue: &Queue, x: &UsmVec<f32>) -> Result<()> {
    let plain = x.to_vec()?;
    for shape @ [rows, columns] in [[4096, 4096], [1001, 3003]] {
        let (view, array) = (first(x, shape)?, ArrayView::from_shape(shape, &plain[..rows * columns]).unwrap());
        let peer =
            into_array(array.t().raw_dim(), |out| Zip::from(out).and(array.t()).par_for_each(|out, x| *out = *x));
        race.run(
            (&format!("Transpose of {shape:?}"), view.len(), 0.0),
            &|out| out.shaped_mut([columns, rows])?.copy_from(view.t()),
            &[Peer::Native("ndarray", &peer)],
        )?;

        let (inner, shifts) = ([rows - 2, columns - 2], [[1, 1], [0, 1], [2, 1], [1, 0], [1, 2]]);
        let peer = into_array(ndarray::Dim(inner), |out| {
            let [a, b, c, d, e] = shifts.map(|[y, x]| array.slice(s![y..y + inner[0], x..x + inner[1]]));
            Zip::from(out)
                .and(a)
                .and(b)
                .and(c)
                .and(d)
                .and(e)
                .par_for_each(|out, a, b, c, d, e| *out = (a + b + c + d + e) * 0.2);
        });
        let [a, b, c, d, e] = shifts.map(|[y, x]| view.slice([y..y + inner[0], x..x + inner[1]]).unwrap());
        race.run(
            (&format!("Stencil on {shape:?}"), a.len(), 0.0),
            &|out| kernels::mean_of_five::launch(queue, out.shaped_mut(inner)?, a, b, c, d, e),
            &[Peer::Native("ndarray", &peer)],
        )?;
    }
    for shape in [[256, 256, 256], [101, 151, 203]] {
        let (view, inner) = (first(x, shape)?, shape.map(|len| len - 2));
        let array = ArrayView::from_shape(shape, &plain[..view.len()]).unwrap();
        let shifts = [[1, 1, 1], [0, 1, 1], [2, 1, 1], [1, 0, 1], [1, 2, 1], [1, 1, 0], [1, 1, 2]];
        // A `Zip` takes no more than six arrays, so this one goes over rows.
        let peer = into_array(ndarray::Dim(inner), |out| {
            Zip::indexed(out.rows_mut()).par_for_each(|(z, y), out| {
                let out = out.into_slice().unwrap();
                let row = |[dz, dy, dx]: [usize; 3]| {
                    &array.as_slice().unwrap()[((z + dz) * shape[1] + y + dy) * shape[2] + dx..][..out.len()]
                };
                let [a, b, c, d, e, f, g] = shifts.map(row);
                (0..out.len()).for_each(|x| out[x] = (a[x] + b[x] + c[x] + d[x] + e[x] + f[x] + g[x]) * 0.125);
            });
        });
        let [a, b, c, d, e, f, g] =
            shifts.map(|shift| view.slice(std::array::from_fn(|axis| shift[axis]..shift[axis] + inner[axis])).unwrap());
        race.run(
            (&format!("Stencil on {shape:?}"), a.len(), 0.0),
            &|out| kernels::mean_of_seven::launch(queue, out.shaped_mut(inner)?, a, b, c, d, e, f, g),
            &[Peer::Native("ndarray", &peer)],
        )?;
    }
    Ok(())
}
