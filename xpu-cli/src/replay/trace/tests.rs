use super::*;

const LIFETIME_SAMPLE: &str = include_str!("../../../tests/data/lifetimes.csv");
const RMM_SAMPLE: &str = include_str!("../../../tests/data/rmm.csv");
const RECORDING_SAMPLE: &str = include_str!("../../../tests/data/recording-v1.csv");
const SNAPSHOT_SAMPLE: &str = include_str!("../../../tests/data/snapshot.json");

/// Bytes, negative for a free.
fn steps(file: impl AsRef<[u8]>) -> Vec<i64> {
    let trace = read(file.as_ref(), None).unwrap();
    trace.steps.iter().map(|step| step.bytes as i64 * if step.action == Action::Free { -1 } else { 1 }).collect()
}

fn error(file: &str) -> String {
    format!("{:#}", read(file.as_bytes(), None).unwrap_err())
}

#[test]
fn frees_come_first_and_allocations_keep_the_files_order() {
    assert_eq!(steps(LIFETIME_SAMPLE), [3_000_000, 4096, -3_000_000, 5_000_000, 100, -100, -4096, -5_000_000]);
}

#[test]
fn an_rmm_log_gives_its_steps_and_streams() {
    assert_eq!(steps(RMM_SAMPLE), [1024, 2_097_152, 0, 0, -1024, 512, -2_097_152]);
    let trace = read(RMM_SAMPLE.as_bytes(), None).unwrap();
    assert_eq!((trace.queues, trace.failures, trace.peak_step()), (2, 1, 1));
}

#[test]
fn a_stored_recording_of_version_1_is_read() {
    assert_eq!(steps(RECORDING_SAMPLE), [1000, 3_000_000, 64, -1000, -64, -3_000_000]);
    assert_eq!(read(RECORDING_SAMPLE.as_bytes(), Some(MemoryKind::Host)).unwrap().steps.len(), 2);
    assert!(error(&RECORDING_SAMPLE.replace("trace,1", "trace,2")).contains("version 2"));
}

#[test]
fn files_read_alike_however_they_were_saved() {
    for sample in [LIFETIME_SAMPLE, RMM_SAMPLE, RECORDING_SAMPLE] {
        let texts = [
            sample.replace(',', ";"),
            sample.replace(',', "\t"),
            sample.replace(',', " , "),
            sample.replace('\n', "\r\n\r\n,,,\r\n"),
            sample.replace('\n', "\r"),
            sample.to_uppercase(),
            sample.trim_end().into(),
            format!("\u{feff}{sample}"),
            format!("Run of Monday, size 3\n\n{sample}"),
        ];
        let utf16 = format!("\u{feff}{sample}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in texts.into_iter().map(String::into_bytes).chain([utf16]) {
            assert_eq!(steps(&file), steps(sample), "{}", String::from_utf8_lossy(&file));
        }
    }
    assert_eq!(steps("size,note,upper,lower,id\n7.0,x,2,1,a\n"), [7, -7]);
}

#[test]
fn a_bad_row_is_named_with_its_cause() {
    let rows = [
        ("b,0,1,many", "`size` is \"many\""),
        ("b,0,1,-5", "`size` is \"-5\""),
        ("b,0,1,99999999999999999999", "in range"),
        ("b,0,1", "`size` is missing"),
        ("b,0,1,1,024", "5 fields"),
        ("b,0,1,1.000", "`size` is \"1.000\""),
        ("b,0,1,2.5E+00", "`size` is \"2.5E+00\""),
        ("b,0,1,1E+30", "in range"),
        ("Total,0,1,1", "a sum"),
        ("b,3,2,1", "`upper` (2)"),
    ];
    for (row, cause) in rows {
        for (newline, ending) in [("\n", "\n"), ("\r\n", "\r\n"), ("\n", "")] {
            let message = error(&(["id,lower,upper,size", "a,0,1,1", "", row].join(newline) + ending));
            assert!(message.starts_with("row 4: ") && message.contains(cause), "{message}");
        }
    }
    assert!(error(&format!("{RMM_SAMPLE}1,0,allocate,0x7f0000000000,1,0x0\n")).contains("block of row 8"));
    assert!(error("").contains("is empty"));
}

#[test]
fn a_spreadsheets_exponent_form_is_read() {
    assert_eq!(steps("id;lower;upper;size\na;0E+00;2E+00;1,5E+06\n"), [1_500_000, -1_500_000]);
}

#[test]
fn a_log_that_begins_in_mid_run_counts_the_frees_that_it_cannot_match() {
    let (header, rows) = RMM_SAMPLE.split_once('\n').unwrap();
    let log = format!("{header}\n1,0,free,0x99,1,0x0\n1,0,free,0x77,1,0x0\n{rows}");
    assert_eq!((steps(&log), read(log.as_bytes(), None).unwrap().unmatched_frees), (steps(RMM_SAMPLE), 2));
}

#[test]
fn a_recording_that_is_cut_anywhere_gives_no_wrong_size() {
    let (whole, first_row) = (steps(RECORDING_SAMPLE), RECORDING_SAMPLE.find("bytes\n").unwrap() + 6);
    for end in first_row..RECORDING_SAMPLE.len() {
        assert!(whole.starts_with(&steps(&RECORDING_SAMPLE[..end])), "cut at {end}");
    }
    let cut = &RECORDING_SAMPLE[..RECORDING_SAMPLE.find("3000000").unwrap() + 4];
    assert!(read(cut.as_bytes(), None).unwrap().notes[0].contains("row 4"));
}

#[test]
fn an_open_quote_is_refused_before_the_file_ends() {
    let file = b"id,lower,upper,size\na,0,1,1\n\"b,0,1,1\n".chain(std::io::repeat(b'x'));
    let message = format!("{:#}", read(file, None).unwrap_err());
    assert!(message.starts_with("row 3: ") && message.contains("quote"), "{message}");
}

#[test]
fn a_snapshot_reads_alike_as_json_and_as_a_pickle() {
    // Python pickled the same sample, with one list of frames that all events share.
    let pickle = include_bytes!("../../../tests/data/snapshot.pickle");
    for file in [pickle, SNAPSHOT_SAMPLE.as_bytes(), format!("\u{feff}\n{SNAPSHOT_SAMPLE}").as_bytes()] {
        // One earlier block is live to the end, and one is freed by an event.
        assert_eq!(steps(file), [1000, 700, 3_000_000, -700, 40, -3_000_000]);
        let trace = read(file, None).unwrap();
        assert_eq!((trace.recorded_peak_reserved, trace.failures, trace.queues), (Some(22 << 20), 1, 2));
    }
}

#[test]
fn a_bare_list_of_segments_gives_its_live_blocks_and_says_that_it_has_no_events() {
    let segments = &serde_json::from_str::<serde_json::Value>(SNAPSHOT_SAMPLE).unwrap()["segments"];
    for file in [format!("{segments:#}").into_bytes(), serde_pickle::to_vec(segments, Default::default()).unwrap()] {
        assert_eq!(steps(&file), [1000, 40]);
        assert!(read(&*file, None).unwrap().notes[0].contains("_record_memory_history"));
    }
}

#[test]
fn a_pickle_that_names_code_or_is_no_snapshot_is_refused() {
    for file in [&b"\x80\x02cos\ngetcwd\n)R."[..], b"\x80\x02]K\x01a.", b"\x80\x04\x95", b"{\"weights\": 1}"] {
        assert!(read(file, None).unwrap_err().to_string().contains("no memory snapshot"));
    }
}

#[test]
fn an_endless_file_of_another_sort_is_refused() {
    assert!(read(std::io::repeat(b'x'), None).unwrap_err().to_string().contains("no header"));
}

#[test]
fn damaged_files_give_an_error_or_a_sound_trace() {
    let mut random = fastrand::Rng::with_seed(5);
    for sample in [LIFETIME_SAMPLE, RMM_SAMPLE, RECORDING_SAMPLE].repeat(150) {
        let mut file = sample.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..file.len());
            file[at] = random.choice(*b",;\n\r\"-09x \xff\0").unwrap();
        }
        let Ok(trace) = read(&file[..], None) else { continue };
        let mut live = vec![false; trace.slots];
        for step in &trace.steps {
            assert_eq!(live[step.slot], step.action == Action::Free);
            live[step.slot] ^= true;
        }
        assert!(trace.peak_step() <= trace.steps.len());
    }
}
