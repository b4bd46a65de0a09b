use crossterm::event::KeyCode::{
    self, Char, Down, Enter, Esc, Home, Left, PageDown, Right, Tab, Up,
};
use insta::assert_snapshot;
use proptest::{collection::vec, prelude::*, sample::select};
use ratatui::{buffer::Buffer, layout::Rect, style::Color};

use super::{app::App, theme::Theme, *};
use crate::model::Interval;
use crate::query::Trace;
use crate::testing::{DISK, INTERVAL_NS, Scene, seeded};

/// The screen after each key has been pressed on the screen before it.
fn screen(
    scene: &Scene,
    (width, height): (u16, u16),
    has_colour: bool,
    keys: &[KeyCode],
) -> Buffer {
    let mut app = App::new(INTERVAL_NS, Theme::new(has_colour));
    scene.closed.iter().for_each(|interval| app.push(interval.clone()));
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    draw::draw(&mut buffer, &mut app, &scene.trace);
    for key in keys {
        assert!(app.press((*key).into()).is_continue());
        buffer.reset();
        draw::draw(&mut buffer, &mut app, &scene.trace);
    }
    buffer
}

fn text(buffer: &Buffer) -> String {
    let lines = buffer.content.chunks(buffer.area.width.into());
    lines
        .map(|cells| {
            String::from_iter(cells.iter().map(|cell| cell.symbol())).trim_end().to_owned() + "\n"
        })
        .collect()
}

/// Wide enough that no sentence wraps.
pub fn wide_screen(trace: &Trace, interval: &Interval) -> String {
    let mut app = App::new(trace.header().interval_ns, Theme::new(false));
    app.push(interval.clone());
    let mut buffer = Buffer::empty(Rect::new(0, 0, 300, 40));
    draw::draw(&mut buffer, &mut app, trace);
    text(&buffer)
}

fn plain(scene: &Scene, keys: &[KeyCode]) -> String {
    text(&screen(scene, (80, 24), false, keys))
}

#[test]
fn overview() {
    assert_snapshot!(text(&screen(&Scene::training(1, 4), (80, 24), true, &[])));
}

#[test]
fn one_process_without_colour() {
    let buffer = screen(&Scene::training(1, 4), (80, 24), false, &[Down, Enter]);
    assert!(buffer.content.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)));
    assert_snapshot!(text(&buffer));
}

#[test]
fn eight_ranks_of_sixteen_workers_fit_and_unfold() {
    let scene = Scene::training(8, 16);
    assert_snapshot!(plain(&scene, &[]));
    assert!(plain(&scene, &[Enter]).contains("3000 pt_data_worker"));
    assert_eq!(plain(&scene, &[Enter, Down, Down, Esc]), plain(&scene, &[]));
}

#[test]
fn enter_on_a_heading_with_nothing_folded_opens_its_first_process() {
    let scene = Scene::training(1, 4);
    assert_eq!(plain(&scene, &[Enter]), plain(&scene, &[Down, Enter]));
}

#[test]
fn scrolling_back_shows_the_figures_of_that_time() {
    let scene = Scene::training(1, 4);
    let earlier = text(&screen(&scene, (80, 30), false, &[Left, Left]));
    assert!(
        earlier.contains("PAUSED 0:08")
            && earlier.contains("Storage costs job 101")
            && earlier.contains("GPU 0 idle 65%; read latency p50 11.9ms"),
        "{earlier}"
    );
    assert_eq!(plain(&scene, &[Left, Right]), plain(&scene, &[]));
}

#[test]
fn sorting_and_crowding_bring_the_slow_worker_up() {
    let mut scene = Scene::training(1, 40);
    scene.read(1033, &[DISK], 60, 80_000_000);
    scene.close();
    assert!(plain(&scene, &[]).contains("1033 pt_data_worker"));
    let sorted = plain(&scene, &[Char('s')]);
    assert!(
        sorted.lines().find(|line| line.contains("pt_data_worker")).unwrap().contains("1033"),
        "{sorted}"
    );
}

#[test]
fn the_fabric_has_its_paths_its_health_and_its_events() {
    let scene = Scene::fabric();
    assert_snapshot!("paths", plain(&scene, &[Tab]));
    assert_snapshot!("one_path", plain(&scene, &[Tab, Down, Down, Enter]));
    assert_snapshot!("node", plain(&scene, &[Tab, Tab]));
}

#[test]
fn a_hostile_name_is_escaped() {
    let mut scene = Scene::training(1, 1);
    scene.process(1000, 101, "\x1b[2J");
    scene.close();
    assert!(plain(&scene, &[]).contains(r"1000 \u{1b}[2J"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_keys_at_any_size_leave_a_way_out_on_screen(
        size in (24..200u16, 1..60u16),
        has_colour: bool,
        ranks in 0..4u32,
        keys in vec(select(&[Up, Down, PageDown, Enter, Esc, Tab, Left, Right, Home, Char('s'), Char('t'), Char('w'), Char('-'), Char(' '), Char('?')][..]), 0..12),
    ) {
        let scene = match ranks {
            0 => Scene::new(Default::default()),
            3 => Scene::fabric(),
            _ => Scene::training(ranks, 3),
        };
        prop_assert!(text(&screen(&scene, size, has_colour, &keys)).contains("quit"));
    }
}
