use std::{fs, io::Cursor, path::Path};

use proptest::{collection::vec, prelude::*, sample::Index};
use serde_json::{Value, json};

use super::{error::Problem, reader::Reader, *};
use crate::model::*;
use crate::query::Trace;
use crate::testing::{DISK, Scene, read_recording, seeded};

fn written(header: &Header, intervals: &[Interval]) -> Vec<u8> {
    let mut writer = Writer::start(Vec::new(), header, 0).unwrap();
    intervals.iter().for_each(|interval| writer.write(interval).unwrap());
    writer.finish().unwrap()
}

/// Its intervals, and whether it is whole.
fn read(file: &[u8]) -> Result<(Vec<Interval>, bool), Problem> {
    let (mut reader, mut intervals) = (Reader::open(Cursor::new(file))?, Vec::new());
    while let Some(interval) = reader.next(0)? {
        intervals.push(interval);
    }
    Ok((intervals, reader.is_whole))
}

fn sample() -> (Vec<u8>, Vec<Interval>) {
    let Scene { trace, mut closed, .. } = Scene::training(1, 1);
    closed.truncate(8);
    (written(trace.header(), &closed), closed)
}

fn plain(file: &[u8]) -> String {
    String::from_utf8(zstd::decode_all(file).unwrap()).unwrap()
}

fn frames(mut file: &[u8]) -> Vec<&[u8]> {
    std::iter::from_fn(|| file.split_off(..zstd::zstd_safe::find_frame_compressed_size(file).ok()?))
        .collect()
}

fn problem(file: &[u8]) -> String {
    read(file).expect_err("it is refused").to_string()
}

#[test]
fn a_large_interval_spans_small_frames_that_each_end_on_a_line() {
    let mut scene = Scene::training(8, 200);
    scene.closed.truncate(2);
    let file = written(scene.trace.header(), &scene.closed);
    assert_eq!(read(&file).unwrap(), (scene.closed, true));
    let texts = Vec::from_iter(frames(&file).into_iter().map(plain));
    assert!(texts.len() > 10);
    assert!(texts.iter().all(|text| text.len() <= 64 << 10 && text.ends_with('\n')));
}

#[test]
fn a_cut_at_any_byte_gives_the_whole_frames_and_is_known_as_a_cut() {
    let ((file, intervals), mut start, mut closed) = (sample(), 0, 0);
    for frame in frames(&file) {
        for length in (start..start + frame.len()).skip(usize::from(start == 0)) {
            match read(&file[..length]) {
                Ok(found) => assert_eq!(found, (intervals[..closed].to_vec(), false), "{length}"),
                Err(Problem::CutHeader) if start == 0 => {}
                Err(problem) => panic!("{length}: {problem}"),
            }
        }
        (start, closed) =
            (start + frame.len(), closed + plain(frame).matches(r#""type":"interval""#).count());
    }
    assert_eq!(closed, intervals.len());
    let zeroed = [&frames(&file)[..2].concat(), &[0; 4096][..]].concat();
    assert_eq!(read(&zeroed).unwrap(), (intervals[..2].to_vec(), false));
}

#[test]
fn it_opens_decompressed_saved_on_windows_or_compressed_anew() {
    let (file, intervals) = sample();
    let text = plain(&file);
    let on_windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    for form in [
        text.as_bytes(),
        text.trim_end().as_bytes(),
        on_windows.as_bytes(),
        &zstd::encode_all(text.as_bytes(), 3).unwrap(),
    ] {
        assert_eq!(read(form).unwrap(), (intervals.clone(), true));
    }
}

#[test]
fn what_is_no_recording_of_ours_is_refused_by_name() {
    let text = plain(&sample().0);
    let header = text.split_inclusive('\n').next().unwrap();
    let packed = |text: String| zstd::encode_all(text.as_bytes(), 1).unwrap();
    let filler = format!("{{\"type\":\"{}\"}}\n", "x".repeat(999));
    for (file, expected) in [
        (Vec::new(), "is empty"),
        (b"\x7fELF\x02\x01\n".to_vec(), "not a stallscope recording"),
        (b"{\n  \"schema\": 1\n}\n".to_vec(), "not a stallscope recording"),
        (packed("{\"type\":\"interval\"}\n".into()), "not a stallscope recording"),
        (text.replace(r#""version":2"#, r#""version":3"#).into(), "format version 3"),
        (format!("{header}{}", "x".repeat(9 << 20)).into(), "a line is over 8 MiB"),
        (packed(header.to_owned() + &"\n".repeat(9 << 20)), "a line is over 8 MiB"),
        (packed(header.to_owned() + &filler.repeat(30_000)), "expands over 200 times"),
        (format!("{header}[\"io\",{{\"op\":[\"new\"]}}]\n").into(), "is not as it was written"),
        (text.repeat(2).into(), "two files are joined"),
    ] {
        assert!(problem(&file).contains(expected), "{expected}: {}", problem(&file));
    }
}

/// The sample, with `edit` made to each line of this type.
fn edited(kind: &str, edit: impl Fn(&mut Value)) -> (Vec<Interval>, Vec<String>) {
    let text = plain(&sample().0);
    let mut lines = Vec::from_iter(text.lines().map(|line| line.parse::<Value>().unwrap()));
    let before = lines.clone();
    lines.iter_mut().filter(|line| line["type"] == kind).for_each(|line| edit(&mut line[kind]));
    assert_ne!(lines, before);
    let text = String::from_iter(lines.iter().map(|line| line.to_string() + "\n"));
    let (mut intervals, is_whole) = read(text.as_bytes()).unwrap();
    assert!(is_whole);
    let notes = intervals.iter_mut().flat_map(|one| std::mem::take(&mut one.notes)).collect();
    (intervals, notes)
}

#[test]
fn tables_and_columns_of_a_later_release_are_passed_over() {
    let (file, intervals) = sample();
    assert_eq!(edited("io", |io| io["new"] = json!([1])), (intervals.clone(), vec![]));
    let closing = r#"{"type":"interval""#;
    let later = plain(&file)
        .replace("\"lines\":", "\"lines\":1")
        .replace(closing, &("{\"type\":\"new\"}\n".repeat(10) + closing));
    assert!(later.contains("\"new\""));
    assert_eq!(read(later.as_bytes()).unwrap(), (intervals, true));
}

#[test]
fn a_recording_that_is_older_than_a_column_opens_and_says_what_it_lacks() {
    let (found, notes) = edited("io", |io| _ = io.as_object_mut().unwrap().remove("bytes"));
    let mut expected = sample().1;
    expected.iter_mut().flat_map(|one| one.counts.io.values_mut()).for_each(|io| io.bytes = 0);
    assert_eq!(found, expected);
    assert!(notes[0].contains("no column io.bytes"), "{notes:?}");
}

#[test]
fn a_new_enum_value_costs_only_its_row() {
    let (found, notes) = edited("gpu_samples", |samples| samples["signal"][0] = json!("new"));
    let mut expected = sample().1;
    expected.iter_mut().for_each(|one| _ = one.gpu_samples.remove(0));
    assert_eq!(found, expected);
    assert!(notes[0].contains("does not know"), "{notes:?}");
    let event = json!([{"at_ns": 1, "device": DISK, "kind": {"new": {}}}]);
    assert_eq!(edited("interval", |closing| closing["events"] = event.clone()).0, sample().1);
}

/// Whether all that `old` says is in `new` too.
fn is_within(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            old.iter().all(|(key, value)| new.get(key).is_some_and(|own| is_within(value, own)))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_within(old, new))
        }
        _ => old == new,
    }
}

#[test]
fn every_released_format_opens_whole() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/recordings");
    let names = fs::read_dir(&folder).unwrap().filter_map(|entry| {
        Some(entry.unwrap().file_name().to_str()?.strip_suffix(".jsonl.zst")?.to_owned())
    });
    let names = Vec::from_iter(names);
    assert_eq!(names.len() as u64, line::VERSION);
    for name in names {
        let file = fs::read(folder.join(format!("{name}.jsonl.zst"))).unwrap();
        let (header, mut intervals) = read_recording(&file);
        // Columns that came after it are no fault of its own.
        intervals.iter_mut().for_each(|one| one.notes.retain(|note| !note.contains("no column")));
        // Whatever the reader dropped would be missing when written again.
        let lines = |file: &[u8]| {
            let mut lines =
                Value::from_iter(plain(file).lines().map(|line| line.parse::<Value>().unwrap()));
            lines[0]["version"].take();
            lines
        };
        assert!(is_within(&lines(&file), &lines(&written(&header, &intervals))), "{name}");

        let mut trace = Trace::new(header);
        intervals.iter().for_each(|interval| trace.absorb(interval));
        let found = serde_json::to_value(trace.summary()).unwrap();
        let live = fs::read(folder.join(format!("{name}.json"))).unwrap();
        assert!(is_within(&serde_json::from_slice(&live).unwrap(), &found), "{name}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 512, ..seeded() })]

    #[test]
    fn any_histograms_come_back_as_they_were(times in vec(vec((any::<u64>(), 0..64u32), 0..40), 3)) {
        let mut scene = Scene::fabric();
        let [latency_ns, queue_ns, device_ns] = [0, 1, 2].map(|index| times[index].iter().map(|(value, shift)| value >> shift).collect());
        let stats = scene.closed[12].counts.io.values_mut().find(|stats| stats.slowest[0].device == DISK).unwrap();
        *stats = IoStats { latency_ns, queue_ns, device_ns, ..stats.clone() };
        prop_assert_eq!(read(&written(scene.trace.header(), &scene.closed)).unwrap(), (scene.closed, true));
    }

    #[test]
    fn a_flipped_bit_never_gives_other_figures(place: Index, bit in 0..8u8) {
        let (mut file, intervals) = sample();
        *place.get_mut(&mut file) ^= 1 << bit;
        if let Ok((found, is_whole)) = read(&file) {
            prop_assert!(intervals.starts_with(&found) && (!is_whole || found.len() == intervals.len()));
        }
    }

    #[test]
    fn plain_text_cut_anywhere_gives_its_whole_intervals(place: Index) {
        let (file, intervals) = sample();
        let text = plain(&file);
        let kept = &text[..place.index(text.len() - 2) + 1];
        match read(kept.as_bytes()) {
            Ok((found, is_whole)) => {
                let closed = kept.split_inclusive('\n').filter(|line| line.contains("\"lines\"") && text.contains(&(line.trim_end().to_owned() + "\n")));
                prop_assert_eq!((found, is_whole), (intervals[..closed.count()].to_vec(), false));
            }
            Err(problem) => prop_assert!(matches!(problem, Problem::CutHeader), "{}", problem),
        }
    }

    #[test]
    fn a_missing_line_is_noticed(place: Index) {
        let text = plain(&sample().0);
        let mut lines = Vec::from_iter(text.split_inclusive('\n'));
        lines.remove(place.index(lines.len()));
        prop_assert!(!matches!(read(lines.concat().as_bytes()), Ok((_, true))));
    }

    #[test]
    fn edited_numbers_give_a_report_or_a_message(edits in vec((any::<Index>(), b'0'..=b'9'), 1..6)) {
        let mut text = plain(&sample().0).into_bytes();
        let digits = Vec::from_iter((0..text.len()).filter(|&at| text[at].is_ascii_digit()));
        edits.iter().for_each(|(place, digit)| text[*place.get(&digits)] = *digit);
        match read(&text) {
            Ok(_) => {
                let (header, intervals) = read_recording(&text);
                let mut trace = Trace::new(header);
                intervals.iter().for_each(|interval| trace.absorb(interval));
                prop_assert!(crate::render::text::write_summary(&mut Vec::new(), &trace).is_ok());
            }
            Err(problem) => prop_assert!(!matches!(problem, Problem::Io(_)), "{}", problem),
        }
    }
}
