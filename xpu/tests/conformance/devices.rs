//! Selectors, the factory and sub-devices.

use std::collections::HashSet;

use xpu::{ErrorKind::*, Partition, prelude::*};

use crate::{kernels::Add, support::*};

#[test]
fn a_device_is_found_again_by_its_selector_and_by_its_index() {
    each_device(|device| {
        let selector = device.id().to_string().to_uppercase().parse().unwrap();
        assert_eq!(&xpu::find_device(&selector).unwrap(), device);
        let factory = xpu::factory(device.info().kind()).backend(device.backend());
        assert_eq!(factory.create(factory.index_of(device).unwrap()).unwrap().device(), device);
        refused(factory.create(factory.count()), NotFound, &[&format!("count is {}", factory.count())]);
        assert!(!device.info().name().is_empty() && !device.info().name().contains('\0'));
    });
}

#[test]
fn a_partition_knows_its_root_and_runs_kernels() {
    each_default_queue(|queue| {
        let device = queue.device();
        refused(device.partition(&Partition::Equally(0)), InvalidInput, &["compute units"]);
        refused(device.partition(&Partition::Counts(vec![u32::MAX, 1])), InvalidInput, &["compute units"]);
        let parts = match device.partition(&Partition::Equally(1)) {
            Err(error) if error.kind() == Unsupported && !["pocl", "intel-cpu"].contains(&&*setup()) => {
                skip(&error.to_string());
                return Ok(());
            }
            parts => parts?,
        };
        assert_eq!(parts.iter().chain([device]).map(Device::id).collect::<HashSet<_>>().len(), parts.len() + 1);
        let (part, factory) = (&parts[0], xpu::factory(device.info().kind()));
        assert_eq!((part.parent(), part.root(), part.info().compute_units()), (Some(device), device, Some(1)));
        assert_eq!(factory.index_of(part), factory.index_of(device));
        let queue = &part.open()?.create_queue()?;
        let mut y = UsmVec::filled(queue, 3, 1)?;
        Add::new(queue)?.run(queue, &mut y, &UsmVec::filled(queue, 3, 2)?, 4)?;
        assert_eq!(y.to_vec()?, [7; 3]);
        Ok(())
    });
}
