//! Which process of a parallel job this is, as its launcher says.

use crate::{Error, Result};

/// Set by torchrun, Open MPI, MPICH and Intel MPI, Cray's PALS, and Slurm. Slurm comes last, since the others run
/// inside its jobs, and their processes inherit the number of the task that started them.
const ON_NODE: [&str; 5] =
    ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID"];
const IN_JOB: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID"];

/// Its number among the job's processes on this machine, or 0 outside a job.
pub(crate) fn on_node() -> Result<u32> {
    first_of(&ON_NODE).unwrap_or(Ok(0))
}

/// Whether a launcher has started this process as part of a parallel job.
pub fn is_in_job() -> bool {
    first_of(&ON_NODE).is_some()
}

/// Its number in the whole job, or else on this machine.
pub(crate) fn in_job() -> Result<u32> {
    first_of(&IN_JOB).unwrap_or_else(on_node)
}

fn first_of(variables: &[&str]) -> Option<Result<u32>> {
    variables.iter().find_map(|name| {
        let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
        let text = value.to_string_lossy();
        Some(
            text.trim()
                .parse()
                .map_err(|_| Error::invalid(format!("{name}=`{text:.64}` is not a rank, a number from 0"))),
        )
    })
}
