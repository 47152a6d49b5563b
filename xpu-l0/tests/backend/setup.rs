//! Finds the driver that a test needs, and runs a test again under other settings of the test driver.

use std::{collections::HashMap, fs};

use rspirv::{binary::Assemble, dr, spirv};
use xpu_core::{Buffer, Device, Queue};

use crate::harness::{child, run_child, setup, skip};

/// The set-ups that run Intel's current driver.
pub(crate) const CURRENT_SIMULATORS: [&str; 3] = ["sim-bmg", "sim-lnl", "sim-ptl"];

/// Whether the name of the driver set-up starts with `prefix`. If not, says that the test is skipped.
pub(crate) fn runs_on(prefix: &str) -> bool {
    let runs = setup().starts_with(prefix);
    if !runs {
        skip(&format!("it needs `scripts/with-driver {prefix}…`"));
    }
    runs
}

pub(crate) fn first_device() -> Device {
    xpu_l0::backend().status().unwrap();
    xpu_l0::backend().devices()[0].clone()
}

/// Each root device, followed by its tiles.
pub(crate) fn devices_and_tiles() -> Vec<Device> {
    let with_tiles = |root: &Device| [vec![root.clone()], root.sub_devices().unwrap()].concat();
    xpu_l0::backend().status().unwrap();
    xpu_l0::backend().devices().iter().flat_map(with_tiles).collect()
}

/// A device that really executes: the test driver's, or the machine's own GPU.
pub(crate) fn executing_device() -> Option<Device> {
    let has_own_gpu = setup().is_empty() && xpu_l0::backend().status().is_ok();
    (has_own_gpu || runs_on("ze-cpu")).then(first_device)
}

pub(crate) fn words(queue: &Queue, buffer: &Buffer) -> Vec<u32> {
    let mut words = vec![0; buffer.len() / 4];
    queue.read(bytemuck::cast_slice_mut(&mut words), buffer.span()).unwrap();
    words
}

/// A passed run of the current test in a process of its own.
pub(crate) struct Child {
    pub stdout: String,
    /// The test driver's counts at exit.
    report: HashMap<String, String>,
}

impl Child {
    pub(crate) fn run(variables: &[(&str, &str)]) -> Self {
        let report = tempfile::NamedTempFile::new().unwrap();
        let stdout = run_child(child().env("XPU_ZE_REPORT", report.path()).envs(variables.iter().copied()));
        assert!(stdout.contains("1 passed"), "{variables:?}: {stdout}");
        let report = fs::read_to_string(report.path()).unwrap();
        let pairs = report.lines().filter_map(|line| line.split_once(' '));
        Self { stdout, report: pairs.map(|(key, value)| (key.into(), value.into())).collect() }
    }

    pub(crate) fn count(&self, key: &str) -> u64 {
        self.report[key].parse().unwrap()
    }
}

/// `kernel void store(global uint* out) { *out = CONSTANT; }`, where `CONSTANT` has `SpecId` 5 and is 7 by default.
pub(crate) fn spirv_module() -> Vec<u8> {
    let mut module = dr::Builder::new();
    module.set_version(1, 0);
    module.capability(spirv::Capability::Addresses);
    module.capability(spirv::Capability::Kernel);
    module.memory_model(spirv::AddressingModel::Physical64, spirv::MemoryModel::OpenCL);
    let (void, uint) = (module.type_void(), module.type_int(32, 0));
    let pointer = module.type_pointer(None, spirv::StorageClass::CrossWorkgroup, uint);
    let constant = module.spec_constant_bit32(uint, 7);
    module.decorate(constant, spirv::Decoration::SpecId, [dr::Operand::LiteralBit32(5)]);
    let signature = module.type_function(void, [pointer]);
    let function = module.begin_function(void, None, spirv::FunctionControl::NONE, signature).unwrap();
    let out = module.function_parameter(pointer).unwrap();
    module.begin_block(None).unwrap();
    module.store(out, constant, None, []).unwrap();
    module.ret().unwrap();
    module.end_function().unwrap();
    module.entry_point(spirv::ExecutionModel::Kernel, function, "store", []);
    bytemuck::cast_slice(&module.module().assemble()).to_vec()
}
