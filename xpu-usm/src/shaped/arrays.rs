//! The arrays of `ndarray`, to and from a device.

use bytemuck::Pod;
use ndarray::{Array, ArrayBase, Data, Dim, Dimension, IntoDimension};
use xpu_core::{Queue, Result};

use super::NdView;
use crate::{UsmVec, element::invalid};

impl<T: Pod> UsmVec<T> {
    /// Uploads an array or a view of one, in row-major order whatever its strides.
    pub fn from_array(queue: &Queue, array: &ArrayBase<impl Data<Elem = T>, impl Dimension>) -> Result<Self> {
        let ordered = array.as_standard_layout();
        Self::from_slice(queue, ordered.as_slice().unwrap_or_default())
    }
}

impl<T: Pod, const N: usize> NdView<'_, T, N> {
    /// Downloads the elements as an array of the same shape.
    pub fn to_array(&self) -> Result<Array<T, Dim<[usize; N]>>>
    where
        [usize; N]: IntoDimension<Dim = Dim<[usize; N]>>,
        Dim<[usize; N]>: Dimension,
    {
        Array::from_shape_vec(self.shape(), self.to_vec()?).map_err(|error| invalid(error.to_string()))
    }
}
