//! A list of Rust functions as a program.

use super::{HostKernel, device::MAX_WORK_GROUP_SIZE};
use crate::{
    Error, ErrorKind, KernelLimits, Result,
    backend::{KernelImpl, Parameter, ProgramImpl},
};

pub(super) struct HostProgram(pub(super) Vec<HostKernel>);

impl HostProgram {
    fn find(&self, name: &str) -> Result<&HostKernel> {
        let found = self.0.iter().find(|kernel| kernel.name() == name);
        found.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("no host kernel `{name}`")))
    }
}

impl ProgramImpl for HostProgram {
    fn kernel_names(&self) -> Result<Vec<String>> {
        Ok(self.0.iter().map(|kernel| kernel.name().to_owned()).collect())
    }

    fn signature(&self, kernel: &str) -> Result<Option<Vec<Parameter>>> {
        Ok(Some(self.find(kernel)?.parameters().to_vec()))
    }

    fn kernel(&self, name: &str) -> Result<Box<dyn KernelImpl>> {
        Ok(Box::new(self.find(name)?.clone()))
    }
}

impl KernelImpl for HostKernel {
    fn parameter_count(&self) -> usize {
        self.parameters().len()
    }

    fn limits(&self) -> KernelLimits {
        KernelLimits::new(MAX_WORK_GROUP_SIZE, 1)
    }
}
