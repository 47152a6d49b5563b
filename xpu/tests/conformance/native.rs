//! Handles for other libraries, and the `gemm` example through the real CLBlast or cuBLAS.

#[path = "../../examples/gemm/blas.rs"]
mod blas;
#[path = "../../examples/gemm/layer.rs"]
mod layer;

use blas::{Blas, Sizes};
use xpu::{BackendId, ErrorKind::*, NativeMemory, prelude::*};

use crate::support::*;

#[test]
fn a_view_gives_a_pointer_or_says_which_route_has_one() {
    each_queue(|queue| {
        let values = UsmVec::filled(queue, 8, 0u32)?;
        match values.native()? {
            NativeMemory::Pointer(start) => {
                assert_eq!(values.slice(3..)?.pointer()?, start.cast::<u32>().wrapping_add(3))
            }
            _ => refused(values.pointer(), Unsupported, &["is a cl_mem", "XPU_MEMORY_ROUTE"]),
        }
        Ok(())
    });
}

/// Writes through the view's `cl_mem` as another library would, and reads the vector.
#[cfg(feature = "opencl")]
fn write_through_cl_mem(queue: &Queue, kind: impl xpu::Kind) -> xpu::Result<()> {
    // The first vector keeps the second from the start of their segment, at no multiple of 12 bytes.
    let (_first, mut values) = (UsmVec::filled_in(queue, 1, 0u8, kind)?, UsmVec::filled_in(queue, 5, [1u32; 3], kind)?);
    let (handle, offset) = match values.slice(2..)?.cl_mem() {
        Err(error) if queue.engine().memory_route() == xpu::MemoryRoute::Usm && !setup().is_empty() => {
            return Err(error);
        }
        refusal @ Err(_) => {
            refused(refusal, Unsupported, &["XPU_MEMORY_ROUTE"]);
            return Ok(());
        }
        Ok(found) => found,
    };
    queue.with_native((&mut values,), drop)?;
    let memory = NativeMemory::Buffer { handle, offset: 0 };
    // SAFETY: the buffer is this engine's and has these bytes, which nothing else touches until it has been waited for.
    let mut alias = unsafe { xpu::opencl::adopt_buffer(queue, xpu::MemoryKind::Device, memory, 12 * (offset + 3)) }?;
    queue.fill(alias.span_mut().slice(12 * offset..12 * (offset + 1))?, &7u32.to_ne_bytes())?;
    queue.with_native((&mut values,), drop)?;
    assert_eq!(values.to_vec()?, [[1; 3], [1; 3], [7; 3], [1; 3], [1; 3]]);
    Ok(())
}

#[test]
fn a_view_gives_a_cl_mem_and_an_offset_in_elements_on_every_route() {
    each_queue(|queue| {
        if queue.device().backend() != BackendId::OPENCL {
            refused(UsmVec::filled(queue, 1, 0u8)?.cl_mem(), Unsupported, &["only OpenCL", "`pointer`"]);
            return Ok(());
        }
        #[cfg(feature = "opencl")]
        write_through_cl_mem(queue, OnDevice)
            .and(write_through_cl_mem(queue, Shared))
            .and(write_through_cl_mem(queue, Pinned))?;
        let words = UsmVec::filled(queue, 7, 0u32)?;
        refused(words.slice(1..)?.cast::<[u32; 3]>()?.cl_mem(), InvalidInput, &["whole number"]);
        Ok(())
    });
}

#[test]
fn an_event_has_a_native_handle_of_its_own_for_as_long_as_it_lives() {
    each_driver_queue(|queue| {
        let first = queue.event()?;
        let handle = first.native()?;
        queue.finish()?;
        let second = queue.event()?;
        assert!(!handle.is_null() && first.native()? == handle && second.native()? != handle);
        if !is_oclgrind(queue.device()) {
            let (gate, held) = (queue.hold()?, queue.event()?);
            held.native().into_iter().for_each(|handle| assert!(!handle.is_null()));
            held.native().err().into_iter().for_each(|error| assert!(error.to_string().contains("gate"), "{error}"));
            gate.open()?;
            assert!(!held.native()?.is_null());
        }
        Ok(())
    });
}

#[test]
fn a_call_on_the_queue_inside_with_native_is_an_error_and_the_queue_works_on() {
    each_default_queue(|queue| {
        let (mut values, spare, event) =
            (UsmVec::filled(queue, 4, 1u32)?, UsmVec::filled(queue, 4, 1u32)?, queue.event()?);
        values.fill(2)?;
        queue.with_native((), |_| {
            let nested = queue.with_native((), drop);
            for outcome in [values.fill(3), values.wait(), values.to_vec().map(drop), queue.finish(), nested] {
                refused(outcome, InvalidInput, &["inside with_native"]);
            }
            drop((spare, event));
        })?;
        assert_eq!(values.to_vec()?, [2; 4]);
        Ok(())
    });
}

#[test]
fn the_gemm_example_matches_plain_rust_with_default_settings() {
    if ran_alone_for_cuda() {
        return;
    }
    each_default_queue(|queue| {
        let is_required = ["pocl", "intel-cpu"].contains(&&*setup());
        // CLBlast's builds take too long on the other set-ups, and under valgrind.
        if !(is_required || setup().is_empty())
            || std::env::var("LD_PRELOAD").is_ok_and(|list| list.contains("vgpreload"))
        {
            skip("it runs on pocl, intel-cpu and real GPUs");
            return Ok(());
        }
        let blas = match Blas::load(queue) {
            Err(error) if !is_required && matches!(error.kind(), Unavailable | Unsupported) => {
                skip(&error.to_string());
                return Ok(());
            }
            loaded => loaded?,
        };
        let sizes = Sizes { rows: 37, inner: 53, columns: 29 };
        layer::run(queue, &blas, sizes)?.wait()?;
        // With everything built, no step waits for the queue.
        let output = while_stalled(queue, || layer::run(queue, &blas, sizes))?;
        let expected: Vec<f32> = (0..sizes.rows).flat_map(|row| layer::expected_row(row, sizes)).collect();
        assert!(expected.iter().any(|&value| value > 0.0));
        assert_eq!(output.to_vec()?, expected);
        Ok(())
    });
}

#[test]
fn the_manuals_recipes_are_the_examples_code() {
    let bare = |text: &str| text.split_whitespace().collect::<String>();
    let (manual, example) =
        (include_str!("../../../docs/interop.md"), bare(include_str!("../../examples/gemm/blas.rs")));
    let recipes: Vec<_> = manual.split("```rust,ignore").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert_eq!(recipes.len(), 2);
    recipes.iter().for_each(|recipe| assert!(example.contains(&bare(recipe)), "{recipe}"));
}
