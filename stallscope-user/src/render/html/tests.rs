use super::{
    charts::Charts,
    report::{quoted, write_report},
    tiles::tiles,
};
use crate::query::{
    AdviceRow, CodeRole, CodeRow, CodeState, FrameRow, Measured, StackRow, Summary, Trace,
};
use crate::render::units::{percent, time_us};
use crate::testing::{Scene, assert_says, stored_recording};

fn stored(name: &str) -> Trace {
    let (header, intervals) = stored_recording(name);
    let mut trace = Trace::new(header);
    trace.store_mut().keep_heatmaps(4096, 32);
    intervals.iter().for_each(|interval| trace.absorb(interval));
    trace
}

fn page(summary: &Summary, charts: &[Charts]) -> String {
    let mut page = Vec::new();
    write_report(&mut page, summary, charts).unwrap();
    String::from_utf8(page).unwrap()
}

fn section(summary: &Summary, id: &str) -> Option<String> {
    let (page, start) = (page(summary, &[]), format!("<section id=\"{id}\">"));
    let rest = &page[page.find(&start)?..];
    Some(rest.split_inclusive("</section>").next()?.to_owned())
}

fn stack(role: CodeRole, calls: &str, state: CodeState, share: f64) -> StackRow {
    let frame = |call: &str| {
        let (function, file) = call.split_once('@').unwrap_or((call, "/app/train.py"));
        FrameRow { function: function.into(), file: file.into(), line: 10 + call.len() as u32 }
    };
    StackRow { role, frames: calls.split(';').map(frame).collect(), state, share }
}

fn with_stacks(stacks: Vec<StackRow>) -> Summary {
    let mut summary = Scene::training(1, 2).trace.summary();
    let line = |StackRow { role, frames, state, share }: &StackRow| {
        let frame = frames.last().unwrap().clone();
        CodeRow {
            role: *role,
            frame,
            state: *state,
            share: *share,
            samples: 100,
            caller: None,
            holder: None,
        }
    };
    summary.jobs[0].code = Some(stacks.iter().map(line).collect());
    summary.jobs[0].stacks = stacks;
    summary
}

fn loading() -> Summary {
    use {CodeRole::*, CodeState::*};
    let item =
        |calls| format!("_worker_loop@torch/utils/data/worker.py;__getitem__@data.py;{calls}");
    with_stacks(vec![
        stack(Loader, &item("decode@data.py"), Running, 0.3),
        stack(Loader, &item("load@data.py"), Storage, 0.15),
        stack(Loader, &item("load@data.py;recv_into@/usr/lib/python3.12/socket.py"), Network, 0.1),
        stack(Trainer, "<module>;save", Lock, 0.04),
        stack(Trainer, "<module>;\"><img src=x>@</script>\u{202e}", Sleeping, 0.01),
    ])
}

/// tests/kernel/reading/pages.rs opens this snapshot in a browser.
#[test]
fn code() {
    insta::assert_snapshot!(section(&loading(), "code").unwrap());
}

#[test]
fn a_box_is_as_wide_as_its_share_and_lies_under_its_caller() {
    let summary = loading();
    let boxes = summary.jobs[0].flame_graph();
    let place = |function: &str| {
        let is_it = |frame: &FrameRow| frame.function == function;
        let found = boxes.iter().find(|one| one.frame.is_some_and(is_it)).unwrap();
        (found.depth, (60.0 * found.left).round(), (60.0 * found.width).round(), found.states.len())
    };
    assert_eq!(
        ["<module>", "__getitem__", "decode", "load", "recv_into"].map(place),
        [
            (1, 0.0, 5.0, 2),
            (2, 5.0, 55.0, 3),
            (3, 5.0, 30.0, 1),
            (3, 35.0, 25.0, 2),
            (4, 35.0, 10.0, 1)
        ]
    );
}

#[test]
fn many_deep_stacks_of_long_names_make_a_small_graph() {
    let deep = |number: u32| {
        let calls = (0..200).map(|depth| format!("{number}_{depth}_{0}@{0}", "x".repeat(500)));
        stack(CodeRole::Loader, &Vec::from_iter(calls).join(";"), CodeState::Running, 0.005)
    };
    let code = section(&with_stacks((0..150).map(deep).collect()), "code").unwrap();
    assert!(code.len() < 300_000 && code.contains("--rows: 25"), "{}", code.len());
    assert_says(&code, ">0_199_x");
}

#[test]
fn the_page_leads_with_what_a_person_decides_from() {
    let mut summary = stored("v2/imagefolder-stalled").summary();
    assert_eq!(section(&summary, "code"), None);
    summary.jobs[0].code = loading().jobs[0].code.take();
    let page = page(&summary, &[]);
    let ids = ["verdict", "step", "chain", "code", "advice", "timeline"];
    assert!(ids.map(|id| page.find(&format!(" id=\"{id}\"")).unwrap()).is_sorted());
}

#[test]
fn three_pieces_of_advice_are_shown_and_a_gain_only_where_it_is_known() {
    let mut summary = Scene::training(1, 2).trace.summary();
    let AdviceRow { id, action, .. } = summary.jobs[0].advice.remove(0);
    let row = |expected_gain| AdviceRow {
        id,
        action: action.clone(),
        evidence: Measured(action.clone()),
        expected_gain,
        max_gain: None,
        change: None,
    };
    summary.jobs[0].advice = [Some(0.4), None, None, Some(0.1)].map(row).into();
    let advice = section(&summary, "advice").unwrap();
    assert_eq!([advice.matches("<li>").count(), advice.matches("(saves").count()], [3, 1]);
    assert_says(&advice, "(saves about 40%)");
}

#[test]
fn a_setting_in_backticks_is_set_apart() {
    let expected = [(false, "Set "), (true, "num_workers=6"), (false, " now")];
    assert_eq!(quoted(&"Set `num_workers=6` now"), expected.map(|(is, text)| (is, text.into())));
}

#[test]
fn the_tiles_of_a_job_that_computes_are_not_about_storage() {
    let summary = stored("mostly-decoding").summary();
    let (tiles, stall) = (tiles(&summary), summary.verdict.cpu_stall);
    assert!(stall > Some(0.2) && tiles[0].0 == percent(stall), "{tiles:?}");
    assert_says(&tiles[0].1, "CPU");
    assert!(tiles.iter().all(|(_, meaning)| !meaning.contains("p99")), "{tiles:?}");
}

#[test]
fn the_latency_tile_and_the_first_charts_are_of_what_the_job_waits_for() {
    for (name, row, tile, chart) in [
        (
            "v2/tiny-files-slow-opens",
            "/mounts/0/metadata",
            "opens and lookups",
            "Waits for opens and lookups",
        ),
        ("v2/save-torch-stalled", "/mounts/0/write", "writes", "Waits for writes"),
        ("v2/save-s3-stalled", "/peers/0/write", "writes", "Waits for writes"),
        ("v2/boto3-stalled", "/peers/0/read", "reads on 127.0.0.1", "Read latency"),
    ] {
        let trace = stored(name);
        let summary = trace.summary();
        let json = serde_json::to_value(&summary).unwrap();
        let p99 = json.pointer(&format!("{row}/latency_us/p99")).unwrap().as_u64();
        let (value, meaning) = tiles(&summary).pop().unwrap();
        assert_eq!(value, time_us(p99), "{name}");
        assert_says(&meaning, &format!("p99 wait for {tile}"));
        let data = super::charts::data(&summary, &[Charts::new(&trace)]);
        let main = serde_json::from_str::<serde_json::Value>(&data).unwrap()["main"].take();
        assert!(main.as_array().unwrap().iter().any(|row| row["label"] == chart), "{name}");
    }
}
