//! The factory and selectors, on machines described by a backend of the test's own.

use xpu_core::{
    Backend, BackendId, Device, DeviceInfo, DeviceKind, EngineFactory, Error, ErrorKind, MemoryRoute, Result, Selector,
    Uuid, VendorId,
    backend::{DeviceImpl, DeviceInfoBuilder, EngineImpl},
    host,
};

#[derive(Clone)]
struct Described(DeviceInfo, usize);

impl DeviceImpl for Described {
    fn info(&self) -> DeviceInfo {
        self.0.clone()
    }

    fn open(&self, _: MemoryRoute) -> Result<Box<dyn EngineImpl>> {
        Err(Error::new(ErrorKind::Unsupported, "it is only described"))
    }

    fn tiles(&self) -> Result<Vec<Box<dyn DeviceImpl>>> {
        Ok((0..self.1).map(|_| Box::new(Self(self.0.clone(), 0)) as _).collect())
    }
}

fn gpu(name: &str, vendor: VendorId, uuid: u8, is_integrated: bool, tiles: usize) -> Result<Box<dyn DeviceImpl>> {
    let info = DeviceInfoBuilder::new(name, DeviceKind::Gpu).vendor_id(Some(vendor)).is_integrated(Some(is_integrated));
    Ok(Box::new(Described(info.uuid(Some(Uuid::from_bytes([uuid; 16]))).build(), tiles)))
}

fn machine() -> [Backend; 3] {
    let cpu = DeviceInfoBuilder::new("cpu driver\0", DeviceKind::Cpu).vendor_id(Some(VendorId::INTEL)).build();
    let opencl = [
        Ok(Box::new(Described(cpu, 0)) as _),
        Err(Error::new(ErrorKind::Driver, "a broken platform")),
        gpu("integrated", VendorId::INTEL, 1, true, 0),
        gpu("card", VendorId::INTEL, 2, false, 2),
        gpu("nameless", VendorId::NVIDIA, 0, false, 0),
    ];
    let level_zero = [gpu("card", VendorId::INTEL, 2, false, 2), gpu("other nameless", VendorId::INTEL, 0, false, 0)];
    [Backend::new(BackendId::OPENCL, opencl), Backend::new(BackendId::LEVEL_ZERO, level_zero), host::backend().clone()]
}

fn find(backends: &[Backend], selector: &str) -> Result<Device> {
    selector.parse::<Selector>()?.find(backends)
}

fn ids(factory: &EngineFactory) -> String {
    factory.devices().iter().map(|device| device.id().to_string()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_card_that_cuda_sees_too_is_listed_through_cuda_unless_another_backend_is_preferred() {
    let card = |id| Backend::new(id, [gpu("card", VendorId::NVIDIA, 3, false, 0)]);
    let backends = [card(BackendId::OPENCL), card(BackendId::CUDA)];
    let gpus = || EngineFactory::new(&backends, DeviceKind::Gpu);
    assert_eq!([ids(&gpus()), ids(&gpus().prefer(BackendId::LEVEL_ZERO))], ["cuda:gpu:0"; 2]);
    assert_eq!(ids(&gpus().prefer(BackendId::OPENCL)), "opencl:gpu:0");
    assert_eq!(find(&backends, "").unwrap().backend(), BackendId::CUDA);
}

#[test]
fn a_broken_platform_hides_no_device() {
    let [opencl, ..] = machine();
    assert_eq!((opencl.devices().len(), opencl.problems().len(), opencl.status().is_ok()), (4, 1, true));
    assert_eq!((opencl.devices()[0].info().name(), opencl.devices()[0].info().intel_gpu()), ("cpu driver", None));
}

#[test]
fn selectors_pick_the_best_match_or_the_index() {
    let backends = machine();
    for (selector, id) in [
        ("", "opencl:gpu:1"),
        ("gpu", "opencl:gpu:1"),
        ("gpu:3", "level-zero:gpu:1"),
        ("cpu", "opencl:cpu:0"),
        ("level-zero", "level-zero:gpu:0"),
        ("opencl:gpu:0", "opencl:gpu:0"),
        ("opencl:gpu:1.1", "opencl:gpu:1.1"),
    ] {
        assert_eq!(find(&backends, selector).unwrap().id().to_string(), id, "{selector}");
    }
    let error = find(&backends, "opencl:gpu:1.2").unwrap_err();
    assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains("opencl:gpu:1.1, "), "{error}");
}

#[test]
fn hardware_that_two_backends_see_is_listed_once() {
    let gpus = || EngineFactory::new(&machine(), DeviceKind::Gpu);
    assert_eq!(ids(&gpus()), "opencl:gpu:0 opencl:gpu:1 opencl:gpu:2 level-zero:gpu:1");
    assert_eq!(
        ids(&gpus().prefer(BackendId::LEVEL_ZERO)),
        "opencl:gpu:0 opencl:gpu:2 level-zero:gpu:0 level-zero:gpu:1"
    );
    assert_eq!(gpus().keep_twins().count(), 5);
    assert_eq!(ids(&gpus().vendor(VendorId::NVIDIA)), "opencl:gpu:2");
    assert_eq!(ids(&gpus().backend(BackendId::LEVEL_ZERO)), "level-zero:gpu:0 level-zero:gpu:1");
}

#[test]
fn tiles_that_share_a_uuid_differ_and_have_their_roots_index() {
    let backends = machine();
    let [first, second] = ["level-zero:gpu:0.0", "level-zero:gpu:0.1"].map(|tile| find(&backends, tile).unwrap());
    assert!(first.info().uuid() == second.info().uuid() && first.id() != second.id());
    assert_eq!(EngineFactory::new(&backends, DeviceKind::Gpu).index_of(&second), Some(1));
    assert_eq!(EngineFactory::new(&backends, DeviceKind::Cpu).index_of(&second), None);
}
