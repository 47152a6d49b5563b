//! Arguments that the functions of `xpu::math` refuse.

use xpu::{
    ErrorKind,
    math::{self, Attention, Mask, Matmul, attention, matmul},
    prelude::*,
};

use crate::{each_quick_form, support::*};

#[test]
fn shapes_that_disagree_are_errors_that_give_them() {
    each_quick_form(|queue| {
        let (x, mut y, invalid) =
            (UsmVec::filled(queue, 600, 1.0f32)?, UsmVec::filled(queue, 600, 7.0f32)?, ErrorKind::InvalidInput);
        let matrix = x.shaped([20, 30])?;
        refused(matmul(queue, y.shaped_mut([20, 30])?, matrix, matrix), invalid, &["[20, 30] and [20, 30]"]);
        refused(
            Matmul::new(y.shaped_mut([20, 30])?, matrix, matrix).bias(x.shaped([600])?),
            invalid,
            &["[600]", "[20, 30]"],
        );
        let (shape, wide) = ([1, 3, 50, 4], [1, 1, 2, 300]);
        let (q, k) = (x.shaped(shape)?, x.shaped([1, 2, 75, 4])?);
        refused(
            attention(queue, y.shaped_mut(shape)?, q, k, k, Mask::None),
            invalid,
            &["[1, 3, 50, 4]", "[1, 2, 75, 4]", "heads"],
        );
        refused(
            attention(queue, y.shaped_mut(wide)?, x.shaped(wide)?, x.shaped(wide)?, x.shaped(wide)?, Mask::None),
            invalid,
            &["at most 256"],
        );
        refused(Attention::new(y.shaped_mut(shape)?, q, q, q).scale(0.0).launch(queue), invalid, &["positive"]);
        refused(math::softmax(queue, y.rows_mut(20)?, x.rows(30)?), invalid, &["[20, 30]", "[30, 20]"]);
        refused(math::rms_norm(queue, y.rows_mut(30)?, x.rows(30)?, &x, 0.0), invalid, &["[20, 30]", "[600]"]);
        assert_eq!(y.to_vec()?, [7.0; 600]);

        let none = q.slice([0..1, 0..3, 0..0, 0..4])?;
        attention(queue, y.shaped_mut(shape)?, q, none, none, Mask::Causal)?;
        assert_eq!(y.to_vec()?, [0.0; 600]);
        Attention::new(y.shaped_mut(shape)?, q, q, q).lengths(&UsmVec::filled(queue, 1, 51)?).launch(queue)?;
        refused(y.to_vec(), ErrorKind::Fault, &["the length 51, but only 50 keys"]);
        Ok(())
    });
}
