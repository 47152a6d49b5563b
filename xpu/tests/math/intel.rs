//! Products on Intel's matrix units: on the interpreter, and through Intel's compiler in simulation.

use xpu::{
    __private::{Style, assume_systolic_arrays, multiplies_known_matrices},
    Result, bf16, f16,
    math::{Mask, matmul},
    prelude::*,
};

use crate::{
    attention::attends,
    products::{F32, multiplies},
    support::*,
    tile_products::{users, users_product},
};

#[test]
fn intels_matrix_units_give_the_same_on_the_interpreter() -> Result<()> {
    if interpreted_style() != Some(Style::SubGroups(32)) {
        skip("it needs the set-up `interpreter`");
        return Ok(());
    }
    for lanes in [8, 16] {
        let engine = xpu::host::device().open()?;
        xpu::__private::interpret(&engine, Style::Groups, 1, |_| ())?;
        assume_systolic_arrays(&engine, lanes)?;
        let queue = &engine.create_queue()?;
        assert!(multiplies_known_matrices(&engine)?);
        [0b0000, 0b0101, 0b1010].into_iter().try_for_each(|layouts| users_product::<24, 48, 32>(queue, layouts))?;
        multiplies::<bf16, f32>(queue, [F32, 0.0], [1, 70, 40, 67], 0b000100)?;
        attends::<f16>(queue, [2, 40, 40], [1, 50], Mask::Causal)?;
    }
    Ok(())
}

#[test]
fn intels_compiler_takes_products_on_its_matrix_units_and_a_failed_check_turns_them_off() -> Result<()> {
    let Some(lanes) = [("sim-dg2", 8), ("sim-pvc", 16), ("sim-bmg", 16)]
        .into_iter()
        .find_map(|(name, lanes)| (setup() == name).then_some(lanes))
    else {
        skip("it needs a simulated Intel GPU with matrix units");
        return Ok(());
    };
    for selector in ["opencl:gpu", "level-zero:gpu"] {
        let device = xpu::find_device(&selector.parse()?)?;
        let code = users::opencl_c::<64, 48, 32>(&device)?;
        assert!(code.contains("f16_f16_matrix_mad_k16") && code.contains(&format!("sub_group_size({lanes})")));
        let (trusted, checked) = (device.open()?.create_queue()?, device.open()?.create_queue()?);
        assume_systolic_arrays(trusted.engine(), lanes)?;
        for queue in [&trusted, &checked] {
            let (x, mut y) = (UsmVec::<bf16>::zeroed(queue, 1 << 16)?, UsmVec::<bf16>::zeroed(queue, 1 << 16)?);
            matmul(queue, y.shaped_mut([256; 2])?, x.shaped([256; 2])?, x.shaped([256; 2])?.t())?;
        }
        // Nothing executes here, so the check has built its kernel and found wrong results.
        assert!(!multiplies_known_matrices(trusted.engine())?);
        assert!(!checked.engine().passes_check("products on matrix units", || unreachable!())?);
        assert!(assume_systolic_arrays(checked.engine(), lanes).is_err());
    }
    Ok(())
}
