//! One NVIDIA card through both CUDA and OpenCL.

use xpu::{BackendId, DeviceKind, ErrorKind::*, bridge, prelude::*};

use crate::{kernels, support::*};

#[test]
fn a_card_is_listed_once_through_cuda_and_its_binaries_do_not_cross_to_opencl() {
    each_driver_queue(|queue| {
        let (card, gpus) = (queue.device(), xpu::factory(DeviceKind::Gpu));
        let Some(twin) = (card.backend() == BackendId::CUDA).then(|| bridge::opencl_twin(card).ok()).flatten() else {
            skip("it needs a CUDA device that OpenCL lists too");
            return Ok(());
        };
        assert_eq!(twin.info().uuid(), card.info().uuid());
        assert!(gpus.devices().contains(card) && !gpus.devices().contains(&twin));
        assert!(xpu::devices().contains(card) && !xpu::devices().contains(&twin));
        assert_eq!(gpus.index_of(&twin), gpus.index_of(card));
        assert!(gpus.prefer(BackendId::OPENCL).devices().contains(&twin));

        let engines = [queue.engine().clone(), twin.open()?];
        for (from, to) in [(&engines[0], &engines[1]), (&engines[1], &engines[0])] {
            refused(bridge::load_kernel(&kernels::program(from)?.kernel("add")?, to), Unsupported, &["its source"]);
        }
        let bare = xpu::Binary::from_native(kernels::program(&engines[1])?.binary()?.native().to_vec());
        // SAFETY: CUDA's backend reads the text, and refuses it.
        refused(engines[0].build(unsafe { Source::new().binary(bare) }), Build, &["OpenCL driver"]);
        Ok(())
    });
}
