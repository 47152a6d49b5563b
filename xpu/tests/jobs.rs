//! The processes of a parallel job: a device for each rank, and trace files that they do not spoil for each other.

#![cfg(unix)]

mod support;

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use serde_json::Value;
use support::*;
use xpu::{DeviceKind, Selector, prelude::*};

const LOCAL_RANKS: [&str; 5] =
    ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID"];

/// A child that has no rank, even if the tests run inside a job.
fn lone_child() -> Command {
    let mut command = child();
    for name in
        LOCAL_RANKS.into_iter().chain(["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID"])
    {
        command.env_remove(name);
    }
    command
}

#[test]
fn ranks_take_the_devices_in_turn_and_the_first_variable_decides() {
    if is_child() {
        return println!("picked {:?};", xpu::default_device().map(|device| device.id().to_string()));
    }
    let kind = if setup().starts_with("sim-") { DeviceKind::Gpu } else { DeviceKind::Cpu };
    let (selector, devices) = (format!("{kind}:Rank"), xpu::factory(kind).devices());
    assert!(setup() != "sim-pvc" || devices.len() == 2);
    assert_eq!(selector.parse::<Selector>().unwrap().to_string(), selector.to_lowercase());
    let said = |ranks: &[(&str, &str)]| run_child(lone_child().env("XPU_DEVICE", &selector).envs(ranks.to_vec()));
    let picks = |index: usize, ranks: &[(&str, &str)]| {
        let said = said(ranks);
        assert!(
            said.contains(&format!("picked Ok(\"{}\");", devices[index % devices.len()].id())),
            "{ranks:?}: {said}"
        );
    };
    picks(0, &[]);
    for (rank, name) in LOCAL_RANKS.into_iter().enumerate() {
        // Those before it are empty, which counts as not set, and those after it are never read.
        let (value, mut ranks) = (rank.to_string(), LOCAL_RANKS.map(|name| (name, "rubbish")));
        ranks[..rank].iter_mut().for_each(|earlier| earlier.1 = "");
        ranks[rank] = (name, &value);
        picks(rank, &ranks);
    }
    assert!(said(&[("SLURM_LOCALID", "-1")]).contains("SLURM_LOCALID=`-1` is not a rank"));
}

/// Makes and fills `count` vectors on the host, which gives each two rows in a recording and an event in a timeline.
fn traced_work(count: usize) {
    let queue = xpu::host::device().open().unwrap().create_queue().unwrap();
    for _ in 0..count {
        UsmVec::filled(&queue, 77, 1u8).unwrap().wait().unwrap();
    }
}

fn traced<'a>(command: &'a mut Command, stem: &Path) -> &'a mut Command {
    command.env("XPU_TIMELINE", stem.with_extension("json")).env("XPU_MEMORY_TRACE", stem.with_extension("csv"))
}

/// The fills and the allocations in the two files, which must be whole.
fn counts(stem: &Path) -> [usize; 2] {
    let read = |extension| fs::read_to_string(format!("{}.{extension}", stem.display())).unwrap();
    let (timeline, recording): (Value, _) = (serde_json::from_str(&read("json")).unwrap(), read("csv"));
    assert!(recording.ends_with('\n') && recording.lines().skip(2).all(|row| row.ends_with(",77")), "{recording}");
    let fills = timeline["traceEvents"].as_array().unwrap().iter().filter(|event| event["args"]["bytes"] == 77);
    [fills.count(), recording.matches(",allocate,").count()]
}

#[test]
fn a_files_name_may_hold_the_rank_and_the_process_id() {
    if is_child() {
        traced_work(3);
        return println!("\npid {}", std::process::id());
    }
    let folder = tempfile::tempdir().unwrap();
    for (ranks, rank) in [(&[][..], 0), (&[("LOCAL_RANK", "1")], 1), (&[("LOCAL_RANK", "1"), ("PMI_RANK", "9")], 9)] {
        let said = run_child(traced(lone_child().envs(ranks.to_vec()), &folder.path().join("{rank}-{pid}")));
        let pid = said.lines().find_map(|line| line.strip_prefix("pid ")).unwrap();
        assert_eq!(counts(&folder.path().join(format!("{rank}-{pid}"))), [3, 3]);
    }
}

#[test]
fn a_second_process_leaves_a_running_ones_files_alone_and_writes_its_own() {
    if is_child() {
        traced_work(2);
        println!("\nrunning");
        // Until the parent closes the pipe.
        std::io::stdin().lines().for_each(drop);
        return traced_work(3);
    }
    let folder = tempfile::tempdir().unwrap();
    let stem = folder.path().join("trace");
    let start = || {
        let mut child = traced(&mut child(), &stem).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert!(BufReader::new(child.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap() == "running"));
        child
    };
    let [first, second] = [start(), start()].map(|mut child| (child.wait().unwrap().success(), child.id()));
    assert!(first.0 && second.0);
    assert_eq!([counts(&stem), counts(&stem.with_extension(second.1.to_string()))], [[5, 5]; 2]);
}

#[test]
fn a_forked_child_writes_files_of_its_own() {
    if !is_child() {
        let folder = tempfile::tempdir().unwrap();
        let said = run_child(traced(&mut child(), &folder.path().join("trace")));
        let pid = said.lines().find_map(|line| line.strip_prefix("forked ")).unwrap();
        let found = ["trace".into(), format!("trace.{pid}")].map(|stem: String| counts(&folder.path().join(stem)));
        return assert_eq!(found, [[3, 3], [4, 4]]);
    }
    traced_work(2);
    // SAFETY: no other thread is at work, and the child leaves without unwinding into the test harness.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::_exit(std::panic::catch_unwind(|| traced_work(4)).is_err().into());
        }
        assert_eq!(libc::waitpid(pid, std::ptr::null_mut(), 0), pid);
        println!("\nforked {pid}");
    }
    traced_work(1);
}

#[test]
fn files_are_whole_after_a_write_has_failed() {
    if is_child() {
        let limit = libc::rlimit { rlim_cur: 2000, rlim_max: 2000 };
        // SAFETY: neither call touches memory beyond `limit`. Ignoring the signal turns it into an error.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &limit), 0);
        }
        return traced_work(100);
    }
    let folder = tempfile::tempdir().unwrap();
    let ended = traced(&mut child(), &folder.path().join("trace")).output().unwrap();
    assert!(ended.status.success() && String::from_utf8_lossy(&ended.stderr).matches("ends here").count() == 2);
    assert!(counts(&folder.path().join("trace")).iter().all(|count| (5..100).contains(count)));
}
